"""What all builds of a tree have read since it last started anew. Each compiles only a part again."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import TypeAlias

from kernelgold.building.state import FORMAT, State
from kernelgold.system.digests import Digests, Seen
from kernelgold.system.paths import portable_path
from kernelgold.watching.installed import is_installed, is_packages_folder
from kernelgold.watching.journal import IMPORT, LIST, READ, WRITE, Event
from kernelgold.watching.observation import Observation
from kernelgold.watching.reads import Change
from kernelgold.watching.states import PRESENT, UNSURE, kind_of, listing_like, state_at

_OF_THE_SYSTEM = re.compile(r"^(/usr)?/(bin|etc|include|lib|lib64|libexec|share)/|/share/cmake")

Commands: TypeAlias = dict[str, set[str]]  # the project's files that each read, by the first of them


def commands_in(events: Sequence[Event], seen: Observation) -> Commands:
    """Not git, which opens a file only to learn whether it is edited."""
    firsts, commands = dict[int, str](), defaultdict[str, set[str]](set)
    gits = {event.pid for event in events if event.path.endswith(".git/index")}
    named = cache(lambda path: portable_path(os.path.realpath(path)))
    sources = {
        path
        for path in seen.readers.keys() - seen.written.keys()
        if kind_of(seen.read[path][1]) == "content"
        and not (is_installed(path) or _OF_THE_SYSTEM.search(path))
    }
    for event in events:
        if event.kind == READ and event.pid not in gits and (path := named(event.path)) in sources:
            commands[firsts.setdefault(event.pid, path)].add(path)
    return dict(commands)


@dataclass
class History:
    """The members are those of `State`."""

    read: dict[str, Seen] = field(default_factory=dict)
    noticed: set[str] = field(default_factory=set)
    configured_from: set[str] = field(default_factory=set)
    unreported: set[str] = field(default_factory=set)
    fixed: set[str] = field(default_factory=set)
    commands: Commands = field(default_factory=dict)

    def carry_over(self, state: State, changes: Iterable[Change], digests: Digests) -> None:
        """From a tree that is kept, and whose next build takes these changes in."""
        self.read, self.noticed, self.fixed = dict(state["read"]), set(state["noticed"]), set(state["fixed"])
        self.configured_from, self.unreported = set(state["configured_from"]), set(state["unreported"])
        self.commands = {first: set(files) for first, files in state["commands"].items()}
        for path, then, _ in changes:
            now = state_at(path, digests) if kind_of(then) == "content" else listing_like(path, then)
            self.read[path] = [UNSURE, now]

    def passed_over(self, changes: Sequence[Change], events: Sequence[Event], commands: Commands) -> bool:
        """Whether a build has kept what came of a file or folder before: what read it has not run again."""
        listed = {os.path.realpath(event.path) for event in events if event.kind in (LIST, IMPORT)}
        folders = {os.path.realpath(change.path) for change in changes if kind_of(change.then) == "names"}
        edited = {change.path for change in changes}
        skipped = (
            path
            for first, files in self.commands.items()
            if os.path.exists(first)
            for path in (files & edited) - commands.get(first, set())
        )
        return any(map(os.path.exists, [*(folders - listed), *skipped]))

    def add_commands(self, commands: Commands, taken_in: Sequence[Change]) -> None:
        """One that read a changed file, and still has not run again, is no longer part of the build."""
        edited = {change.path for change in taken_in}
        self.commands = {
            first: files for first, files in self.commands.items() if not files & edited
        } | commands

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

    def state(
        self, setting: dict[str, str], sources: dict[str, str], fixed: dict[str, str], finished_ns: int
    ) -> State:
        return State(
            format=FORMAT,
            setting=setting,
            sources=sources,
            read=self.read,
            noticed=sorted(self.noticed),
            configured_from=sorted(self.configured_from),
            unreported=sorted(self.unreported),
            commands={first: sorted(files) for first, files in self.commands.items()},
            fixed=fixed,
            finished_ns=finished_ns,
        )
