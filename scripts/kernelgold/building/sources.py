"""A project's source files, told apart from the products that its own builds write among them."""

import fcntl
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from kernelgold.system.digests import Digests, digest
from kernelgold.system.files import read_json, write_json
from kernelgold.system.paths import RESULTS
from kernelgold.watching.side_effects import side_effects
from kernelgold.watching.states import CONTENT, UNSURE

_FORMAT = 1
_READ_BY_CMAKE = (".txt", ".cmake", ".in")


@dataclass(frozen=True)
class Writes:
    """What is known of the files that one build wrote."""

    started_ns: int
    seen: set[str]  # by the watcher
    while_configuring: set[str]
    declared: set[str]
    output_folders: set[str]
    restamped: set[str]


def changed_since(paths: Iterable[str], time_ns: int) -> set[str]:
    return {path for path in paths if os.path.exists(path) and os.stat(path).st_ctime_ns > time_ns}


def _entry(path: str) -> str:
    return os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path))


def holds_sources(folder: str) -> bool:
    return os.path.exists(f"{folder}/CMakeLists.txt")


class Sources:
    def __init__(self, source: Path, builds: Path) -> None:
        self.root = os.path.abspath(source)
        self._record = builds / f".products-{digest(str(source))[:10]}.json"

    def products(self) -> dict[str, str]:
        """Each with the digest that the last build left it with. Once that differs, it counts as a source."""
        stored = (read_json(self._record, _FORMAT) or {"files": {}})["files"]
        paths = {os.path.join(self.root, path): content for path, content in stored.items()}
        return {
            path: content for path, content in paths.items() if path.startswith(os.path.join(self.root, ""))
        }

    def settle(self, own: Mapping[str, str], writes: Writes, digests: Digests) -> dict[str, str]:
        """A file that changed during a build is the user's edit, unless the build was seen to write it.

        Records the products. Takes the sources from before the build, and returns those it was built from.
        """
        after, earlier = self.all_files(digests), self.products()
        changed = changed_since(after, writes.started_ns)
        folders = tuple(f"{folder}/" for folder in writes.output_folders if not holds_sources(folder))
        # It must also look like a product, since a hook such as a formatter may edit a source.
        likely = {path for path in writes.while_configuring if not path.endswith(_READ_BY_CMAKE)}
        likely |= {path for path in changed if path not in own or path in earlier or path.startswith(folders)}
        ours = {path for path in changed if {path, os.path.realpath(path), _entry(path)} & writes.seen}
        written = writes.declared | (likely & ours)
        explained = ours | {path for path in changed if os.path.realpath(path) in writes.restamped}
        changed -= {path for path in explained if own.get(path) == after[path]}
        products = {path: now for path, now in after.items() if path in written or earlier.get(path) == now}
        # Relative, since the folder may be copied.
        relative = {os.path.relpath(path, self.root): now for path, now in products.items()}
        write_json(self._record, {"format": _FORMAT, "files": relative})
        return {path: UNSURE if path in changed else own[path] for path in own.keys() - products.keys()}

    @contextmanager
    def turn(self) -> Iterator[Callable[[], None]]:
        """Trees of one project build side by side only once it is known to write nothing but its tree.

        Gives a function with which to be alone after all.
        """
        with self._record.with_suffix(".lock").open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_SH)
            if not self._record.exists() or self.products():
                fcntl.flock(lock, fcntl.LOCK_EX)
                if self._record.exists() and not self.products():
                    fcntl.flock(lock, fcntl.LOCK_SH)
            yield lambda: fcntl.flock(lock, fcntl.LOCK_EX)

    def all_files(self, digests: Digests) -> dict[str, str]:
        """The digest of each file, by absolute path."""
        return digests.under(Path(self.root), [RESULTS])

    def without_products(self, files: Mapping[str, str]) -> dict[str, str]:
        """Nor what runs have left there, such as an autotuner's cache."""
        root, products = os.path.realpath(self.root), self.products()
        for path, effect in side_effects().items():
            if not effect.is_of_a_build and (path := os.path.abspath(path)).startswith(f"{root}/"):
                products.setdefault(self.root + path.removeprefix(root), effect.state.removeprefix(CONTENT))
        return {path: content for path, content in files.items() if products.get(path) != content}

    def digest(self, files: Mapping[str, str]) -> str:
        return digest({path.removeprefix(self.root): content for path, content in files.items()})

    def current_digest(self, digests: Digests) -> str:
        return self.digest(self.without_products(self.all_files(digests)))
