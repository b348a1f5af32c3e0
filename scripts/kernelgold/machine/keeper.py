"""Ends a group of processes: `keeper.py ID GROUP...`.

A shell waits for its standard input to close, as it does however the step ends, and then runs this script.
Both hold the step's leases, so a card is free only once no process that used it is left.
"""

import os
import sys
import time

MARKER = "KERNELGOLD_GROUP_ID"
# It reads one process group id per line.
WAITING = 'echo; while read -r group; do set -- "$@" "$group"; done; exec "$@"'
_SIGKILL = 9


def _marked(id: str) -> list[int]:
    """The processes whose id in the environment begins so. Those that left their group still have it.

    psutil takes several times as long, and this is asked after every run.
    """
    found, entry = [], f"\0{MARKER}={id}".encode()
    for pid in {int(name) for name in os.listdir("/proc") if name.isdecimal()} - {os.getpid()}:
        try:
            with open(f"/proc/{pid}/environ", "rb", buffering=0) as file:
                found += [pid] if entry in b"\0" + file.read() else []
        except OSError:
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
    end_all(list(map(int, sys.argv[2:])), sys.argv[1], float("inf"))
