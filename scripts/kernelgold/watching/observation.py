"""From a step's journal to what it depends on: files, the links on the way, and the places tried before."""

import os
import re
import shutil
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from kernelgold.system.digests import ABSENT, Digests, Seen, is_log, is_passed_over, signature
from kernelgold.system.links import links_folder
from kernelgold.system.paths import BUILDS, READS, RESULTS, STATE, portable_path
from kernelgold.watching import states
from kernelgold.watching.installed import is_installed, is_python_s_own
from kernelgold.watching.journal import IMPORT, LIST, LOOK, READ, RUN, STAMP, WRITE, Event
from kernelgold.watching.libraries import with_library_searches
from kernelgold.watching.states import FOLDER, MADE, MODULES, NAMES, PRESENT, REWRITTEN, UNSURE
from kernelgold.watching.symlinks import SymlinkResolver

ON_PATH = "$PATH/"  # before the name of a program that was found there

_NEVER_INPUTS = re.compile(r"/(__pycache__|\.git|\.hg|\.svn|\.snakemake|\.ccache|\.cache/ccache)(/|$)")
_VOLATILE = (
    "/proc",
    "/sys",
    "/dev",
    "/run",
    "/var/log",
    "/etc/hosts",
    "/etc/resolv.conf",
    "/etc/ld.so.cache",
)


@dataclass(frozen=True)
class Scope:
    started_ns: int
    path_variable: str  # PATH, as the step's programs got it
    own_folder: Path | None = None  # under results/; other receipts speak for it
    # A program that only looks at a file may still go by its mtime, as make does. A build's tree has read it.
    looks_count: bool = True


@dataclass
class Observation:
    """Paths are relative if they lie in the workspace. A folder's names stand under its path and a slash."""

    read: dict[str, Seen] = field(default_factory=dict)
    readers: dict[str, set[int]] = field(default_factory=dict)  # the processes that opened each file
    written: dict[str, str] = field(default_factory=dict)  # each with the state it was left in
    # What it met and is gone, such as a lock, with whether it wrote that.
    passing: dict[str, bool] = field(default_factory=dict)
    restamped: set[str] = field(default_factory=set)  # as real paths


def reported(paths: Iterable[str], pid: int = 0) -> list[Event]:
    """For files that a tool says it read, in case the watcher could not see into it."""
    return [Event(READ, pid, "", os.path.abspath(path)) for path in paths]


def _now(path: str) -> str:
    return FOLDER if os.path.isdir(path) else signature(path)


def _is_under(path: str, folders: Iterable[str]) -> bool:
    return f"{path}/".startswith(tuple(f"{folder}/" for folder in folders))


def _but_times(signature: str) -> list[str]:
    return [word for at, word in enumerate(signature.split()) if at not in (1, 2)]


