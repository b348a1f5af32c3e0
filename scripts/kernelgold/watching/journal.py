"""The records that watcher.c writes for this process and all that it has started."""

from __future__ import annotations

import ctypes
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

from kernelgold.watching.start import JOURNAL, new_journal

READ, LOOK, WRITE, LIST, RUN = "r", "s", "w", "l", "x"
LOADED, SOUGHT, SEARCHED = "L", "n", "P"  # a library, a library's bare name, and a folder to find them in


class Event(NamedTuple):
    kind: str
    pid: int
    there: str  # a file's signature, `folder` or `absent`, just before the call; empty if it is not known
    path: str


@dataclass(frozen=True)
class Journal:
    path: Path

    @staticmethod
    def of_this_process() -> Journal | None:
        return Journal(Path(os.environ[JOURNAL])) if _pause() and os.environ.get(JOURNAL) else None

    @property
    def started_ns(self) -> int:
        """By the file system's clock."""
        return Path(f"{self.path}.start").stat().st_mtime_ns

    def events(self) -> list[Event] | None:
        """In order. None if some were lost."""
        try:
            with unwatched():
                records = os.fsdecode(self.path.read_bytes()).split("\0")[:-1]
        except FileNotFoundError:
            return None
        fields = (record.split("\t", 2) for record in records)
        return [Event(who[0], int(who[1:]), there, path) for who, there, path in fields]

    def carry_on_after_fork(self) -> None:
        """In a journal of this process's own, which begins with what its parent had read."""
        with unwatched():
            inherited = re.sub(rb"(^.|\0.)\d+", rb"\g<1>%d" % os.getpid(), self.path.read_bytes())
            Path(own := new_journal(str(self.path.parent))).write_bytes(inherited)
        os.environ[JOURNAL] = own
        ctypes.CDLL(None).kernelgold_use_journal(os.fsencode(own))

    def discard(self) -> None:
        for path in (self.path, Path(f"{self.path}.start")):
            path.unlink(missing_ok=True)


@cache
def _pause() -> Callable[[int], int] | None:
    return getattr(ctypes.CDLL(None), "kernelgold_pause", None)


@contextmanager
def unwatched() -> Iterator[None]:
    """For our own bookkeeping, and for the programs that it starts. No result may depend on what it reads."""
    before = pause(1) if (pause := _pause()) else 0
    try:
        yield
    finally:
        if pause:
            pause(before)
