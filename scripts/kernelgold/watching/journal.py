"""The records that watcher.c writes for this process and all that it has started."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

from kernelgold.watching.start import JOURNAL, new_journal

READ, LOOK, WRITE, LIST, RUN = "r", "s", "w", "l", "x"
STAMP = "c"  # chmod or utime, which move a file's times and leave its content
IMPORT = "m"  # a listing in which Python looks for modules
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

    def sibling(self) -> Journal:
        """An empty one, which begins now."""
        with unwatched():
            return Journal(Path(new_journal(str(self.path.parent))))

    def take_over(self, events: Iterable[Event], loader: int) -> None:
        """After a fork: make it this process's own, with these events of the process that it is a copy of."""
        renamed = {loader: os.getpid()}
        records = (f"{kind}{renamed.get(pid, pid)}\t{there}\t{path}\0" for kind, pid, there, path in events)
        with unwatched():
            self.path.write_bytes(os.fsencode("".join(records)))
        os.environ[JOURNAL] = str(self.path)
        ctypes.CDLL(None).kernelgold_use_journal(os.fsencode(self.path))

    def label(self, owner: str) -> None:
        """For the steps that run beside this one."""
        with unwatched():
            Path(f"{self.path}.owner").write_bytes(os.fsencode(owner))

    def others(self) -> Iterator[tuple[str, Journal]]:
        """Those of the invocation's other steps that are labelled and still running, with their owners."""
        for label in self.path.parent.glob("*.owner"):
            with suppress(FileNotFoundError):
                if label.with_suffix("") != self.path:
                    yield os.fsdecode(label.read_bytes()), Journal(label.with_suffix(""))

    def discard(self) -> None:
        for ending in (".owner", "", ".start"):
            Path(f"{self.path}{ending}").unlink(missing_ok=True)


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
