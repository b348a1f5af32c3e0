"""`kernelgold test`: a search, or the cases of a suite's task, without a workspace."""

from __future__ import annotations

import argparse
import math
import os
import re
import shlex
import sys
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import gettempdir
from typing import Any

import yaml

from kernelgold.commands.init import create_workspace
from kernelgold.commands.test_call import Reference, kernel_keys, pairs_in, values_in
from kernelgold.commands.test_task import TaskTest, entry_of, surveyed, task_lines
from kernelgold.config.kernel import Kernel
from kernelgold.config.load import DEFAULT, settings_from
from kernelgold.config.searches import TRIALS, Search, add_finds, finds_file
from kernelgold.config.settings import Settings
from kernelgold.families import Families
from kernelgold.machine.torch_loading import load_torch
from kernelgold.operator.family import Family
from kernelgold.pipeline.bench import Bench
from kernelgold.pipeline.programs import Programs
from kernelgold.pipeline.searches import finds_in, search_with, untimed
from kernelgold.reporting.text import device_name
from kernelgold.search.outcome import Found
from kernelgold.search.search import Searcher
from kernelgold.search.space import Space
from kernelgold.search.text import outcome_lines
from kernelgold.suites.entries import Entry
from kernelgold.system.blocks import keep_to_one_thread
from kernelgold.system.errors import Refusal
from kernelgold.system.files import write_json, write_whole
from kernelgold.system.scratch import scratch_in
from kernelgold.system.text import printable

KERNEL = "mine"
_SECONDS = 60  # unless the call gives a limit of its own
_OPERATOR = "operator_of_the_test.py"


def _require_places(json_file: Path | None, keep: Path | None) -> None:
    if json_file and json_file.is_dir():
        raise Refusal(f"--json takes a file, and {json_file} is a folder")
    if keep and keep.exists() and not (keep.is_dir() and not any(keep.iterdir())):
        raise Refusal(f"--keep makes a new workspace, and {keep} is not an empty folder")


def _family_in(operators: list[str], word: str) -> str:
    names = list(Families(operators).files)
    if len(names) > 1:
        raise Refusal(f"{word} defines {' and '.join(names)}: give a file that imports only one of them")
    return names[0] if names else word


def _asked(family: Family, kernel: Kernel, fields: Mapping[str, Any], call: argparse.Namespace) -> Search:
    try:
        search = Search.read(family, fields, kernel)
    except Refusal as refusal:
        raise Refusal(*(f"--field: {problem}" for problem in refusal.problems)) from None
    trials = call.trials or (math.inf if call.seconds else TRIALS)
    return replace(
        search, trials=trials, seconds=call.seconds or (math.inf if call.trials else _SECONDS), seed=call.seed
    )


def _again(call: argparse.Namespace, family: Family, found: Found) -> Iterator[str]:
    """The command for that case alone."""
    values = found["smallest"]["fields"]
    given = [
        own.name
        for own in family.fields
        if own.name in ("dtype", "inputs") or values.get(own.name, own.default) != own.default
    ]
    words = ["kernelgold", "test", call.kernel, "--against", call.against, *call.tensors]
    words += [word for name in given for word in ("--field", f"{name}={values[name]}")]
    words += [word for setting in call.set for word in ("--set", setting)]
    if found["confirmed"] and not found["after"]:
        yield f"again     {shlex.join([*words, '--gradients'] if call.gradients else words)}"


def _keep(folder: Path, config: dict[str, Any]) -> None:
    (keys,) = (own[KERNEL] for own in config["kernels"].values())
    if not keys["function"].rpartition(":")[0].endswith(".py"):
        path = os.pathsep.join(filter(None, [os.getcwd(), os.environ.get("PYTHONPATH")]))
        keys["env"] = {"PYTHONPATH": path.replace("{", "{{").replace("}", "}}"), **keys.get("env", {})}
    written = {key: value for key, value in config.items() if value}
    write_whole(folder / DEFAULT, yaml.safe_dump(written, sort_keys=False, allow_unicode=True))
    list(create_workspace(folder, is_bare=True))
    print(f"\nWrote a workspace. In {folder}, run: snakemake -j8 all")


def _keep_search(folder: Path, config: dict[str, Any], operator: str, searcher: Searcher) -> None:
    """Without a failure, the workspace has the first case that was tried."""
    family, finds = searcher.space.family.name, finds_in(searcher)
    if operator:
        write_whole(folder / f"operators/{family}.py", operator)
        config["operators"] = [f"operators/{family}.py"]
    cases = [find.case for find in finds] or [trial.case for trial in searcher.drawn if trial.verdict][:1]
    add_finds(folder / finds_file(family, KERNEL), [find for find in finds if find.after])
    _keep(folder, config | {"cases": {family: [case.name for case in cases]}})


