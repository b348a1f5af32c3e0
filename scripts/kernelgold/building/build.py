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
from kernelgold.building.sources import UNSURE, Sources, Writes, changed_since
from kernelgold.building.state import (
    FORMAT,
    State,
    edits_since,
    file_time_now,
    must_start_anew,
    put_state,
    take_state,
)
from kernelgold.building.tree import Build, Tree
from kernelgold.system.blocks import thread_count
from kernelgold.system.digests import Digests, Seen
from kernelgold.system.errors import Refusal
from kernelgold.system.files import remove
from kernelgold.system.paths import portable_path


@dataclass
class Built:
    source_digest: str
    programs: dict[str, Program] = field(default_factory=dict)
    failures: dict[str, Failure] = field(default_factory=dict)
    read: dict[str, Seen] = field(default_factory=dict)  # the files that it is known to have read


def build_tree(
    tree: Tree,
    names: Sequence[str],
    folder: Path,
    setting: Mapping[str, str],
    digests: Digests,
    held: Sequence[int],
) -> Built:
    """`setting` has digests of what, besides files, the tree is configured under; a change starts it anew."""
    folder.mkdir(parents=True, exist_ok=True)
    sources = Sources(tree.source, folder.parent)
    try:
        builder = Builder(tree, folder, thread_count(), held)
    except Refusal as refusal:
        failure = Failure(reason=refusal.problems[0], log=list(refusal.problems[1:]))
        return Built(sources.current_digest(digests), failures=dict.fromkeys(names, failure))
    with sources.turn() as be_alone:
        return _Update(builder, sources, dict(setting), digests).run(names, be_alone)


class _Update:
    """One build of a tree, in the order of its methods."""

    def __init__(self, builder: Builder, sources: Sources, setting: dict[str, str], digests: Digests) -> None:
        self.builder, self.sources, self.setting, self.digests = builder, sources, setting, digests
        self.generator, self.binary = builder.generator, builder.binary
        self.started_ns = file_time_now(builder.folder)
        self.own = sources.without_products(sources.all_files(digests))
        self.state = take_state(builder.folder)

    def run(self, names: Sequence[str], be_alone: Callable[[], None]) -> Built:
        if not self._prepare() and (failure := self.builder.configure()):
            return Built(self.sources.digest(self.own), failures=dict.fromkeys(names, failure))
        configured = changed_since(self.own, self.started_ns)
        targets, failures = self._compile(names, be_alone)
        project, made = Project(self.binary), self.generator.outputs()
        folders = {folder for target in targets.values() for folder in output_folders(target, self.binary)}
        writes = Writes(self.started_ns, configured, made | project.artifacts(), folders)
        self.own = self.sources.settle(self.own, writes, self.digests)
        source_digest = self.sources.digest(self.own)
        targets = {name: target for name, target in targets.items() if name not in failures}
        programs = {
            name: self._program(name, targets[name], project, made, source_digest) for name in targets
        }
        return Built(source_digest, programs, failures, self._record(targets, programs, project, made))

    def _prepare(self) -> bool:
        """Undo what the generator would wrongly trust. Returns whether the tree is configured."""
        if state := self.state:
            edits = edits_since(state, self.own, self.digests)
            # A custom command or an ExternalProject may read files that it does not declare.
            unnoticed = set(edits) - set(state["noticed"])
            if not must_start_anew(state, self.setting, edits, self.digests) and (
                not unnoticed or self.generator.repeat_custom_commands()
            ):
                same_files = state["sources"].keys() == self.own.keys()
                # Products among the sources may be another tree's.
                return same_files and not self.sources.products() and self.builder.is_configured()
        remove(self.binary)
        self.state = None
        return False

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

    def _record(
        self, targets: Mapping[str, Target], programs: Mapping[str, Program], project: Project, made: set[str]
    ) -> dict[str, Seen]:
        """Write the tree's state. Returns the files that the build read."""
        noticed = self.generator.headers().union(project.cmake_inputs(), *map(self.generator.inputs, targets))
        trusted = set(project.toolchain_files()).union(*(target.searched for target in targets.values()))
        read = trusted | all_headers(self.binary)
        built = {os.path.abspath(file) for program in programs.values() for file in program["files"]}
        fixed = {str(self.generator.build_file), *project.reply_files()}
        fixed |= built - set(outside(built, self.binary))
        if self.state:  # other targets of this tree were built from these
            noticed.update(self.state["noticed"])
            read.update(self.state["read"])
            fixed.update(self.state["fixed"])
        read = (read | noticed) - made - project.artifacts() - self.sources.products().keys()
        fixed |= trusted & read

        beyond = sorted(filter(os.path.isfile, outside(read - self.own.keys(), self.binary)))
        seen = {path: self.digests.see(path) for path in beyond}
        seen |= {path: [UNSURE, UNSURE] for path in changed_since(beyond, self.started_ns)}
        new_state = State(
            format=FORMAT,
            setting=self.setting,
            sources=self.own,
            read={path: content for path, (_, content) in seen.items()},
            noticed=sorted(noticed),
            fixed={path: self.digests.of(path) for path in filter(os.path.isfile, fixed)},
            finished_ns=file_time_now(self.builder.folder),
        )
        put_state(self.builder.folder, new_state)
        return seen | {path: [UNSURE, self.own[path]] for path in sorted(read & self.own.keys())}
