"""Installed Python packages count by version: by the list of files and hashes that their installer wrote."""

import os
import re
from contextlib import suppress
from functools import cache
from pathlib import Path

from kernelgold.system.paths import PACKAGE

_IN_PACKAGES = re.compile(r"(.*/(?:site|dist)-packages)/([^/]+)")
_TOP = re.compile(rb"\n([^/,\n]+)[/,]")
_IN_LIBRARY = re.compile(r".*/lib(?:64)?/python\d\.\d+t?(?=/|$)")


def is_packages_folder(path: str) -> bool:
    return path.endswith(("/site-packages", "/dist-packages"))


@cache
def _records(packages: str) -> dict[str, tuple[str, ...]]:
    """By each name in that folder, the lists that have it."""
    records: dict[str, tuple[str, ...]] = {}
    for record in Path(packages).glob("*.dist-info/RECORD"):
        with suppress(OSError):
            for top in map(os.fsdecode, set(_TOP.findall(b"\n" + record.read_bytes()))):
                records[top] = (*records.get(top, ()), str(record))
    return records


@cache
def _is_standard_library(folder: str) -> bool:
    return os.path.isfile(f"{folder}/os.py")


@cache
def stand_ins(path: str) -> tuple[str, ...] | None:
    """The files that count in its place; None if it counts itself, as ours and editable packages do.

    The standard library has none, since its interpreter is a file that was read.
    """
    if "python" not in path and "-packages" not in path:
        return None
    if path.startswith(f"{PACKAGE}/") or is_packages_folder(path):
        return None
    if found := _IN_PACKAGES.match(path):
        return (
            ()
            if found[2].endswith((".dist-info", ".egg-info", "__pycache__"))
            else _records(found[1]).get(found[2])
        )
    return () if (found := _IN_LIBRARY.match(path)) and _is_standard_library(found[0]) else None
