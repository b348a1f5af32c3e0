"""Store what a step read, and tell later whether any of it has changed."""

import os
import shutil
from collections.abc import Iterator, Mapping
from functools import cache, cached_property
from pathlib import Path
from typing import NamedTuple, TypedDict

from kernelgold.system.digests import ABSENT, Digests, Seen, digest, signature
from kernelgold.system.files import read_json, write_json
from kernelgold.system.paths import portable_path
from kernelgold.watching import states
from kernelgold.watching.observation import ON_PATH, REWRITTEN
from kernelgold.watching.side_effects import SideEffect, side_effects

_FORMAT = 1


class Reads(TypedDict):
    format: int
    owner: str
    read: dict[str, Seen]


class Change(NamedTuple):
    path: str
    then: str
    words: str


def store_reads(read: Mapping[str, Seen], owner: str, folder: Path) -> str:
    """Under a name made from the content, since most steps read just what many others do."""
    reads = Reads(format=_FORMAT, owner=owner, read=dict(sorted(read.items())))
    if load_reads(path := str(folder / f"reads-{digest(reads)[:20]}.json")) != reads:
        write_json(Path(path), reads, indent=0)
    return path


def load_reads(path: str) -> Reads | None:
    reads: Reads | None = read_json(Path(path), _FORMAT)
    return reads


class Lookout:
    """Holds reads against the disk. It remembers what it has seen."""

    def __init__(self, digests: Digests) -> None:
        self.digests = digests
        self.first_change = cache(self._first_change)

    @cached_property
    def _side_effects(self) -> dict[str, SideEffect]:
        return side_effects()

    def _first_change(self, reads_file: str, path_variable: str) -> str | None:
        if not (reads := load_reads(reads_file)):
            return "the record of what it read is gone"
        return next(
            (change.words for change in self.changes(reads["read"], reads["owner"], path_variable)), None
        )

    def changes(self, read: Mapping[str, Seen], owner: str, path_variable: str) -> Iterator[Change]:
        for path, (then_signature, then) in read.items():
            if path.startswith(ON_PATH):
                found = shutil.which(name := path.removeprefix(ON_PATH), path=path_variable)
                if not (found and os.path.exists(then) and os.path.samefile(found, then)):
                    yield Change(path, then, f"PATH leads to {f'another {name}' if found else f'no {name}'}")
            elif states.kind_of(then) == "names":
                yield from self._changed_names(path, then, owner)
            elif then_signature != signature(path) and (now := self._state_like(path, then)) != then:
                effect = self._side_effects.get(path)
                is_ours = effect and (effect.owner == owner or then_signature == REWRITTEN)
                if not (effect and is_ours and effect.state in (now, states.link_at(path))):
                    yield Change(path, then, f"{path} {'was added' if then == ABSENT else 'changed'}")

    def _state_like(self, path: str, then: str) -> str:
        if then.startswith(states.LINK):
            return states.link_at(path)
        if then == ABSENT and not os.path.lexists(path):
            return ABSENT
        if then == ABSENT and not os.path.exists(path):
            return states.link_at(path)
        return (
            then if then == states.PRESENT and os.path.isfile(path) else states.state_at(path, self.digests)
        )

    def _changed_names(self, folder: str, then: str, owner: str) -> Iterator[Change]:
        suffixes, names = states.read_listing(then)
        for name in sorted(names.symmetric_difference(states.names_in(folder, suffixes))):
            effect = self._side_effects.get(path := portable_path(f"{folder}{name}"))
            if not (effect and effect.owner == owner):
                yield Change(folder, then, f"{path} was {'removed' if name in names else 'added'}")
                return
