"""The process behind every rule: `python -m kernelgold.pipeline.job THREADS MARKER`.

The marker's path says what to do, and writing it tells Snakemake that it is done.
"""

import os
import sys
from pathlib import Path

from kernelgold.building.tree import build_for
from kernelgold.config.settings import Settings
from kernelgold.operator.case import Case, parse_case
from kernelgold.pipeline import steps
from kernelgold.pipeline.invocation import Invocation
from kernelgold.pipeline.ledger import Ledger
from kernelgold.pipeline.reports import refresh_report
from kernelgold.system.blocks import thread_count
from kernelgold.system.errors import exit_status_of, explain, say
from kernelgold.system.files import remove, write_whole
from kernelgold.system.paths import STATE
from kernelgold.system.text import printable


def _case(settings: Settings, family: str, name: str) -> Case:
    return parse_case(settings.families[family], name)


def summarise(invocation: Invocation, ledger: Ledger) -> None:
    from kernelgold.pipeline.conclusion import conclude

    wanted, others = (
        [_case(ledger.settings, *pair) for pair in pairs]
        for pairs in map(invocation.get, ("wanted", "configured"))
    )
    passed, table = conclude(ledger, wanted, others, invocation.get("options"))
    invocation.put("closing", table)
    if passed:
        write_whole(invocation.folder / "all-passed", "")


def _build(invocation: Invocation, ledger: Ledger, tree: str) -> None:
    users = [
        (_case(ledger.settings, family, case), name) for family, case, name in invocation.get(f"build-{tree}")
    ]
    builds = [build_for(case, ledger.settings.kernel(case.family.name, name)) for case, name in users]
    trees, targets = zip(*((build.tree, build.target) for build in builds if build), strict=True)
    for reason in dict.fromkeys(steps.build_step(ledger, trees[0], targets, thread_count()).values()):
        say(f"BUILD_ERROR {reason}")


def _golden(ledger: Ledger, case: Case, scratch: Path) -> None:
    """There is no verdict without a golden, so the reports learn from a file why it could not be made."""
    remove(ledger.golden_error(case))
    try:
        steps.golden_step(ledger, case, scratch)
    except Exception as error:
        remove(scratch)
        write_whole(ledger.golden_error(case), (explain(error) or repr(error)).removeprefix("kernelgold: "))
        raise


def _case_step(
    ledger: Ledger, scratch: Path, step: str, family: str, name: str, kernel_name: str = ""
) -> None:
    case = _case(ledger.settings, family, name)
    if step == "golden":
        _golden(ledger, case, scratch)
    elif step == "run":
        steps.run_step(ledger, case, ledger.settings.kernel(family, kernel_name), scratch, thread_count())
    else:
        verdict = steps.check_step(ledger, case, ledger.settings.kernel(family, kernel_name))
        refresh_report(ledger, case)
        say(printable(f"{verdict['status']} {case} on {kernel_name}  {verdict['reason']}".rstrip()))


def main(threads: str, marker: Path) -> int:
    os.environ["KERNELGOLD_THREADS"] = threads
    folder, step, *names = marker.relative_to(STATE).parts
    invocation = Invocation(folder.removeprefix("invocation-"))

    def work() -> int:
        invocation.join()
        ledger = Ledger(Settings(invocation.get("settings")))
        if step == "summarise":
            summarise(invocation, ledger)
        elif step == "build":
            _build(invocation, ledger, *names)
        else:
            scratch = invocation.folder / f"work-{os.urandom(4).hex()}"
            try:
                _case_step(ledger, scratch, step, *names)
            finally:
                remove(scratch)
        write_whole(marker, "")
        return 0

    return exit_status_of(work, refused=1, context=f" [{step} {'/'.join(names)}]")


if __name__ == "__main__":
    raise SystemExit(main(sys.argv[1], Path(sys.argv[2])))
