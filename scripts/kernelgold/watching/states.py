"""What is at a path, in words that can be stored and compared. A step depends on as much of it as it used."""

import os
from collections.abc import Collection
from typing import Literal, TypeAlias

from kernelgold.system.digests import ABSENT, Digests, is_passed_over

UNSURE = ""  # it changed while the step ran, which may have met either state
FOLDER, PRESENT = "folder", "present"
LINK, CONTENT = "link to ", "content "
NAMES, MODULES = "names ", "modules "  # all that a folder holds, or only what Python could import from it
# In place of a signature, for what the step itself wrote: it was not there before, or it was.
MADE, REWRITTEN = "made", "rewritten"
_MODULE_ENDINGS = (".py", ".pyc", ".so", ".pth")

Kind: TypeAlias = Literal["content", "names", "other"]


def kind_of(state: str) -> Kind:
    return (
        "content" if state.startswith(CONTENT) else "names" if state.startswith((NAMES, MODULES)) else "other"
    )


def state_at(path: str, digests: Digests) -> str:
    if (content := digests.of(path)) != ABSENT:
        return f"{CONTENT}{content}{' executable' * os.access(path, os.X_OK)}"
    return FOLDER if os.path.isdir(path) else ABSENT


def link_at(path: str) -> str:
    try:
        return LINK + os.readlink(path)
    except OSError:
        return ABSENT


def folder_signature(folder: str) -> str:
    """It changes with the names in the folder."""
    try:
        stat = os.stat(folder)
    except OSError:
        return ABSENT
    return f"{stat.st_mtime_ns} {stat.st_ctime_ns} {stat.st_ino}"


def names_in(folder: str, kind: str) -> list[str]:
    """`kind` is NAMES or MODULES."""
    try:
        entries = list(os.scandir(folder))
    except OSError:
        return []
    return sorted(
        entry.name
        for entry in entries
        if not is_passed_over(entry.name)
        and (
            kind == NAMES
            or entry.name.endswith(_MODULE_ENDINGS)
            or ("." not in entry.name and entry.is_dir())
        )
    )


def is_importable(path: str) -> bool:
    """Of one of a folder's MODULES. A folder is so if it holds a module."""
    return not os.path.isdir(path) or any("." in name for name in names_in(path, MODULES))


def listing(kind: str, names: Collection[str]) -> str:
    return kind + "/".join(names)


def read_listing(state: str) -> tuple[str, set[str]]:
    kind = NAMES if state.startswith(NAMES) else MODULES
    return kind, set(filter(None, state.removeprefix(kind).split("/")))


def listing_like(folder: str, then: str) -> str:
    kind, _ = read_listing(then)
    return listing(kind, names_in(folder, kind))