class _Observer:
    def __init__(self, events: Sequence[Event], scope: Scope, digests: Digests) -> None:
        self._scope, self._digests, self._symlinks = scope, digests, SymlinkResolver()
        self._results = os.path.realpath(RESULTS)
        ours = (STATE, READS, BUILDS, Path(links_folder()), scope.own_folder or STATE)
        volatile = (folder for folder in _VOLATILE if not _is_under(os.getcwd(), [folder]))
        self._unseen = tuple(f"{folder}/" for folder in (*map(os.path.realpath, ours), *volatile))
        self._events: defaultdict[str, list[Event]] = defaultdict(list)  # by where their ways end
        # Of an operator's imports, this process has told the watcher each name that it looked for.
        folders = (os.path.abspath(folder) for folder in sys.path_importer_cache)
        imported_from = {self._symlinks.to(folder).end for folder in folders if not is_installed(folder)}
        given = map(os.path.realpath, filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep)))
        self._searched_by_name = imported_from.difference(given)
        self._links: dict[str, str] = {}
        for event in with_library_searches(events, scope.started_ns):
            self._add(event)
        self._written = {path for path, own in self._events.items() if self._was_written(path, own)}
        self._touched = {self._entry(event.path) for event in events if event.kind == WRITE}

    def _entry(self, path: str) -> str:
        """The path's last part, even if that is a link."""
        folder, name = os.path.split(path.rstrip("/"))
        return f"{self._symlinks.to(folder).end}/{name}"

    def _is_unseen(self, path: str, kind: str) -> bool:
        if f"{path}/".startswith(self._unseen) or _NEVER_INPUTS.search(path):
            return True
        if kind == LOOK and is_passed_over(os.path.basename(path)):
            return True
        return kind not in (READ, RUN, WRITE) and _is_under(path, [self._results])

    def _add(self, event: Event) -> None:
        if not is_python_s_own(event.path):
            way = self._symlinks.to(event.path)
            self._links.update(way.links)
            if not (is_python_s_own(way.end) or self._is_unseen(way.end, event.kind)):
                self._events[way.end or "/"].append(
                    event if way.arrives else event._replace(kind=self._miss(event, way.end))
                )

    def _miss(self, event: Event, end: str) -> str:
        """Writing below a folder that is gone says nothing about that folder."""
        return LOOK if event.kind == WRITE and self._entry(event.path) != end else event.kind

    @staticmethod
    def _was_written(path: str, events: Sequence[Event]) -> bool:
        """By the step, and by nobody else after the step last read it."""
        if not any(event.kind == WRITE for event in events):
            return False
        now, last = _now(path), next(e for e in reversed(events) if e.kind in (READ, WRITE) and e.there)
        changed = any(event.there not in ("", now) for event in events)
        return changed and (last.kind == WRITE or now == ABSENT or last.there.split()[:2] == now.split()[:2])

    def _is_ours(self, path: str) -> bool:
        while path and path not in self._written:
            path = path.rpartition("/")[0]
        return bool(path)

    def _is_new(self, path: str) -> bool:
        return os.path.lexists(path) and os.lstat(path).st_ctime_ns > self._scope.started_ns

    def _content_counts(self, path: str, kinds: set[str]) -> bool:
        """Python only looks at a module whose bytecode it has. Whoever looks at a log finds it growing."""
        return (
            bool(kinds & {READ, RUN})
            or path.endswith(".py")
            or (self._scope.looks_count and not is_log(path))
        )

    def _file(self, path: str, events: Sequence[Event]) -> Seen | None:
        kinds, now = {event.kind for event in events}, _now(path)
        is_file = now not in (ABSENT, FOLDER)
        if kinds == {WRITE} or _is_under(os.getcwd(), [path.rstrip("/")]):  # the workspace may be moved
            return None
        if self._is_ours(path):
            if not (is_file and self._content_counts(path, kinds)):
                return None
            was_there = events[0].kind != WRITE and events[0].there not in (ABSENT, FOLDER)
            return [REWRITTEN if was_there else MADE, states.state_at(path, self._digests)]
        met = {event.there for event in events}
        if STAMP in kinds:
            met = {now if _but_times(then) == _but_times(now) else then for then in met}
        if is_file and not self._content_counts(path, kinds):
            return [UNSURE, UNSURE if ABSENT in met or (met == {""} and self._is_new(path)) else PRESENT]
        state = states.state_at(path, self._digests)
        if met - {"", now} or _now(path) != now or (is_file and not events[0].there and self._is_new(path)):
            return [UNSURE, UNSURE]
        return [now if is_file else UNSURE, state]

    def _names(self, folder: str, events: Sequence[Event]) -> Seen | None:
        listers = {event.pid for event in events if event.kind == IMPORT}
        if any(event.kind == LIST for event in events):
            kind = NAMES
        elif listers - ({os.getpid()} if folder in self._searched_by_name else set()):
            kind = MODULES
        else:
            return None
        signature, names = states.folder_signature(folder), states.names_in(folder, kind)
        if self._is_new(folder):  # what the user added meanwhile may have come too late
            paths = {name: f"{folder}/{name}" for name in names}
            names = [name for name, path in paths.items() if self._is_ours(path) or not self._was_added(path)]
            signature = MADE if self._is_ours(folder) else UNSURE
        return [signature, states.listing(kind, names)] if os.path.isdir(folder) else None

    def _link(self, path: str, text: str) -> Seen:
        if not self._is_new(path):
            return [UNSURE, states.LINK + text]
        return (
            [MADE, states.LINK + text] if path in self._touched or self._is_ours(path) else [UNSURE, UNSURE]
        )

    def _was_added(self, path: str) -> bool:
        met = any(event.there not in ("", ABSENT) for event in self._events.get(path, ()))
        return self._is_new(path) and not met and not os.path.isdir(path)

    def _programs(self, events: Sequence[Event]) -> Iterator[tuple[str, Seen]]:
        """Those that PATH leads to today, so that another PATH shows."""
        for path in {event.path for event in events if event.kind == RUN and event.pid != os.getpid()}:
            name = os.path.basename(path)
            if shutil.which(name, path=self._scope.path_variable) == path:
                yield f"{ON_PATH}{name}", [UNSURE, portable_path(path)]

    def observation(self, events: Sequence[Event]) -> Observation:
        found = Observation(dict(self._programs(events)))
        for path, own in self._events.items():
            name = portable_path(path)
            if seen := self._file(path, own):
                found.read[name] = seen
                if readers := {event.pid for event in own if event.kind in (READ, RUN)}:
                    found.readers[name] = readers
            if any(event.kind == STAMP for event in own):
                found.restamped.add(path)
            if seen := self._names(path, own):
                found.read[f"{name}/"] = seen
            if any(event.there not in ("", ABSENT) for event in own) and not os.path.lexists(path):
                found.passing[name] = any(event.kind == WRITE for event in own)
        for path, text in self._links.items():
            if not self._is_unseen(path, READ):
                found.read[portable_path(path)] = self._link(path, text)
        left = {
            path
            for path in self._events.keys() | self._written
            if self._is_ours(path) and os.path.exists(path)
        }
        found.written = {portable_path(path): states.state_at(path, self._digests) for path in left}
        found.written |= {
            portable_path(path): states.link_at(path)
            for path in self._touched
            if os.path.islink(path) and self._is_new(path) and not self._is_unseen(path, WRITE)
        }
        return found


def observe(events: Sequence[Event], scope: Scope, digests: Digests) -> Observation:
    return _Observer(events, scope, digests).observation(events)
