"""`kernelgold shrink`: the smallest case on which a kernel still fails."""

import shlex
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from kernelgold.building.tree import build_for
from kernelgold.checking.verdict import FAILURES
from kernelgold.commands.step_by_hand import start_job
from kernelgold.config.kernel import Kernel
from kernelgold.config.settings import Settings
from kernelgold.operator.family import Case, capture_of, generated
from kernelgold.operator.layout import Layout
from kernelgold.operator.space import SpaceBudget
from kernelgold.pipeline.invocation import Invocation
from kernelgold.pipeline.ledger import Ledger
from kernelgold.pipeline.steps import case_steps
from kernelgold.pipeline.targets import Run
from kernelgold.running.sizes import smaller_cases
from kernelgold.system.errors import Refusal
from kernelgold.system.files import remove
from kernelgold.system.paths import RESULTS


def _smaller(case: Case, kernel: Kernel, fails: Callable[[Case], bool]) -> Iterator[Case]:
    """Ever smaller failing cases: sizes are bisected and options dropped, until nothing changes."""
    sizes = [field for field in case.family.fields if field.is_size]
    options = {field.name: field.default for field in case.family.fields if field.default is not None}
    before = None
    if capture_of(case):  # whose sizes are its tensors'
        if not fails(case := generated(case)):
            return
        yield case
    while case != before:
        before = case
        for field in sorted(sizes, key=lambda field: case.values[field.name], reverse=True):
            ladder = smaller_cases(case, field, kernel)
            low, high = 0, len(ladder)  # the first that fails lies between them
            while low < high:
                middle = 0 if high == len(ladder) and low == 0 else (low + high) // 2
                if fails(ladder[middle]):
                    high, case = middle, ladder[middle]
                    yield case
                else:
                    low = middle + 1
        for name, default in options.items():
            with suppress(Refusal):
                if (plain := case.replace(**{name: default})) != case and fails(plain):
                    case = plain
                    yield case


class _OutOfRuns(Exception):
    pass


def run_shrink(settings: Settings, case: Case, kernel: Kernel, most_runs: int, options: Sequence[str]) -> int:
    """Only a case with the first one's status counts: a size that the program rejects is another fault."""
    kernel = replace(kernel, criteria=replace(kernel.criteria, known_failures={}))
    SpaceBudget(RESULTS).take(case, kernel.repeat)
    invocation = Invocation.begin()
    invocation.freeze(settings, options)
    layout = Layout(invocation.folder / "results")  # thrown away; builds are the workspace's own
    statuses: dict[Case, str] = {}

    def status(candidate: Case) -> str:
        if kernel.why_unsupported(candidate):
            return "UNSUPPORTED"
        if candidate not in statuses:
            if len(statuses) == most_runs:
                raise _OutOfRuns
            remove(layout.root)
            ledger = Ledger(settings, layout, begun_ns=invocation.begun_ns)
            build = build_for(candidate, kernel)
            if build and (ledger.why_build(build) or not ledger.built_program(build)):
                invocation.put_runs(f"build-{build.tree.name}", [Run(candidate, kernel.name)])
                start_job(invocation, "build", build.tree.name)  # watched, since later invocations use it
            verdict = case_steps(ledger, candidate, kernel, invocation.folder / "work")
            statuses[candidate] = verdict["status"]
            print(f"{len(statuses):>3}/{most_runs}  {verdict['status']:<11} {candidate.name}", flush=True)
        return statuses[candidate]

    smallest, ending = case, "nothing smaller that was tried does"
    try:
        if (first := status(case)) not in FAILURES:
            print(f"{kernel.name} gives {first} on this case, so there is no failure to shrink")
            return 1
        for smaller in _smaller(case, kernel, lambda candidate: status(candidate) == first):
            smallest = smaller
        if capture_of(smallest):
            ending = "on generated inputs it does not, and a capture keeps its sizes"
    except _OutOfRuns:
        ending = "more --runs may find a smaller one"
    finally:
        remove(invocation.folder)
    print(f"\nAfter {len(statuses)} of at most {most_runs} runs, this still gives {first}; {ending}:\n")
    print(shlex.join(map(str, ["snakemake", Layout().report(smallest), *options])))
    return 0
