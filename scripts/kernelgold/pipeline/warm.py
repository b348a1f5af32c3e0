"""The servers of an invocation's jobs. Starting Python and NumPy takes several times as long as a small step.

The first small job of a family leaves a server behind that has loaded that family too.
"""

import importlib
import os
import random
import sys
from collections.abc import Callable
from contextlib import suppress
from importlib.util import find_spec
from typing import NoReturn

from kernelgold.config.settings import Settings
from kernelgold.forking.client import TASKS, WARM_SOCKET
from kernelgold.forking.server import Request, handed_over, listen, serve, start_server
from kernelgold.machine.torch_loading import load_torch
from kernelgold.pipeline.invocation import Invocation, step_command
from kernelgold.pipeline.ledger import Ledger
from kernelgold.system.blocks import ONE_THREAD
from kernelgold.system.errors import ERRORS
from kernelgold.system.exits import flush_files
from kernelgold.watching.inheritance import Inheritance
from kernelgold.watching.journal import Journal, unwatched
from kernelgold.watching.start import JOURNAL, WARM

_FOR_CHECKS = ("kernelgold.pipeline.references", "kernelgold.pipeline.judge", "kernelgold.pipeline.reports")
_FOR_TRACING = ("kernelgold.formulas.torch_formulas", "kernelgold.formulas.torch_rehearsal", "torch._dynamo")


def start_warm_process(invocation: Invocation) -> None:
    with suppress(OSError):  # jobs then do their own work
        env = os.environ | ONE_THREAD  # others would not survive a fork
        start_server([*step_command(invocation), WARM], env, invocation.folder / WARM_SOCKET, invocation.lock)


def _threads_and_files() -> list[int]:
    return [len(os.listdir(f"/proc/self/{what}")) for what in ("task", "fd")]


def _load_for_tasks(settings: Settings, kind: str) -> None:
    modules = ["kernelgold.suites.family", "kernelgold.suites.store"]
    if settings.content.get("tasks_use_torch") and find_spec("torch"):
        load_torch("cpu", "a task")
        modules += _FOR_TRACING if kind == "check" else ()
    for module in modules:
        importlib.import_module(module)


def _preloaded(request: Request, invocation: Invocation, lock: int, journal: Journal) -> Request:
    """This request, or in a fork of the new server a later one."""
    kind, _, family = (key := request.content["key"]).partition("-")
    try:
        with unwatched():
            listener = listen(invocation.folder / f"{key}.socket")
    except OSError:  # there is one, or it has given up
        return request
    with listener:
        before, settings = _threads_and_files(), invocation.frozen()[0]
        try:
            if family != TASKS:
                settings.kernels(settings.families.named(family).name)
            else:
                _load_for_tasks(settings, kind)
            for module in _FOR_CHECKS if kind == "check" else ("numpy.random",):
                importlib.import_module(module)
        except ERRORS:
            os._exit(1)  # the job starts anew, and reports it
        if _threads_and_files() != before:  # a fork would differ from a process that loaded the family itself
            return request
        ledger, drawn = Ledger(settings), random.getstate()
        inheritance = Inheritance(journal, ledger.digests, ledger.path_variable())
        if not os.fork():
            request.close()
            request = serve(listener, lock)
    own = journal.sibling()
    if not inheritance.holds():
        os._exit(1)
    inheritance.pass_on(own)
    random.setstate(drawn)  # a fork seeds it anew, and the operator's file may have seeded it
    return request


def serve_jobs(invocation: Invocation, main: Callable[[list[str]], int]) -> NoReturn:
    listener, lock = handed_over()
    request = serve(listener, lock)
    if (shared := Journal.of_this_process()) and (events := shared.events()):
        (journal := shared.sibling()).take_over(events, os.getppid())
        request = _preloaded(request, invocation, lock, journal) if request.content["key"] else request
    os.close(lock)
    request.accept([0, 1, 2])
    env, status = request.content["env"], 1
    watching = {JOURNAL.encode(), b"LD_PRELOAD"} if JOURNAL in os.environ else set()
    for name in os.environb.keys() - env.keys() - watching:
        del os.environb[name]
    os.environb.update(
        {name: env[name] for name in env.keys() - watching if os.environb.get(name) != env[name]}
    )
    try:
        status = main(request.content["arguments"])
    except BaseException as error:
        sys.excepthook(type(error), error, error.__traceback__)
    finally:
        flush_files()
        os._exit(status)
