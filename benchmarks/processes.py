"""Time whole processes."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from statistics import median

# A child inherits its parent's peak memory, so a small process starts the command and reads the peak.
# Nothing waits for the fork servers, in which the steps run. So it adopts them, and waits itself.
_MEASURE = """
import contextlib, ctypes, os, resource, subprocess, sys, time
PR_SET_CHILD_SUBREAPER = 36
ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1))
start = time.perf_counter()
status = subprocess.call(sys.argv[1:], stdout=sys.stderr)
seconds = time.perf_counter() - start
with contextlib.suppress(ChildProcessError):
    while True:
        os.wait()
print(seconds, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
sys.exit(status)
"""


@dataclass(frozen=True)
class Cost:
    seconds: float
    peak_mb: float  # of the largest single process

    def __str__(self) -> str:
        return f"{self.seconds:.2f} s, {self.peak_mb:.0f} MB"


def cost_of(module: str, *words: object, cwd: Path | None = None) -> Cost:
    """Of `python -m module words`, which must succeed."""
    command = [sys.executable, "-m", module, *map(str, words)]
    os.sync()  # or it would pay for writing what came before it
    with tempfile.TemporaryFile() as log:
        done = subprocess.run(
            [sys.executable, "-S", "-c", _MEASURE, *command], cwd=cwd, stdout=subprocess.PIPE, stderr=log
        )
        if done.returncode:
            log.seek(0)
            raise RuntimeError(f"{' '.join(command)} failed:\n{log.read()[-4000:].decode(errors='replace')}")
    seconds, peak_kb = map(float, done.stdout.split())
    return Cost(seconds, peak_kb * 1024 / 1e6)


def median_costs(*works: Callable[[], Cost], rounds: int = 3) -> list[Cost]:
    """The works take turns, so that all see the same load."""
    results = zip(*([work() for work in works] for _ in range(rounds)), strict=True)
    return [Cost(median(c.seconds for c in costs), median(c.peak_mb for c in costs)) for costs in results]
