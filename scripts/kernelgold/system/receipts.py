"""A step's receipt says what it was made from and what it wrote. It is written last, so it proves both."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Generic, TypedDict, TypeVar

from kernelgold.system.digests import Digests, Seen, changed_paths, digest
from kernelgold.system.files import files_under, read_json, write_json
from kernelgold.system.paths import TIMESTAMP

FORMAT = 1
Facts = TypeVar("Facts")


class Receipt(TypedDict, Generic[Facts]):
    format: int
    key: dict[str, str]  # a digest for each thing that the step depends on, named in the user's words
    stamp: str  # a digest of what it wrote and of its facts, by which later steps depend on it
    read: dict[str, Seen]  # files that only running the step could tell; relative to the workspace
    wrote: dict[str, Seen]  # relative to the receipt's folder
    folders: list[str]  # these hold what it wrote and nothing else
    facts: Facts


def read_receipt(path: Path) -> Receipt[Any] | None:
    content = read_json(path, FORMAT)
    return content if content and content.keys() == Receipt.__required_keys__ else None


def write_receipt(
    path: Path,
    key: Mapping[str, str],
    wrote: Iterable[Path],
    facts: Facts,
    read: Mapping[str, Seen] | None = None,
) -> Receipt[Facts]:
    digests = Digests()
    files, folders = [], []
    for made in wrote:
        name = os.path.relpath(made, path.parent)
        if made.is_dir():
            folders.append(name)
            files += [f"{name}/{file}" for file in files_under(made)]
        else:
            files.append(name)
    seen = {file: digests.see(path.parent / file) for file in files}
    receipt: Receipt[Facts] = Receipt(
        format=FORMAT,
        key=dict(key),
        stamp=digest({file: content for file, (_, content) in seen.items()}, facts),
        read=dict(read or {}),
        wrote=seen,
        folders=folders,
        facts=facts,
    )
    write_json(path, receipt)
    return receipt


def why_stale(
    receipt: Receipt[Any] | None, folder: Path, key: Mapping[str, str], digests: Digests
) -> str | None:
    """Why the step whose receipt lies in `folder` has to run; None if it does not."""
    if receipt is None:
        return "not made yet"
    if parts := changed_paths(receipt["key"], key):
        return f"{' and '.join(parts)} changed"
    for file, seen in receipt["read"].items():
        if not digests.unchanged(file, seen):
            return f"{file} changed"
    for file, seen in receipt["wrote"].items():
        if not digests.unchanged(f"{folder}/{file}", seen):
            return f"{file} was changed or removed"
    for name in receipt["folders"]:
        if not os.path.isdir(f"{folder}/{name}"):
            return f"{name} was removed"
        for file in files_under(f"{folder}/{name}"):
            if file != TIMESTAMP and f"{name}/{file}" not in receipt["wrote"]:
                return f"{name}/{file} was added"
    return None
