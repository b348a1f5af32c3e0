"""What all builds of a tree have read since it last started anew. Each compiles only a part again."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field

from kernelgold.building.state import State
from kernelgold.system.digests import Digests, Seen
from kernelgold.watching.installed import is_installed, is_packages_folder
from kernelgold.watching.journal import IMPORT, LIST, READ, RUN, WRITE, Event
from kernelgold.watching.observation import Observation
from kernelgold.watching.reads import Change
from kernelgold.watching.states import PRESENT, UNSURE, kind_of, listing_like, state_at

_OF_THE_TOOLCHAIN = re.compile(r"^/(usr|lib|lib64|etc)/|/share/cmake")


def passed_over(changes: Iterable[Change], events: Iterable[Event]) -> bool:
    """Whether a build has left one of these files or folders unopened, and so kept what came of it before."""
    opened = {os.path.realpath(event.path) for event in events if event.kind in (READ, RUN, LIST, IMPORT)}
    return any(os.path.exists(c.path) and os.path.realpath(c.path) not in opened for c in changes)


def commands_in(seen: Observation) -> list[frozenset[str]]:
    """Each process, as the project's files that it read."""
    files = defaultdict[int, set[str]](set)
    for path, readers in seen.readers.items():
        if not (is_installed(path) or _OF_THE_TOOLCHAIN.search(path) or path in seen.written):
            for pid in readers:
                files[pid].add(path)
    return list(map(frozenset, files.values()))


@dataclass
class History:
    """The members are those of `State`."""

    read: dict[str, Seen] = field(default_factory=dict)
    noticed: set[str] = field(default_factory=set)
    configured_from: set[str] = field(default_factory=set)
    unreported: set[str] = field(default_factory=set)
    fixed: set[str] = field(default_factory=set)
    commands: set[frozenset[str]] = field(default_factory=set)

    def carry_over(self, state: State, changes: Iterable[Change], digests: Digests) -> None:
        """From a tree that is kept, and whose next build takes these changes in."""
        self.read, self.noticed, self.fixed = dict(state["read"]), set(state["noticed"]), set(state["fixed"])
        self.configured_from, self.unreported = set(state["configured_from"]), set(state["unreported"])
        self.commands = set(map(frozenset, state["commands"]))
        for path, then, _ in changes:
            now = state_at(path, digests) if kind_of(then) == "content" else listing_like(path, then)
            self.read[path] = [UNSURE, now]

    def repeated(self, changes: Iterable[Change], commands: Iterable[frozenset[str]]) -> bool:
        """Whether each earlier command that read a changed file has run again. These take their place."""
        edited, commands = {change.path for change in changes}, sorted(commands, key=len)
        outdated, unmatched = {files for files in self.commands if files & edited}, list(commands)
        self.commands = (self.commands - outdated).union(commands)
        for files in sorted(outdated, key=len, reverse=True):
            needed = set(filter(os.path.exists, files))
            if needed & edited:
                if not (again := next((own for own in unmatched if own >= needed), None)):
                    return False
                unmatched.remove(again)
        return True

    def add_readers(self, seen: Observation, events: Sequence[Event], configurers: set[int]) -> None:
        """A compiler that writes a .d file has told the generator what it read."""
        telling = {0} | {event.pid for event in events if event.kind == WRITE and event.path.endswith(".d")}
        readers = {os.path.abspath(path): pids for path, pids in seen.readers.items()}
        self.configured_from |= {path for path, pids in readers.items() if pids & configurers}
        self.unreported |= {path for path, pids in readers.items() if pids - configurers - telling}

    def add_reads(self, seen: Observation, products: Collection[str], edited: Collection[str]) -> None:
        """`edited` are the sources that changed meanwhile, whoever wrote them."""
        read = {path: then for path, then in self.read.items() if path not in seen.written}
        for path, now in seen.read.items():
            # An installer lists all packages, and must not run again for each that another build adds.
            if not (is_packages_folder(path.rstrip("/")) or (now[1] == PRESENT and path in read)):
                read[path] = now
        unsure, made = set(map(os.path.realpath, edited)), {*products, *map(os.path.realpath, products)}
        read |= {
            p: [UNSURE, UNSURE] for p in {*seen.read, *seen.written, *read} if os.path.abspath(p) in unsure
        }
        self.read = {path: now for path, now in read.items() if os.path.abspath(path) not in made}
