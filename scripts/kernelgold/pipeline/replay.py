"""replay.sh: one run again by hand, under a debugger or profiler, leaving its results as they are.

Stored replay.sh files name this module, so it stays where it is.
"""

import argparse
import math
import os
import shlex
import signal
import sys
from dataclasses import replace
from pathlib import Path
from typing import NotRequired, TypedDict

from kernelgold.building.program import Program
from kernelgold.config.settings import Settings, SettingsContent
from kernelgold.operator.family import Case
from kernelgold.operator.names import parse_case
from kernelgold.rank.call import LAYOUTS
from kernelgold.running.launch import GRACE_S, Launcher, run_ranks
from kernelgold.running.stage import Stage
from kernelgold.system.errors import Refusal, exit_status_of
from kernelgold.system.files import read_json, remove, write_json, write_whole

_FORMAT = 1
_SCRIPT = """#!/bin/sh
# Runs this kernel on this case again, with a fresh copy of the inputs, free ports and leased cards.
#
#   replay.sh                       as the pipeline ran it, but with no timeout
#   replay.sh msprof                every rank under a wrapper, in place of the config's
#   replay.sh --rank 1 gdb --args   only rank 1 under it
#   replay.sh --layout transposed   with the inputs in one of the kernel's `layouts`
#   replay.sh --first-call          one call, on the case's own inputs
#
# It works in replay/ beside this file. Its output goes to the terminal, and the verdict is printed.
cd "$(dirname "$0")" || exit
folder=$PWD
cd {workspace} || exit
exec {python} -P -m kernelgold.pipeline.replay "$folder" "$@"
"""


class _Recipe(TypedDict):
    format: int
    family: str
    case: str
    kernel: str
    settings: SettingsContent
    program: Program
    threads: int
    other_shape: NotRequired[str | None]
    varies: NotRequired[bool]


def write_replay(folder: Path, launcher: Launcher, settings: Settings) -> list[Path]:
    case, name = launcher.case, launcher.kernel.name
    recipe = _Recipe(
        format=_FORMAT,
        family=case.family.name,
        case=case.name,
        kernel=name,
        settings=settings.for_kernel(case.family.name, name),
        program=launcher.program,
        threads=launcher.threads,
        other_shape=launcher.other_shape.name if launcher.other_shape else None,
        varies=launcher.varies,
    )
    write_json(folder / "replay.json", recipe, indent=2)
    workspace = os.path.relpath(Path.cwd(), folder)
    if (folder / workspace).resolve() != Path.cwd():  # results/ is a link
        workspace = os.getcwd()
    script = _SCRIPT.format(workspace=shlex.quote(workspace), python=shlex.quote(sys.executable))
    write_whole(folder / "replay.sh", script, mode=0o755)
    return [folder / "replay.json", folder / "replay.sh"]


def _print_verdict(case: Case, launcher: Launcher, folder: Path, statuses: list[int | None]) -> int:
    from kernelgold.checking.expecting.golden import Golden
    from kernelgold.pipeline.judge import judge_repeat
    from kernelgold.trial.trial import Run

    golden, criteria = Golden.of(case, folder.parents[2] / "golden"), launcher.kernel.criteria
    verdict = judge_repeat(case, golden, replace(criteria, success=None), folder, 0, Run(statuses=statuses))
    print(verdict.text(f"{case}, replayed on {launcher.kernel.device}", str(folder)))
    return verdict.exit_status


def replay(
    run: Path, wrapper: list[str], only_rank: int | None, layout: str | None, is_one_call: bool
) -> int:
    recipe: _Recipe | None = read_json(run / "replay.json", _FORMAT)
    if not recipe:
        raise Refusal(f"{run}/replay.json is missing or damaged; run the case again")
    settings = Settings(recipe["settings"])
    case = parse_case(settings.families[recipe["family"]], recipe["case"])
    if only_rank is not None and not 0 <= only_rank < case.ranks:
        raise Refusal(f"--rank must be from 0 to {case.ranks - 1}")
    kernel = settings.kernel(case.family.name, recipe["kernel"])
    kernel = replace(kernel, wrapper=()) if wrapper else kernel
    launcher = Launcher(case, kernel, recipe["program"], settings.devices, recipe["threads"], by_hand=True)
    before = parse_case(case.family, name) if (name := recipe.get("other_shape")) else None
    launcher = replace(launcher, other_shape=before, varies=recipe.get("varies", True))
    if layout:
        launcher = launcher.untimed(layout=layout)
    elif is_one_call:
        launcher = launcher.alone()
    return _launch(run, launcher, wrapper, only_rank)


def _launch(run: Path, launcher: Launcher, wrapper: list[str], only_rank: int | None) -> int:
    case, kernel, folder = launcher.case, launcher.kernel, run / "replay"
    with launcher.lease() as lease:
        remove(folder)
        stage = Stage(case, run.parents[1] / "golden", folder / "private", kernel)
        with launcher.prepared(stage, lease, folder / "logs") as (group, commands):
            for rank, command in enumerate(commands):
                if only_rank in (None, rank):
                    commands[rank] = replace(command, words=[*wrapper, *command.words])
                print(f"rank {rank}, in {command.cwd}: {shlex.join(commands[rank].words)}", flush=True)
            if wrapper:  # Ctrl-C is for the debugger
                signal.signal(signal.SIGINT, lambda *_: None)
            ending = run_ranks(
                group, commands, [None] * case.ranks, math.inf, math.inf if wrapper else GRACE_S
            )
    stage.collect(folder / "output")
    if kernel.criteria.success and not any((folder / "output").iterdir()):
        print("The program's verdict is its own: see what it printed.")
        return int(any(status != 0 for status in ending["statuses"]))
    return _print_verdict(case, launcher, folder, ending["statuses"])


def main() -> int:
    parser = argparse.ArgumentParser(prog="replay.sh", usage="replay.sh [OPTION ...] [WRAPPER ...]")
    parser.add_argument("--rank", type=int, help="put only this rank under the wrapper")
    parser.add_argument("--layout", choices=LAYOUTS, help="of the inputs")
    parser.add_argument("--first-call", action="store_true", help="make one call, on the case's own inputs")
    parser.add_argument("wrapper", nargs=argparse.REMAINDER, help="a command to put before the program")
    arguments = parser.parse_args(sys.argv[2:])
    wrapper = arguments.wrapper[1:] if arguments.wrapper[:1] == ["--"] else arguments.wrapper
    return exit_status_of(
        lambda: replay(Path(sys.argv[1]), wrapper, arguments.rank, arguments.layout, arguments.first_call),
        refused=2,
    )


if __name__ == "__main__":
    raise SystemExit(main())
