"""Installed Python packages count by version: by the list of files and hashes that their installer wrote."""

import os
import re
from contextlib import suppress
from functools import cache
from pathlib import Path

from kernelgold.system.paths import PACKAGE

_IN_PACKAGES = re.compile(r"(.*/(?:site|dist)-packages)/([^/]+)")
_IN_LIBRARY = re.compile(r".*/lib(?:64)?/python\d\.\d+t?(?=/|$)")


def is_packages_folder(path: str) -> bool:
    return path.endswith(("/site-packages", "/dist-packages"))


@cache
def _records(packages: str) -> dict[str, bytes]:
    records = {}
    for record in Path(packages).glob("*.dist-info/RECORD"):
        with suppress(OSError):
            records[str(record)] = b"\n" + record.read_bytes()
    return records


@cache
def _records_of(packages: str, top: str) -> tuple[str, ...]:
    starts = [b"\n" + os.fsencode(top) + end for end in (b"/", b",")]
    return tuple(path for path, text in _records(packages).items() if any(start in text for start in starts))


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
            else _records_of(*found.groups()) or None
        )
    return () if (found := _IN_LIBRARY.match(path)) and _is_standard_library(found[0]) else None
