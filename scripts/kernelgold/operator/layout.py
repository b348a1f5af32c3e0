"""Where a case's files lie under results/."""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from kernelgold.operator.family import Case, Family
from kernelgold.operator.names import parse_case
from kernelgold.system.paths import RESULTS, SEARCH


def search_of(family: Family, kernel: str) -> Case:
    """A kernel's search stands among the cases, with the name of its folder and no fields."""
    vars(search := Case(family, {}))["name"] = f"{SEARCH}/{kernel}"
    return search


def searched_kernel(case: Case) -> str:
    """Empty unless it stands for a search."""
    return case.name.partition("/")[2]


def case_or_search(family: Family, name: str) -> Case:
    folder, _, kernel = name.partition("/")
    return search_of(family, kernel) if folder == SEARCH and kernel else parse_case(family, name)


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
        if searched_kernel(case):
            return self.case(case)
        return _below(self.root, case.family.name, case.name, "runs", kernel)
