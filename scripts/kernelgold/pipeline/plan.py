"""Which steps an invocation has to take, and why. Each is decided when Snakemake first asks for it."""

from collections.abc import Callable
from dataclasses import dataclass, field

from kernelgold.building.tree import Build, build_for
from kernelgold.checking.verdict import TRIED_AGAIN
from kernelgold.operator.family import Case
from kernelgold.operator.layout import searched_kernel
from kernelgold.pipeline.ledger import Ledger
from kernelgold.pipeline.targets import Run, Target
from kernelgold.system.paths import programs_file


@dataclass
class TreePlan:
    """A tree builds all its wanted targets in one job, since it may have to start anew."""

    reason: str | None = None
    users: dict[Build, Run] = field(default_factory=dict)  # for each build, one run that needs it
    built: bool = False


class Plan:
    """`is_forced` takes a step and its output. `is_built` is None where no build is going to run."""

    def __init__(
        self, ledger: Ledger, is_forced: Callable[[str, str], bool], is_built: Callable[[str], bool] | None
    ) -> None:
        self.ledger, self._is_forced, self._is_built = ledger, is_forced, is_built
        self.trees: dict[str, TreePlan] = {}
        self._tree_of: dict[Run, str | None] = {}
        self._reasons: dict[Target, str | None] = {}

    def _build_of(self, run: Run) -> Build | None:
        return build_for(run.case, self.ledger.settings.kernel(run.case.family.name, run.kernel))

    def _built_for(self, run: Run) -> list[Run]:
        """The runs whose builds it needs: itself, unless it is a search."""
        if not searched_kernel(run.case):
            return [run]
        from kernelgold.pipeline.search_records import cases_to_build

        return [Run(case, run.kernel) for case in cases_to_build(self.ledger.settings, run)]

    def builds_of(self, run: Run) -> dict[Build, Run]:
        return {build: own for own in self._built_for(run) if (build := self._build_of(own))}

    def add(self, run: Run) -> list[str]:
        """Returns the names of the trees to which this gives another target."""
        return list(filter(None, map(self._add, self._built_for(run))))

    def _add(self, run: Run) -> str | None:
        if run in self._tree_of:
            return None
        build = self._build_of(run)
        self._tree_of[run] = build.tree.name if build else None
        if not build or build in (tree := self.trees.setdefault(build.tree.name, TreePlan())).users:
            return None
        tree.users[build], output = run, programs_file(build.tree.name)
        tree.reason = (
            tree.reason
            or self.ledger.why_build(build)
            or ("it failed last time" if not self.ledger.built_program(build) else None)
            or ("not made yet" if not output.exists() else None)
            or ("forced" if self._is_forced("build", str(output)) else None)
        )
        return build.tree.name

    def trees_of(self, run: Run) -> list[str]:
        return list(filter(None, map(self._tree_of.get, self._built_for(run))))

    def awaited_by(self, run: Run) -> list[str]:
        """Whether a run is stale depends on the bytes that its build gives."""
        return list(filter(None, map(self._awaited_tree, self._built_for(run))))

    def _awaited_tree(self, run: Run) -> str | None:
        if not (name := self._tree_of.get(run)) or not (tree := self.trees[name]).reason or tree.built:
            return None
        if not (self._is_built and self._is_built(name)):
            return name
        tree.built, self.ledger = True, self.ledger.anew()
        self._reasons = {
            target: reason
            for target, reason in self._reasons.items()
            if reason or name not in self.trees_of(Run(target.case, target.kernel))
        }
        return None

    def awaited_trees(self, case: Case) -> list[str]:
        kernels = (
            [searched_kernel(case)]
            if searched_kernel(case)
            else [own.name for own in self.ledger.settings.kernels(case.family.name)]
        )
        return [tree for kernel in kernels for tree in self.awaited_by(Run(case, kernel))]

    def why(self, target: Target) -> str | None:
        """None for a golden, run or check that need not run, or not as far as is known before its build."""
        awaited = target.kernel and self.awaited_by(Run(target.case, target.kernel))
        if target not in self._reasons:
            step = "search" if searched_kernel(target.case) else target.stage
            forced = "forced" if self._is_forced(step, str(target.path)) else None
            self._reasons[target] = self._decide(target, bool(awaited)) or forced
        return self._reasons[target]

    def _decide(self, target: Target, awaits_build: bool) -> str | None:
        ledger, case = self.ledger, target.case
        if searched_kernel(case):
            return self._decide_search(Run(case, target.kernel), awaits_build)
        if target.stage == "golden":
            return ledger.why_golden(case)
        kernel = ledger.settings.kernel(case.family.name, target.kernel)
        if target.stage == "check":
            if self.why(Target("run", case, kernel.name)):
                return "after its run"
            return None if awaits_build else ledger.why_check(case, kernel)
        if self.why(Target("golden", case)):
            return "after its golden"
        if awaits_build:
            return None if self._is_built else "if its build gives another program"
        if reason := ledger.why_run(case, kernel):
            return reason
        verdict = ledger.verdict(case, kernel)
        return f"{verdict['status']} last time" if verdict and verdict["status"] in TRIED_AGAIN else None

    def _decide_search(self, run: Run, awaits_build: bool) -> str | None:
        from kernelgold.pipeline.search_records import stored_outcome, why_search

        if awaits_build:
            return None if self._is_built else "if its build gives another program"
        if reason := why_search(self.ledger, run):
            return reason
        status = outcome["status"] if (outcome := stored_outcome(run)) else ""
        return f"{status} last time" if status in TRIED_AGAIN else None

    def has_moved(self, run: Run) -> bool:
        """Whether it last ran a program from another tree than today's."""
        kernel = self.ledger.settings.kernel(run.case.family.name, run.kernel)
        facts = self.ledger.run_facts(run.case, kernel)
        then, now = facts and facts["program"], self.ledger.program(run.case, kernel)
        return bool(then and now and then["words"] != now["words"])

    @property
    def is_busy(self) -> bool:
        return any(self._reasons.values()) or any(tree.reason for tree in self.trees.values())

    def has_work(self, run: Run) -> bool:
        return bool(self.awaited_by(run) or self.why(Target("check", *run)))
