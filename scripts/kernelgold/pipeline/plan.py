"""Which steps an invocation has to take, and why. Each is decided when Snakemake first asks for it."""

from collections.abc import Callable
from dataclasses import dataclass, field

from kernelgold.building.tree import Build, build_for
from kernelgold.checking.verdict import TRIED_AGAIN
from kernelgold.operator.family import Case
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

    def build_of(self, run: Run) -> Build | None:
        return build_for(run.case, self.ledger.settings.kernel(run.case.family.name, run.kernel))

    def add(self, run: Run) -> str | None:
        """Returns the name of its tree, if this gives that tree another target."""
        if run in self._tree_of:
            return None
        build = self.build_of(run)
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

    def tree_of(self, run: Run) -> str | None:
        return self._tree_of[run]

    def awaited_tree(self, run: Run) -> str | None:
        """Whether a run is stale depends on the bytes that its build gives."""
        if not (name := self._tree_of[run]) or not (tree := self.trees[name]).reason or tree.built:
            return None
        if not (self._is_built and self._is_built(name)):
            return name
        tree.built, self.ledger = True, self.ledger.anew()
        self._reasons = {
            target: reason
            for target, reason in self._reasons.items()
            if reason or self._tree_of.get(Run(target.case, target.kernel)) != name
        }
        return None

    def awaited_trees(self, case: Case) -> list[str]:
        runs = (Run(case, kernel.name) for kernel in self.ledger.settings.kernels(case.family.name))
        return list(filter(None, (self.awaited_tree(run) for run in runs if run in self._tree_of)))

    def why(self, target: Target) -> str | None:
        """None for a golden, run or check that need not run, or not as far as is known before its build."""
        awaited = target.kernel and self.awaited_tree(Run(target.case, target.kernel))
        if target not in self._reasons:
            forced = "forced" if self._is_forced(target.stage, str(target.path)) else None
            self._reasons[target] = self._decide(target, bool(awaited)) or forced
        return self._reasons[target]

    def _decide(self, target: Target, awaits_build: bool) -> str | None:
        ledger, case = self.ledger, target.case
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
        return bool(self.awaited_tree(run) or self.why(Target("check", *run)))
