"""Ninja and Make: what each knows of a build, and how to make it repeat a step. Paths are absolute."""

import os
import re
import subprocess
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path

import ninja

from kernelgold.system.links import plain_path, reported_path

NINJA = os.path.join(ninja.BIN_DIR, "ninja")
# Repeating these steps of an ExternalProject would fetch it again, or apply a patch twice.
_ONCE = re.compile(r".*-stamp/.*-(mkdir|download|update|patch)(_disconnected)?")


def _paths(folder: Path, names: Iterable[str]) -> set[str]:
    return {reported_path(folder, name) for name in set(names)}


def _ninja_tool(folder: Path, *words: str) -> list[str]:
    done = subprocess.run([NINJA, "-t", *words], cwd=folder, capture_output=True)
    return os.fsdecode(done.stdout).splitlines()


def _ninja_headers(folder: Path) -> set[str]:
    return _paths(folder, (line[4:] for line in _ninja_tool(folder, "deps") if line.startswith("    ")))


def _depfile_headers(file: Path) -> set[str]:
    words = re.findall(r"(?:\\ |[^\s\\]|\\(?!\n))+", os.fsdecode(file.read_bytes()))
    names = (re.sub(r"\\([ #])", r"\1", word).replace("$$", "$") for word in words if word.startswith("/"))
    return _paths(file.parent, (name for name in names if not name.endswith(":")))


def all_headers(tree: Path) -> set[str]:
    """What compilers have reported reading, in nested projects too."""
    by_ninja = (_ninja_headers(log.parent) for log in tree.rglob(".ninja_deps"))
    return set[str]().union(*by_ninja, *map(_depfile_headers, filter(Path.is_file, tree.rglob("*.d"))))


class Ninja:
    def __init__(self, tree: Path) -> None:
        self._tree = tree
        self.build_file = tree / "build.ninja"
        self.configure_words = ["-G", "Ninja", f"-DCMAKE_MAKE_PROGRAM={plain_path(NINJA)}"]

    def build_words(self, threads: int, targets: Sequence[str]) -> list[str]:
        return [NINJA, "-C", plain_path(self._tree), "-j", str(threads), "-k", "0", *targets]

    def headers(self) -> set[str]:
        """Those whose edits it notices by itself."""
        return _ninja_headers(self._tree)

    def inputs(self, target: str) -> set[str]:
        return _paths(self._tree, _ninja_tool(self._tree, "inputs", "--no-shell-escape", target))

    def outputs(self) -> set[str]:
        rules = (line.rpartition(": ") for line in _ninja_tool(self._tree, "targets", "all"))
        return _paths(self._tree, (path for path, _, rule in rules if rule != "phony"))

    def remake(self, outputs: Collection[str]) -> None:
        """Ninja makes again what its log does not list, so no file has to be deleted."""
        log, real = self._tree / ".ninja_log", set(map(os.path.realpath, outputs))

        def is_kept(line: str) -> bool:
            fields = line.split("\t")
            return len(fields) < 5 or os.path.realpath(reported_path(self._tree, fields[3])) not in real

        if outputs and log.exists():
            log.write_bytes(
                os.fsencode("".join(filter(is_kept, os.fsdecode(log.read_bytes()).splitlines(True))))
            )

    def repeat_custom_commands(self) -> bool:
        """Whether it could be arranged without starting anew."""
        outputs = _paths(self._tree, _ninja_tool(self._tree, "targets", "rule", "CUSTOM_COMMAND"))
        self.remake([path for path in outputs if not _ONCE.fullmatch(path)])
        return True


class Make:
    """For projects that Ninja cannot build. It tells less, so its trees start anew more often."""

    def __init__(self, tree: Path) -> None:
        self._tree = tree
        self.build_file = tree / "Makefile"
        self.configure_words: list[str] = []

    def build_words(self, threads: int, targets: Sequence[str]) -> list[str]:
        return ["make", "-C", plain_path(self._tree), "-j", str(threads), "-k", *targets]

    def _own(self, pattern: str) -> Iterator[Path]:
        nested = [cache.parent for cache in self._tree.glob("*/**/CMakeCache.txt")]
        return (path for path in self._tree.rglob(pattern) if not any(map(path.is_relative_to, nested)))

    def headers(self) -> set[str]:
        return set[str]().union(*map(_depfile_headers, self._own("*.o.d")))

    def inputs(self, target: str) -> set[str]:
        return set()

    def outputs(self) -> set[str]:
        return set()

    def remake(self, outputs: Collection[str]) -> None:
        for script in self._own("link.txt") if outputs else ():
            script.touch()

    def repeat_custom_commands(self) -> bool:
        return False


def generator_for(tree: Path, cmake_args: Sequence[str]) -> Ninja | Make:
    return Make(tree) if any(word.endswith("Unix Makefiles") for word in cmake_args) else Ninja(tree)
