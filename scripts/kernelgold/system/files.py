"""Writing files so that a reader, or a kill at any moment, never meets half of one."""

import errno
import fcntl
import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any


def write_whole(path: Path, text: str, mode: int | None = None) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        partial.write_text(text, "utf-8", errors="backslashreplace")
        if mode is not None:
            partial.chmod(mode)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_json(path: Path, content: object, indent: int | None = None) -> None:
    write_whole(path, json.dumps(content, indent=indent, allow_nan=False) + "\n")


def read_json(path: Path, format: int) -> Any:
    """Our own JSON of that format version; None if it is absent, damaged or of another version."""
    try:
        content = json.loads(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return None
    return content if isinstance(content, dict) and content.get("format") == format else None


def remove(path: Path) -> None:
    """Remove a file or a whole folder of ours, if it is there. A link is removed, not followed."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def files_under(folder: Path | str) -> list[str]:
    """Every file below `folder`, relative to it."""
    start = len(os.fspath(folder)) + 1
    return sorted(
        os.path.join(parent, name)[start:] for parent, _, names in os.walk(folder) for name in names
    )


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Wait for, then hold, a lock that ends with its holder."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


def next_data(descriptor: int, offset: int) -> int:
    """Where the first byte at or after `offset` lies that is in no hole; the file's size if none does."""
    try:
        return os.lseek(descriptor, offset, os.SEEK_DATA)
    except OSError as error:
        return os.fstat(descriptor).st_size if error.errno == errno.ENXIO else offset
