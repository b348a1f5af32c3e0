"""A function kernel's process that stays, and makes the calls of one run after another."""

import json
import os
import select
import shutil
import time
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from kernelgold.config.kernel import Kernel, placeholders
from kernelgold.machine.cards import Lease
from kernelgold.machine.keeper import MARKER
from kernelgold.machine.processes import Command, Group
from kernelgold.operator.family import Case, Family
from kernelgold.rank.call import ANSWERS, REQUESTS, WORKER
from kernelgold.running.launch import Ending, Launcher, log_name
from kernelgold.running.stage import Stage
from kernelgold.system.files import remove
from kernelgold.watching.start import JOURNAL

_TICK_S = 0.01


def can_stay(kernel: Kernel, family: Family) -> bool:
    """Not if it is started with a case's values, or may keep something from one shape for the next."""
    takes_other_shapes = kernel.other_shape and "second_call" in kernel.guards
    is_started_alike = not any(map(placeholders, (*kernel.args, *kernel.env.values())))
    is_alone = not (family.ranks or kernel.wrapper or kernel.repeat > 1)
    return bool(kernel.function) and takes_other_shapes and is_started_alike and is_alone


class Worker:
    """It starts when it is needed, and again after a run that did not end well. `folder` is its own."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._held = folder.absolute(), ExitStack()
        self._lease: Lease | None = None
        self._process: tuple[Group, int] | None = None
        self._pipes: list[int] = []
        self.called: list[Case] = []  # the cases that today's process has run

    def lease(self, launcher: Launcher) -> Lease:
        """It holds until `stop`."""
        if self._lease is None:
            self._lease = self._held.enter_context(launcher.lease())
        return self._lease

    def stop(self) -> None:
        self._lease, self._process, self.called = None, None, []
        self._held.close()

    def _start(self, launcher: Launcher, stage: Stage) -> Command:
        remove(self._folder)
        self._running = self._held.enter_context(ExitStack())
        prepared = launcher.prepared(stage, self.lease(launcher), self._folder)
        group, (command,) = self._running.enter_context(prepared)
        self._pipes = []
        for name in (REQUESTS, ANSWERS):
            os.mkfifo(self._folder / name)
            self._pipes.append(os.open(self._folder / name, os.O_RDWR))
            self._running.callback(os.close, self._pipes[-1])
        own = replace(command, env={**command.env, WORKER: str(self._folder)}, cwd=self._folder)
        self._process = group, group.start(own, self._folder / log_name(0))
        return command

    def run(self, launcher: Launcher, stage: Stage, logs: Path) -> Ending:
        """A run that does not end well gets the process's whole log."""
        if self._process:
            (command,) = launcher.commands(stage, self.lease(launcher), logs)
        else:
            command = self._start(launcher, stage)
        assert self._process
        (group, pid), (requests, answers), start = self._process, self._pipes, time.monotonic()
        own = (
            name for name in command.env if name.startswith("KERNELGOLD_") and name not in (MARKER, JOURNAL)
        )
        request = {"env": {name: command.env[name] for name in (*own, "PWD")}, "cwd": str(command.cwd)}
        os.write(requests, json.dumps(request).encode() + b"\n")
        self.called += [launcher.case] * (launcher.case not in self.called[-1:])
        status = None
        while status is None and time.monotonic() - start < launcher.kernel.timeout:
            if select.select([answers], [], [], _TICK_S)[0] and os.read(answers, 1):
                return Ending(statuses=[0], timed_out=False, wall_s=time.monotonic() - start, shared=False)
            status = group.exit_status(pid)
        ending = Ending(
            statuses=[status], timed_out=status is None, wall_s=time.monotonic() - start, shared=False
        )
        self._running.close()
        self._process = None
        logs.mkdir(parents=True, exist_ok=True)
        shutil.copy(self._folder / log_name(0), logs)
        return ending
