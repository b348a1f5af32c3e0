"""Make a project's own script build anew, with no file of the user's lost."""

import os
import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from kernelgold.building.sources import Sources, holds_sources
from kernelgold.system.digests import Digests
from kernelgold.watching.installed import is_installed
from kernelgold.watching.journal import unwatched
from kernelgold.watching.side_effects import side_effects
from kernelgold.watching.states import kind_of, state_at

_LONG_AGO = (1, 1)  # Ninja takes an mtime of 0 for a missing file
# These keep copies of sources whatever their mtimes: CMake's trees, and setuptools' `build/lib`.
_TOOLS_FOLDER = re.compile(r"(.*)/CMakeCache\.txt$|(.*/build/lib(?:\.[^/]+-\d[\d.]+)?)/.*\.py$")


def _products(sources: Sources, owner: str, digests: Digests) -> set[str]:
    """Those that are as the script left them, in the project or outside."""
    root = os.path.realpath(sources.root)
    recorded = (path for path, content in sources.products().items() if digests.of(path) == content)
    written = (
        os.path.abspath(path)
        for path, effect in side_effects().items()
        if effect.owner == owner and kind_of(effect.state) == "content" and not is_installed(path)
        if effect.state == state_at(path, digests)
    )
    return {root + path.removeprefix(sources.root) for path in recorded}.union(written)


@unwatched()
def age_products(sources: Sources, owner: str, digests: Digests) -> None:
    """Not those in a tree of CMake's, which knows their flags and headers."""
    products = _products(sources, owner, digests)
    caches = (path for path in products if path.endswith("/CMakeCache.txt"))
    trees = tuple(f"{tree}/" for path in caches if not holds_sources(tree := os.path.dirname(path)))
    for path in products:
        if os.path.isfile(path) and not (os.path.islink(path) or path.startswith(trees)):
            with suppress(PermissionError):
                os.utime(path, _LONG_AGO)


@unwatched()
def age_compiled_files(paths: Iterable[str]) -> list[str]:
    """Those of a build by hand, whose headers nobody saw. Their order stays, since some may be inputs."""
    aged = []
    for path in (path for path in paths if not os.path.islink(path)):
        with suppress(OSError), open(path, "rb") as file:
            if file.read(7).startswith((b"\x7fELF", b"!<arch>")):
                os.utime(path, ns=(time_ns := 10**9 + os.stat(path).st_mtime_ns // 1000, time_ns))
                aged.append(path)
    return aged


@unwatched()
def fetch_again(source: str) -> bool:
    """Have the CMake trees that stay copy their local folders anew. Returns whether there was any."""
    files = [file for file in Path(source).rglob("*-urlinfo.txt") if b"copy_directory" in file.read_bytes()]
    for file in files:
        file.touch()
    return bool(files)


def _files_in(folder: str) -> Iterator[str]:
    """A link counts if it leads out of the folder."""
    for path in (path for path in Path(folder).rglob("*") if "__pycache__" not in path.parts):
        if not path.resolve().is_relative_to(folder) if path.is_symlink() else path.is_file():
            yield str(path)


@unwatched()
def remove_tools_folders(sources: Sources, owner: str, digests: Digests) -> bool:
    """Those in the project that hold nothing but the script's products. Returns whether there was any."""
    products = _products(sources, owner, digests)
    products = {path for path in products if path.startswith(f"{os.path.realpath(sources.root)}/")}
    folders = {found[1] or found[2] for path in products if (found := _TOOLS_FOLDER.match(path))}
    folders.discard(os.path.realpath(sources.root))
    own = [path for path in folders if not holds_sources(path) and products.issuperset(_files_in(path))]
    for folder in sorted(own, reverse=True):
        shutil.rmtree(folder)
    return bool(own)
