"""Build a project with its own script, which works in the source folder."""

import os
import shlex
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from kernelgold.building.copies import Copies
from kernelgold.building.history import History, commands_in, passed_over
from kernelgold.building.program import Built, Failure, Program
from kernelgold.building.sources import Sources, Writes
from kernelgold.building.state import FORMAT, State, file_time_now, put_state, take_state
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
from kernelgold.watching.journal import Event, unwatched
from kernelgold.watching.reads import Change, Lookout, store_reads
from kernelgold.watching.side_effects import side_effects
from kernelgold.watching.states import UNSURE, kind_of, state_at
from kernelgold.watching.watch import UNWATCHED, Watch

# An edit of any other file that the build reads, such as a Makefile, may change what all its steps do.
_COMPILED = (".c", ".cc", ".cpp", ".cxx", ".cu", ".cuh", ".cce", ".asc", ".h", ".hpp", ".inc")
_LONG_AGO = (1, 1)  # Ninja takes an mtime of 0 for a missing file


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
        self.digests, self.history = watch.digests, History()

    def run(self, setting: dict[str, str]) -> Built:
        copies = Copies(self.sources.root, self.folder, self.digests)
        copies.renew()
        own, state = self._own_files(), take_state(self.folder)
        edited = self._prepare(state, setting, own)
        started_ns = file_time_now(self.folder)
        own = self._own_files()
        failure = self._call()
        seen = self.watch.observe(self._events(), started_ns)
        is_repeated = self.history.repeated(edited, commands_in(seen))
        if not failure and (not is_repeated or passed_over(edited, self._events())):
            self._age_products()  # it does not know all that depends on these
            failure = self._call()
            seen = self.watch.observe(self._events(), started_ns)
            self.history.repeated((), commands_in(seen))
        copies.add(seen, self._events())
        written = set(map(os.path.abspath, seen.written))
        own = self.sources.settle(own, Writes(started_ns, written, set(), written, set()), self.digests)
        products, source_digest = self.sources.products(), self.sources.digest(own)
        self.watch.record_side_effects(seen.written)
        self.history.add_reads(seen, products, [path for path in own if own[path] == UNSURE])
        # Another kernel's script, or the user, may build over these.
        programs = sorted(
            path
            for path in filter(os.path.isfile, {*written, *(state["fixed"] if state else ())})
            if is_installed(path) or (_is_program(path) and (path in products or path not in own))
        )
        if failure:  # with no state, since it may have stopped before it took an edit in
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
        return [event for event in self.watch.events() or () if event.pid != os.getpid()]

    def _prepare(
        self, state: State | None, setting: Mapping[str, str], own: Mapping[str, str]
    ) -> list[Change]:
        """Returns the edited files that an earlier build has read, and so this one must."""
        if state is None or state["setting"] != setting:
            self._age_products(filter(_is_compiled, own))  # a build by hand has shown none of its headers
            return []
        changes = list(
            Lookout(self.digests).changes(state["read"], self.watch.owner, self.watch.path_variable)
        )
        compiled = [c for c in changes if kind_of(c.then) == "content" and c.path.endswith(_COMPILED)]
        self.history.carry_over(state, (c for c in changes if kind_of(c.then) != "other"), self.digests)
        for change in (change for change in changes if kind_of(change.then) == "other"):
            del self.history.read[change.path]
        with unwatched():
            for path in filter(os.path.isfile, own.keys() & changed_paths(state["sources"], own)):
                if os.stat(path).st_mtime_ns <= state["finished_ns"] and os.access(path, os.W_OK):
                    os.utime(path)
        overwritten = any(self.digests.of(path) != content for path, content in state["fixed"].items())
        if overwritten or own.keys() & self.sources.products() or len(compiled) < len(changes):
            self._age_products()
            return []
        return compiled

    @unwatched()
    def _age_products(self, others: Iterable[str] = ()) -> None:
        """Those that are as it left them, in the project or outside."""
        products, root = self.sources.products(), os.path.realpath(self.sources.root)
        inside = [path for path, content in products.items() if self.digests.of(path) == content]
        outside = [
            path
            for path, effect in side_effects().items()
            if effect.owner == self.watch.owner
            and not (is_installed(path) or os.path.abspath(path).startswith(f"{root}/"))
            and effect.state == state_at(path, self.digests)
        ]
        for path in filter(os.path.isfile, [*inside, *outside, *others]):
            if not os.path.islink(path):
                with suppress(PermissionError):
                    os.utime(path, _LONG_AGO)
        self.history.commands.clear()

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
        return State(
            format=FORMAT,
            setting=setting,
            sources=own,
            read=self.history.read,
            noticed=[],
            configured_from=[],
            unreported=[],
            commands=sorted(map(sorted, self.history.commands)),
            fixed={path: self.digests.of(path) for path in programs},
            finished_ns=file_time_now(self.folder),
        )


def _is_program(path: str) -> bool:
    return os.access(path, os.X_OK) or ".so" in os.path.basename(path)


def _is_compiled(path: str) -> bool:
    with suppress(OSError), open(path, "rb") as file:
        return file.read(7).startswith((b"\x7fELF", b"!<arch>"))
    return False
