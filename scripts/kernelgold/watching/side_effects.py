"""What steps have written outside results/, such as a compiler's cache. That is not an edit of the user's."""

import os
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from kernelgold.system.digests import ABSENT
from kernelgold.system.files import locked, read_json, write_json
from kernelgold.system.paths import READS

_FORMAT = 2
_FILE = READS / "side-effects.json"
_MOST_GONE = 256  # they matter only to the steps that ran at the same time
BUILD_OF = "the build of "  # how a build's name as an owner begins


class SideEffect(NamedTuple):
    state: str  # as the step left it
    owner: str  # the kernel, family or project whose step it was
    sources: Sequence[str] = ()  # the files with what that step read, and with what its tools did

    @property
    def is_of_a_build(self) -> bool:
        return self.owner.startswith(BUILD_OF)


def side_effects() -> dict[str, SideEffect]:
    stored = (read_json(_FILE, _FORMAT) or {"files": {}})["files"]
    return {path: SideEffect(*effect) for path, effect in stored.items()}


def add_side_effects(states: Mapping[str, str], owner: str, sources: Sequence[str] = ()) -> None:
    if states:
        with locked(_FILE.with_suffix(".lock")):
            earlier = {path: effect for path, effect in side_effects().items() if path not in states}
            gone = [path for path, effect in earlier.items() if effect.state == ABSENT][-_MOST_GONE:]
            kept = {path: effect for path, effect in earlier.items() if path in gone or os.path.lexists(path)}
            new = {path: SideEffect(state, owner, sources) for path, state in states.items()}
            write_json(_FILE, {"format": _FORMAT, "files": kept | new})
