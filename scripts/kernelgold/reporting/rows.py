"""One case on one kernel, as every report sees it."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from kernelgold.checking.verdict import VerdictRecord
from kernelgold.operator.family import Case
from kernelgold.operator.layout import Layout

# The most pressing first.
STATUSES = (
    "FAIL",
    "CRASH",
    "TIMEOUT",
    "BUILD_ERROR",
    "INCONCLUSIVE",
    "STALE",
    "PASS",
    "KNOWN_FAILURE",
    "UNSUPPORTED",
)
ACCEPTED = ("PASS", "KNOWN_FAILURE", "UNSUPPORTED")


@dataclass(frozen=True)
class Row:
    case: Case
    kernel: str
    device: str
    verdict: VerdictRecord | None  # the last one; never None unless it is stale
    stale: str | None  # why it does not speak for today's sources

    @property
    def current(self) -> VerdictRecord | None:
        return None if self.stale else self.verdict

    @property
    def status(self) -> str:
        return self.current["status"] if self.current else "STALE"

    @property
    def reason(self) -> str:
        return self.current["reason"] if self.current else self.stale or ""

    @property
    def folder(self) -> Path:
        return Layout().run(self.case, self.kernel)

    @property
    def report(self) -> Path:
        return Layout().report(self.case)


def worst_status(rows: Iterable[Row]) -> str:
    return min((row.status for row in rows), key=STATUSES.index)
