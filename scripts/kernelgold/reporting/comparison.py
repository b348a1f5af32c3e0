"""Two summaries side by side: which verdicts changed, and which runs became slower."""

from collections.abc import Mapping
from dataclasses import dataclass
from statistics import geometric_mean
from typing import NamedTuple

from kernelgold.reporting.rows import ACCEPTED

_WITHOUT_VERDICT = ("STALE", "UNSUPPORTED")


class RunName(NamedTuple):
    family: str
    case: str
    kernel: str


@dataclass(frozen=True)
class Result:
    """One row of a summary."""

    status: str
    device: str  # with its chip
    kernel_us: float | None
    spread_us: float | None
    shared: bool
    is_repeated: bool
    wall_s: float | None


@dataclass(frozen=True)
class Pair:
    name: RunName
    old: Result | None
    new: Result | None

    @property
    def statuses(self) -> tuple[str, str]:
        return self.old.status if self.old else "absent", self.new.status if self.new else "absent"

    @property
    def has_verdicts(self) -> bool:
        return not set(self.statuses) & {"absent", *_WITHOUT_VERDICT}

    @property
    def is_new_failure(self) -> bool:
        """A run that is not known to have failed before is taken to have passed."""
        old, new = self.statuses
        return new not in (*ACCEPTED, "absent") and old in (*ACCEPTED, "absent", "STALE")

    @property
    def is_one_measurement(self) -> bool:
        """The run was not stale, so both summaries have its figures."""
        return bool(self.old == self.new and self.new and self.new.wall_s)

    @property
    def ratio(self) -> float | None:
        if self.old and self.new and self.old.kernel_us and self.new.kernel_us:
            return self.new.kernel_us / self.old.kernel_us
        return None

    @property
    def why_not_judged(self) -> str | None:
        if not (self.old and self.new and self.statuses == ("PASS", "PASS")):
            return "it did not pass in both"
        if self.ratio is None:
            return "the program reported no time"
        if self.old.device != self.new.device:
            return f"different chips: {self.old.device} and {self.new.device}"
        if self.old.shared or self.new.shared:
            return "other jobs shared the device"
        return None

    @property
    def spread_us(self) -> float | None:
        spreads = (own.spread_us for own in (self.old, self.new) if own)
        return max((spread for spread in spreads if spread is not None), default=None)

    def is_beyond(self, percent: float) -> bool:
        """Whether its time is judged, and grew by more than that."""
        return not self.why_not_judged and (self.ratio or 0) > (1 + percent / 100) * (1 + 1e-12)

    def is_slower(self, percent: float) -> bool:
        if not (self.is_beyond(percent) and self.old and self.new):
            return False
        return (self.new.kernel_us or 0) - (self.old.kernel_us or 0) > (self.spread_us or 0)


@dataclass(frozen=True)
class Comparison:
    pairs: list[Pair]
    percent: float

    @staticmethod
    def of(old: Mapping[RunName, Result], new: Mapping[RunName, Result], percent: float) -> "Comparison":
        return Comparison([Pair(name, old.get(name), new.get(name)) for name in {**new, **old}], percent)

    @property
    def new_failures(self) -> list[Pair]:
        return [pair for pair in self.pairs if pair.is_new_failure]

    @property
    def slowdowns(self) -> list[Pair]:
        return [pair for pair in self.pairs if pair.is_slower(self.percent)]

    @property
    def lacks_times(self) -> bool:
        """A kernel with `repeat` is meant to be timed. Whether some have times, and none could be judged."""
        timed = [
            pair
            for pair in self.pairs
            if pair.ratio and pair.statuses == ("PASS", "PASS") and pair.new and pair.new.is_repeated
        ]
        judged = [pair for pair in timed if not pair.why_not_judged]
        if any(pair.why_not_judged and not pair.is_one_measurement for pair in timed):
            judged = [pair for pair in judged if not pair.is_one_measurement]
        return bool(timed) and not judged

    def means(self) -> dict[tuple[str, str], tuple[int, float]]:
        """By family and kernel: how many times were judged, and the geometric mean of their ratios."""
        ratios: dict[tuple[str, str], list[float]] = {}
        for pair in self.pairs:
            if pair.ratio and not pair.why_not_judged:
                ratios.setdefault((pair.name.family, pair.name.kernel), []).append(pair.ratio)
        return {kernel: (len(own), geometric_mean(own)) for kernel, own in ratios.items()}
