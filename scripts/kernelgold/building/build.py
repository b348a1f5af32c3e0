"""Bring one build tree up to date, and say what program each target gave."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from kernelgold.building.artifacts import kept_copy, linked_files, loadable_files, output_folders, outside
from kernelgold.building.commands import Builder
from kernelgold.building.fileapi import Project, Target
from kernelgold.building.generators import all_headers
from kernelgold.building.program import Failure, Program, content_digest
from kernelgold.building.sources import Sources, Writes, changed_since
from kernelgold.building.state import FORMAT, State, file_time_now, put_state, repairs_for, take_state
from kernelgold.building.tree import Build, Tree
from kernelgold.system.blocks import thread_count
from kernelgold.system.digests import Seen
from kernelgold.system.errors import Refusal
from kernelgold.system.files import remove
from kernelgold.system.paths import portable_path
from kernelgold.watching.journal import READ, WRITE, Event
from kernelgold.watching.observation import REWRITTEN, Observation, reported
from kernelgold.watching.reads import Lookout, store_reads
from kernelgold.watching.states import PRESENT, UNSURE, kind_of, listing_like, state_at
from kernelgold.watching.watch import UNWATCHED, Watch


@dataclass
class Built:
    source_digest: str
    programs: dict[str, Program] = field(default_factory=dict)
    failures: dict[str, Failure] = field(default_factory=dict)
    reads: str = UNWATCHED  # the file with what it was seen to read


def build_tree(
    tree: Tree,
    names: Sequence[str],
    folder: Path,
    setting: Mapping[str, str],
    watch: Watch,
    held: Sequence[int],
) -> Built:
    """`setting` has digests of what, besides files, the tree is configured under; a change starts it anew."""
    folder.mkdir(parents=True, exist_ok=True)
    sources = Sources(tree.source, folder.parent)
    try:
        builder = Builder(tree, folder, thread_count(), held)
    except Refusal as refusal:
        failure = Failure(reason=refusal.problems[0], log=list(refusal.problems[1:]))
        return Built(sources.current_digest(watch.digests), failures=dict.fromkeys(names, failure))
    with sources.turn() as be_alone:
        return _Update(builder, sources, dict(setting), watch).run(names, be_alone)


class _Update:
    """One build of a tree, in the order of its methods."""

    def __init__(self, builder: Builder, sources: Sources, setting: dict[str, str], watch: Watch) -> None:
        self.builder, self.sources, self.setting, self.watch = builder, sources, setting, watch
        self.digests = digests = watch.digests
        self.kept: dict[str, Seen] = {}  # what earlier builds read, as it is before this one
        self.generator, self.binary = builder.generator, builder.binary
        self.started_ns = file_time_now(builder.folder)
        self.own = sources.without_products(sources.all_files(digests))
        self.state = take_state(builder.folder)

    def run(self, names: Sequence[str], be_alone: Callable[[], None]) -> Built:
        if not self._prepare() and (failure := self.builder.configure()):
            return Built(self.sources.digest(self.own), failures=dict.fromkeys(names, failure))
        configured = changed_since(self.own, self.started_ns)
        configurers = {event.pid for event in self._events()}
        targets, failures = self._compile(names, be_alone) if not self._overwritten([]) else ({}, {})
        project, made, events = Project(self.binary), self.generator.outputs(), self._events()
        noticed = self.generator.headers().union(project.cmake_inputs(), *map(self.generator.inputs, targets))
        trusted = set(project.toolchain_files()).union(*(target.searched for target in targets.values()))
        linked = (file for target in targets.values() for file in linked_files(target, self.builder.env))
        said = {*noticed, *trusted, *all_headers(self.binary), *linked} - made - project.artifacts()
        seen = self.watch.observe(
            [*events, *reported(filter(os.path.isfile, said))], self.started_ns, looks_count=False
        )
        folders = {folder for target in targets.values() for folder in output_folders(target, self.binary)}
        written = set(map(os.path.abspath, seen.written))
        writes = Writes(self.started_ns, written, configured, made | project.artifacts(), folders)
        self.own = self.sources.settle(self.own, writes, self.digests)
        source_digest = self.sources.digest(self.own)
        if failure := self._overwritten(events):
            return Built(source_digest, failures=dict.fromkeys(names, failure))
        targets = {name: target for name, target in targets.items() if name not in failures}
        programs = {
            name: self._program(name, targets[name], project, made, source_digest) for name in targets
        }
        read = self._read(seen, writes.declared)
        self._put_state(
            read, noticed, _Readers(seen, events, configurers), self._fixed(trusted, programs, project)
        )
        reads = store_reads(read, self.watch.owner, self.builder.folder) if self.watch.events() else UNWATCHED
        return Built(source_digest, programs, failures, reads)

    def _events(self) -> list[Event]:
        """Those of the tools. What this process reads decides nothing about the program."""
        return [event for event in self.watch.events() or () if event.pid != os.getpid()]

    def _prepare(self) -> bool:
        """Undo what the generator would wrongly trust. Returns whether the tree is configured."""
        if (state := self.state) and self.watch.events():
            changes = list(
                Lookout(self.digests).changes(state["read"], self.watch.owner, self.watch.path_variable)
            )
            repairs = repairs_for(state, self.setting, self.own, changes, self.digests)
            if repairs and (not repairs.repeat_custom_commands or self.generator.repeat_custom_commands()):
                self.kept = dict(state["read"])
                for change in changes:
                    if kind_of(change.then) == "content":
                        self.kept[change.path] = ["", state_at(change.path, self.digests)]
                    else:
                        self.kept[change.path] = ["", listing_like(change.path, change.then)]
                # Products among the sources may be another tree's.
                return not repairs.configure and not self.sources.products() and self.builder.is_configured()
        remove(self.binary)
        self.state = None
        return False

    def _overwritten(self, events: Sequence[Event]) -> Failure | None:
        """A project that uses its own copy of a file of `build_files` would pass for another tuning."""
        opened = {event.path for event in events if event.kind == READ and os.path.isfile(event.path)}
        for name, text in self.builder.tree.files:
            ours = self.binary / name
            namesakes = {os.path.realpath(path) for path in opened if os.path.basename(path) == ours.name}
            others = [] if os.path.realpath(ours) in namesakes else sorted(map(Path, namesakes))
            for path in (ours, *others):
                if not (path.is_file() and path.read_bytes() == text.encode()):
                    how = "overwrote it" if path == ours else f"read {portable_path(str(path))} in its place"
                    reason = f"kernelgold wrote {name} for this case and tuning, but the project {how}"
                    return Failure(
                        reason=reason, log=[f"make the project use {portable_path(str(ours))} as it is"]
                    )
        return None

    def _compile(
        self, names: Sequence[str], be_alone: Callable[[], None]
    ) -> tuple[dict[str, Target], dict[str, Failure]]:
        project, targets, failures = Project(self.binary), {}, {}
        for name in names:
            try:
                targets[name] = project.target(name)
            except Refusal as refusal:
                failures[name] = Failure(reason=f"{self.builder.tree.source} has an {refusal}", log=[])
        # Every tree of such a project links to these same paths, and a generator cannot tell whose they are.
        if shared := outside((path for target in targets.values() for path in target.artifacts), self.binary):
            be_alone()
            self.generator.remake(shared)
        return targets, failures | self.builder.compile(list(targets))

    def _program(
        self, name: str, target: Target, project: Project, made: set[str], source_digest: str
    ) -> Program:
        kept = Path(
            os.path.abspath(self.builder.folder / "programs" / Build(self.builder.tree, name).file_stem)
        )
        others = project.artifacts() - {*target.artifacts, *map(os.path.realpath, target.artifacts)}
        target = kept_copy(target, self.binary, kept, others, self.started_ns)
        loadable = loadable_files([self.binary, kept], others)
        files = [*linked_files(target, self.builder.env), *(portable_path(p) for p in loadable if p in made)]
        return Program(
            words=[portable_path(target.executable)],
            files=files,
            library_path=list(map(portable_path, target.library_path)),
            digest=content_digest([*files, *loadable], self.digests),
            compiler=project.compiler_name(),
            source_digest=source_digest,
        )

    def _read(self, seen: Observation, declared: set[str]) -> dict[str, Seen]:
        """Other targets of this tree, and what was not compiled again, were made from the earlier reads."""
        products = {*declared, *self.sources.products()}
        products |= set(map(os.path.realpath, products))
        edited = {os.path.realpath(path) for path, content in self.own.items() if content == UNSURE}
        read = {path: state for path, state in self.kept.items() if path not in seen.written}
        for path, now in seen.read.items():
            if now[0] != REWRITTEN and not (now[1] == PRESENT and path in read):
                read[path] = now
        read |= {
            path: [UNSURE, UNSURE]
            for path in {*seen.read, *seen.written, *read}
            if os.path.abspath(path) in edited
        }
        return {path: now for path, now in read.items() if os.path.abspath(path) not in products}

    def _fixed(self, trusted: set[str], programs: Mapping[str, Program], project: Project) -> set[str]:
        built = {os.path.abspath(file) for program in programs.values() for file in program["files"]}
        fixed = {str(self.generator.build_file), *project.reply_files()}
        fixed |= trusted - project.artifacts() - self.generator.outputs() - self.sources.products().keys()
        return fixed | built - set(outside(built, self.binary))

    def _put_state(
        self, read: dict[str, Seen], noticed: set[str], readers: "_Readers", fixed: set[str]
    ) -> None:
        before = self.state
        noticed = noticed | set(map(os.path.realpath, noticed))
        state = State(
            format=FORMAT,
            setting=self.setting,
            sources=self.own,
            read=read,
            noticed=sorted(noticed.union(before["noticed"] if before else ())),
            configured_from=sorted(
                readers.configured_from.union(before["configured_from"] if before else ())
            ),
            unreported=sorted(readers.unreported.union(before["unreported"] if before else ())),
            fixed={
                p: self.digests.of(p)
                for p in filter(os.path.isfile, fixed.union(before["fixed"] if before else ()))
            },
            finished_ns=file_time_now(self.builder.folder),
        )
        put_state(self.builder.folder, state)


class _Readers:
    """Which files were read by whom. A compiler that writes a .d file has told the generator what it read."""

    def __init__(self, seen: Observation, events: Sequence[Event], configurers: set[int]) -> None:
        telling = {0} | {event.pid for event in events if event.kind == WRITE and event.path.endswith(".d")}
        readers = {os.path.abspath(path): pids for path, pids in seen.readers.items()}
        self.configured_from = {path for path, pids in readers.items() if pids & configurers}
        self.unreported = {path for path, pids in readers.items() if pids - configurers - telling}
