"""Processes that cannot outlive the step that started them, even if that is killed."""

from __future__ import annotations

import fcntl
import math
import os
import resource
import secrets
import signal
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

from kernelgold.forking.client import Fork
from kernelgold.machine import keeper
from kernelgold.machine.bounded_logs import BoundedLogs
from kernelgold.system.digests import digest
from kernelgold.system.errors import Refusal
from kernelgold.watching.journal import unwatched

_PATIENCE_S = 10  # a process stuck in a driver may take any time to die; its keeper then stays on alone


@dataclass(frozen=True)
class Command:
    words: Sequence[str]
    env: Mapping[str, str]
    cwd: Path
    server: Path | None = None  # the socket of a Python that runs the same script, and can fork in its place


def _workspace_label() -> str:
    return f"{digest(os.getcwd())[:12]}-"


def new_group_id(by_hand: bool = False) -> str:
    return _workspace_label() * (not by_hand) + secrets.token_hex(8)


def end_strays() -> None:
    """End what a killed invocation of this workspace has left running in sessions of its own."""
    keeper.end_all([], _workspace_label(), _PATIENCE_S)


def _lifeline() -> tuple[int, int]:
    """A pipe whose reader's owner gets SIGKILL from the system itself when the writer closes."""
    theirs, ours = os.pipe()
    fcntl.fcntl(theirs, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(theirs, fcntl.F_SETFL, os.O_ASYNC)
    return theirs, ours


def _make_room_for(descriptors: int) -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft < (wanted := descriptors + 256):
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(wanted, hard), hard))


class Group:
    """On leaving it, all its processes and their descendants are gone.

    `held` are locks to keep till then. The processes inherit `leases` too, so that a card is never free while
    one of them lives. `size` and `keep` are for their logs. A group `by_hand` is no part of an invocation.
    """

    @unwatched()
    def __init__(
        self,
        held: Sequence[int] = (),
        leases: Sequence[int] = (),
        size: int = 1,
        keep: str | None = None,
        by_hand: bool = False,
    ) -> None:
        self._id, self._leases = new_group_id(by_hand), leases
        self._started: list[subprocess.Popen[bytes]] = []
        self._forks: dict[int, Fork] = {}
        self._groups: list[int] = []
        self._lifelines: list[int] = []
        self.left_out: dict[Path, int] = {}  # the bytes of each log that was cut, known on leaving
        _make_room_for(3 * size + len(leases))
        self._keeper = subprocess.Popen(
            [
                "/bin/sh",
                "-c",
                keeper.WAITING,
                "keeper",
                sys.executable,
                "-I",
                "-S",
                keeper.__file__,
                self._id,
            ],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
            pass_fds=[*held, *leases],
        )
        assert self._keeper.stdout
        with self._keeper.stdout as greeting:
            greeting.readline()
        self._logs = BoundedLogs(size, keep)

    def _fork(self, command: Command, out: int | None, lifeline: int) -> int | None:
        if command.server and out:
            with suppress(OSError):  # it may just have left, for lack of work
                env = {**command.env, keeper.MARKER: self._id}
                request = {"arguments": list(command.words[2:]), "env": env, "cwd": str(command.cwd)}
                fork = Fork(str(command.server), dict(request), [out, out, lifeline, *self._leases])
                self._forks[fork.pid] = fork
                return fork.pid
        return None

    def _spawn(self, command: Command, out: int | None, lifeline: int) -> int:
        try:
            process = subprocess.Popen(
                command.words,
                cwd=command.cwd,
                env={**command.env, keeper.MARKER: self._id},
                stdin=subprocess.DEVNULL if out else None,
                stdout=out,
                stderr=out,
                start_new_session=bool(out),
                pass_fds=[lifeline, *self._leases],
            )
        except OSError as error:
            raise Refusal(f"cannot start {command.words[0]}: {error.strerror}") from None
        self._started.append(process)
        return process.pid

    def start(self, command: Command, log: Path | None) -> int:
        """Returns the process id. Without a log the process gets our terminal, as a debugger needs."""
        assert self._keeper.stdin
        with ExitStack() as closing:
            out, (lifeline, ours) = self._logs.pipe_to(log) if log else None, _lifeline()
            self._lifelines.append(ours)
            for descriptor in filter(None, (out, lifeline)):
                closing.callback(os.close, descriptor)
            pid = self._fork(command, out, lifeline) or self._spawn(command, out, lifeline)
            fcntl.fcntl(lifeline, fcntl.F_SETOWN, -pid if log else pid)
        if log:
            self._keeper.stdin.write(b"%d\n" % pid)
            self._groups.append(pid)
        return pid

    def exit_status(self, pid: int) -> int | None:
        """Negative for a signal, None while it runs. It is not reaped, so that its id is not used again."""
        if pid in self._forks:
            return self._forks[pid].status()
        if (ended := os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT | os.WNOHANG)) is None:
            return None
        return ended.si_status if ended.si_code == os.CLD_EXITED else -ended.si_status

    def __enter__(self) -> Group:
        return self

    def __exit__(self, *_: object) -> None:
        assert self._keeper.stdin
        if keeper.end_all(self._groups, self._id, _PATIENCE_S):
            self._keeper.kill()
        self._keeper.stdin.close()
        for descriptor in self._lifelines:
            os.close(descriptor)
        with suppress(subprocess.TimeoutExpired):
            for process in (self._keeper, *self._started):
                process.wait(1)
        for fork in self._forks.values():
            fork.close()
        self.left_out = self._logs.close()


def status_of(command: Command, log: Path, timeout: float = math.inf, held: Sequence[int] = ()) -> int | None:
    """Run it in a group of its own. None if it had to be ended."""
    with Group(held) as group:
        pid, deadline = group.start(command, log), time.monotonic() + timeout
        while (status := group.exit_status(pid)) is None and time.monotonic() < deadline:
            time.sleep(0.005)
        return status
