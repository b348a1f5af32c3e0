"""Reach a folder whose name CMake, Ninja or the loader cannot spell, through a link with a plain name."""

import math
import os
import re
from contextlib import suppress
from functools import cache
from pathlib import Path

from kernelgold.system.digests import digest

_WHOLE = re.compile("(.*)()", re.DOTALL)
_UP_TO_AWKWARD = re.compile(r"""(.*[";:$\\|\[\]*?`\n][^/]*)(.*)""", re.DOTALL)


@cache
def links_folder() -> str:
    return os.path.join(
        os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "kernelgold/links"
    )


def plain_path(path: Path | str, longest: float = math.inf) -> str:
    """The absolute path, through a link if it needs one, or has more bytes than `longest`."""
    absolute = os.path.abspath(path)
    if not (
        parts := (_WHOLE if len(os.fsencode(absolute)) > longest else _UP_TO_AWKWARD).fullmatch(absolute)
    ):
        return absolute
    link = os.path.join(links_folder(), digest(parts[1])[:16])
    os.makedirs(links_folder(), exist_ok=True)
    with suppress(FileExistsError):
        os.symlink(parts[1], link)
    return link + parts[2]


def reported_path(folder: Path | str, path: str) -> str:
    """The absolute path, not through our link, of one that a tool gave relative to `folder`."""
    absolute, links = os.path.abspath(os.path.join(folder, path)), links_folder() + os.sep
    if not absolute.startswith(links):
        return absolute
    name, slash, rest = absolute.removeprefix(links).partition(os.sep)
    return os.readlink(links + name) + slash + rest
