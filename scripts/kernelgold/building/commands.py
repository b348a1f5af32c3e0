"""Configure and compile a tree, with a log for each call."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

import cmake

from kernelgold.building.build_files import is_intact
from kernelgold.building.fileapi import Project, request_replies
from kernelgold.building.generators import generator_for
from kernelgold.building.program import Failure
from kernelgold.building.tree import Build, Tree
from kernelgold.machine.environment import environment_after
from kernelgold.machine.logs import telling_lines
from kernelgold.machine.processes import Command, status_of
from kernelgold.system.files import write_whole
from kernelgold.system.links import plain_path
from kernelgold.system.progress import progress

CMAKE = os.path.join(cmake.CMAKE_BIN_DIR, "cmake")
_NEEDS_MAKE = "missing and no known rule to make it"


def _from_workspace(word: str) -> str:
    """CMake would look for a toolchain file in the tree and the source, but not in the workspace."""
    named = re.fullmatch(r"(-DCMAKE_TOOLCHAIN_FILE(?::\w+)?=|--toolchain=)(.+)", word)
    return named[1] + plain_path(named[2]) if named and os.path.isfile(named[2]) else word


class Builder:
    def __init__(self, tree: Tree, folder: Path, threads: int, held: Sequence[int]) -> None:
        self.tree, self.folder, self._threads, self._held = tree, folder, threads, held
        self.binary = Path(os.path.abspath(folder / "tree"))
        self.generator = generator_for(self.binary, tree.cmake_args)
        # CMake 4 refuses projects written for versions before 3.5, unless told to try.
        usual = {"CMAKE_POLICY_VERSION_MINIMUM": "3.5", "CMAKE_BUILD_PARALLEL_LEVEL": str(threads)}
        self.env = usual | environment_after(tree.setup) | dict(tree.env)

    def _run(self, words: Sequence[str], log: Path, what: str) -> Failure | None:
        log.unlink(missing_ok=True)
        with progress(f"build {self.tree.name}", lambda: "".join(telling_lines(log, 0, 1)[-1:])[:80]):
            if status_of(Command(words, self.env, Path.cwd()), log, held=self._held) == 0:
                return None
        failure = Failure(reason=f"{what} failed; see {log}", log=telling_lines(log))
        if any(_NEEDS_MAKE in line for line in failure["log"]):
            failure["reason"] += ". If the project builds with Make, add to cmake_args: -G, Unix Makefiles"
        return failure

    def is_configured(self) -> bool:
        """The generator would rerun CMake by itself, but we must know the targets before it starts."""
        try:
            generated = self.generator.build_file.stat().st_mtime_ns
            return all(os.stat(path).st_mtime_ns <= generated for path in Project(self.binary).cmake_inputs())
        except (OSError, ValueError):
            return False

    def configure(self) -> Failure | None:
        """Without the old cache, which would keep an option's default that has since been edited."""
        request_replies(self.binary)
        (self.binary / "CMakeCache.txt").unlink(missing_ok=True)
        for name, text in self.tree.files:
            if not is_intact(path := self.binary / name, text):
                write_whole(path, text)
        words = [CMAKE, "-S", plain_path(self.tree.source), "-B", plain_path(self.binary)]
        words += [*self.generator.configure_words, *map(_from_workspace, self.tree.cmake_args)]
        return self._run(words, self.folder / "configure.log", f"configuring {self.tree.source}")

    def compile(self, names: Sequence[str]) -> dict[str, Failure]:
        """All at once; after a failure one by one, so that each target gets its own errors."""

        def build(targets: Sequence[str], log: str) -> Failure | None:
            words = self.generator.build_words(self._threads, [*targets, *self.tree.plug_ins])
            return self._run(
                words,
                self.folder / f"{log}.log",
                f"building {' and '.join([targets[0], *self.tree.plug_ins])}",
            )

        if len(names) > 1 and not build(names, "all-targets"):
            return {}
        results = {name: build([name], Build(self.tree, name).file_stem) for name in names}
        return {name: failure for name, failure in results.items() if failure}