def _report(
    outcome: Mapping[str, Any], lines: Iterable[str], call: argparse.Namespace, is_whole: bool
) -> int:
    """Returns the exit status."""
    device = f" on {device_name(outcome['verdict'])}" if outcome["verdict"] else ""
    heading = f"{outcome['status']} {call.kernel} against {call.against}{device}"
    print(printable("\n  ".join([heading, *lines])))
    if call.json:
        write_json(call.json, outcome, indent=2)
    return {"PASS": 0, "FAIL": 1}.get(outcome["status"], 3 if is_whole else 130)


def _settings(operators: list[str], word: str, keys: dict[str, Any]) -> tuple[Settings, dict[str, Any]]:
    """And their config. A refusal speaks of the command's words, and not of that."""
    try:
        config = {"operators": operators, "kernels": {_family_in(operators, word): {KERNEL: keys}}}
        return settings_from(config), config
    except Refusal as refusal:
        place = rf"^.*{re.escape(_OPERATOR)}(:\d+)?: (family \w+: )?|(?P<key>^.*?kernels\.\w+\.{KERNEL}\.)"
        own = (
            re.sub(place, lambda found: "--set " if found["key"] else "", text) for text in refusal.problems
        )
        raise Refusal(*(text.replace("--set function: ", "the kernel: ") for text in own)) from None


def _only_kernel(settings: Settings, family: Family) -> Kernel:
    kernel, *others = settings.kernels(family.name)
    if others:
        raise Refusal("--set tuning: a list makes several kernels, and this command tests one")
    return kernel


def _fields(call: argparse.Namespace) -> dict[str, Any]:
    written = pairs_in(call.field, "field", "--field rows=1..64")
    return {name: values_in(name, text) for name, text in written.items()}


def _search(call: argparse.Namespace, scratch: Path) -> int:
    keys, operator, fields = kernel_keys(call.kernel, call.set), "", _fields(call)
    reference = Reference(call.against, pairs_in(call.tensors, "tensor", 'x="rows width"'), call.gradients)
    if reference.is_function:
        if (arrays := str(keys.get("arrays", "torch")).lower()) == "torch":
            load_torch("cpu", "a torch reference (for one in NumPy, add --set arrays=numpy)")
        write_whole(scratch / _OPERATOR, operator := reference.operator_file(fields, arrays))
    operators = [str(scratch / _OPERATOR)] if operator else reference.operators()
    settings, config = _settings(operators, call.against, keys)
    family = settings.families[next(iter(config["kernels"]))]
    asked = _asked(family, kernel := untimed(_only_kernel(settings, family)), fields, call)
    with Bench(settings, kernel, Programs(kernel, scratch / "build"), scratch / "bench") as bench:
        outcome, is_whole = search_with(
            searcher := Searcher(Space(family, kernel, asked.limits), asked, bench)
        )
    was_judged = outcome["findings"] or outcome["statuses"].keys() & {"PASS", "INCONCLUSIVE", "KNOWN_FAILURE"}
    if is_whole and not was_judged:
        raise Refusal(
            f"no trial could be made: {outcome['reason']}", *([] if searcher.drawn else outcome["notes"])
        )
    status = _report(outcome, outcome_lines(outcome, partial(_again, call, family)), call, is_whole)
    if call.keep:
        _keep_search(call.keep, config, operator, searcher)
    return status


def _run_task(call: argparse.Namespace, entry: Entry, scratch: Path) -> int:
    file, solution = surveyed(entry, scratch)
    keys = kernel_keys(call.kernel if ":" in call.kernel else f"{call.kernel}:{solution}", call.set)
    settings, config = _settings([str(file)], call.against, keys)
    kernel = _only_kernel(settings, family := settings.families[next(iter(config["kernels"]))])
    with Bench(settings, kernel, Programs(kernel, scratch / "build"), scratch / "bench") as bench:
        (test := TaskTest(family)).run(kernel, bench, call)
    outcome = test.outcome(call.seed)
    status = _report(outcome, task_lines(outcome, entry.at_most), call, test.is_whole)
    if call.keep:
        _keep(call.keep, config | test.as_config(entry))
    return status


def run_test(call: argparse.Namespace) -> int:
    _require_places(call.json, call.keep)
    for flag in ("trials", "seconds", "at_most"):
        if (limit := getattr(call, flag)) is not None and not limit > 0:
            raise Refusal(f"--{flag.replace('_', '-')} must be more than 0, not {limit}")
    sys.dont_write_bytecode, os.environ["PYTHONDONTWRITEBYTECODE"] = True, "1"  # it leaves no file
    sys.path.append(os.getcwd())
    keep_to_one_thread()
    with scratch_in(Path(gettempdir())) as scratch:
        entry = entry_of(call, _fields(call))
        return _run_task(call, entry, scratch) if entry else _search(call, scratch)
