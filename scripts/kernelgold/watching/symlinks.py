"""The way to a file: each link that is followed, and where it ends."""

import os
from stat import S_ISLNK
from typing import NamedTuple

_MOST_LINKS = 40


class Way(NamedTuple):
    links: tuple[tuple[str, str], ...]  # each with its text
    end: str  # with no link in it; if the file is absent, the first part of its path that is
    arrives: bool


class SymlinkResolver:
    """It remembers, since thousands of paths share their folders."""

    def __init__(self) -> None:
        self._known = {"": Way((), "", True)}

    def to(self, path: str, depth: int = 0) -> Way:
        """`path` is absolute."""
        if path not in self._known:
            self._known[path] = self._follow(path, depth)
        return self._known[path]

    def _follow(self, path: str, depth: int) -> Way:
        folder, _, name = path.rpartition("/")
        if not (before := self.to(folder, depth)).arrives or name in ("", "."):
            return before
        if name == "..":
            return before._replace(end=before.end.rpartition("/")[0])
        here = f"{before.end}/{name}"
        try:
            text = os.readlink(here) if S_ISLNK(os.lstat(here).st_mode) else None
        except OSError:
            return Way(before.links, here, False)
        if text is None or depth > _MOST_LINKS:
            return Way(before.links, here, text is None)
        after = self.to(text if text.startswith("/") else f"{before.end}/{text}", depth + 1)
        return after._replace(links=(*before.links, (here, text), *after.links))
