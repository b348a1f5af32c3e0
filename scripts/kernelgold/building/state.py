"""What a build tree was last built from, which tells how much of it can be trusted."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NotRequired, TypedDict

from kernelgold.system.digests import ABSENT, Digests, Seen, changed_paths
from kernelgold.system.files import read_json, write_json
from kernelgold.watching.reads import Change
from kernelgold.watching.states import kind_of

FORMAT = 4  # a tree with the state of another format starts anew


class State(TypedDict):
    format: int
    setting: dict[str, str]
    sources: dict[str, str]
    read: dict[str, Seen]  # by all builds since it last started anew
    noticed: list[str]  # the files whose edits the generator sees
    configured_from: list[str]  # those that were read while configuring
    unreported: list[str]  # those that were read while building, by a tool that does not tell the generator
    commands: dict[str, list[str]]  # that no generator answers for: the files that each read, by the first
    fixed: dict[str, str]  # compilers, libraries, build files and programs, which it takes on trust
    finished_ns: int
    has_failed: NotRequired[bool]  # only of a script


def file_time_now(folder: Path) -> int:
    """By the file system's clock, which on a network is not ours."""
    (folder / "clock").touch()
    return (folder / "clock").stat().st_mtime_ns


def take_state(folder: Path) -> State | None:
    """The file goes, so that an interrupted build leaves none."""
    state: State | None = read_json(folder / "state.json", FORMAT)
    (folder / "state.json").unlink(missing_ok=True)
    return state


def put_state(folder: Path, state: State) -> None:
    write_json(folder / "state.json", state)


@dataclass(frozen=True)
class Repairs:
    """What the generator would not do by itself. All paths in a state are absolute."""

    configure: bool
    repeat_custom_commands: bool


def repairs_for(
    state: State,
    setting: Mapping[str, str],
    sources: Mapping[str, str],
    changes: Sequence[Change],
    digests: Digests,
) -> Repairs | None:
    """None if the tree has to start anew.

    A generator goes by the mtimes of the files that it knows of. So it misses an older file put in place, a
    link that leads elsewhere, a file that shadows another, and whatever a tool reads without saying so.
    """
    if state["setting"] != setting or any(kind_of(change.then) == "other" for change in changes):
        return None
    if any(digests.of(path) not in (content, ABSENT) for path, content in state["fixed"].items()):
        return None
    edited = {os.path.abspath(change.path) for change in changes if kind_of(change.then) == "content"}
    listed = any(kind_of(change.then) == "names" for change in changes)
    edits = edited.union(changed_paths(state["sources"], sources))
    before = state["sources"].keys() | set(map(os.path.abspath, state["read"]))
    names = set(map(os.path.basename, state["noticed"])) - {"CMakeLists.txt"}
    for path in filter(os.path.isfile, edits):
        if (
            os.stat(path).st_mtime_ns <= state["finished_ns"]
            if path in before
            else os.path.basename(path) in names
        ):
            return None
    unnoticed, unreported = edits.difference(state["noticed"]), edits.intersection(state["unreported"])
    if not all(map(os.path.exists, edited.intersection([*state["configured_from"], *state["unreported"]]))):
        return None  # a copy of it may have stayed
    if unnoticed & (unreported | edited.difference(state["configured_from"])):
        return None
    return Repairs(
        configure=listed
        or state["sources"].keys() != sources.keys()
        or not edits.isdisjoint(state["configured_from"]),
        repeat_custom_commands=listed or bool(unnoticed or unreported),
    )
