"""Build a project with its own script, which works in the source folder.

Scripts go by modification times, so an edited source that looks old is touched. If a Makefile or a setting
changed, or a command that read an edited file did not run, the products are made to look old. If that is
not enough, the script's CMake trees and setuptools' build/lib are removed, since they keep old copies; but
none that holds a file which the script did not write.
"""

import os
import shlex
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from kernelgold.building.history import History, commands_in
from kernelgold.building.program import Built, Failure, Program
from kernelgold.building.script_products import (
    age_compiled_files,
    age_products,
    fetch_again,
    remove_tools_folders,
)
from kernelgold.building.sources import Sources, Writes
from kernelgold.building.state import State, file_time_now, put_state, take_state
from kernelgold.building.tree import SCRIPT, Tree
from kernelgold.machine.environment import environment_after, find_program
from kernelgold.machine.logs import telling_lines
from kernelgold.machine.processes import Command, status_of
from kernelgold.system.blocks import thread_count
from kernelgold.system.digests import changed_paths, signature
from kernelgold.system.errors import Refusal
from kernelgold.system.files import locked
from kernelgold.system.paths import portable_path
from kernelgold.system.progress import progress
from kernelgold.watching.installed import is_installed
from kernelgold.watching.journal import LOOK, Event, unwatched
from kernelgold.watching.reads import Change, ChangeDetector, store_reads
from kernelgold.watching.states import CONTENT, NAMES, UNSURE, kind_of, state_at
from kernelgold.watching.watch import UNWATCHED, Watch

# An edit of any other file that the build reads, such as a Makefile, may change what all its steps do.
_COMPILED = (".c", ".cc", ".cpp", ".cxx", ".cu", ".cuh", ".cce", ".asc", ".h", ".hpp", ".inc")
_NEVER = {"content": CONTENT, "names": f"{NAMES}."}  # states that no file or folder has


def build_with_script(
    tree: Tree, folder: Path, setting: Mapping[str, str], watch: Watch, held: Sequence[int]
) -> Built:
    folder.mkdir(parents=True, exist_ok=True)
    sources = Sources(tree.source, folder.parent)
    # One at a time, or two that install the same file would each take it for their own.
    with locked(folder.parent / ".scripts.lock"), sources.turn() as be_alone:
        be_alone()
        return _Script(tree, folder, sources, watch, held).run(dict(setting))


