"""A step's receipt says what it was made from and what it wrote. It is written last, so it proves both."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Generic, NotRequired, TypedDict, TypeVar

from kernelgold.system.digests import Digests, Seen, changed_paths, digest
from kernelgold.system.files import files_under, read_json, write_json
from kernelgold.system.paths import TIMESTAMP
from kernelgold.watching.reads import ChangeDetector
from kernelgold.watching.watch import UNWATCHED

FORMAT = 1
Facts = TypeVar("Facts")


class Receipt(TypedDict, Generic[Facts]):
    format: int
    key: dict[str, str]  # a digest for each thing that the step depends on, named in the user's words
    stamp: str  # a digest of what it wrote and of its facts, by which later steps depend on it
    reads: NotRequired[str]  # the file with what it was seen to read; the first release had none
    wrote: dict[str, Seen]  # relative to the receipt's folder
    folders: list[str]  # these hold what it wrote and nothing else
    facts: Facts


def read_receipt(path: Path) -> Receipt[Any] | None:
    content = read_json(path, FORMAT)
    return content if content and content.keys() >= Receipt.__required_keys__ else None


def write_receipt(
    path: Path,
    key: Mapping[str, str],
    wrote: Iterable[Path],
    facts: Facts,
    reads: str,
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
        reads=reads,
        wrote=seen,
        folders=folders,
        facts=facts,
    )
    write_json(path, receipt)
    return receipt


def is_from_since(path: Path, time_ns: int | None) -> bool:
    return time_ns is not None and path.stat().st_mtime_ns >= time_ns


def why_stale(
    receipt: Receipt[Any] | None,
    path: Path,
    key: Mapping[str, str],
    detector: ChangeDetector,
    path_variable: str,
    begun_ns: int | None,
) -> str | None:
    """Why the step whose receipt lies at `path` has to run; None if it does not.

    One that could not be watched holds only for its own invocation, which began at `begun_ns`.
    """
    folder, digests = path.parent, detector.digests
    if receipt is None:
        return "not made yet"
    if "reads" not in receipt:
        return "an earlier release made it"
    if parts := changed_paths(receipt["key"], key):
        return f"{' and '.join(parts)} changed"
    if receipt["reads"] == UNWATCHED:
        if not is_from_since(path, begun_ns):
            return "what it read could not be watched, which needs a C compiler and free disk"
    elif reason := detector.first_change(receipt["reads"], path_variable):
        return reason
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
