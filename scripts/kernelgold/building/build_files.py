"""Make sure that a project was built from the files that we wrote for its case and tuning."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from kernelgold.building.program import Failure
from kernelgold.system.paths import portable_path
from kernelgold.watching.journal import READ, Event


def is_intact(path: Path, text: str) -> bool:
    return path.is_file() and path.read_bytes() == text.encode()


def replaced_file(
    files: Iterable[tuple[str, str]], tree: Path, events: Sequence[Event] = ()
) -> Failure | None:
    """A project that uses a copy of its own would pass for a tuning that was never built."""
    for name, text in files:
        ours = tree / name
        opened = {e.path for e in events if e.kind == READ and os.path.basename(e.path) == ours.name}
        namesakes = set(map(os.path.realpath, filter(os.path.isfile, opened)))
        for path in (ours, *([] if os.path.realpath(ours) in namesakes else sorted(map(Path, namesakes)))):
            if not is_intact(path, text):
                how = "overwrote it" if path == ours else f"read {portable_path(str(path))} in its place"
                reason = f"kernelgold wrote {name} for this case and tuning, but the project {how}"
                return Failure(
                    reason=reason, log=[f"make the project use {portable_path(str(ours))} as it is"]
                )
    return None
