"""One entry of the benchmark, and how to run it."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

_ROOT = Path(__file__).parents[2]


@dataclass(frozen=True)
class Entry:
    kernel: Callable[..., Any]
    reference: Callable[..., Any]
    words: tuple[str, ...]
    smallest: Mapping[str, int] = field(default_factory=dict)  # only the sizes that are unambiguous

    @property
    def name(self) -> str:
        return self.kernel.__name__ + ("+gradients" if "--gradients" in self.words else "")


@dataclass(frozen=True)
class Outcome:
    status: str  # the command's, or ERROR if it wrote no outcome
    seconds: float
    smallest: Mapping[str, Any] = field(default_factory=dict)
    failures_share: tuple[str, ...] = ()
    error: str = ""

    def has_sizes(self, sizes: Mapping[str, int]) -> bool:
        return self.status == "FAIL" and sizes.items() <= self.smallest.items()


def command(entry: Entry, seed: int = 0) -> list[str]:
    kernel, reference = (f"{own.__module__}:{own.__name__}" for own in (entry.kernel, entry.reference))
    return ["kernelgold", "test", kernel, "--against", reference, *entry.words, "--seed", str(seed)]


def run(entry: Entry, seed: int = 0) -> Outcome:
    """Run the real command in an empty folder, so that no run sees what another left."""
    path = os.pathsep.join(filter(None, [str(_ROOT), os.environ.get("PYTHONPATH")]))
    with TemporaryDirectory() as folder:
        file, start = Path(folder, "outcome.json"), time.perf_counter()
        ended = subprocess.run(
            [sys.executable, "-m", *command(entry, seed), "--json", str(file)],
            cwd=folder,
            env={**os.environ, "PYTHONPATH": path},
            capture_output=True,
            text=True,
        )
        seconds = time.perf_counter() - start
        if not file.exists():
            last = (ended.stderr.strip() or ended.stdout.strip()).rpartition("\n")[2]
            return Outcome("ERROR", seconds, error=f"exit status {ended.returncode}: {last}")
        written = json.loads(file.read_text())
    smallest = written["smallest"]["fields"] if written.get("smallest") else {}
    return Outcome(written["status"], seconds, smallest, tuple(written.get("failures_share") or ()))
