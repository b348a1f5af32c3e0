"""What a reader gives: a task, with the rows of its list of cases."""

from __future__ import annotations

import os
import sys
import types
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from kernelgold.numerics.formats import SINGLE, Array
from kernelgold.operator.output import OwnRule
from kernelgold.rank.calling import Calling, Shape
from kernelgold.system.errors import OPERATOR_MODULE, Refusal

if TYPE_CHECKING:
    import ast

OWN = "own"  # the inputs as the suite draws them


@dataclass(frozen=True)
class Returned:
    """One tensor that a reference returns."""

    name: str
    shape: Shape
    dtype: str
    own_dtype: str = ""  # the reference's, if the task declares another
    other_shape: Shape | None = None  # one that the task declares, with as many elements
    is_judged: bool = True
    rule: OwnRule | None = None
    note: str = ""
    in_place: bool = False  # it overwrites the input of its name


class Run(Protocol):
    def __call__(self, function: Callable[..., Any], in_float64: bool = False) -> Sequence[Array]:
        """A function's results on the case's inputs."""


@dataclass(frozen=True, kw_only=True)
class Row(ABC):
    """One of a task's cases. It is plain data, and loads the task's code when that is needed."""

    name: str
    problem: str = ""  # why it cannot be run
    notes: Sequence[str] = ()
    scale: Mapping[int, int] = field(default_factory=dict)  # what each of its `numbers` has become
    profile: str = OWN
    dtype: str = SINGLE

    @abstractmethod
    def numbers(self) -> Collection[int]:
        """Its sizes, as the suite has them."""

    def numbers_beyond(self, most: int) -> Collection[int]:
        """Those of the inputs that are too large now, if that is known; else all."""
        return self.numbers()

    @abstractmethod
    def arguments(self, seed: int | None) -> dict[str, Any]:
        """By name, in the call's order. Without a seed, the tensors need have no data."""

    def calling(self) -> Calling:
        """With neither arguments nor results."""
        return Calling()

    @abstractmethod
    def golden(self) -> Callable[..., Any]:
        """The task's own implementation. Each call gives the same function."""

    def reference(self) -> Callable[..., Any]:
        return self.golden()

    def weights(self) -> dict[str, Any]:
        """Tensors that the golden holds, and that a program must be given."""
        return {}

    def rehearsal(self) -> tuple[Callable[..., Any], Mapping[str, Any]]:
        """The golden and its weights, for tensors without data."""
        return self.golden(), {}

    @abstractmethod
    def returned(self, results: Any, arguments: Mapping[str, Any]) -> list[Returned]:
        """For each tensor among the golden's results."""

    @abstractmethod
    def accepts(self, index: int, actual: Array, run: Run) -> bool:
        """The suite's own rule, for the result with that index."""


@dataclass(frozen=True, kw_only=True)
class Task:
    rows: Sequence[Row]
    arrays: str
    solution: str  # the name that the suite looks for in a solution's file
    timed: str = ""  # FILE.py:NAME, against which the suite measures speed
    profiles: Sequence[str] = ()  # that can be drawn in place of its own inputs
    uses_torch: bool = True
    takes_dtype: bool = False
    needs_variety: bool = False  # its results are meant to depend on its inputs' values


def module_of(file: Path, source: bytes | ast.Module) -> types.ModuleType:
    """It may import what lies beside it."""
    module = types.ModuleType(f"{OPERATOR_MODULE}{os.urandom(4).hex()}")
    module.__file__, sys.modules[module.__name__] = os.path.abspath(file), module
    if (folder := os.path.dirname(module.__file__)) not in sys.path:
        sys.path.append(folder)
    exec(compile(source, file, "exec", dont_inherit=True), vars(module))
    return module


@cache
def loaded(file: Path) -> types.ModuleType:
    if not file.is_file():
        raise Refusal(f"{file} does not exist")
    return module_of(file, file.read_bytes())


def unknown_keys(place: object, keys: Iterable[object], known: Collection[str], what: str = "key") -> str:
    """Empty if there is none."""
    others = [str(key) for key in keys if key not in known]
    return (
        f"{place}: the {what} {', '.join(others)} may change a result, and is not supported" if others else ""
    )