class _Script:
    """A script is taken to be incremental, and to go by mtimes as make does. Where those would mislead it,
    its earlier products are made to look old. Nothing in the project is lost."""

    def __init__(self, tree: Tree, folder: Path, sources: Sources, watch: Watch, held: Sequence[int]) -> None:
        self.tree, self.folder, self.sources, self.watch, self.held = tree, folder, sources, watch, held
        self.digests, self.history, self._is_aged = watch.digests, History(), False
        self._looks: list[Event] = []  # at files whose times we changed, so that they are not taken for new

    def run(self, setting: dict[str, str]) -> Built:
        own, state = self._own_files(), take_state(self.folder)
        changes = self._prepare(state, setting, own)
        started_ns = file_time_now(self.folder)
        own = self._own_files()
        failure, seen = self._call(), self.watch.observe(self._events(), started_ns)
        for remedy in (self._age, self._drop_copies):
            events = self._events()
            if failure or not self.history.passed_over(changes, events, commands_in(events, seen)):
                break
            self.watch.record_side_effects(seen.written)
            if remedy():
                failure, seen = self._call(), self.watch.observe(self._events(), started_ns)
        self.history.add_commands(commands_in(self._events(), seen), [] if failure else changes)
        written = set(map(os.path.abspath, seen.written))
        writes = Writes(started_ns, written, set(), written, set(), seen.restamped)
        own = self.sources.settle(own, writes, self.digests)
        products, source_digest = self.sources.products(), self.sources.digest(own)
        self.watch.record_side_effects(seen.written)
        self.history.add_reads(seen, products, [path for path in own if own[path] == UNSURE])
        # Another kernel's script, or the user, may build over these.
        programs = sorted(
            path
            for path in filter(os.path.isfile, {*written, *(state["fixed"] if state else ())})
            if is_installed(path) or (_is_program(path) and (path in products or path not in own))
        )
        if failure:  # it may have taken some changes in, so they stay changes even if they are undone
            for change in changes:
                self.history.read[change.path] = [UNSURE, _NEVER[kind_of(change.then)]]
            put_state(self.folder, self._state(setting, own, programs) | {"has_failed": True})
            return Built(source_digest, failures={SCRIPT: failure})
        put_state(self.folder, self._state(setting, own, programs))
        made = {portable_path(path): [signature(path), state_at(path, self.digests)] for path in programs}
        reads = self.history.read | made
        program = Program(
            words=[str(self.tree.source)],
            files=[],
            library_path=[],
            digest="",
            compiler=None,
            source_digest=source_digest,
        )
        stored = store_reads(reads, self.watch.owner, self.folder) if self.watch.events() else UNWATCHED
        return Built(source_digest, {SCRIPT: program}, {}, stored)

    def _own_files(self) -> dict[str, str]:
        return self.sources.without_products(self.sources.all_files(self.digests))

    def _events(self) -> list[Event]:
        return [*self._looks, *(event for event in self.watch.events() or () if event.pid != os.getpid())]

    @unwatched()
    def _prepare(
        self, state: State | None, setting: Mapping[str, str], own: Mapping[str, str]
    ) -> list[Change]:
        """Returns the changes to what an earlier build has read, which this one must take in."""
        if state is None or state["setting"] != setting:
            if not self.sources.products():
                self._looks = [Event(LOOK, 0, signature(path), path) for path in age_compiled_files(own)]
            self._drop_copies()
            self._age()
            return []
        changes = list(
            ChangeDetector(self.digests).changes(state["read"], self.watch.owner, self.watch.path_variable)
        )
        edits = [change for change in changes if kind_of(change.then) != "other"]
        self.history.carry_over(state, edits, self.digests)
        for change in set(changes).difference(edits):
            del self.history.read[change.path]
        known = set[str]().union(*self.history.commands.values())
        if any(change.path in known and not os.path.exists(change.path) for change in edits):
            self._drop_copies()
        is_overwritten = any(self.digests.of(path) != content for path, content in state["fixed"].items())
        is_overwritten |= bool(own.keys() & self.sources.products())
        is_incremental = all(change.path in known and change.path.endswith(_COMPILED) for change in changes)
        if is_overwritten or state.get("has_failed") or not is_incremental:
            self._age()
        for path in filter(os.path.isfile, own.keys() & changed_paths(state["sources"], own)):
            if os.stat(path).st_mtime_ns <= state["finished_ns"] and os.access(path, os.W_OK):
                os.utime(path)
                self._looks.append(Event(LOOK, 0, signature(path), path))
        return edits

    def _age(self) -> bool:
        """Returns whether that is new."""
        was_aged, self._is_aged = self._is_aged, True
        if not was_aged:
            age_products(self.sources, self.watch.owner, self.digests)
        return not was_aged

    def _drop_copies(self) -> bool:
        """Returns whether there were any."""
        is_removed = remove_tools_folders(self.sources, self.watch.owner, self.digests)
        return fetch_again(self.sources.root) or is_removed

    def _call(self) -> Failure | None:
        tree, log, threads = self.tree, self.folder / "build.log", str(thread_count())
        log.unlink(missing_ok=True)
        try:
            env = {"CMAKE_BUILD_PARALLEL_LEVEL": threads, "KERNELGOLD_THREADS": threads} | environment_after(
                tree.setup
            )
            words = [find_program(tree.script[0], env, tree.source) or tree.script[0], *tree.script[1:]]
            folder = Path(os.path.abspath(tree.source))
            with progress(f"build {tree.name}", lambda: "".join(telling_lines(log, 0, 1)[-1:])[:80]):
                status = status_of(Command(words, env | {"PWD": str(folder)}, folder), log, held=self.held)
        except Refusal as refusal:
            return Failure(reason=refusal.problems[0], log=list(refusal.problems[1:]))
        reason = f"`{shlex.join(tree.script)}` in {tree.source} ended with status {status}; see {log}"
        return Failure(reason=reason, log=telling_lines(log)) if status else None

    def _state(self, setting: dict[str, str], own: dict[str, str], programs: Collection[str]) -> State:
        fixed = {path: self.digests.of(path) for path in programs}
        return self.history.state(setting, own, fixed, file_time_now(self.folder))


def _is_program(path: str) -> bool:
    return os.access(path, os.X_OK) or ".so" in os.path.basename(path)
