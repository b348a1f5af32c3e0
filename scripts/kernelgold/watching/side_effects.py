"""What steps have written outside results/, such as a compiler's cache. That is not an edit of the user's."""

import os
from collections.abc import Mapping
from typing import NamedTuple

from kernelgold.system.files import locked, read_json, write_json
from kernelgold.system.paths import READS

_FORMAT = 1
_FILE = READS / "side-effects.json"


class SideEffect(NamedTuple):
    state: str  # as the step left it
    owner: str  # the kernel, family or project whose step it was


def side_effects() -> dict[str, SideEffect]:
    stored = (read_json(_FILE, _FORMAT) or {"files": {}})["files"]
    return {path: SideEffect(*effect) for path, effect in stored.items()}


def add_side_effects(states: Mapping[str, str], owner: str) -> None:
    if states:
        with locked(_FILE.with_suffix(".lock")):
            kept = {path: effect for path, effect in side_effects().items() if os.path.lexists(path)}
            new = {path: SideEffect(state, owner) for path, state in states.items()}
            write_json(_FILE, {"format": _FORMAT, "files": kept | new})
