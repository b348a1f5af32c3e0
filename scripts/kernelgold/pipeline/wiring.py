"""What the rules ask of the package: their inputs, their resources and their commands.

Snakemake schedules, and the ledger decides what is stale. docs/architecture.md says how the two meet.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from functools import cached_property
from inspect import signature
from types import MethodType
from typing import Any, TypeAlias, TypeVar

from snakemake.io import ancient

from kernelgold.pipeline.resources import (
    Needs,
    build_needs,
    card_needs,
    case_needs,
    rank_memory_mb,
    search_needs,
)
from kernelgold.pipeline.session import Session
from kernelgold.pipeline.snakemake_internals import Internals
from kernelgold.pipeline.targets import Run, Stage, Target, from_workspace, is_ours, read_target
from kernelgold.pipeline.triggers import quiet_edge
from kernelgold.system.errors import Refusal
from kernelgold.system.paths import PASSED, RESULTS, SEARCH, SEARCH_OUTCOME, SUMMARIES, programs_file

Wildcards: TypeAlias = Any
Inputs: TypeAlias = Callable[[Wildcards], list[str]]
Result = TypeVar("Result")

_NOWHERE = f"{RESULTS}/.not-ours"  # as a missing input, it leaves the file to another rule
_ALL = 1 << 20  # Snakemake lowers a job's threads and slots to what it has


def _refusing(session: Session, function: Callable[..., Result]) -> Callable[..., Result]:
    """With its signature at hand, which Snakemake would work out twice for every call."""

    def guarded(*arguments: Any, **keywords: Any) -> Result:
        with session.refusing():
            return function(*arguments, **keywords)

    guarded.__dict__["__signature__"] = signature(function)
    return guarded


def _for_snakemake(method: Callable[..., Result]) -> cached_property[Callable[..., Result]]:
    return cached_property(lambda self: _refusing(self.session, MethodType(method, self)))


def _gres(npus: int) -> str:
    return f"{os.environ.get('KERNELGOLD_NPU_GRES', 'npu')}:{npus}" if npus else ""


class CaseRule:
    """For the rules `golden`, `run`, `check` and `report`, whose output is `pattern`."""

    def __init__(self, session: Session, stage: Stage, pattern: str) -> None:
        self.session, self._stage, self._pattern = session, stage, pattern
        self._runs_programs = stage == "run"
        self._targets: dict[str, Target | None] = {}

    def target(self, wildcards: Wildcards, pattern: str = "") -> Target | None:
        """None if the path is not well-formed, but a rule of the user's makes it."""
        path = (pattern or self._pattern).format_map(dict(wildcards.items()))
        if path not in self._targets:
            try:
                self._targets[path] = read_target(self.session.settings, path)
            except Refusal as refusal:
                if not self.session.internals.is_made_by_a_user_rule(path):
                    raise Refusal(*(f"{path}: {problem}" for problem in refusal.problems)) from None
                self._targets[path] = None
            if (target := self._targets[path]) and self.session.is_main:
                self.session.schedule.want(target)
        return self._targets[path]

    def _own(self, wildcards: Wildcards) -> Target:
        target = self.target(wildcards)
        assert target
        return target

    def _is_stale(self, target: Target) -> bool:
        if target.stage != "report":
            return bool(self.session.why(target))
        schedule = self.session.schedule
        runs = target.runs(schedule.settings)
        # While a build may yet leave everything as it is, nothing that follows the report must be started.
        if schedule.plan.awaited_trees(target.case):
            return any(self.session.why(Target("check", *run)) for run in runs)
        return not schedule.case_is_settled(target.case)

    def _edges(self, target: Target, sources: list[Target]) -> list[str]:
        if not self.session.is_main:  # a cluster job knows only of its own steps
            return [str(source.path) for source in sources if self.session.why(source)]
        if self._is_stale(target):
            return [str(source.path) for source in sources]
        return [quiet_edge(source.path, target.path) for source in sources]

    def after(self, stage: Stage) -> Inputs:
        """The outputs of that step, for this job's case and kernels."""

        def inputs(wildcards: Wildcards) -> list[str]:
            if not (target := self.target(wildcards)):
                return []
            kernels = [""] if stage == "golden" else [r.kernel for r in target.runs(self.session.settings)]
            return self._edges(target, [Target(stage, target.case, kernel) for kernel in kernels])

        return _refusing(self.session, inputs)

    @_for_snakemake
    def build(self, wildcards: Wildcards) -> list[str]:
        """Snakemake calls a job's input functions again when a checkpoint that it depends on has ended.

        Until then an `ancient` edge keeps the job, and all that follows it, from being taken for stale.
        """
        if not ((target := self.target(wildcards)) and self.session.is_main):
            return []
        plan, runs = self.session.schedule.plan, target.runs(self.session.settings)
        trees_of = plan.trees_of if self._runs_programs else plan.awaited_by
        paths = [
            str(programs_file(tree)) for tree in dict.fromkeys(own for run in runs for own in trees_of(run))
        ]
        if self._is_stale(target):  # no kernel of a case runs before all its kernels are built
            return list(
                dict.fromkeys([*paths, *map(str, map(programs_file, plan.awaited_trees(target.case)))])
            )
        if self._stage == "run" and self.session.schedule.invocation and plan.has_moved(runs[0]):
            self.session.internals.forget_inputs(target.path)
        return list(map(ancient, paths))

    @_for_snakemake
    def builds_on_a_cluster(self, wildcards: Wildcards) -> list[str]:
        """Snakemake loses track of a group job if a checkpoint has only some of its steps decided again."""
        if not ((target := self.target(wildcards)) and self.session.is_main):
            return []
        request, plan = self.session.schedule.request, self.session.schedule.plan
        waits = request.mode == "run" and not request.runs_here and self._is_stale(target)
        return [str(programs_file(tree)) for tree in plan.awaited_trees(target.case) if waits]

    @_for_snakemake
    def when_stale(self, wildcards: Wildcards) -> list[str]:
        if not (target := self.target(wildcards)):
            return [_NOWHERE]
        if not self.session.is_main:
            return []
        return [self.session.schedule.triggers.for_job(target.path, self._is_stale(target))]

    @_for_snakemake
    def reason(self, wildcards: Wildcards, input: object) -> str:
        """Like all our params it takes `input`, so that Snakemake does not rerun a job when it changes."""
        return self.session.why(self._own(wildcards)) or "Snakemake's own records ask for it"

    def needs(self, what: str) -> Callable[[Wildcards], int]:
        def amount(wildcards: Wildcards) -> int:
            target, rank_mb = self._own(wildcards), 0
            if self._stage == "run":
                kernel = self.session.settings.kernel(target.case.family.name, target.kernel)
                rank_mb = 0 if kernel.why_unsupported(target.case) else rank_memory_mb(kernel)
            if what == "threads" and self._is_exclusive(target):
                return _ALL
            return int(getattr(case_needs(self._stage, target.case, rank_mb), what))

        return _refusing(self.session, amount)

    def _is_exclusive(self, target: Target) -> bool:
        """On a cluster, its scheduler decides who shares a node."""
        if target.stage != "run" or not (self.session.is_main and self.session.schedule.request.runs_here):
            return False
        kernel = self.session.settings.kernel(target.case.family.name, target.kernel)
        return kernel.exclusive and not kernel.why_unsupported(target.case)

    @_for_snakemake
    def priority(self, wildcards: Wildcards) -> int:
        """A search's finds go first. So do exclusive runs, whose checks can then run side by side."""
        target = self._own(wildcards)
        return int(
            self._is_exclusive(target)
            or (self.session.is_main and target.case in self.session.schedule.config.found)
        )

    @_for_snakemake
    def slots(self, wildcards: Wildcards) -> int:
        return _ALL if self._is_exclusive(self._own(wildcards)) else 1

    @_for_snakemake
    def npus(self, wildcards: Wildcards) -> str:
        """A Slurm GRES, such as `npu:4`. It is the same for all steps of a case, which share one job."""
        case = self._own(wildcards).case
        kernels = [
            kernel for kernel in self.session.settings.kernels(case.family.name) if kernel.device == "npu"
        ]
        counts = [self._cards(Run(case, kernel.name)) for kernel in kernels]
        count = max(
            [*counts, case.family.data.golden_cards(case) * self.session.is_planned(Target("golden", case))]
        )
        return _gres(count)

    @_for_snakemake
    def gpus(self, wildcards: Wildcards) -> int:
        (run,) = self._own(wildcards).runs(settings := self.session.settings)
        return self._cards(run) if settings.kernel(run.case.family.name, run.kernel).device == "cuda" else 0

    def _cards(self, run: Run) -> int:
        return card_needs(self.session.settings, run) if self.session.is_planned(Target("run", *run)) else 0


