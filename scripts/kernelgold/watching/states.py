"""What is at a path, in words that can be stored and compared. A step depends on as much of it as it used."""

import os
from collections.abc import Collection
from typing import Literal, TypeAlias

from kernelgold.system.digests import ABSENT, Digests, is_passed_over
from kernelgold.system.paths import RESULTS

UNSURE = ""  # it changed while the step ran, which may have met either state
FOLDER, PRESENT = "folder", "present"
LINK, NAMES, CONTENT = "link to ", "names ", "content "
MODULES = (".py", ".pyc", ".so")

Kind: TypeAlias = Literal["content", "names", "other"]


def kind_of(state: str) -> Kind:
    return "content" if state.startswith(CONTENT) else "names" if state.startswith(NAMES) else "other"


def state_at(path: str, digests: Digests) -> str:
    if (content := digests.of(path)) != ABSENT:
        return f"{CONTENT}{content}{' executable' * os.access(path, os.X_OK)}"
    return FOLDER if os.path.isdir(path) else ABSENT


def link_at(path: str) -> str:
    try:
        return LINK + os.readlink(path)
    except OSError:
        return ABSENT


def names_in(folder: str, suffixes: Collection[str]) -> list[str]:
    """With `suffixes`, only such files and Python's packages."""
    try:
        names = [name for name in os.listdir(folder) if not is_passed_over(name) and name != RESULTS.name]
    except OSError:
        return []
    if suffixes:
        names = [
            n
            for n in names
            if os.path.splitext(n)[1] in suffixes or os.path.isfile(f"{folder}/{n}/__init__.py")
        ]
    return sorted(names)


def listing(suffixes: Collection[str], names: Collection[str]) -> str:
    return f"{NAMES}{'/'.join(sorted(suffixes))}\0{'/'.join(names)}"


def read_listing(state: str) -> tuple[list[str], set[str]]:
    suffixes, names = state.removeprefix(NAMES).split("\0")
    return suffixes.split("/") if suffixes else [], set(filter(None, names.split("/")))


def listing_like(folder: str, then: str) -> str:
    suffixes, _ = read_listing(then)
    return listing(suffixes, names_in(folder, suffixes))
