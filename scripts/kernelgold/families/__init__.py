"""The built-in operator families, and those that users add as files."""

import importlib
import sys
import types
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from pathlib import Path

from kernelgold.operator.family import Family
from kernelgold.system.errors import OPERATOR_MODULE, Refusal, explain, unknown

BUILT_IN = ("dispatch", "combine", "matmul", "w4a8", "tfa")


class Families(Mapping[str, Family]):
    """By name. Each is loaded when first asked for, if it is built in or `defined_in` gives its file."""

    def __init__(self, operators: Iterable[str] = (), defined_in: Mapping[str, str] | None = None) -> None:
        self._added: dict[str, Family] = {}
        self.files = {name: Path(file) for name, file in (defined_in or {}).items()}  # of users' families
        for file in operators if defined_in is None else ():
            self._add(Path(file).expanduser())

    def _add(self, file: Path) -> None:
        for family in _load(file):
            if family.name in BUILT_IN or self._added.setdefault(family.name, family) is not family:
                raise Refusal(f"{file}: there is already a family named {family.name}")
            self.files[family.name] = file

    def __getitem__(self, name: str) -> Family:
        if name in BUILT_IN:
            family: Family = importlib.import_module(f"{__name__}.{name}").FAMILY
            return family
        if name not in self._added:
            self._add(self.files[name])
            if name not in self._added:
                raise Refusal(f"{self.files[name]} no longer defines the family {name}")
        return self._added[name]

    def __contains__(self, name: object) -> bool:
        return name in BUILT_IN or name in self.files

    def __iter__(self) -> Iterator[str]:
        return iter((*BUILT_IN, *self.files))

    def __len__(self) -> int:
        return len(BUILT_IN) + len(self.files)

    def named(self, name: str) -> Family:
        if name not in self:
            raise Refusal(unknown("family", name, self))
        return self[name]


def _load(file: Path) -> list[Family]:
    if not file.is_file():
        raise Refusal(f"the operator file {file} does not exist")
    try:
        found = _execute(file.resolve(), file.read_bytes())
    except Refusal as refusal:
        raise Refusal(*(f"{file}: {problem}" for problem in refusal.problems)) from None
    except Exception as error:
        problem = explain(error) or f"{file}: {type(error).__name__}: {error}"
        raise Refusal(problem.removeprefix("kernelgold: ")) from None
    if not found:
        raise Refusal(f"{file} defines no kernelgold.Family")
    return found


@cache
def _execute(file: Path, source: bytes) -> list[Family]:
    """Runs the text itself: cached bytecode goes by mtime, and could be that of an older edit."""
    name = f"{OPERATOR_MODULE}{len(sys.modules)}"
    module = sys.modules[name] = types.ModuleType(name)
    module.__file__ = str(file)
    exec(compile(source, file, "exec"), vars(module))
    return [value for value in vars(module).values() if isinstance(value, Family)]
