"""Store what a step read, and tell later whether any of it has changed."""

import os
import shutil
from collections.abc import Collection, Iterator, Mapping
from functools import cache, cached_property
from pathlib import Path
from typing import NamedTuple, TypedDict

from kernelgold.system.digests import ABSENT, Digests, Seen, digest, is_log, signature
from kernelgold.system.files import read_json, write_json
from kernelgold.system.paths import RESULTS, portable_path
from kernelgold.watching import states
from kernelgold.watching.observation import ON_PATH
from kernelgold.watching.side_effects import BUILD_OF, SideEffect, side_effects
from kernelgold.watching.states import MADE, MODULES, REWRITTEN

_FORMAT = 2


class Reads(TypedDict):
    format: int
    owner: str
    workspace: str  # where it lay
    read: dict[str, Seen]
    edited: list[str]  # those of them that an invocation found changed as it began


class Change(NamedTuple):
    path: str
    then: str
    words: str


def store_reads(read: Mapping[str, Seen], owner: str, folder: Path) -> str:
    """Under a name made from the content, since most steps read just what many others do."""
    reads = Reads(
        format=_FORMAT, owner=owner, workspace=os.getcwd(), read=dict(sorted(read.items())), edited=[]
    )
    if load_reads(path := str(folder / f"reads-{digest(reads)[:20]}.json")) != reads:
        write_json(Path(path), reads)
    return path


def load_reads(path: str) -> Reads | None:
    reads: Reads | None = read_json(Path(path), _FORMAT)
    return reads


def _twin(path: str, workspace: str) -> str | None:
    """What now lies beside the workspace as `path`, or a folder above it, did beside its old place."""
    steps = os.path.relpath(path, workspace).split("/")
    way = os.path.join(*steps[: steps.count("..") + 1])
    twin = os.path.abspath(way)
    return twin if twin != os.path.normpath(f"{workspace}/{way}") and os.path.lexists(twin) else None


class ChangeDetector:
    """Holds reads against the disk. It remembers what it has seen."""

    def __init__(self, digests: Digests) -> None:
        self.digests, self._outdated = digests, dict[str, str]()
        self.first_change, self._state_now = cache(self._first_change), cache(self._state_like)

    @cached_property
    def _side_effects(self) -> dict[str, SideEffect]:
        return side_effects()

    def _first_change(self, reads_file: str, path_variable: str) -> str | None:
        if not (reads := load_reads(reads_file)):
            return "the record of what it read is gone, or is an earlier release's"
        for change in self.changes(reads["read"], reads["owner"], path_variable, reads["edited"]):
            self._outdated[reads_file] = path_variable
            return change.words
        return self._change_by_a_move(reads) if reads["workspace"] != os.getcwd() else None

    def _change_by_a_move(self, reads: Reads) -> str | None:
        """The watcher cannot tell whether a file was named from the workspace, or by its absolute path."""
        old, inside = reads["workspace"], {}
        for path, seen in reads["read"].items():
            if os.path.isabs(path) and (twin := _twin(path, old)):
                return f"the workspace has moved, and {twin} with it"
            if not (os.path.isabs(path) or path.startswith(ON_PATH)):
                inside[f"{old}/{path}"] = seen
        changes = self.changes(inside, reads["owner"], "") if os.path.isdir(old) else iter(())
        return next((change.words for change in changes), None)

    def note_edits(self) -> None:
        """Before any step. What has changed so far stays a change, even if a step then writes that file."""
        for file, path_variable in self._outdated.items():
            if reads := load_reads(file):
                changes = self.changes(reads["read"], reads["owner"], path_variable, reads["edited"])
                if (edited := [change.path for change in changes]) != reads["edited"]:
                    write_json(Path(file), reads | {"edited": edited})

    def changes(
        self, read: Mapping[str, Seen], owner: str, path_variable: str, edited: Collection[str] = ()
    ) -> Iterator[Change]:
        """Not the side effects of its owner's steps, nor any step's on a file that this one wrote too."""
        for path, (then_signature, then) in read.items():
            if path.startswith(ON_PATH):
                found = shutil.which(name := path.removeprefix(ON_PATH), path=path_variable)
                if not (found and os.path.exists(then) and os.path.samefile(found, then)):
                    yield Change(path, then, f"PATH leads to {f'another {name}' if found else f'no {name}'}")
            elif states.kind_of(then) == "names":
                if then_signature != states.folder_signature(path):
                    yield from self._changed_names(path, then_signature, then, owner, path in edited)
            elif (now := self._state_now(path, then_signature, then)) != then:
                effect = None if path in edited else self._side_effects.get(path)
                is_ours = effect and (effect.owner == owner or then_signature in (MADE, REWRITTEN))
                is_left_so = effect and effect.state in (
                    now,
                    states.link_at(path) if os.path.islink(path) else now,
                )
                if not ((is_ours and is_left_so) or (then_signature == MADE and now == ABSENT)):
                    by = f", and was written by {effect.owner}" if effect and is_left_so else ""
                    yield Change(path, then, f"{path} {'was added' if then == ABSENT else 'changed'}{by}")

    def _state_like(self, path: str, then_signature: str, then: str) -> str:
        if then_signature == signature(path):
            return then
        if then.startswith(states.LINK):
            return states.link_at(path)
        if then == ABSENT and not os.path.lexists(path):
            return ABSENT
        if then == ABSENT and not os.path.exists(path):
            return states.link_at(path)
        return (
            then if then == states.PRESENT and os.path.isfile(path) else states.state_at(path, self.digests)
        )

    def _changed_names(
        self, folder: str, then_signature: str, then: str, owner: str, is_edited: bool
    ) -> Iterator[Change]:
        """A module that is gone shows by itself, if it was used."""
        kind, names = states.read_listing(then)
        now = set(states.names_in(folder, kind))
        removed = set() if kind == MODULES or then_signature == MADE else names - now
        for name in sorted(removed | (now - names)):
            path = portable_path(f"{folder}{name}")
            effect = None if is_edited else self._side_effects.get(path)
            # A clean build may come before any other step, so it cannot count on their files.
            if effect and (effect.owner == owner or is_log(name) or owner.startswith(BUILD_OF)):
                continue
            if path != str(RESULTS) and (kind != MODULES or states.is_importable(path)):
                yield Change(folder, then, f"{path} was {'removed' if name in names else 'added'}")
                return
