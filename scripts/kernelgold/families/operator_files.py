"""Load a user's operator file, and let it import what lies beside it."""

import os
import sys
import types
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path

from kernelgold.operator.family import Family
from kernelgold.operator.shielding import shield, shielded, without_hard_exit
from kernelgold.system.errors import ERRORS, OPERATOR_MODULE, Refusal, explain
from kernelgold.watching.installed import is_installed


class _FromSource(SourceFileLoader):
    """Cached bytecode goes by mtime, and could be that of an older edit."""

    def get_code(self, fullname: str) -> types.CodeType:
        return self.source_to_code(self.get_data(self.path), self.path)


def _pass_over_old_bytecode(spec: ModuleSpec, source: str) -> None:
    """By change times, as the watcher does for other processes."""
    with suppress(OSError):
        edited = max(os.stat(source).st_ctime_ns, os.lstat(source).st_ctime_ns)
        if spec.cached and os.stat(spec.cached).st_ctime_ns <= edited:
            spec.loader = _FromSource(spec.name, source)
            os.unlink(spec.cached)


class _Finder:
    """Takes the place of Python's own. A module beside an operator hides no installed one."""

    def __init__(self) -> None:
        self.folders: list[str] = []  # of the operators, the latest first
        self.found_beside: list[str] = []

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        spec, searched = PathFinder.find_spec(name, path), [*(sys.path if path is None else path)]
        if path is None and not (spec and spec.origin):
            searched += self.folders
            if (beside := PathFinder.find_spec(name, self.folders)) and (beside.origin or not spec):
                spec = beside
                self.found_beside.append(name)
        if name.startswith("kernelgold."):
            return spec
        # Python searches listings that it has cached. These looks tell the watcher where it searched.
        for folder in (folder for folder in searched if not is_installed(folder)):
            for ending in ("/__init__.py", ".py"):
                os.path.exists(os.path.join(folder, name.rpartition(".")[2] + ending))
        if spec and spec.origin and type(spec.loader) is SourceFileLoader and not is_installed(spec.origin):
            _pass_over_old_bytecode(spec, spec.origin)
        return spec

    def turn_to(self, folder: str) -> None:
        """Two operators may each have a helper of the same name."""
        if self.folders[:1] != [folder]:
            own = [name for name in self.found_beside if PathFinder.find_spec(name, [folder])]
            for loaded in [module for module in sys.modules if module.partition(".")[0] in own]:
                del sys.modules[loaded]
            self.folders = [folder, *(other for other in self.folders if other != folder)]


@cache
def _finder() -> _Finder:
    sys.meta_path.insert(sys.meta_path.index(PathFinder), finder := _Finder())
    return finder


def load_operator(file: Path) -> list[Family]:
    if not file.is_file():
        raise Refusal(f"the operator file {file} does not exist")
    try:
        with shielded(), without_hard_exit():
            found = _execute(file.resolve(), file.read_bytes())
    except Refusal as refusal:
        raise Refusal(*(f"{file}: {problem}" for problem in refusal.problems)) from None
    except ERRORS as error:
        problem = explain(error) or f"{file}: {type(error).__name__}: {error}"
        raise Refusal(problem.removeprefix("kernelgold: ")) from None
    if not found:
        raise Refusal(f"{file} defines no kernelgold.Family")
    for family in found:
        shield(family)
    return found


@cache
def _execute(file: Path, source: bytes) -> list[Family]:
    """As a module of a package that is its folder, so that relative imports work too."""
    _finder().turn_to(str(file.parent))
    package = types.ModuleType(f"{OPERATOR_MODULE}{os.urandom(4).hex()}")
    module = types.ModuleType(f"{package.__name__}.{file.stem}")
    package.__path__, module.__file__, module.__package__ = [str(file.parent)], str(file), package.__name__
    sys.modules.update({package.__name__: package, module.__name__: module})
    exec(compile(source, file, "exec"), vars(module))
    return [value for value in vars(module).values() if isinstance(value, Family)]
