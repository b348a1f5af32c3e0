"""Ask CMake's file API about a configured tree."""

import json
import os
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from kernelgold.system.errors import Refusal, unknown
from kernelgold.system.links import reported_path

_QUERIES = ("codemodel-v2", "cmakeFiles-v1", "toolchains-v1", "cache-v2")


def request_replies(folder: Path) -> None:
    query = folder / ".cmake/api/v1/query"
    query.mkdir(parents=True, exist_ok=True)
    for name in _QUERIES:
        (query / name).touch()


@dataclass(frozen=True)
class Target:
    """Paths are absolute."""

    executable: str
    artifacts: list[str]  # of the target and all that it depends on
    libraries: list[str]  # the shared ones among those, and those that it links from elsewhere
    library_path: list[str]
    searched: list[str]  # the libraries that -l finds in a -L folder, on which no generator depends


class Project:
    def __init__(self, folder: Path) -> None:
        self._folder = folder.absolute()
        self._replies = self._folder / ".cmake/api/v1/reply"
        self._index = json.loads(max(self._replies.glob("index-*.json")).read_bytes())["reply"]

    def _read(self, reference: Any) -> Any:
        return json.loads(
            (self._replies / reference["jsonFile"]).read_bytes().decode(errors="surrogateescape")
        )

    def _absolute(self, path: str) -> str:
        return reported_path(self._folder, path)

    @cached_property
    def _targets(self) -> dict[str, Any]:
        configuration = self._read(self._index["codemodel-v2"])["configurations"][0]
        return {target["id"]: self._read(target) for target in configuration["targets"]}

    def _closure(self, target: Any, found: dict[str, Any]) -> dict[str, Any]:
        found[target["id"]] = target
        for dependency in target.get("dependencies", ()):
            if dependency["id"] not in found and dependency["id"] in self._targets:
                self._closure(self._targets[dependency["id"]], found)
        return found

    def _link_words(self, target: Any) -> Iterator[str]:
        for fragment in target.get("link", {}).get("commandFragments", ()):
            if fragment["role"] in ("libraries", "libraryPath"):
                try:
                    yield from shlex.split(fragment["fragment"])
                except ValueError:
                    yield fragment["fragment"]

    def target(self, name: str, plug_ins: Sequence[str] = ()) -> Target:
        """With the plug-ins as if it depended on them."""
        executables = {
            target["name"]: target for target in self._targets.values() if target["type"] == "EXECUTABLE"
        }
        if name not in executables:
            raise Refusal(unknown("executable target", name, executables))
        by_name, closure = {target["name"]: target for target in self._targets.values()}, dict[str, Any]()
        for own in (name, *plug_ins):
            if own not in by_name:
                raise Refusal(unknown("target", own, by_name))
            self._closure(by_name[own], closure)
        artifacts, libraries, folders, names = [], [], [], []
        for target in closure.values():
            paths = [self._absolute(artifact["path"]) for artifact in target.get("artifacts", ())]
            artifacts += paths
            if target["type"] in ("SHARED_LIBRARY", "MODULE_LIBRARY"):
                libraries += paths
            for word in self._link_words(target):
                if word.startswith("-L"):
                    folders.append(self._absolute(word[2:]))
                elif word.startswith("-l"):
                    names += (
                        [word[3:]] if word.startswith("-l:") else [f"lib{word[2:]}.so", f"lib{word[2:]}.a"]
                    )
                elif not word.startswith("-") and ".so" in os.path.basename(word):
                    libraries.append(self._absolute(word))
        searched = list(filter(os.path.isfile, (f"{folder}/{name}" for folder in folders for name in names)))
        folders = [*map(os.path.dirname, libraries), *folders]
        # CANN and CUDA link against stubs, which must never be found at run time.
        real = [
            folder for folder in folders if not {"stub", "stubs", "devlib"} & set(Path(folder).parts[-3:])
        ]
        return Target(
            artifacts[0], artifacts, list(dict.fromkeys(libraries)), list(dict.fromkeys(real)), searched
        )

    def artifacts(self) -> set[str]:
        """Of all targets, with the files that versioned links lead to."""
        listed = (artifact for target in self._targets.values() for artifact in target.get("artifacts", ()))
        paths = {self._absolute(artifact["path"]) for artifact in listed}
        return paths | set(map(os.path.realpath, paths))

    def reply_files(self) -> list[str]:
        return list(map(str, self._replies.iterdir()))

    def cmake_inputs(self) -> list[str]:
        """The files that configuring read, but for CMake's own."""
        reply = self._read(self._index["cmakeFiles-v1"])
        inputs = (file for file in reply["inputs"] if not file.get("isCMake") and not file.get("isGenerated"))
        return [reported_path(reply["paths"]["source"], file["path"]) for file in inputs]

    def _compilers(self) -> list[Any]:
        toolchains = self._read(self._index["toolchains-v1"])["toolchains"]
        toolchains.sort(key=lambda toolchain: toolchain["language"] != "CXX")
        return [toolchain["compiler"] for toolchain in toolchains if toolchain["compiler"].get("path")]

    def compiler_name(self) -> str | None:
        names = (
            f"{c.get('id') or os.path.basename(c['path'])} {c.get('version', '')}" for c in self._compilers()
        )
        return ", ".join(dict.fromkeys(name.strip() for name in names)) or None

    def toolchain_files(self) -> list[str]:
        """The compilers and the toolchain file, whose changes a configured tree does not notice."""
        cache = {entry["name"]: entry["value"] for entry in self._read(self._index["cache-v2"])["entries"]}
        files = [compiler["path"] for compiler in self._compilers()] + [cache.get("CMAKE_TOOLCHAIN_FILE")]
        return [self._absolute(file) for file in files if file]
