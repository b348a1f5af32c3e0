"""The paths under results/ that our rules make, and the cases and runs that they stand for."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple, TypeAlias

from kernelgold.config.settings import Settings
from kernelgold.operator.family import Case
from kernelgold.operator.layout import Layout, search_of, searched_kernel
from kernelgold.operator.names import parse_case
from kernelgold.system.errors import Refusal, unknown
from kernelgold.system.paths import PASSED, RESULTS, SEARCH, SEARCH_OUTCOME, SUMMARIES

Step: TypeAlias = Literal["golden", "build", "run", "check", "search"]
STEPS: tuple[Step, ...] = ("golden", "build", "run", "check", "search")
Stage: TypeAlias = Literal["golden", "run", "check", "report"]

_OF_A_CASE = re.compile(
    rf"{RESULTS}/(?P<family>[^/]+)/(?P<case>[^/]+)/"
    r"(?:(?P<report>report\.txt)|(?:golden|runs/(?P<kernel>[^/]+)/output)(?:/(?P<file>.+))?"
    r"|runs/(?P<checked>[^/]+)/verdict\.json)"
)
_OF_A_SEARCH = re.compile(
    rf"{RESULTS}/(?P<family>[^/]+)/{SEARCH}/(?P<kernel>[^/]+)/(?:(?P<report>report\.txt)|{SEARCH_OUTCOME})"
)


class Run(NamedTuple):
    case: Case
    kernel: str


@dataclass(frozen=True)
class Target:
    """What one rule makes for a case. For a search, `check` is the search itself."""

    stage: Stage
    case: Case
    kernel: str = ""
    file: str = ""  # within the golden or the output folder

    @property
    def path(self) -> Path:
        layout = Layout()
        if self.stage in ("golden", "report"):
            return layout.golden(self.case) if self.stage == "golden" else layout.report(self.case)
        if searched_kernel(self.case):
            return layout.case(self.case) / SEARCH_OUTCOME
        return layout.run(self.case, self.kernel) / ("output" if self.stage == "run" else "verdict.json")

    def runs(self, settings: Settings) -> list[Run]:
        if self.stage == "report":
            return runs_of(settings, self.case)
        return [Run(self.case, self.kernel)] if self.kernel else []


def runs_of(settings: Settings, case: Case) -> list[Run]:
    if name := searched_kernel(case):
        return [Run(case, settings.kernel(case.family.name, name).name)]
    if not (kernels := settings.kernels(family := case.family.name)):
        raise Refusal(f"there is no kernel to run the {family} cases on: add one under kernels.{family}")
    return [Run(case, kernel.name) for kernel in kernels]


def from_workspace(path: str) -> str:
    """Relative to the workspace, even if it is spelled through a link to that."""
    root, results, rest = os.path.abspath(path).rpartition(f"/{RESULTS}/")
    return f"{RESULTS}/{rest}" if results and os.path.realpath(root) == os.getcwd() else os.path.relpath(path)


def is_ours(path: str) -> bool:
    return bool(_OF_A_CASE.fullmatch(path) or _OF_A_SEARCH.fullmatch(path)) or Path(path) in (
        PASSED,
        *(RESULTS / name for name in SUMMARIES),
    )


def read_target(settings: Settings, path: str) -> Target | None:
    """None unless it has the form of a case's target, or a search's."""
    if parts := _OF_A_SEARCH.fullmatch(path):
        family = settings.families.named(parts["family"])
        if family.name not in settings.searches:
            raise Refusal(f"the config has no search of {family.name}: add `search: {{{family.name}: {{}}}}`")
        ((search, kernel),) = runs_of(settings, search_of(family, parts["kernel"]))
        return Target("report", search) if parts["report"] else Target("check", search, kernel)
    if not (parts := _OF_A_CASE.fullmatch(path)):
        return None
    case = parse_case(settings.families.named(parts["family"]), parts["case"])
    if parts["report"]:
        runs_of(settings, case)
        return Target("report", case)
    if name := parts["kernel"] or parts["checked"]:
        settings.kernel(case.family.name, name)
        return Target("run" if parts["kernel"] else "check", case, name, parts["file"] or "")
    if parts["file"] and parts["file"] not in (files := [t.file for t in case.family.tensors(case)]):
        raise Refusal(unknown("golden file", parts["file"], files))
    return Target("golden", case, file=parts["file"] or "")
