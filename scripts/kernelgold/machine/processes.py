"""Processes that cannot outlive the step that started them, even if that is killed."""

from __future__ import annotations

import math
import os
import secrets
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from kernelgold.machine import keeper
from kernelgold.system.errors import Refusal

_PATIENCE_S = 10  # a process stuck in a driver may take any time to die; its keeper then stays on alone


@dataclass(frozen=True)
class Command:
    words: Sequence[str]
    env: Mapping[str, str]
    cwd: Path


class Group:
    """On leaving it, all its processes and their descendants are gone. `held` are locks to keep till then."""

    def __init__(self, held: Sequence[int] = ()) -> None:
        self._id = secrets.token_hex(8)
        self._groups: list[int] = []
        self._started: list[subprocess.Popen[bytes]] = []
        self._keeper = subprocess.Popen(
            [sys.executable, "-I", "-S", keeper.__file__, self._id, os.path.dirname(psutil.__path__[0])],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
            pass_fds=held,
        )
        assert self._keeper.stdout
        with self._keeper.stdout as greeting:
            greeting.readline()

    def start(self, command: Command, log: Path | None) -> int:
        """Returns the process id. Without a log the process gets our terminal, as a debugger needs."""
        assert self._keeper.stdin
        with log.open("ab") if log else nullcontext() as out:
            try:
                process = subprocess.Popen(
                    command.words,
                    cwd=command.cwd,
                    env={**command.env, keeper.MARKER: self._id},
                    stdin=subprocess.DEVNULL if log else None,
                    stdout=out,
                    stderr=out,
                    start_new_session=bool(log),
                )
            except OSError as error:
                raise Refusal(f"cannot start {command.words[0]}: {error.strerror}") from None
        if log:
            self._groups.append(process.pid)
            self._keeper.stdin.write(b"%d\n" % process.pid)
        self._started.append(process)
        return process.pid

    def __enter__(self) -> Group:
        return self

    def __exit__(self, *_: object) -> None:
        assert self._keeper.stdin
        if keeper.end_all(self._groups, self._id, _PATIENCE_S):
            self._keeper.kill()
        self._keeper.stdin.close()
        with suppress(subprocess.TimeoutExpired):
            for process in (self._keeper, *self._started):
                process.wait(1)


def exit_status(pid: int) -> int | None:
    """Negative for a signal, None while it runs. It is not reaped, so that its id is not given out again."""
    ended = os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT | os.WNOHANG)
    if ended is None:
        return None
    return ended.si_status if ended.si_code == os.CLD_EXITED else -ended.si_status


def status_of(command: Command, log: Path, timeout: float = math.inf, held: Sequence[int] = ()) -> int | None:
    """Run it in a group of its own. None if it had to be ended."""
    with Group(held) as group:
        pid, deadline = group.start(command, log), time.monotonic() + timeout
        while (status := exit_status(pid)) is None and time.monotonic() < deadline:
            time.sleep(0.005)
        return status
