"""A call whose form is not ours: that of a test suite, which fixes the arguments and the results."""

from __future__ import annotations

import inspect
import pickle
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from kernelgold.rank.arrays import NumpyArrays, Unfit
from kernelgold.rank.call import Call
from kernelgold.rank.contents import Bits

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Slot:
    """Stands for an input tensor among the arguments."""

    name: str
    shape: Shape


@dataclass(frozen=True)
class Result:
    name: str  # empty if it is not judged
    shapes: Sequence[Shape]  # that it may have
    cast_from: str = ""  # another dtype that it may have


@dataclass(frozen=True)
class Model:
    """The function is a torch module's class. Its weights come from the seed."""

    arguments: Sequence[Any]
    seed: int
    dtype: str

    def built(self, kind: Callable[..., Any], device: Any) -> Any:
        torch = sys.modules["torch"]
        torch.manual_seed(self.seed)
        with torch.no_grad():
            built = kind(*self.arguments)
        if not isinstance(built, torch.nn.Module):
            return built
        return built.to(device=device, dtype=getattr(torch, self.dtype)).requires_grad_(False)


def replaced(value: Any, change: Callable[[Any], Any]) -> Any:
    """Each leaf of nested lists and tuples."""
    if type(value) in (list, tuple):
        return type(value)(replaced(own, change) for own in value)
    return change(value)


def leaves(value: Any) -> list[Any]:
    """Without None."""
    if isinstance(value, (list, tuple, Mapping)):
        return [
            leaf for own in (value.values() if isinstance(value, Mapping) else value) for leaf in leaves(own)
        ]
    return [] if value is None else [value]


def taken_by(function: Callable[..., Any], keywords: Mapping[str, Any]) -> dict[str, Any]:
    try:
        parameters = inspect.signature(function).parameters
    except (TypeError, ValueError):
        return {}
    takes_all = any(own.kind == own.VAR_KEYWORD for own in parameters.values())
    return {name: value for name, value in keywords.items() if takes_all or name in parameters}


@dataclass(frozen=True)
class Calling:
    arguments: Mapping[str, Any] = field(default_factory=dict)
    by_position: int = 0  # the first so many
    extras: Mapping[str, Any] = field(default_factory=dict)  # keywords for a function that takes them
    model: Model | None = None
    results: Sequence[Result] = ()

    @property
    def inputs(self) -> list[str]:
        return [own.name for own in leaves(list(self.arguments.values())) if isinstance(own, Slot)]

    def bound(self, function: Callable[..., Any], tensors: Mapping[str, Any]) -> Callable[[], Any]:
        def filled(own: Any) -> Any:
            if not isinstance(own, Slot):
                return own
            return tensors[own.name] if own.shape else tensors[own.name].reshape(())

        given = [(name, replaced(value, filled)) for name, value in self.arguments.items()]
        keywords = {
            **(taken_by(function, self.extras) if self.extras else {}),
            **dict(given[self.by_position :]),
        }
        return partial(function, *(value for _, value in given[: self.by_position]), **keywords)

    def named(self, returned: Any) -> dict[str, Any]:
        if len(found := leaves(returned)) != len(self.results):
            raise Unfit(f"{len(found) or 'no'} tensors, and the task's reference returns {len(self.results)}")
        return {result.name: own for result, own in zip(self.results, found) if result.name}

    def packed(self) -> str:
        return pickle.dumps(self, protocol=4).hex()


class SuiteFunction:
    """A solution, called as its suite calls it."""

    def __init__(self, function: Callable[..., Any], call: Call, arrays: NumpyArrays) -> None:
        self._calling: Calling = pickle.loads(bytes.fromhex(call.calling))
        self._function, self._model, self._arrays = function, self._calling.model, arrays
        self._tensors = {argument.name: argument for argument in call.arguments}
        self._results = {own.name: own for own in self._calling.results if own.name}
        self.buffers = {
            name: arrays.buffer(self._tensors[name].laid_out(call.layout)) for name in self._calling.inputs
        }
        self.written: list[str] = []

    def bound(self) -> Callable[[], Any]:
        if self._model and inspect.isclass(
            self._function
        ):  # only now, since its failure may be the case's doing
            self._function, self._model = self._model.built(self._function, self._arrays.place), None
            sys.modules["torch"].set_grad_enabled(False)
        return self._calling.bound(self._function, {name: own.array for name, own in self.buffers.items()})

    def named(self, returned: Any) -> dict[str, Any]:
        if returned is None and self._results.keys() <= self.buffers.keys():
            return {name: self.buffers[name].array for name in self._results}
        return self._calling.named(returned)

    def result(self, name: str, returned: Any) -> tuple[str, Bits]:
        """In any shape, since that may depend on the data."""
        dtype, kind = self._tensors[name].dtype, type(returned)
        if kind.__module__.partition(".")[0] not in ("torch", "numpy", "builtins", "ml_dtypes"):
            raise Unfit(
                f"for {name} a {kind.__name__}, and not a plain tensor: it could compute after the call"
            )
        try:
            return dtype, self._arrays.bits_of(
                self._arrays.cast(returned, self._results[name].cast_from, dtype), dtype
            )
        except Unfit as unfit:
            raise Unfit(f"for {name} {unfit}") from None

    def require_shape(self, name: str, bits: Bits) -> None:
        """Of a result on the case's own data."""
        if np.shape(bits) not in (shapes := self._results[name].shapes):
            raise Unfit(f"for {name} the shape {list(np.shape(bits))}, not {list(shapes[0])}")
