"""The files that make up a built program."""

import os
import re
import shutil
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from pathlib import Path

from kernelgold.building.fileapi import Target
from kernelgold.building.program import linked_libraries
from kernelgold.building.sources import changed_since, holds_sources
from kernelgold.machine.environment import with_libraries
from kernelgold.system.files import files_under, remove
from kernelgold.system.paths import portable_path

# What is compiled into a program, and the build tools' own files.
_NEVER_LOADED = re.compile(
    r"(^|/)(CMakeFiles|\.cmake|\.git|[^/]*-stamp)/"
    r"|(^|/)(CMakeCache\.txt|Makefile|compile_commands\.json|\.ninja_\w+|[^/]*-cfgcmd\.txt)$"
    r"|\.(a|c|cc|cpp|cxx|h|hpp|inc|d|log|cmake|ninja)$"
)


def outside(paths: Iterable[str], tree: Path) -> list[str]:
    prefix = f"{tree}{os.sep}"
    return [path for path in paths if not path.startswith(prefix)]


def output_folders(target: Target, tree: Path) -> set[str]:
    """Those beyond the tree into which the project links this target and its libraries."""
    linked = {target.executable, *target.libraries} & set(target.artifacts)
    return set(map(os.path.dirname, outside(linked, tree)))


def kept_copy(target: Target, tree: Path, kept: Path, others: Collection[str], started_ns: int) -> Target:
    """Copy its output folders, where another tree or the user's own build would overwrite it.

    `others` are the artifacts of other targets. Of a folder that holds sources too, only what this build
    wrote is taken.
    """
    remove(kept)
    folders = output_folders(target, tree)
    # In the same places relative to each other, which $ORIGIN in an RPATH relies on.
    copies = {
        folder: str(kept / os.path.relpath(folder, os.path.commonpath(list(folders)))) for folder in folders
    }
    for folder, copy in copies.items():
        if holds_sources(folder):
            files = changed_since((f"{folder}/{name}" for name in os.listdir(folder)), started_ns)
            files |= {path for path in target.artifacts if os.path.dirname(path) == folder}
        else:
            files = {f"{folder}/{file}" for file in files_under(folder)}
        for path in filter(os.path.isfile, files - set(others)):
            os.makedirs(os.path.dirname(copy + path.removeprefix(folder)), exist_ok=True)
            shutil.copy2(path, copy + path.removeprefix(folder))

    def moved(path: str) -> str:
        folder, name = os.path.split(path)
        return os.path.normpath(os.path.join(copies.get(folder, folder), name))

    return replace(
        target,
        executable=moved(target.executable),
        libraries=list(map(moved, target.libraries)),
        library_path=[os.path.normpath(copies.get(folder, folder)) for folder in target.library_path],
    )


def linked_files(target: Target, env: Mapping[str, str]) -> list[str]:
    """The executable and its libraries."""
    linked = linked_libraries(target.executable, with_libraries(env, target.library_path))
    paths = (target.executable, *target.libraries, *linked)
    return list(dict.fromkeys(portable_path(path) for path in paths if os.path.isfile(path)))


def loadable_files(folders: Iterable[Path], others: Collection[str]) -> list[str]:
    """What else the build left that the program may open, such as device binaries."""
    paths = (
        f"{folder}/{file}"
        for folder in folders
        for file in files_under(folder)
        if not _NEVER_LOADED.search(file)
    )
    return [path for path in paths if path not in others and os.path.realpath(path) not in others]
