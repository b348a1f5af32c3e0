"""Ends a group of processes when its standard input closes, as it does however its parent ends.

It is run as a script that starts fast, and reads one process group id per line. It holds the parent's
leases, so a card is free only once no process that used it is left.
"""

import os
import sys
import time

MARKER = "KERNELGOLD_GROUP_ID"
_SIGKILL = 9


def _marked(id: str) -> list[int]:
    """The processes whose id in the environment begins so. Those that left their group still have it."""
    import psutil

    found = []
    for pid in set(psutil.pids()) - {os.getpid()}:
        try:
            found += [pid] if psutil.Process(pid).environ().get(MARKER, "").startswith(id) else []
        except (psutil.Error, OSError):
            continue
    return found


def _kill(pids: list[int]) -> None:
    for pid in pids:
        try:
            os.kill(pid, _SIGKILL)
        except OSError:
            continue


def end_all(groups: list[int], id: str, patience: float) -> bool:
    """Returns whether all have gone within so many seconds."""
    survivors, deadline = _marked(id), time.monotonic() + patience
    _kill([-group for group in groups])
    while survivors and time.monotonic() < deadline:
        _kill(survivors)
        time.sleep(0.005)
        survivors = _marked(id)
    return not survivors


if __name__ == "__main__":
    sys.path.append(sys.argv[2])  # where psutil is
    os.write(1, b"ready\n")
    end_all([int(line) for line in sys.stdin], sys.argv[1], float("inf"))
