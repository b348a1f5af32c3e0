"""What a build tree was last built from, which tells how much of it can be trusted."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TypedDict

from kernelgold.system.digests import ABSENT, Digests, changed_paths
from kernelgold.system.files import read_json, write_json

FORMAT = 1


class State(TypedDict):
    format: int
    setting: dict[str, str]
    sources: dict[str, str]
    read: dict[str, str]  # the files beyond the source folder
    noticed: list[str]  # the files among these two whose edits the generator sees
    fixed: dict[str, str]  # compilers, libraries, build files and programs, which it takes on trust
    finished_ns: int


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


def edits_since(state: State, sources: Mapping[str, str], digests: Digests) -> list[str]:
    now = {path: digests.of(path) for path in state["read"]} | dict(sources)
    return changed_paths(state["read"] | state["sources"], now)


def must_start_anew(state: State, setting: Mapping[str, str], edits: list[str], digests: Digests) -> bool:
    """Generators go by mtime, so they miss an older file put in place, and a header that shadows another."""
    if state["setting"] != setting:
        return True
    if any(digests.of(path) not in (content, ABSENT) for path, content in state["fixed"].items()):
        return True
    before = state["read"] | state["sources"]
    names = set(map(os.path.basename, before)) - {"CMakeLists.txt"}
    return any(
        os.stat(path).st_mtime_ns <= state["finished_ns"]
        if path in before
        else os.path.basename(path) in names
        for path in filter(os.path.isfile, edits)
    )
