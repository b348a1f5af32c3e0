"""How a job begins: it hands itself to its invocation's warm process, or else puts itself under the watcher.

This runs before anything else is imported, in every job.
"""

import marshal
import os
import socket
import sys

from kernelgold.watching.start import watch_this_process

SOCKET, WARM = "warm.socket", "--warm"
TAKEN = b"+"
_WATCHED = ("golden", "build", "run", "check", WARM)


def _status_from_warm_process(folder: str, words: list[str]) -> int | None:
    """None if there is none to take the job, as on a cluster's node."""
    with socket.socket(socket.AF_UNIX) as connection:
        try:
            connection.connect(f"{folder}/{SOCKET}")
            socket.send_fds(connection, [b" "], [0, 1, 2])
            connection.sendall(marshal.dumps((words, dict(os.environ))))
            if connection.recv(1) != TAKEN:
                return None
        except OSError:
            return None
        if status := connection.recv(1):
            return status[0]
    print(f"kernelgold: the process of `{' '.join(words[2:])}` was killed or crashed", file=sys.stderr)
    return 1


def begin_if_a_job(words: list[str]) -> None:
    """For `kernelgold step --invocation=ID STEP …`. It returns only if this process has to do the work."""
    if len(words) > 2 and words[0] == "step" and words[1].startswith("--invocation="):
        folder = f"results/.state/invocation-{words[1].partition('=')[2]}"
        try:
            if words[2] != WARM and (status := _status_from_warm_process(folder, words)) is not None:
                raise SystemExit(status)
        except KeyboardInterrupt:
            raise SystemExit(130) from None
        if words[2] in _WATCHED:
            watch_this_process(folder)
