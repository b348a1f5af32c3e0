"""Run a task's golden on a row: on data, or on torch's meta device, where tensors have only shapes."""

from __future__ import annotations

import math
import random
import sys
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kernelgold.numerics.formats import DOUBLE, FORMATS, Array
from kernelgold.rank.calling import Calling, Slot, leaves
from kernelgold.suites.task import Row
from kernelgold.suites.tensors import as_numpy, copied, is_tensor, shape_of

_ROUNDINGS = 16


@dataclass(frozen=True)
class Tried:
    calling: Calling
    arguments: Mapping[str, Any]
    inputs: Mapping[str, Any]  # by the names of their slots, as they were before the call
    weights: Mapping[str, Any]
    results: Any
    changed: list[str]  # the inputs that it wrote to
    sizes: list[int]  # of all tensors

    @property
    def arrays(self) -> list[Array]:
        return list(map(as_numpy, leaves(self.results)))


def sizes_of(tensors: Any) -> list[int]:
    return [math.prod(shape_of(own)) for own in leaves(tensors) if is_tensor(own)]


def are_alike(some: Sequence[Array], others: Sequence[Array], least: float = 0) -> bool:
    """Within a few roundings, or within `least`."""
    for a, b in zip(some, others, strict=True):
        unit = FORMATS[a.dtype.name].unit if a.dtype.name in FORMATS else 0
        if not np.allclose(a.astype(DOUBLE), b.astype(DOUBLE), _ROUNDINGS * unit, least, equal_nan=True):
            return False
    return True


def with_slots(arguments: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The arguments with a slot for each tensor, and the tensors by their slots' names."""
    tensors: dict[str, Any] = {}

    def slotted(name: str, value: Any) -> Any:
        if type(value) in (list, tuple):
            return type(value)(slotted(f"{name}_{at}", own) for at, own in enumerate(value))
        if not is_tensor(value):
            return value
        while name in tensors:
            name += "_"
        tensors[name] = value
        return Slot(name, shape_of(value))

    return {name: slotted(name, value) for name, value in arguments.items()}, tensors


@contextmanager
def quietly() -> Iterator[None]:
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        yield


def drawn(row: Row, seed: int) -> dict[str, Any]:
    """Its arguments. A task's hooks draw from the libraries' own generators."""
    random.seed(seed)
    np.random.seed(seed)
    if torch := sys.modules.get("torch"):
        torch.manual_seed(seed)
    with quietly():
        return row.arguments(seed)


@contextmanager
def _noting_sizes(sizes: list[int]) -> Iterator[None]:
    from torch.utils._python_dispatch import TorchDispatchMode

    class Sizes(TorchDispatchMode):  # type: ignore[misc]
        def __torch_dispatch__(self, operator: Any, kinds: Any, args: Any = (), options: Any = None) -> Any:
            made = operator(*args, **options or {})
            sizes.extend(() if getattr(operator, "is_view", False) else sizes_of(made))
            return made

    with Sizes():
        yield


def rehearsed(row: Row) -> Tried:
    import torch

    slots, inputs = with_slots(arguments := row.arguments(None))
    calling, (golden, weights) = replace(row.calling(), arguments=slots), row.rehearsal()
    sizes = sizes_of([inputs, weights])
    with quietly(), torch.device("meta"), _noting_sizes(sizes):
        results = calling.bound(golden, inputs)()
    changed = [name for name, own in inputs.items() if own._version]
    return Tried(calling, arguments, inputs, weights, results, changed, sizes)


def tried(row: Row, arrays: str, seed: int = 0) -> Tried:
    slots, tensors = with_slots(arguments := drawn(row, seed))
    calling, golden = replace(row.calling(), arguments=slots), row.golden()
    inputs, weights = {name: as_numpy(own) for name, own in tensors.items()}, row.weights()
    given, sizes = {name: copied(own, arrays) for name, own in inputs.items()}, sizes_of([inputs, weights])
    with quietly(), _noting_sizes(sizes) if arrays == "torch" else nullcontext():
        results = calling.bound(golden, given)()
    changed = [name for name, own in given.items() if as_numpy(own).tobytes() != inputs[name].tobytes()]
    return Tried(calling, arguments, inputs, weights, results, changed, sizes + sizes_of(results))
