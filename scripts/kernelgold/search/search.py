"""The search: draw cases, and follow up each failure that is new.

Hypothesis is not used: it shrinks by hundreds of cheap calls that must repeat exactly. Here a call may need
a new process, may hang, and may depend on earlier ones.
"""

import math
import time
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice

from kernelgold.config.searches import Find, Search
from kernelgold.operator.family import Case
from kernelgold.search.drawing import ROUND, Drawing
from kernelgold.search.explaining import explain
from kernelgold.search.finding import Finding, confirm, shrink
from kernelgold.search.space import Space
from kernelgold.search.start import bounded
from kernelgold.search.trials import Bench, Trial, Trials

MOST_DECLINE = "the operator declines most cases"
_MOST_FOLLOWED = 5  # failures that are shrunk
_MOST_REPEATED = 12  # failures of a known kind that no rule foresaw
_MOST_DECLINED = 5  # for each trial that the operator takes
_QUICK_S = 1
_SLOW_S = 3  # for one run, beyond twice the first one's
_SUDDEN = 8  # a run that takes so many times as long as one of half its size hangs


class Searcher:
    """All that it knows is in its attributes at any moment."""

    def __init__(self, space: Space, asked: Search, bench: Bench) -> None:
        self.space, self.asked = space, asked
        self.trials = Trials(bench, space.kernel.timeout, space.kernel.has_timeout)
        self.drawn: list[Trial] = []
        self.findings: list[Finding] = []
        self.slow: list[Case] = []  # larger ones are left out
        self.ending = ""  # why it drew fewer trials than were asked for
        self._pool: list[Case] = []
        self._followed = self._repeated = 0

    def _is_foreseen(self, case: Case) -> bool:
        return any(finding.rule and finding.rule.holds(case) for finding in self.findings)

    def _is_too_slow(self, case: Case) -> bool:
        return any(Space.is_within(own, case) for own in self.slow)

    def _quick_first(self, cases: Iterable[Case]) -> Iterator[Case]:
        """In an interpreter, many short rows take far longer than one long one."""
        later = []
        for case in cases:
            if self.trials.foreseen_s(case) > _QUICK_S:
                later.append(case)
            else:
                yield case
        yield from later

    def _halves(self, case: Case) -> Iterator[Case]:
        """Ever smaller, in the largest size that can be halved. The search's own bounds do not count."""
        space = Space.below(case, self.space.kernel)
        while True:
            sizes = sorted(((int(case.values[own.name]), own.name) for own in space.sizes), reverse=True)
            halves = (space.moved(case, name, size // 2, below=size) for size, name in sizes)
            if not (half := next(filter(None, halves), None)):
                return
            yield (case := half)

    def _slow_case(self, trial: Trial) -> Case | None:
        """An interpreter takes long on a large case, and half as long on half. A hang comes all at once."""
        passes = [own for own in self.trials.done if own.status == "PASS"]
        sizes = (own.name for own in self.space.family.fields if own.is_size)
        if not (
            passes
            and any(int(trial.case.values[n]) >= _SUDDEN * int(passes[0].case.values[n]) for n in sizes)
        ):
            return None
        if trial.status != "TIMEOUT" or self.space.kernel.has_timeout:
            return trial.case if not trial.kind and trial.seconds > _SLOW_S + 2 * passes[0].seconds else None
        wait = self.trials.short_wait
        halves = (self.trials.bench.fresh(half, None, wait) for half in self._halves(trial.case))
        ended = next((half for half in halves if half.status != "TIMEOUT"), None)
        return ended.case if ended and _SUDDEN * (ended.seconds - passes[0].seconds) > wait else None

    def _merged(self, finding: Finding) -> Finding:
        """With an earlier one that has shrunk to the same."""
        for other in self.findings[:-1]:
            if (other.trial.case, other.trial.kind) == (finding.trial.case, finding.trial.kind):
                other.failing += [case for case in self.findings.pop().failing if case not in other.failing]
                return other
        return finding

    def _follow(self, trial: Trial) -> None:
        self.trials.has_hung |= trial.status == "TIMEOUT"
        is_enough = self._followed >= _MOST_FOLLOWED
        for known in (own for own in self.findings if own.trial.kind == trial.kind):
            if is_enough or not known.rule:
                known.failing.append(trial.case)
                known.rule, self._repeated = None, self._repeated + 1
                return
        self.findings.append(finding := Finding(trial, failing=[trial.case]))
        confirm(finding, self.trials)
        if finding.is_confirmed and not is_enough:
            self._followed += 1
            shrink(finding, self.space, self.trials)
            finding = self._merged(finding)
            finding.trial = self.trials.diagnosed(finding.trial)
            for case in [] if finding.after else explain(finding, self.space, self.trials, self._pool):
                if not (self._is_foreseen(case) or self._proves_slow(self.trials.fresh(case))):
                    self._follow(self.trials.fresh(case))

    def _proves_slow(self, trial: Trial) -> bool:
        if slow := self._slow_case(trial):
            self.slow.append(slow)
        return bool(slow)

    def _try(self, case: Case, after: Case | None) -> None:
        trial = self.trials.fresh(case, after) if after else self.trials.warm(case)
        if not (self._proves_slow(trial) and trial.kind):
            self.drawn.append(trial)
            if trial.kind:
                self._follow(trial)

    def _why_stop(self, seconds: float, declined: int) -> str:
        if self.drawn and seconds > self.asked.seconds:
            return f"its {self.asked.seconds:g} s were over"
        if self._repeated >= _MOST_REPEATED or len(self.findings) > _MOST_FOLLOWED:
            return "it had failures enough"
        if self.drawn and self.drawn[0].status == "UNSUPPORTED" and not self.space.family.ranks:
            return "the kernel cannot run here"
        return MOST_DECLINE if declined > _MOST_DECLINED * max(20, len(self.drawn) - declined) else ""

    def run(self, finds: Sequence[Find] = ()) -> None:
        """`finds` are those of earlier searches, which go first."""
        space, asked, start = self.space, self.asked, time.monotonic()
        ordinary, smallest = bounded(space)
        afters = {find.case: find.after for find in finds if space.case(find.case.values, math.inf)}
        cases = Drawing(space, ordinary, smallest, asked.seed).cases(list(afters), asked.trials)
        self._pool = list(islice(cases, int(min(ROUND, asked.trials))))
        for turn, case in enumerate(chain(self._quick_first(self._pool), cases), 1):
            is_spared = (
                bool(self.findings) and turn % 2
            )  # the answer is FAIL already, and somebody waits for it
            if case in afters or not (is_spared or self._is_too_slow(case) or self._is_foreseen(case)):
                self._try(case, afters.get(case))
            declined = sum(not trial.verdict for trial in self.drawn)
            if turn - declined >= asked.trials:
                return
            if ending := self._why_stop(time.monotonic() - start, declined):
                self.ending = ending
                return
        self.ending = "there are no more cases"
