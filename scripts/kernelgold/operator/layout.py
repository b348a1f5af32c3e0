"""Where a case's files lie under results/."""

from dataclasses import dataclass
from pathlib import Path

from kernelgold.operator.case import Case
from kernelgold.system.paths import RESULTS


@dataclass(frozen=True)
class Layout:
    root: Path = RESULTS

    def case(self, case: Case) -> Path:
        return self.root.joinpath(case.family.name, case.name)

    def golden(self, case: Case) -> Path:
        return self.case(case) / "golden"

    def report(self, case: Case) -> Path:
        return self.case(case) / "report.txt"

    def run(self, case: Case, kernel: str) -> Path:
        return self.root.joinpath(case.family.name, case.name, "runs", kernel)
