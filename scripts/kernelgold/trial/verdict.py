"""What a trial gives."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass

from kernelgold.checking.deciding.outputs import Judged
from kernelgold.checking.verdict import Status, VerdictRecord, resolution_of, score_of
from kernelgold.trial.text import verdict_lines


@dataclass(frozen=True, repr=False)
class Verdict:
    record: VerdictRecord
    files: Sequence[Judged] = ()  # with the limits that each was held to

    @property
    def status(self) -> Status:
        return self.record["status"]

    @property
    def passed(self) -> bool:
        return self.status == "PASS"

    @property
    def score(self) -> float | None:
        """The worst test over its limit. None if the comparison is exact."""
        return score_of(self.record["outputs"])

    @property
    def resolution(self) -> float | None:
        """The smallest error of scale that would fail. None if there is no scale."""
        return resolution_of(self.record["outputs"])

    @property
    def exit_status(self) -> int:
        """Of a command that gives one verdict. 2 is for a wrong call."""
        return {"PASS": 0, "INCONCLUSIVE": 3}.get(self.status, 1)

    def as_dict(self) -> VerdictRecord:
        """What verdict.json holds."""
        return deepcopy(self.record)

    def text(self, heading: str = "", folder: str = "") -> str:
        """`heading` follows the status. `folder` is where the verdict is stored."""
        return "\n  ".join([f"{self.status} {heading}".strip(), *verdict_lines(self.record, folder)])

    def __repr__(self) -> str:
        return self.text()

    def __bool__(self) -> bool:
        return self.passed
