"""`kernelgold shrink`: the smallest case on which a kernel still fails."""

import shlex
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from kernelgold.building.tree import build_for
from kernelgold.commands.step_by_hand import start_job
from kernelgold.config.kernel import Kernel
from kernelgold.config.searches import with_usual_data
from kernelgold.config.settings import Settings
from kernelgold.operator.family import Case, capture_of, generated
from kernelgold.operator.layout import Layout
from kernelgold.operator.space import SpaceBudget
from kernelgold.pipeline.bench import Bench
from kernelgold.pipeline.invocation import Invocation
from kernelgold.pipeline.ledger import Ledger
from kernelgold.pipeline.programs import Programs
from kernelgold.pipeline.targets import Run
from kernelgold.search.finding import Finding, shrink
from kernelgold.search.space import Space
from kernelgold.search.trials import CannotRun, Trial, Trials
from kernelgold.system.errors import Refusal
from kernelgold.system.files import remove
from kernelgold.system.paths import RESULTS


class _OutOfRuns(Exception):
    pass


def _shrunk(case: Case, kernel: Kernel, bench: Bench, most_runs: int, options: Sequence[str]) -> int:
    def tell(trial: Trial) -> None:
        print(f"{len(trials.done):>3}/{most_runs}  {trial.status:<11} {trial.case.name}", flush=True)

    def before_each() -> None:
        if len(trials.done) == most_runs:
            raise _OutOfRuns

    trials = Trials(bench, kernel.timeout, True, before_each, tell)
    if not (first := trials.fresh(case, bench.usual_earlier(case))).verdict:
        raise Refusal(first.declined)
    if not first.kind:
        print(f"{kernel.name} gives {first.status} on this case, so there is no failure to shrink")
        return 1
    finding, ending = (
        Finding(first, is_confirmed=True, follows_usual=True),
        "more --runs may find a smaller one",
    )
    with suppress(_OutOfRuns):
        plain = trials.fresh(generated(case), bench.usual_earlier(generated(case)))
        if capture_of(case) and plain.kind != first.kind:
            ending = "on generated inputs it does not, and a capture keeps its sizes"
        else:
            finding.trial = plain
            shrink(finding, Space.below(plain.case, kernel), trials)
            ending = "nothing smaller that was tried does"
    runs = f"{len(trials.done)} of at most {most_runs} runs"
    print(f"\nAfter {runs}, this still gives {first.status}; {ending}:\n")
    print(shlex.join(map(str, ["snakemake", Layout().report(finding.trial.case), *options])))
    return 0


def run_shrink(settings: Settings, case: Case, kernel: Kernel, most_runs: int, options: Sequence[str]) -> int:
    kernel = replace(kernel, criteria=replace(kernel.criteria, known_failures={}))
    SpaceBudget(RESULTS).take(case, kernel.repeat)
    invocation, status = Invocation.begin(), "UNSUPPORTED"
    invocation.freeze(settings, options)
    ledger, built_for = Ledger(settings, begun_ns=invocation.begun_ns), with_usual_data(case, kernel)
    try:
        if (build := build_for(built_for, kernel)) and (
            ledger.why_build(build) or not ledger.built_program(build)
        ):
            invocation.put_runs(f"build-{build.tree.name}", [Run(built_for, kernel.name)])
            start_job(invocation, "build", build.tree.name)  # watched, since later invocations use it
        programs = Programs(kernel, invocation.folder / "build", ledger.anew(), [build])
        if not kernel.why_unsupported(case):
            with Bench(settings, kernel, programs, invocation.folder / "bench") as bench:
                return _shrunk(case, kernel, bench, most_runs, options)
    except CannotRun as broken:
        status = f"{broken.verdict['status']} ({broken})"
    finally:
        remove(invocation.folder)
    print(f"{kernel.name} gives {status} on this case, so there is no failure to shrink")
    return 1
