"""Ask a server for a fork. As a script it is every local job's command, so it imports next to nothing."""

import _socket
import marshal
import posix
import sys

WARM_SOCKET = "warm.socket"
TASKS = "Tasks"  # in place of a family's name: a suite has hundreds, which share their servers
_KILLED = -9


class Fork:
    """It raises OSError if no process has started. The process is killed if it outlives this connection."""

    def __init__(self, address: str, request: "dict[str, object]", descriptors: "list[int]") -> None:
        self._connection, self._status = _socket.socket(_socket.AF_UNIX), list[int]()
        numbers = b"".join(number.to_bytes(4, sys.byteorder) for number in descriptors)
        try:
            self._connection.connect(address)
            self._connection.sendmsg([b" "], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, numbers)])
            self._connection.sendall(marshal.dumps(request, 4))  # the version that every Python reads
            if not (answer := self._connection.recv(16, _socket.MSG_WAITALL)).startswith(b"pid"):
                raise ConnectionResetError
        except OSError:
            self.close()
            raise
        self.pid = int(answer[3:])

    def status(self, waits: bool = False) -> "int | None":
        """Negative for a signal, None while it runs. Without its server, it counts as killed."""
        try:
            if not self._status:
                self._status.append(
                    int(self._connection.recv(16, 0 if waits else _socket.MSG_DONTWAIT) or _KILLED)
                )
        except BlockingIOError:
            return None
        return self._status[0]

    def close(self) -> None:
        self._connection.close()


def _preload_key(step: str = "", family: str = "", *_: str) -> str:
    """Of a small job's server. Libraries count their threads as they load, so a large case loads its own.

    Checks are kept apart, so that goldens and runs do not depend on the checker.
    """
    is_small = step == "run" or (
        step in ("golden", "check") and posix.environ.get(b"KERNELGOLD_THREADS") == b"1"
    )
    family = TASKS if posix.access(f"results/.state/tasks/{family}.task", posix.F_OK) else family
    return f"{'check' if step == 'check' else 'make'}-{family}" if is_small else ""


def _run_job(arguments: "list[str]") -> None:
    """For `step --invocation=ID STEP …`. Without a server the job does its own work."""
    folder, key = f"results/.state/invocation-{arguments[1].partition('=')[2]}", _preload_key(*arguments[2:])
    for name in (f"{key}.socket", WARM_SOCKET):
        try:
            fork = Fork(
                f"{folder}/{name}", {"arguments": arguments, "env": posix.environ, "key": key}, [0, 1, 2]
            )
        except OSError:
            continue
        if (status := fork.status(waits=True) or 0) < 0:
            message = f"kernelgold: the process of `{' '.join(arguments[2:])}` was killed or crashed"
            print(message, file=sys.stderr, flush=True)
        posix._exit(status if status >= 0 else 1)
    posix.execv(sys.executable, [sys.executable, "-P", "-m", "kernelgold", *arguments])


if __name__ == "__main__":
    try:
        _run_job(sys.argv[1:])
    except KeyboardInterrupt:
        posix._exit(130)
