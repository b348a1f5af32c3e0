"""A warm process that has loaded one family, and forks itself for that family's small jobs.

It gives up as soon as a fork would differ from a process that loaded the family anew.
"""

from __future__ import annotations

import gc
import importlib
import os
import random
import socket
from functools import partial
from typing import NamedTuple

from kernelgold.pipeline.forked_job import Main, take_job
from kernelgold.pipeline.invocation import Invocation
from kernelgold.pipeline.ledger import Ledger
from kernelgold.system.children import Children
from kernelgold.system.errors import ERRORS
from kernelgold.watching.inheritance import Inheritance
from kernelgold.watching.journal import Journal

_FOR_CHECKS = ("kernelgold.checking.references", "kernelgold.pipeline.judge", "kernelgold.pipeline.reports")


class Speciality(NamedTuple):
    family: str
    checks: bool  # kept apart, so that goldens and runs do not depend on the checker

    @staticmethod
    def of(address: str) -> Speciality | None:
        """Libraries count their threads as they load, so a large case loads its own."""
        step, family, threads = [*address.split(), "", "", ""][:3]
        is_small = step == "run" or (step in ("golden", "check") and threads == "1")
        return Speciality(family, step == "check") if is_small else None


def _threads_and_files() -> list[int]:
    return [len(os.listdir(f"/proc/self/{what}")) for what in ("task", "fd")]


def _load(speciality: Speciality, invocation: Invocation) -> Ledger | None:
    """None if that fails, which the job will report, or leaves a thread or an open file behind."""
    before = _threads_and_files()
    try:
        settings = invocation.frozen()[0]
        settings.kernels(settings.families.named(speciality.family).name)
        for module in _FOR_CHECKS if speciality.checks else ("numpy.random",):
            importlib.import_module(module)
    except ERRORS:
        return None
    return Ledger(settings) if _threads_and_files() == before else None


def serve_speciality(
    speciality: Speciality, channel: socket.socket, invocation: Invocation, main: Main
) -> None:
    """Clients' connections come through `channel`. Those that it does not take do their own work."""
    if not ((ledger := _load(speciality, invocation)) and (journal := Journal.of_this_process())):
        return
    inheritance = Inheritance(journal, ledger.digests, ledger.path_variable())
    children, drawn = Children(), random.getstate()
    gc.freeze()

    def work(connection: socket.socket, own: Journal) -> None:
        channel.close()
        inheritance.pass_on(own)
        random.setstate(drawn)  # a fork seeds it anew, and the operator's file may have seeded it
        take_job(connection, main)

    with channel:
        while descriptors := socket.recv_fds(channel, 1, 1)[1]:
            with socket.socket(fileno=descriptors[0]) as connection:
                own = journal.sibling()
                if not inheritance.holds():
                    break
                children.fork(partial(work, connection, own))
    children.wait()
