"""Where a case's files lie under results/."""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from kernelgold.operator.family import Case
from kernelgold.system.paths import RESULTS


@lru_cache(1 << 16)
def _below(root: Path, *names: str) -> Path:
    """Making paths is much of the cost of an invocation with nothing stale."""
    return root.joinpath(*names)


@dataclass(frozen=True)
class Layout:
    root: Path = RESULTS

    def case(self, case: Case) -> Path:
        return _below(self.root, case.family.name, case.name)

    def golden(self, case: Case) -> Path:
        return _below(self.root, case.family.name, case.name, "golden")

    def report(self, case: Case) -> Path:
        return _below(self.root, case.family.name, case.name, "report.txt")

    def run(self, case: Case, kernel: str) -> Path:
        return _below(self.root, case.family.name, case.name, "runs", kernel)
