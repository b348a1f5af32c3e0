"""The trials of one search, and what it asks of whoever runs them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Protocol

from kernelgold.checking.verdict import VerdictRecord, resolution_of
from kernelgold.operator.family import Case
from kernelgold.search.kinds import kind_of
from kernelgold.search.space import Space

DECLINED = "DECLINED"  # in place of a status
_FEW, _COARSE = 16, 1e-4
_NOTICEABLE_S = 0.5
_UNKNOWN_S = 6  # for the slowest run, while none has ended


@dataclass(frozen=True)
class Trial:
    case: Case
    verdict: VerdictRecord | None  # None if the operator does not take the case
    declined: str = ""  # then why
    seconds: float = 0  # of the kernel's longest run
    earlier: Sequence[Case] = ()  # on which its process was called before
    is_idle: bool = False  # it was declined as one that would only repeat another

    @cached_property
    def kind(self) -> str:
        return kind_of(self.verdict) if self.verdict else ""

    @property
    def is_weak(self) -> bool:
        """It has only a few results, each of 16 bits."""
        outputs = self.verdict["outputs"] if self.verdict else []
        return sum(own["elements"] for own in outputs) <= _FEW and (resolution_of(outputs) or 0) > _COARSE

    @property
    def status(self) -> str:
        return self.verdict["status"] if self.verdict else DECLINED


class CannotRun(Exception):
    """The kernel does not build or load, whatever the case."""

    def __init__(self, verdict: VerdictRecord) -> None:
        super().__init__(verdict["reason"])
        self.verdict = verdict


class Bench(Protocol):
    """`seconds` limits each of the kernel's runs."""

    def warm(self, case: Case, seconds: float) -> Trial:
        """In the process of the trials before it, if the kernel can share one."""

    def fresh(self, case: Case, after: Case | None, seconds: float, diagnoses: bool = False) -> Trial:
        """In a new process, which is first called on `after`."""

    def usual_earlier(self, case: Case) -> Case | None:
        """What an ordinary run of the case calls the kernel on first."""


@dataclass
class Trials:
    """With the time that each gets. Once the kernel is known to hang, a short wait tells a hang."""

    bench: Bench
    timeout: float  # the kernel's
    is_timeout_given: bool
    before_each: Callable[[], None] = lambda: None  # it may raise, to end them
    after_each: Callable[[Trial], None] = lambda trial: None
    has_hung: bool = False
    done: list[Trial] = field(default_factory=list)
    _fresh: dict[tuple[Case, Case | None], Trial] = field(default_factory=dict)

    def _wait(self, least: float, factor: float) -> float:
        ended = [trial.seconds for trial in self.done if trial.seconds and trial.status != "TIMEOUT"]
        return min(self.timeout, round(least + factor * max(ended, default=_UNKNOWN_S)))

    @property
    def short_wait(self) -> float:
        return self._wait(1.5, 3)

    @property
    def wait(self) -> float:
        """The first trial may include a compiler's work, so it gets the whole timeout."""
        if self.has_hung:
            return self.short_wait
        is_first = not any(trial.seconds for trial in self.done)
        return self.timeout if self.is_timeout_given or is_first else self._wait(20, 10)

    def foreseen_s(self, case: Case) -> float:
        """By the smaller cases that were slow, as if the time grew with their largest size."""
        times = [0.0]
        for trial in (own for own in self.done[1:] if own.status == "PASS" and own.seconds > _NOTICEABLE_S):
            sizes = [
                (int(trial.case.values[own.name]), own.name) for own in case.family.fields if own.is_size
            ]
            if sizes and Space.is_within(trial.case, case):
                size, name = max(sizes)
                times.append((trial.seconds - self._least_s()) * int(case.values[name]) / max(1, size))
        return max(times)

    def _least_s(self) -> float:
        return min(trial.seconds for trial in self.done if trial.seconds)

    def aside(self, case: Case) -> Trial:
        """In a fresh process, and it counts for no rule."""
        return self.bench.fresh(case, None, self.wait)

    def _add(self, trial: Trial) -> Trial:
        self.done.append(trial)
        self.after_each(trial)
        return trial

    def warm(self, case: Case) -> Trial:
        return self._add(self.bench.warm(case, self.wait))

    def fresh(self, case: Case, after: Case | None = None) -> Trial:
        """Each only once."""
        if (case, after) not in self._fresh:
            self.before_each()
            self._fresh[case, after] = self._add(self.bench.fresh(case, after, self.wait))
        return self._fresh[case, after]

    def diagnosed(self, trial: Trial) -> Trial:
        """A diagnosis takes long, so it needs one more run. That may not fail again."""
        after = trial.earlier[-1] if trial.earlier else None
        again = (
            self.bench.fresh(trial.case, after, self.wait, diagnoses=True)
            if trial.status == "FAIL"
            else trial
        )
        return again if again.kind == trial.kind else trial

    def passes(self) -> list[Case]:
        failed = {trial.case for trial in self.done if trial.kind}
        return list(dict.fromkeys(t.case for t in self.done if t.status == "PASS" and t.case not in failed))
