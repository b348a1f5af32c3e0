"""Fork for each client, and tell it how the fork ended. The server ends with its invocation."""

from __future__ import annotations

import fcntl
import gc
import io
import marshal
import math
import os
import select
import signal
import socket
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

SERVE = "KERNELGOLD_SERVE"  # the descriptors of a server's socket and of its invocation's lock
_MOST_DESCRIPTORS = 253  # the system's limit for one message
_TICK_S = 0.2


def _reopened(stream: Any) -> io.TextIOWrapper:
    """The old object remembers whether its file could seek."""
    file = open(stream.fileno(), "wb", 0 if stream.write_through else -1, closefd=False)  # noqa: SIM115
    return io.TextIOWrapper(file, stream.encoding, stream.errors, None, True, stream.write_through)


class Request:
    """As a fork has it. If the fork ends before it accepts, the client does the work in another way."""

    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection
        self.descriptors = socket.recv_fds(connection, 1, _MOST_DESCRIPTORS)[1]
        with connection.makefile("rb") as stream:
            self.content: dict[str, Any] = marshal.load(stream)

    def accept(self, streams: Sequence[int]) -> None:
        """The first descriptors become these standard streams."""
        for number, descriptor in zip(streams, self.descriptors):
            os.dup2(descriptor, number)
            os.close(descriptor)
        sys.stdout, sys.stderr = _reopened(sys.stdout), _reopened(sys.stderr)
        with self._connection:
            self._connection.sendall(b"pid%13d" % os.getpid())

    def close(self) -> None:
        self._connection.close()
        for descriptor in self.descriptors:
            os.close(descriptor)


def listen(address: Path) -> socket.socket:
    """Clients can connect at once, and wait for the server. It raises OSError if the address is taken."""
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(address))
        os.chmod(address, 0o600)
        listener.listen(socket.SOMAXCONN)
        return listener.dup()


def start_server(
    command: Sequence[str], env: Mapping[str, str], address: Path, invocation_lock: Path, **options: Any
) -> subprocess.Popen[bytes]:
    with listen(address) as listener, invocation_lock.open() as lock:
        handed = [listener.fileno(), lock.fileno()]
        quiet: dict[str, Any] = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        env = {**env, SERVE: " ".join(map(str, handed))}
        return subprocess.Popen(command, env=env, pass_fds=handed, **quiet | options)


def handed_over() -> tuple[socket.socket, int]:
    """In a process that `start_server` started: what `serve` takes."""
    listener, lock = map(int, os.environ.pop(SERVE).split())
    return socket.socket(fileno=listener), lock


def _has_ended(invocation_lock: int) -> bool:
    with suppress(BlockingIOError):
        fcntl.flock(invocation_lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        return True
    return False


def _tell_if_ended(pid: int, connection: socket.socket) -> bool:
    """It is not reaped before the client hangs up, so that its id is not given out again."""
    if ended := os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT | os.WNOHANG):
        with suppress(OSError):
            connection.sendall(b"%16d" % (ended.si_status * (1 if ended.si_code == os.CLD_EXITED else -1)))
    return bool(ended)


def serve(listener: socket.socket, invocation_lock: int, idle_s: float = math.inf) -> Request:
    """Returns only in a fork, which still has the lock's descriptor."""
    (woken, waker), idle = socket.socketpair(), 0.0
    waker.setblocking(False)
    signal.set_wakeup_fd(waker.fileno())
    signal.signal(signal.SIGCHLD, lambda *_: None)
    forks: dict[int, tuple[int, socket.socket]] = {}  # by their connections' descriptors
    running, dying = set[int](), set[int]()
    poll = select.poll()
    for own in (listener, woken):
        poll.register(own, select.POLLIN)
    gc.freeze()  # or each fork would copy every page that the collector walks
    gc.enable()
    sys.stdout.flush()
    while idle < idle_s and not _has_ended(invocation_lock):
        ready = dict(poll.poll(1000 * _TICK_S))
        idle = 0 if ready or forks else idle + _TICK_S
        if woken.fileno() in ready:
            woken.recv(4096)
        running = {number for number in running - ready.keys() if not _tell_if_ended(*forks[number])}
        for number in forks.keys() & ready:  # its client has hung up
            pid, connection = forks.pop(number)
            poll.unregister(number)
            os.kill(pid, signal.SIGKILL)
            dying.add(pid)
            connection.close()
        dying = {pid for pid in dying if not os.waitpid(pid, os.WNOHANG)[0]}  # a driver may hold one up
        if listener.fileno() in ready:
            connection = listener.accept()[0]
            if not (pid := os.fork()):
                signal.set_wakeup_fd(-1)
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                for own in (listener, woken, waker, *(other for _, other in forks.values())):
                    own.close()
                return Request(connection)
            forks[connection.fileno()] = pid, connection
            running.add(connection.fileno())
            poll.register(connection, select.POLLRDHUP)
    if idle >= idle_s:  # such a server works in its socket's folder
        os.unlink(os.path.basename(listener.getsockname()))  # so that a later run starts another
    os._exit(0)
