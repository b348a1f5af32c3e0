"""A process that has imported what every step needs, and forks itself for each job of one invocation.

Starting Python and NumPy takes several times as long as a small step. Small jobs go on to a specialist:
a fork that has also loaded their family, and for checks the checker.
"""

import gc
import os
import select
import socket
import subprocess
import sys
from contextlib import suppress
from typing import NoReturn

from kernelgold.pipeline.forked_job import Main, take_job
from kernelgold.pipeline.invocation import Invocation, step_command
from kernelgold.pipeline.specialist import Speciality, serve_speciality
from kernelgold.pipeline.warm_client import ADDRESS_BYTES, SOCKET
from kernelgold.system.blocks import ONE_THREAD
from kernelgold.system.children import Children
from kernelgold.watching.journal import Event, Journal
from kernelgold.watching.start import WARM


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
                env=os.environ | ONE_THREAD,  # others would not survive a fork
            )

    def stop(self) -> None:
        if self._process:
            with suppress(subprocess.TimeoutExpired):
                self._process.communicate(timeout=10)


class _Server:
    def __init__(self, listener: socket.socket, invocation: Invocation, main: Main) -> None:
        self._listener, self._invocation, self._main = listener, invocation, main
        self._journal, self._children = Journal.of_this_process(), Children()
        self._specialists: dict[Speciality, socket.socket] = {}
        gc.freeze()  # or each fork would copy every page that the collector walks

    def _events(self) -> list[Event]:
        return (self._journal and self._journal.events()) or []

    def _close(self) -> None:
        for own in (self._listener, *self._specialists.values()):
            own.close()

    def _carry_on_after_fork(self) -> None:
        self._close()
        if self._journal and (events := self._events()):
            self._journal.sibling().take_over(events)

    def _specialist(self, speciality: Speciality, connection: socket.socket) -> socket.socket:
        if speciality not in self._specialists:
            self._specialists[speciality], theirs = socket.socketpair()

            def specialise() -> None:
                connection.close()
                self._carry_on_after_fork()
                serve_speciality(speciality, theirs, self._invocation, self._main)

            with theirs:
                self._children.fork(specialise)
        return self._specialists[speciality]

    def _hand_on(self, connection: socket.socket) -> None:
        def work() -> None:
            self._carry_on_after_fork()
            take_job(connection, self._main)

        with suppress(OSError):  # a specialist may have given up
            address = connection.recv(ADDRESS_BYTES, socket.MSG_WAITALL).decode(errors="replace")
            if self._journal and (speciality := Speciality.of(address)):
                socket.send_fds(self._specialist(speciality, connection), [b" "], [connection.fileno()])
                return
        self._children.fork(work)

    def serve(self) -> None:
        while sys.stdin not in select.select([sys.stdin, self._listener], [], [])[0]:
            with self._listener.accept()[0] as connection:
                self._hand_on(connection)
        self._close()
        self._children.wait()


def serve(descriptor: int, invocation: Invocation, main: Main) -> NoReturn:
    """Until standard input closes, as it does however Snakemake ends."""
    _Server(socket.socket(fileno=descriptor), invocation, main).serve()
    os._exit(0)
