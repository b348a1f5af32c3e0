"""Bring one build tree up to date, and say what program each target gave."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from kernelgold.building.artifacts import kept_copy, linked_files, loadable_files, output_folders, outside
from kernelgold.building.build_files import replaced_file
from kernelgold.building.commands import Builder
from kernelgold.building.fileapi import Project, Target
from kernelgold.building.generators import all_headers
from kernelgold.building.history import History, commands_in
from kernelgold.building.program import Built, Failure, Program, content_digest
from kernelgold.building.sources import Sources, Writes, changed_since
from kernelgold.building.state import file_time_now, put_state, repairs_for, take_state
from kernelgold.building.tree import Build, Tree
from kernelgold.system.blocks import thread_count
from kernelgold.system.errors import Refusal
from kernelgold.system.files import remove
from kernelgold.system.paths import portable_path
from kernelgold.watching.journal import Event
from kernelgold.watching.observation import Observation, reported
from kernelgold.watching.reads import Change, ChangeDetector, store_reads
from kernelgold.watching.states import UNSURE
from kernelgold.watching.watch import UNWATCHED, Watch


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
        self.history, self.taken_in = History(), list[Change]()  # the edits that a kept tree is to take in
        self.generator, self.binary = builder.generator, builder.binary
        self.started_ns = file_time_now(builder.folder)
        self.own = sources.without_products(sources.all_files(digests))
        self.state = take_state(builder.folder)

    def run(self, names: Sequence[str], be_alone: Callable[[], None]) -> Built:
        files = self.builder.tree.files
        is_configured, configured, configurers = self._prepare(), set[str](), set[int]()
        while True:
            earlier = {event.pid for event in self._events()}
            if not is_configured and (
                failure := self.builder.configure() or replaced_file(files, self.binary)
            ):
                return Built(self.sources.digest(self.own), failures=dict.fromkeys(names, failure))
            configured |= changed_since(self.own, self.started_ns)
            configurers |= {event.pid for event in self._events()} - earlier
            targets, failures = self._compile(names, be_alone)
            if not self._has_passed_over_an_edit(configurers):
                break
            remove(self.binary)
            is_configured, self.history, self.taken_in = False, History(), []
        project, made, events = Project(self.binary), self.generator.outputs(), self._events()
        declared = made | project.artifacts()
        seen = self._observe(events, targets, project, declared)
        folders = {folder for target in targets.values() for folder in output_folders(target, self.binary)}
        written = set(map(os.path.abspath, seen.written))
        writes = Writes(self.started_ns, written, configured, declared, folders, seen.restamped)
        self.own = self.sources.settle(self.own, writes, self.digests)
        source_digest = self.sources.digest(self.own)
        if failure := replaced_file(files, self.binary, events):
            return Built(source_digest, failures=dict.fromkeys(names, failure))
        targets = {name: target for name, target in targets.items() if name not in failures}
        programs = {
            name: self._program(name, targets[name], project, made, source_digest) for name in targets
        }
        self.history.add_readers(seen, events, configurers)
        return Built(source_digest, programs, failures, self._record(seen, programs, project, declared))

    def _events(self) -> list[Event]:
        """Those of the tools. What this process reads decides nothing about the program."""
        return [event for event in self.watch.events() or () if event.pid != os.getpid()]

    def _prepare(self) -> bool:
        """Undo what the generator would wrongly trust. Returns whether the tree is configured."""
        if (state := self.state) and self.watch.events():
            changes = list(
                ChangeDetector(self.digests).changes(
                    state["read"], self.watch.owner, self.watch.path_variable
                )
            )
            repairs = repairs_for(state, self.setting, self.own, changes, self.digests)
            if repairs and (not repairs.repeat_custom_commands or self.generator.repeat_custom_commands()):
                self.history.carry_over(state, changes, self.digests)
                self.taken_in = changes
                # Products among the sources may be another tree's.
                return not repairs.configure and not self.sources.products() and self.builder.is_configured()
        remove(self.binary)
        return False

    def _has_passed_over_an_edit(self, configurers: set[int]) -> bool:
        """A step that runs only once, as FetchContent's copy does, keeps the old content in the tree."""
        configuring = [event for event in self._events() if event.pid in configurers]
        commands = commands_in(configuring, self.watch.observe(configuring)) if configuring else {}
        is_passed_over = self.history.passed_over(self.taken_in, self._events(), commands)
        self.history.add_commands(commands, self.taken_in)
        return is_passed_over

    def _compile(
        self, names: Sequence[str], be_alone: Callable[[], None]
    ) -> tuple[dict[str, Target], dict[str, Failure]]:
        project, targets, failures = Project(self.binary), {}, {}
        for name in names:
            try:
                targets[name] = project.target(name, self.builder.tree.plug_ins)
            except Refusal as refusal:
                failures[name] = Failure(reason=f"{self.builder.tree.source} has an {refusal}", log=[])
        # Every tree of such a project links to these same paths, and a generator cannot tell whose they are.
        if shared := outside((path for target in targets.values() for path in target.artifacts), self.binary):
            be_alone()
            self.generator.remake(shared)
        return targets, failures | self.builder.compile(list(targets))

    def _observe(
        self, events: Sequence[Event], targets: Mapping[str, Target], project: Project, declared: set[str]
    ) -> Observation:
        """With what the tools say they read, since the watcher cannot see into a static compiler."""
        built = [*targets, *self.builder.tree.plug_ins] if targets else []
        noticed = self.generator.headers().union(project.cmake_inputs(), *map(self.generator.inputs, built))
        trusted = set(project.toolchain_files()).union(*(target.searched for target in targets.values()))
        linked = (file for target in targets.values() for file in linked_files(target, self.builder.env))
        said = filter(os.path.isfile, {*noticed, *trusted, *all_headers(self.binary), *linked} - declared)
        self.history.noticed |= {*noticed, *map(os.path.realpath, noticed)}
        self.history.fixed |= trusted - declared - self.sources.products().keys()
        return self.watch.observe([*events, *reported(said)], self.started_ns, looks_count=False)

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

    def _record(
        self, seen: Observation, programs: Mapping[str, Program], project: Project, declared: set[str]
    ) -> str:
        """Write the tree's state. Returns the file with what its builds have read."""
        history, edited = self.history, [path for path, content in self.own.items() if content == UNSURE]
        history.add_reads(seen, {*declared, *self.sources.products()}, edited)
        unsure = set(map(os.path.realpath, edited))
        self.watch.record_side_effects(
            {p: now for p, now in seen.written.items() if os.path.abspath(p) not in unsure}
        )
        built = {os.path.abspath(file) for program in programs.values() for file in program["files"]}
        history.fixed |= {str(self.generator.build_file), *project.reply_files()}
        history.fixed |= built - set(outside(built, self.binary))
        fixed = {path: self.digests.of(path) for path in filter(os.path.isfile, history.fixed)}
        put_state(
            self.builder.folder,
            history.state(self.setting, self.own, fixed, file_time_now(self.builder.folder)),
        )
        return (
            store_reads(history.read, self.watch.owner, self.builder.folder)
            if self.watch.events()
            else UNWATCHED
        )
