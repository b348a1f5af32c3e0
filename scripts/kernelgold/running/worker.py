"""A function kernel's process that stays, and makes the calls of one run after another."""

import json
import os
import select
import shutil
import time
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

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


class _Process(NamedTuple):
    group: Group
    pid: int
    requests: int
    answers: int


def can_stay(kernel: Kernel, family: Family) -> bool:
    """Not if it is started with a case's values, or may keep something from one shape for the next."""
    takes_other_shapes = kernel.other_shape and "second_call" in kernel.guards
    is_started_alike = not any(map(placeholders, (*kernel.args, *kernel.env.values())))
    is_alone = not (family.ranks or kernel.wrapper or kernel.repeat > 1)
    return bool(kernel.function) and takes_other_shapes and is_started_alike and is_alone


class Worker:
    """It starts when it is needed, and again after a run that did not end well. `folder` is its own."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._leasing, self._running = folder.absolute(), ExitStack(), ExitStack()
        self._lease: Lease | None = None
        self._process: _Process | None = None
        self.stays = True  # or each run has a new process, which is killed: ending by itself takes it longer
        self.called: list[Case] = []  # the cases that it has run since `stop`

    def lease(self, launcher: Launcher) -> Lease:
        """It holds until `stop`."""
        if self._lease is None:
            self._lease = self._leasing.enter_context(launcher.lease())
        return self._lease

    def _end_process(self) -> None:
        self._process = None
        self._running.close()

    def stop(self) -> None:
        self._end_process()
        self._lease, self.called = None, []
        self._leasing.close()

    def _pipe(self, name: str) -> int:
        os.mkfifo(self._folder / name)
        self._running.callback(os.close, descriptor := os.open(self._folder / name, os.O_RDWR))
        return descriptor

    def _ready(self, launcher: Launcher, stage: Stage, logs: Path) -> tuple[_Process, Command]:
        if self._process:
            return self._process, launcher.commands(stage, self.lease(launcher), logs)[0]
        remove(self._folder)
        prepared = launcher.prepared(stage, self.lease(launcher), self._folder)
        group, (command,) = self._running.enter_context(prepared)
        own = replace(command, env={**command.env, WORKER: str(self._folder)}, cwd=self._folder)
        pipes = self._pipe(REQUESTS), self._pipe(ANSWERS)
        self._process = _Process(group, group.start(own, self._folder / log_name(0)), *pipes)
        return self._process, command

    def run(self, launcher: Launcher, stage: Stage, logs: Path) -> Ending:
        """The run in which the process ends gets its whole log."""
        process, command = self._ready(launcher, stage, logs)
        names = {name for name in command.env if name.startswith(("KERNELGOLD_", "PWD"))} - {MARKER, JOURNAL}
        request = {"env": {name: command.env[name] for name in names}, "cwd": str(command.cwd)}
        self.called += [] if launcher.case in self.called[-1:] else [launcher.case]
        start, status, has_answered = time.monotonic(), None, False
        os.write(process.requests, json.dumps(request).encode() + b"\n")
        while status is None and time.monotonic() - start < launcher.kernel.timeout:
            has_answered = bool(
                select.select([process.answers], [], [], _TICK_S)[0] and os.read(process.answers, 1)
            )
            status = 0 if has_answered else process.group.exit_status(process.pid)
        ending = Ending(
            statuses=[status], timed_out=status is None, wall_s=time.monotonic() - start, shared=False
        )
        if not (has_answered and self.stays):
            self._end_process()
            logs.mkdir(parents=True, exist_ok=True)
            shutil.copy(self._folder / log_name(0), logs)
        return ending
