"""Ends a group of processes when its standard input closes, as it does however its parent ends.

It is run as a script, with nothing but the standard library, and reads one process group id per line. It
holds the parent's leases, so a card is free only once no process that used it is left.
"""

import os
import sys
import time

_SIGKILL = 9


def _marked(marker: bytes) -> list[int]:
    """The processes with this entry in their environment, which those that left their group still have."""
    found = []
    for name in filter(str.isdigit, os.listdir("/proc")):
        try:
            with open(f"/proc/{name}/environ", "rb") as file:
                if marker in file.read().split(b"\0"):
                    found.append(int(name))
        except OSError:
            continue
    return found


def _kill(pids: list[int]) -> None:
    for pid in pids:
        try:
            os.kill(pid, _SIGKILL)
        except OSError:
            continue


def main(marker: bytes) -> None:
    os.write(1, b"ready\n")
    groups = [-int(line) for line in sys.stdin]
    survivors = _marked(marker)
    _kill(groups)
    while survivors:
        _kill(survivors)
        time.sleep(0.005)
        survivors = _marked(marker)


if __name__ == "__main__":
    main(sys.argv[1].encode())
