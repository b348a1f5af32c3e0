"""A process that has imported what every step needs, and forks itself for each job of one invocation.

Starting Python and NumPy takes several times as long as a small step.
"""

import marshal
import os
import select
import socket
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

from kernelgold.pipeline.invocation import Invocation, step_command
from kernelgold.pipeline.warm_client import SOCKET, TAKEN, WARM
from kernelgold.watching.installed import stand_ins
from kernelgold.watching.journal import Journal, unwatched
from kernelgold.watching.start import JOURNAL


class WarmProcess:
    """Jobs can connect at once, and wait while it starts. If it cannot, they do their own work."""

    def __init__(self, invocation: Invocation) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        with suppress(OSError), socket.socket(socket.AF_UNIX) as listener:
            listener.bind(str(invocation.folder / SOCKET))
            os.chmod(invocation.folder / SOCKET, 0o600)
            listener.listen(socket.SOMAXCONN)
            self._process = subprocess.Popen(
                [*step_command(invocation), WARM, str(listener.fileno())],
                stdin=subprocess.PIPE,
                pass_fds=[listener.fileno()],
                env={**os.environ, "OPENBLAS_NUM_THREADS": "1"},  # threads would not survive a fork
            )

    def stop(self) -> None:
        if self._process:
            with suppress(subprocess.TimeoutExpired):
                self._process.communicate(timeout=10)


def _end_with_client(connection: socket.socket) -> None:
    connection.recv(1)
    os._exit(1)


def _take_job(connection: socket.socket, main: Callable[[list[str]], int]) -> NoReturn:
    try:
        descriptors = socket.recv_fds(connection, 1, 3)[1]
        words, env = marshal.load(connection.makefile("rb"))
        if journal := Journal.of_this_process():
            journal.carry_on_after_fork()
            env |= {name: os.environ[name] for name in (JOURNAL, "LD_PRELOAD")}
        connection.send(TAKEN)
    except (OSError, EOFError):
        os._exit(1)
    for number, descriptor in enumerate(descriptors):
        os.dup2(descriptor, number)
        os.close(descriptor)
    os.environ.clear()
    os.environ.update(env)
    threading.Thread(target=_end_with_client, args=[connection], daemon=True).start()
    status = 1
    try:
        status = main(words)
    except BaseException:
        traceback.print_exc()
    finally:
        with suppress(OSError):
            sys.stdout.flush()
        with suppress(OSError):
            connection.send(bytes([status]))
        os._exit(status)


def serve(descriptor: int, main: Callable[[list[str]], int]) -> int:
    """Until standard input closes, as it does however Snakemake ends."""
    if journal := Journal.of_this_process():
        with unwatched():  # found once here, and inherited by every job
            list(map(stand_ins, (event.path for event in journal.events() or ())))
    listener, children = socket.socket(fileno=descriptor), set[int]()
    while sys.stdin not in select.select([sys.stdin, listener], [], [])[0]:
        with listener.accept()[0] as connection:
            if not (child := os.fork()):
                listener.close()
                _take_job(connection, main)
        children = {pid for pid in (child, *children) if not os.waitpid(pid, os.WNOHANG)[0]}
    listener.close()
    for pid in children:
        os.waitpid(pid, 0)
    return 0