class SearchRule(CaseRule):
    """For the rules `kernel_search` and `kernel_search_report`."""

    def __init__(self, session: Session, stage: Stage, pattern: str) -> None:
        super().__init__(session, stage, pattern)
        self._runs_programs = stage == "check"

    @_for_snakemake
    def found(self, wildcards: Wildcards) -> list[str]:
        if not ((target := self.target(wildcards)) and self.session.is_main):
            return []
        schedule = self.session.schedule
        checks = [Target("check", *run) for run in schedule.found_by(*target.runs(schedule.settings))]
        for check in checks:
            schedule.want(check)
        busy = [own for own in checks if schedule.plan.has_work(Run(own.case, own.kernel))]
        trees = (tree for own in busy for tree in schedule.plan.awaited_by(Run(own.case, own.kernel)))
        return [*(str(own.path) for own in busy), *map(str, map(programs_file, dict.fromkeys(trees)))]

    def _needs(self, wildcards: Wildcards) -> tuple[Needs, dict[str, int]]:
        (run,) = self._own(wildcards).runs(self.session.settings)
        return search_needs(self.session.settings, run)

    def needs(self, what: str) -> Callable[[Wildcards], int]:
        return _refusing(self.session, lambda wildcards: int(getattr(self._needs(wildcards)[0], what)))

    @_for_snakemake
    def npus(self, wildcards: Wildcards) -> str:
        return _gres(self._needs(wildcards)[1].get("npu", 0))

    @_for_snakemake
    def gpus(self, wildcards: Wildcards) -> int:
        return self._needs(wildcards)[1].get("cuda", 0)


