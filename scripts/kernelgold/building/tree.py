"""Which build tree a kernel needs for a case. Kernels that configure alike share one."""

import os
import re
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from kernelgold.config.kernel import Kernel, as_environment, fill
from kernelgold.operator.family import Case
from kernelgold.system.digests import digest

SCRIPT = "script"  # the one target of a tree that has one
_TOOLCHAIN_VARIABLE = re.compile(
    r"CC|CXX|CUDACXX|(C|CXX|CPP|LD|CUDA)FLAGS|CPATH|(C|CPLUS)_INCLUDE_PATH|LIBRARY_PATH|KERNELGOLD_PYTHON"
    r"|CMAKE_(TOOLCHAIN_FILE|BUILD_TYPE|(PREFIX|INCLUDE|LIBRARY|PROGRAM)_PATH)|PKG_CONFIG_PATH|ASCEND_\w*HOME\w*"
)


@dataclass(frozen=True)
class Tree:
    source: Path
    cmake_args: tuple[str, ...]
    setup: Path | None
    files: tuple[tuple[str, str], ...] = ()  # put in the build folder before configuring
    env: tuple[tuple[str, str], ...] = ()
    plug_ins: tuple[str, ...] = ()  # targets that its programs load and do not link
    script: tuple[str, ...] = ()  # the project's own way to build, in place of CMake

    @cached_property
    def name(self) -> str:
        label = re.sub(r"[^A-Za-z0-9_]", "", self.source.name) or "project"
        more = [(self.plug_ins, self.script)] * bool(self.plug_ins or self.script)
        identity = digest(str(self.source), self.cmake_args, str(self.setup), self.files, self.env, *more)
        return f"{label[:40]}-{identity[:10]}"


@dataclass(frozen=True)
class Build:
    tree: Tree
    target: str

    @property
    def file_stem(self) -> str:
        return re.sub(r"[^\w.+-]", lambda match: f"%{ord(match[0]):x}", self.target)


def build_for(case: Case, kernel: Kernel) -> Build | None:
    if kernel.source is None or kernel.why_unsupported(case):
        return None
    if kernel.build:
        return Build(Tree(kernel.source, (), kernel.setup, script=tuple(kernel.build)), SCRIPT)
    values = kernel.values_for(case)
    files = case.family.host.build_files(case, kernel.tuning_for(case)) if kernel.build_per_case else {}
    env = as_environment(values) if kernel.build_per_case else {}
    arguments = tuple(fill(word, values) for word in kernel.cmake_args)
    plug_ins = tuple(fill(word, values) for word in kernel.also_build)
    tree = Tree(kernel.source, arguments, kernel.setup, tuple(files.items()), tuple(env.items()), plug_ins)
    return Build(tree, fill(kernel.target, values))


def toolchain(env: Mapping[str, str]) -> dict[str, str]:
    """What in the environment decides how CMake configures a new tree, and is ignored in an old one."""
    chosen = {name: value for name, value in env.items() if _TOOLCHAIN_VARIABLE.fullmatch(name)}
    # One environment's Python has several names, and which of them started us is no change.
    chosen["KERNELGOLD_PYTHON"] = os.path.dirname(chosen.get("KERNELGOLD_PYTHON", ""))
    for variable, usual in (("CC", "cc"), ("CXX", "c++")):
        found = shutil.which((env.get(variable, "").split() or [usual])[0], path=env.get("PATH"))
        chosen[usual] = os.path.realpath(found) if found else ""
    return chosen
