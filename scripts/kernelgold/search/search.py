"""The search: draw cases, and follow up each failure that is new."""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice

from kernelgold.config.searches import Find, Search
from kernelgold.operator.family import Case
from kernelgold.search.drawing import ROUND, Drawing
from kernelgold.search.explaining import explain
from kernelgold.search.finding import Finding, confirm, shrink
from kernelgold.search.space import Space
from kernelgold.search.start import bounded
from kernelgold.search.trials import Bench, Trial, Trials

_MOST_FOLLOWED = 5  # failures that are shrunk
_MOST_REPEATED = 12  # failures of a known kind that no rule foresaw
_MOST_DECLINED = 5  # for each trial that was asked for
_SLOW = 8  # a run that takes so many times as long as one of half its size hangs


@dataclass
class Searcher:
    """All that it knows is in its fields at any moment."""

    space: Space
    asked: Search
    bench: Bench
    drawn: list[Trial] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    too_slow: list[Case] = field(default_factory=list)
    ending: str = ""  # why it made fewer trials than were asked for

    def __post_init__(self) -> None:
        kernel = self.space.kernel
        self.trials = Trials(self.bench, kernel.timeout, kernel.has_timeout)
        self._followed = self._repeated = self._idle = 0
        self._pool: list[Case] = []

    def _is_foreseen(self, case: Case) -> bool:
        return any(finding.rule and finding.rule.holds(case) for finding in self.findings)

    def _is_larger(self, case: Case, other: Case) -> bool:
        return all(int(case.values[own.name]) >= int(other.values[own.name]) for own in self.space.sizes)

    def _halves(self, case: Case) -> Iterator[Case]:
        """Ever smaller, in the largest size that can be halved."""
        while True:
            sizes = sorted(((int(case.values[own.name]), own.name) for own in self.space.sizes), reverse=True)
            halves = (self.space.moved(case, name, size // 2, below=size) for size, name in sizes)
            if not (half := next(filter(None, halves), None)):
                return
            yield (case := half)

    def _is_only_slow(self, case: Case) -> bool:
        """An interpreter needs its time for a large case, and half of it for half. A hang comes all at once."""
        wait = self.trials.short_wait
        ended = next(
            (own for own in map(self.trials.fresh, self._halves(case)) if own.status != "TIMEOUT"), None
        )
        quickest = min((own.seconds for own in self.trials.done if own.status == "PASS"), default=0)
        if ended and ended.verdict and _SLOW * (ended.seconds - quickest) > wait:
            self.too_slow.append(ended.case)
            return True
        return False

    def _follow(self, trial: Trial) -> None:
        known = [finding for finding in self.findings if finding.trial.kind == trial.kind]
        if vague := [own for own in known if not own.rule or self._followed >= _MOST_FOLLOWED]:
            vague[0].failing.append(trial.case)
            vague[0].rule, self._repeated = None, self._repeated + 1
            return
        self.findings.append(finding := Finding(trial, failing=[trial.case]))
        confirm(finding, self.trials, self.trials.long_wait if trial.status == "TIMEOUT" else None)
        if trial.status == "TIMEOUT" and not finding.is_confirmed:  # it only took long, as a compiler does
            self.findings.pop()
            self.drawn = [self.trials.fresh(own.case) if own is trial else own for own in self.drawn]
        if not finding.is_confirmed or self._followed >= _MOST_FOLLOWED:
            return
        self._followed += 1
        shrink(finding, self.space, self.trials)
        for same in (own for own in self.findings[:-1] if own.trial.case == finding.trial.case):
            if same.trial.kind == finding.trial.kind:
                same.failing += [case for case in self.findings.pop().failing if case not in same.failing]
                finding = same
                break
        self._diagnose(finding)
        for case in [] if finding.after else explain(finding, self.space, self.trials, self._pool):
            if not self._is_foreseen(case):
                self._follow(self.trials.fresh(case))

    def _diagnose(self, finding: Finding) -> None:
        if finding.trial.status == "FAIL":
            again = self.bench.fresh(finding.trial.case, finding.after, self.trials.long_wait, diagnoses=True)
            finding.trial = again if again.kind == finding.trial.kind else finding.trial

    def _try(self, case: Case, after: Case | None) -> None:
        trial = self.trials.fresh(case, after) if after else self.trials.warm(case)
        was_hurried = trial.status == "TIMEOUT" and self.trials.short_wait < self.trials.timeout
        if trial.is_idle or (was_hurried and self._is_only_slow(case)):
            self._idle += trial.is_idle
            return
        self.drawn.append(trial)
        if trial.kind:
            self._follow(trial)

    def _why_stop(self, seconds: float, turns: int) -> str:
        declined = sum(not trial.verdict for trial in self.drawn)
        if seconds > self.asked.seconds:
            return f"its {self.asked.seconds:g} s were over"
        if self._repeated >= _MOST_REPEATED or len(self.findings) > _MOST_FOLLOWED:
            return "it had failures enough"
        if declined > _MOST_DECLINED * max(4, turns - declined) and not self.findings:
            return "the operator declines most cases"
        return ""

    def run(self, finds: Sequence[Find] = ()) -> None:
        """`finds` are those of earlier searches, which go first."""
        space, asked, start, turns = self.space, self.asked, time.monotonic(), 0
        ordinary, smallest = bounded(space)
        afters = {find.case: find.after for find in finds if space.case(find.case.values, math.inf)}
        cases = Drawing(space, ordinary, smallest, asked.seed).cases(list(afters), asked.trials)
        self._pool = list(islice(cases, int(min(ROUND, asked.trials))))
        with suppress(StopIteration):
            pending = iter(self._pool)
            while turns - self._idle - sum(not trial.verdict for trial in self.drawn) < asked.trials:
                self.ending = "there are no more cases"
                case = next(pending, None) or next(cases)
                if ending := self._why_stop(time.monotonic() - start if turns else 0, turns):
                    self.ending = ending
                    return
                self.ending, turns = "", turns + 1
                is_slow = any(self._is_larger(case, slow) for slow in self.too_slow)
                if case in afters or not (is_slow or self._is_foreseen(case)):
                    self._try(case, afters.get(case))
