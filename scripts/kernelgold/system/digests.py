"""Digests of content. A file is read again only when its size, times or inode have changed."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from stat import S_ISREG
from typing import TypeAlias

import xxhash

from kernelgold.system.files import next_data, read_json, write_json

# A file's signature and digest. The signature has the change time, which no program can set back.
Seen: TypeAlias = list[str]

ABSENT = "absent"
_FORMAT = 1
_BLOCK = 1 << 18
_COSTLY, _OPENING = 1 << 23, 1 << 16  # bytes; opening a file takes as long as reading so many
_ZEROS = bytes(_BLOCK)
_TOOLS_FOLDERS = {".git", ".hg", ".svn", ".snakemake", ".idea", ".vscode", "__pycache__"}
_EDITORS_ENDINGS = ("~", ".swp", ".swo", ".swx", ".DS_Store")


def digest(*values: object) -> str:
    return xxhash.xxh3_128_hexdigest(json.dumps(values, sort_keys=True).encode())


def _file_digest(path: str) -> str:
    """Blocks of zeros are left out, so a sparse file is quick to read and equals its dense copy."""
    with open(path, "rb", buffering=0) as file:
        size = os.fstat(file.fileno()).st_size
        state, offset = xxhash.xxh3_128(b"%d" % size), 0
        while (start := next_data(file.fileno(), offset)) < size:
            offset = start - start % _BLOCK
            block = os.pread(file.fileno(), _BLOCK, offset)
            if block != _ZEROS[: len(block)]:
                state.update(b"%d:" % offset)
                state.update(block)
            offset += _BLOCK
    return state.hexdigest()


def signature(path: str) -> str:
    try:
        stat = os.stat(path)
    except OSError:
        return ABSENT
    return (
        f"{stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns} {stat.st_ino}"
        if S_ISREG(stat.st_mode)
        else ABSENT
    )


class Digests:
    """Remembers digests by signature, between invocations too if it has a file for that."""

    def __init__(self, cache: Path | None = None) -> None:
        self._cache = cache
        self._known: dict[str, Seen] | None = None
        self._learned = 0  # about the bytes read since the last save

    def _stored(self) -> dict[str, Seen]:
        return dict(((self._cache and read_json(self._cache, _FORMAT)) or {}).get("files", {}))

    def see(self, path: Path | str) -> Seen:
        path = os.fspath(path)
        if (now := signature(path)) == ABSENT:
            return [ABSENT, ABSENT]
        if self._known is None:
            self._known = self._stored()
        if self._known.get(path, [None])[0] != now:
            try:
                self._known[path] = [now, _file_digest(path)]
            except (PermissionError, FileNotFoundError):
                return [now, "unreadable"]
            self._learned += _OPENING + int(now.partition(" ")[0])
        return self._known[path]

    def of(self, path: Path | str) -> str:
        return self.see(path)[1]

    def unchanged(self, path: str, seen: Seen) -> bool:
        return signature(path) == seen[0] or self.of(path) == seen[1]

    def under(self, root: Path, excluded: Iterable[Path]) -> dict[str, str]:
        """The digest of `root`, or of each source file below it, by path."""
        if not root.is_dir():
            return {str(root): self.of(root)}
        return {path: self.of(path) for path in _sources(str(root), {os.path.realpath(p) for p in excluded})}

    def save(self) -> None:
        """With what other processes have learned meanwhile."""
        if self._cache and self._known and self._learned:
            known = self._stored() | self._known
            current = {path: seen for path, seen in known.items() if signature(path) == seen[0]}
            write_json(self._cache, {"format": _FORMAT, "files": current})
            self._learned = 0

    def save_if_costly(self) -> None:
        """From a job, so that the next ones do not read the same large libraries again."""
        if self._learned > _COSTLY:
            self.save()


def is_passed_over(name: str) -> bool:
    """The files of version control and of editors."""
    return name in _TOOLS_FOLDERS or name.endswith(_EDITORS_ENDINGS) or name.startswith(".#")


def is_log(name: str) -> bool:
    return name.endswith((".log", "nohup.out"))


def _sources(folder: str, visited: set[str]) -> Iterator[str]:
    """Follows links. Leaves out version control, editors' files, logs, build trees and environments."""
    visited.add(os.path.realpath(folder))
    try:
        entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
    except (PermissionError, FileNotFoundError):
        return
    for entry in entries:
        if is_passed_over(entry.name) or is_log(entry.name) or entry.name == ".cache":
            continue
        if not entry.is_dir():
            yield os.path.normpath(entry.path)
        elif os.path.realpath(entry) not in visited and not _is_generated(entry.path):
            yield from _sources(entry.path, visited)


def _is_generated(folder: str) -> bool:
    def has(name: str) -> bool:
        return os.path.exists(os.path.join(folder, name))

    return has("pyvenv.cfg") or (has("CMakeCache.txt") and not has("CMakeLists.txt"))


def changed_paths(before: Mapping[str, str], after: Mapping[str, str]) -> list[str]:
    return sorted(path for path in before.keys() | after.keys() if before.get(path) != after.get(path))
