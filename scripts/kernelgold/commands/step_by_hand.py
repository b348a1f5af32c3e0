"""`kernelgold step` outside Snakemake. It holds the workspace, as an invocation does."""

import subprocess
from collections.abc import Sequence
from pathlib import Path

from kernelgold.config.load import Config
from kernelgold.operator.layout import search_of
from kernelgold.operator.names import parse_case
from kernelgold.pipeline.invocation import Invocation, step_command
from kernelgold.pipeline.ledger import Ledger
from kernelgold.pipeline.plan import Plan
from kernelgold.pipeline.reports import publish, retire, row_of
from kernelgold.pipeline.selection import Selection
from kernelgold.pipeline.targets import Run
from kernelgold.system.errors import Refusal
from kernelgold.system.files import remove


def _require_earlier_steps(ledger: Ledger, step: str, family: str, name: str, kernel_name: str) -> None:
    case = parse_case(ledger.settings.families.named(family), name)
    kernel = ledger.settings.kernel(family, kernel_name)
    if reason := (ledger.why_inputs if step == "run" else ledger.why_output)(case, kernel):
        raise Refusal(f"an earlier step is not up to date ({reason})")


def _require_builds(ledger: Ledger, family: str, kernel: str) -> None:
    stale = row_of(ledger, Run(search_of(ledger.settings.families.named(family), kernel), kernel)).stale
    if stale and not stale.startswith("search: "):
        raise Refusal(f"the search cannot start ({stale})")


def start_job(invocation: Invocation, *words: str) -> int:
    """As a rule would. Returns its exit status."""
    return subprocess.call([*step_command(invocation), *words])


def step_by_hand(config: Config, step: str, names: Sequence[str], log: Path | None) -> int:
    invocation, ledger = Invocation.begin(), Ledger(config.settings)
    retire(ledger)
    invocation.freeze(config.settings, config.options)
    if step in ("run", "check") and len(names) == 3:
        _require_earlier_steps(ledger, step, *names)
    if step == "search" and len(names) == 2:
        _require_builds(ledger, *names)
    runs = Selection().runs(config, ledger) if step in ("build", "summarise", "gate") else []
    if step == "build" and len(names) == 1:
        plan = Plan(ledger, lambda *_: False, None)
        builds = {build: user for run in runs for build, user in plan.builds_of(run).items()}
        if not (users := [run for build, run in builds.items() if build.tree.name == names[0]]):
            raise Refusal(f"no kernel of the config is built in a tree named {names[0]}")
        invocation.put_runs(f"build-{names[0]}", users)
    invocation.put_runs("asked", runs)
    invocation.put_runs("gated", runs)
    invocation.put_runs("configured", (Run(case, "") for case in config.with_searches))
    status = start_job(invocation, step, *names, *([f"--log={log}"] if log else []))
    publish(
        Ledger(config.settings, begun_ns=invocation.begun_ns),
        runs if step != "build" else [],
        config.with_searches,
        config.options,
    )
    remove(invocation.folder)
    return status
