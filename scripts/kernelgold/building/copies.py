"""Keep a script's copies of sources as a clean build would make them.

FetchContent copies a folder once and never again, and setuptools keeps its copy of a module that is deleted.
"""

import os
import shutil
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from kernelgold.system.digests import Digests, digest
from kernelgold.system.files import read_json, write_json
from kernelgold.system.paths import portable_path
from kernelgold.watching.installed import is_installed
from kernelgold.watching.journal import WRITE, Event, unwatched
from kernelgold.watching.observation import Observation
from kernelgold.watching.states import kind_of, state_at

_FORMAT = 1


class _Copy(NamedTuple):
    original: str
    state: str  # of both, when it was made
    is_used: bool  # by the build, and so no mere backup


class Copies:
    """Each has its original's name and content, and was written by a process that read that."""

    def __init__(self, source: str, folder: Path, digests: Digests) -> None:
        self._source, self._folder, self._digests = os.path.realpath(source), folder, digests
        stored = (read_json(folder / "copies.json", _FORMAT) or {"files": {}})["files"]
        # Relative to the source, which may be moved.
        self._known = {path: _Copy(*copy) for path, copy in stored.items()}

    def _path(self, relative: str) -> str:
        return os.path.normpath(f"{self._source}/{relative}")

    @unwatched()
    def renew(self) -> None:
        """Before a build. A copy that anyone has changed is left alone, and an outdated one is kept aside."""
        for relative, copy in list(self._known.items()):
            path, original = self._path(relative), self._path(copy.original)
            if state_at(path, self._digests) != copy.state or not os.path.isdir(os.path.dirname(path)):
                del self._known[relative]
            elif copy.is_used and (now := state_at(original, self._digests)) != copy.state:
                if os.path.lexists(path):
                    aside = self._folder / "outdated" / digest(path)[:10]
                    aside.mkdir(parents=True, exist_ok=True)
                    shutil.move(path, aside / os.path.basename(path))
                if kind_of(now) == "content":
                    shutil.copy(original, path)
                self._known[relative] = copy._replace(state=now)
        self._save()

    @unwatched()
    def add(self, seen: Observation, events: Sequence[Event]) -> None:
        originals, writers = defaultdict(list), defaultdict(set)
        for path in seen.readers.keys() - seen.written.keys():
            originals[os.path.basename(path), seen.read[path][1]].append(path)
        for event in (event for event in events if event.kind == WRITE):
            writers[os.path.basename(event.path)].add(event.pid)
        for path, state in seen.written.items():
            name = os.path.basename(path)
            found = [own for own in originals[name, state] if seen.readers[own] & writers[name]]
            is_telling = kind_of(state) == "content" and os.path.isfile(path) and os.path.getsize(path) > 0
            if len(found) == 1 and is_telling and not (is_installed(path) or os.path.islink(path)):
                relative, original = (os.path.relpath(own, self._source) for own in (path, found[0]))
                self._known[relative] = _Copy(original, state, is_used=False)
        for relative, copy in self._known.items():
            if portable_path(self._path(relative)) in seen.readers:
                self._known[relative] = copy._replace(is_used=True)
        self._save()

    def _save(self) -> None:
        write_json(self._folder / "copies.json", {"format": _FORMAT, "files": self._known})