class BuildRule:
    def __init__(self, session: Session) -> None:
        self.session = session

    @_for_snakemake
    def when_stale(self, wildcards: Wildcards) -> list[str]:
        self.session.schedule.want_tree(wildcards.tree)
        return [self.session.schedule.triggers.for_tree(wildcards.tree)]

    @_for_snakemake
    def reason(self, wildcards: Wildcards, input: object) -> str:
        return self.session.schedule.plan.trees[wildcards.tree].reason or "Snakemake's own records ask for it"

    def needs(self, what: str) -> Callable[[Wildcards], int]:
        def amount(wildcards: Wildcards) -> int:
            trees = self.session.schedule.plan.trees.values()
            return int(getattr(build_needs(sum(bool(tree.reason) for tree in trees)), what))

        return _refusing(self.session, amount)


class Pipeline:
    """Snakemake knows its targets and its config only after reading all rules, so nothing is done at once."""

    CASE = f"{RESULTS}/{{family}}/{{case}}"
    RUN = f"{CASE}/runs/{{kernel}}"
    SEARCH = f"{RESULTS}/{{family}}/{SEARCH}/{{kernel}}"

    def __init__(self, workflow: Any, config: Mapping[str, object], rules: Any, checkpoints: Any) -> None:
        self.session = Session(Internals(workflow, rules, checkpoints), config, rules)
        self.golden = CaseRule(self.session, "golden", f"{self.CASE}/golden")
        self.build = BuildRule(self.session)
        self.run = CaseRule(self.session, "run", f"{self.RUN}/output")
        self.check = CaseRule(self.session, "check", f"{self.RUN}/verdict.json")
        self.report = CaseRule(self.session, "report", f"{self.CASE}/report.txt")
        self.search = SearchRule(self.session, "check", f"{self.SEARCH}/{SEARCH_OUTCOME}")
        self.search_report = SearchRule(self.session, "report", f"{self.SEARCH}/report.txt")

    @_for_snakemake
    def step(self, wildcards: Wildcards, input: object) -> str:
        """How each rule's command begins."""
        return self.session.step_command

    @_for_snakemake
    def verdicts(self, wildcards: Wildcards) -> list[str]:
        """A run with nothing to do is left out, unless the graph is only to be shown: each job costs time."""
        if not self.session.is_main:
            return []
        schedule, plan = self.session.schedule, self.session.schedule.plan
        busy = list(filter(plan.has_work, runs := schedule.want_all()))
        stale = bool(busy) or any(tree.reason for tree in plan.trees.values())
        paths = [
            str(Target("check", *run).path) for run in (runs if schedule.request.mode == "inspect" else busy)
        ]
        trees = dict.fromkeys(tree for run in busy for tree in plan.awaited_by(run))
        return [
            *(paths if stale else map(ancient, paths)),
            *(str(programs_file(tree)) for tree in trees),
            schedule.triggers.for_job(RESULTS / SUMMARIES[0], stale),
        ]

    @_for_snakemake
    def unless_settled(self, wildcards: Wildcards) -> list[str]:
        if not self.session.is_main:
            return []
        schedule = self.session.schedule
        return [schedule.triggers.for_job(PASSED, stale=not schedule.all_is_settled())]

    @_for_snakemake
    def folder_of(self, wildcards: Wildcards) -> list[str]:
        """For a file in a golden or an output folder."""
        target = self.golden.target(wildcards, f"{self.CASE}/{{folder}}/{{file}}")
        return [str(target.path) if target else _NOWHERE]

    @_for_snakemake
    def summary_beside(self, wildcards: Wildcards) -> list[str]:
        """For fastest.csv."""
        return [_NOWHERE if self.session.leaves_fastest_to_user() else str(RESULTS / SUMMARIES[0])]

    @_for_snakemake
    def relative_path(self, wildcards: Wildcards) -> list[str]:
        path = from_workspace(f"{wildcards.root}/{RESULTS}/{wildcards.file}")
        return [path if is_ours(path) else _NOWHERE]
