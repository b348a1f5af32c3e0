"""One rank of a function kernel, from its description to its outputs."""

from __future__ import annotations

import atexit
import json
import os
import sys
import traceback
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from statistics import median
from typing import Any, NoReturn

from kernelgold.machine.torch_loading import load_torch
from kernelgold.rank.arrays import NumpyArrays, Tripped
from kernelgold.rank.call import ANSWERS, REQUESTS, TIMED_CALL, VARIABLE, WORKER, Call, stored
from kernelgold.rank.calling import SuiteFunction
from kernelgold.rank.function import NamedFunction, error_line, load_function
from kernelgold.rank.guards import Caller, Data, Facts, Function
from kernelgold.rank.meeting import Meeting
from kernelgold.system.errors import Refusal
from kernelgold.system.exits import flush_files, skip_earlier_destructors

_loaded = cache(load_function)  # a worker keeps the function, and all that its module holds


def device_kind() -> str:
    """Where the tensors are. A simulator's are on the host."""
    return os.environ.get("KERNELGOLD_DEVICE", "cpu").replace("sim", "cpu")


def _data(function: Function, which: str) -> Data:
    arguments = (buffer.argument for buffer in function.buffers.values())
    return {own.name: stored(own, file) for own in arguments if (file := getattr(own, which))}


def run_function(
    calls: Sequence[Call], function: Callable[..., Any], arrays: NumpyArrays, facts: Facts, output: str
) -> list[float]:
    """The last of `calls` counts. It writes the outputs, and returns the time of each timed call."""
    *befores, call = calls
    meeting = Meeting(call.meeting, call.rank, call.ranks)
    named = (SuiteFunction if call.calling else NamedFunction)(function, call, arrays)
    facts.content.pop("unloaded", None)
    for before in befores:
        facts.save(in_other_shape=True)
        other, its_facts = NamedFunction(function, before, arrays), Facts(before, None)
        is_steady = Caller(before, other, arrays, its_facts, meeting).is_steady(_data(other, "file"))
        if its_facts.content["findings"]:
            raise Refusal("the call on another shape may have damaged this process")
        arrays.forget_shapes()
        facts.save(in_other_shape=False, calls=1, unsteady=not is_steady)
    caller = Caller(call, named, arrays, facts, meeting)
    files = {argument.name: argument.result for argument in call.arguments if argument.result}
    for folder, results in caller.run(_data(named, "file"), _data(named, "other")).items():
        for name in results.keys() & files.keys():
            if isinstance(named, SuiteFunction) and folder in ("", TIMED_CALL):
                named.require_shape(name, results[name][1])
            file = Path(output, folder, os.path.relpath(files[name], output))
            file.parent.mkdir(parents=True, exist_ok=True)
            results[name][1].tofile(file)
    facts.save(finished=True)
    return caller.durations[call.warm_up :]


def run_rank(call: Call, facts: Facts) -> None:
    arrays, kind = NumpyArrays(), device_kind()
    facts.content["unloaded"] = True  # an error before the function is ready has nothing to do with the case
    calls = [Call.read(Path(call.other_shape))] if call.other_shape else []
    calls, report = [own.anchored() for own in (*calls, call)], os.path.abspath("report.csv")
    output = os.path.abspath(os.environ["KERNELGOLD_OUTPUT"])
    with ExitStack() as stack:
        if call.arrays == "torch" or (call.has_ranks and find_spec("torch")):
            runtime = load_torch(kind, f"a function on torch tensors on {kind}")
            from kernelgold.machine.torch_device import Device
            from kernelgold.rank.torch_arrays import TorchArrays

            device = Device(kind, int(os.environ.get("KERNELGOLD_CARD", "0")), runtime)
            device.select()
            sys.modules["torch"].set_num_threads(
                int(os.environ.get("KERNELGOLD_THREADS") or len(os.sched_getaffinity(0)))
            )
            arrays = TorchArrays(device) if call.arrays == "torch" else arrays
            if call.has_ranks:
                from kernelgold.rank.process_group import joined

                stack.enter_context(joined(kind, call.rank, call.ranks, int(os.environ["KERNELGOLD_PORT"])))
        function = _loaded(call.function, tuple(call.folders), bool(call.calling))
        arrays.forget_shapes()
        durations = run_function(calls, function, arrays, facts, output)
    if call.rank == 0:
        _report(sorted(durations), report)


def _report(times: list[float], file: str) -> None:
    """The spread is that of the middle half, since among many calls some always meet an interruption."""
    quarter = len(times) // 4
    spread = f"{times[-1 - quarter] - times[quarter]:.3f}" if len(times) > 1 else ""
    with open(file, "a") as report:
        report.write(
            ("duration_us,spread_us\n" if report.tell() == 0 else "") + f"{median(times):.3f},{spread}\n"
        )


def _print_traceback(error: BaseException) -> None:
    """From the user's first frame."""
    frames = error.__traceback__
    while frames and frames.tb_frame.f_globals.get("__name__", "").startswith(
        ("kernelgold.rank", "importlib")
    ):
        frames = frames.tb_next
    traceback.print_exception(type(error), error, frames)


def _status_of(call: Call) -> int:
    facts = Facts(call, Path(os.environ["KERNELGOLD_OUTPUT"]))
    try:
        run_rank(call, facts)
        return 0
    except Tripped as trip:
        facts.add(trip.finding)
        facts.save()
    except Refusal as refusal:
        facts.save(error=refusal.problems[0])
        print(f"error: {refusal}", file=sys.stderr)
    except (Exception, SystemExit) as error:
        _print_traceback(error)
        facts.save(error=error_line(error))
    return 1


def _serve(folder: str) -> int:
    """One call after another, until one fails. Each request has the variables and the folder of the next."""
    with (
        open(os.path.join(folder, REQUESTS)) as requests,
        open(os.path.join(folder, ANSWERS), "wb", 0) as answers,
    ):
        for request in map(json.loads, requests):
            os.environ.update(request["env"])
            os.chdir(request["cwd"])
            if status := _status_of(Call.read(Path(os.environ[VARIABLE]))):
                return status
            answers.write(b"\n")
    return 0


def run_and_exit(is_fork: bool) -> NoReturn:
    if is_fork:
        skip_earlier_destructors()
    if WORKER in os.environ:
        sys.exit(_serve(os.environ.pop(WORKER)))
    status = _status_of(call := Call.read(Path(os.environ[VARIABLE])))
    _loaded.cache_clear()  # or the files that its module holds would be closed in the wrong order
    if not call.has_ranks:
        sys.exit(status)
    # Python's own way out frees the process group, which can hang.
    atexit._run_exitfuncs()
    flush_files()
    os._exit(status)
