"""The steps that an invocation has to take, each with its reason."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from kernelgold.building.tree import Build, build_for
from kernelgold.checking.verdict import TRIED_AGAIN
from kernelgold.operator.case import Case
from kernelgold.pipeline.ledger import Ledger


@dataclass
class TreePlan:
    reason: str | None = None
    # For each build, the family, case and kernel of one run that needs it.
    users: dict[Build, tuple[str, str, str]] = field(default_factory=dict)


def _or_forced(step: str, forced: Collection[str], reason: str | None) -> str | None:
    return reason or ("forced" if step in forced else None)


def plan_builds(ledger: Ledger, cases: Sequence[Case], forced: Collection[str]) -> dict[str, TreePlan]:
    """The stale trees by name. A tree builds all its wanted targets, since it may have to start anew."""
    trees: dict[str, TreePlan] = {}
    for case in cases:
        for kernel in ledger.settings.kernels(case.family.name):
            if build := build_for(case, kernel):
                plan = trees.setdefault(build.tree.name, TreePlan())
                if build not in plan.users:
                    plan.users[build] = case.family.name, case.name, kernel.name
                    failed = None if ledger.program(case, kernel) else "it failed last time"
                    reason = plan.reason or ledger.why_build(build) or failed
                    plan.reason = _or_forced("build", forced, reason)
    return {name: plan for name, plan in trees.items() if plan.reason}


def plan_cases(
    ledger: Ledger, cases: Sequence[Case], forced: Collection[str], unbuilt: Collection[str] = ()
) -> dict[str, str]:
    """Reasons by `golden/FAMILY/CASE`, `run/FAMILY/CASE/KERNEL` and `check/FAMILY/CASE/KERNEL`.

    `unbuilt` are the trees that a dry run cannot build.
    """
    steps: dict[str, str | None] = {}
    for case in cases:
        golden = steps[f"golden/{case}"] = _or_forced("golden", forced, ledger.why_golden(case))
        for kernel in ledger.settings.kernels(case.family.name):
            run = "after its golden" if golden else ledger.why_run(case, kernel)
            if not run and unbuilt and (build := build_for(case, kernel)) and build.tree.name in unbuilt:
                run = "if its build gives another program"
            if not run and (verdict := ledger.verdict(case, kernel)) and verdict["status"] in TRIED_AGAIN:
                run = f"{verdict['status']} last time"
            run = steps[f"run/{case}/{kernel.name}"] = _or_forced("run", forced, run)
            check = "after its run" if run else ledger.why_check(case, kernel)
            steps[f"check/{case}/{kernel.name}"] = _or_forced("check", forced, check)
    return {step: reason for step, reason in steps.items() if reason}
