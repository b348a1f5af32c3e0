"""A process that rank/server.py has forked for us, in place of one that we would start."""

from __future__ import annotations

import json
import select
import signal
import socket
from collections.abc import Mapping, Sequence
from pathlib import Path


class Fork:
    """`descriptors` are its log, its lifeline and its leases. It raises OSError if no process has started."""

    def __init__(
        self,
        server: Path,
        arguments: Sequence[str],
        env: Mapping[str, str],
        cwd: Path,
        descriptors: list[int],
    ) -> None:
        self._connection, self._status = socket.socket(socket.AF_UNIX), list[int]()
        self._lines = self._connection.makefile("rb", buffering=0)
        request = {"arguments": arguments, "env": env, "cwd": str(cwd)}
        try:
            self._connection.connect(str(server))
            socket.send_fds(self._connection, [b" "], descriptors)
            self._connection.sendall(json.dumps(request).encode() + b"\n")
            if not (line := self._lines.readline()).startswith(b"pid "):
                raise ConnectionResetError
        except OSError:
            self.close()
            raise
        self.pid = int(line.split()[1])

    def status(self) -> int | None:
        """Negative for a signal, None while it runs. Without its server, it counts as killed."""
        poll = select.poll()
        poll.register(self._connection, select.POLLIN)
        if not self._status and poll.poll(0):
            self._status.append(int(self._lines.readline() or -signal.SIGKILL))
        return self._status[0] if self._status else None

    def close(self) -> None:
        self._lines.close()
        self._connection.close()
