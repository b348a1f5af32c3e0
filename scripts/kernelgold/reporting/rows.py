"""One case on one kernel, as every report sees it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from kernelgold.checking.verdict import VerdictRecord
from kernelgold.operator.family import Case
from kernelgold.operator.layout import Layout

if TYPE_CHECKING:
    from kernelgold.search.outcome import Outcome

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
    search: Outcome | None = None  # if it stands for one
    shares: Sequence[str] = ()  # with the kernel's other failures of its kind, and with none of its passes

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
