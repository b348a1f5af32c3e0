"""The command of a local job: it hands the job to its invocation's warm process.

It is run as a script, for every job, and so imports next to nothing.
"""

import _socket
import marshal
import posix
import sys

SOCKET, TAKEN = "warm.socket", b"+"
ADDRESS_BYTES = 512  # the first that are sent: the step, its family and its threads


def _status_from_warm_process(words: list[str]) -> int | None:
    """For `step --invocation=ID STEP …`. None if it does not take the job."""
    threads = posix.environ.get(b"KERNELGOLD_THREADS", b"")
    address = b" ".join([*(word.encode(errors="replace") for word in words[2:4]), threads])
    streams = b"".join(number.to_bytes(4, sys.byteorder) for number in (0, 1, 2))
    connection = _socket.socket(_socket.AF_UNIX)
    try:
        connection.connect(f"results/.state/invocation-{words[1].partition('=')[2]}/{SOCKET}")
        connection.sendall(address[:ADDRESS_BYTES].ljust(ADDRESS_BYTES))
        connection.sendmsg([b" "], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, streams)])
        connection.sendall(marshal.dumps((words, posix.environ)))
        if connection.recv(1) != TAKEN:
            return None
    except OSError:
        return None
    if status := connection.recv(1):
        return status[0]
    print(
        f"kernelgold: the process of `{' '.join(words[2:])}` was killed or crashed",
        file=sys.stderr,
        flush=True,
    )
    return 1


if __name__ == "__main__":
    try:
        if (ended := _status_from_warm_process(sys.argv[1:])) is not None:
            posix._exit(ended)
    except KeyboardInterrupt:
        posix._exit(130)
    posix.execv(sys.executable, [sys.executable, "-P", "-m", "kernelgold", *sys.argv[1:]])
