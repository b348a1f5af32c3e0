"""Estimate a formula's results a few rows at a time, if it can be shown to treat its rows apart."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from itertools import combinations
from typing import Any

import numpy as np

from kernelgold.formulas.last_steps import before_quantising, before_rounding
from kernelgold.formulas.operations import SINGLE, stored
from kernelgold.formulas.replicas import estimate_of
from kernelgold.formulas.steps import Result, Step, in_order
from kernelgold.machine.torch_loading import load_torch
from kernelgold.numerics.estimate import Estimate, rounded
from kernelgold.numerics.formats import Array
from kernelgold.numerics.tensors import Rows
from kernelgold.system.blocks import in_parallel, row_blocks
from kernelgold.system.errors import Refusal, unknown

ARRAYS = ("numpy", "torch")
_SMALL = 1 << 17  # elements of inputs and results that are not worth cutting
_BLOCK, _MOST_CHECKED = 1 << 19, 1 << 25  # elements of all steps
_FEWEST_ROWS = 16  # of a matrix, among which the sharing of errors can be seen
_MOST_TRIED = 6  # inputs that may have the results' rows


@dataclass(frozen=True)
class Wanted:
    """A result as the kernel stores it. The reference may have more columns, to choose from."""

    shape: tuple[int, ...]
    formats: Collection[str]  # that the check rounds it to
    is_integer: bool


def _estimate(step: Step, wanted: Wanted) -> Estimate:
    step = before_quantising(step) if wanted.is_integer else step
    step = before_rounding(step, set(wanted.formats) - {SINGLE})
    # The last step in float32 stays, since a kernel may take another way to it.
    earlier = before_rounding(step, [SINGLE])
    return (
        estimate_of(step)
        if earlier is step or step.kind != "rounding"
        else rounded(estimate_of(earlier), SINGLE)
    )


def _is_same(a: Array, b: Array) -> bool:
    size = np.abs(b, dtype=np.float64).max(where=np.isfinite(b), initial=0)
    return a.shape == b.shape and np.allclose(a, b, 1e-9, 1e-12 * size, equal_nan=True)


def _size(results: Sequence[Result]) -> int:
    steps = in_order(result.step for result in results)
    held = {*steps, *(result.step for result in results), *(one for step in steps for one in step.arguments)}
    return sum(step.value.size for step in held)


class Evaluation:
    """`call` takes the inputs by their keys, and gives a result for each of `wanted`."""

    def __init__(
        self,
        call: Callable[[Mapping[Any, Any]], Sequence[Any]],
        inputs: Mapping[Any, tuple[Rows, str]],
        wanted: Sequence[Wanted],
        arrays: str,
        accumulate: str = SINGLE,
    ) -> None:
        if arrays not in ARRAYS:
            raise Refusal(unknown("kind of arrays", arrays, ARRAYS))
        if arrays == "torch":
            load_torch("cpu", "a torch reference")
        self._follow = import_module(f"kernelgold.formulas.{arrays}_formulas").trace
        self._call, self._inputs, self._wanted, self._accumulate = call, inputs, wanted, accumulate
        self._whole = cache(self._read_whole)

    def _read_whole(self, key: Any) -> Step:
        values, dtype = self._inputs[key]
        return stored(values[:] if values.shape else np.asarray(values), dtype)

    def _trace(self, cut: Collection[Any] = (), rows: slice = slice(None)) -> list[Result]:
        inputs = {
            key: (stored(values[rows], dtype) if key in cut else self._whole(key), dtype)
            for key, (values, dtype) in self._inputs.items()
        }
        results = self._follow(self._call, inputs, self._accumulate)
        for result in (result for result in results if not isinstance(result, Result)):
            raise Refusal(f"the reference gave a {type(result).__name__}, not an array")
        return list(results)

    def _sizes_if_apart(self, cut: Collection[Any], rows: int) -> tuple[float, float] | None:
        """The elements of all steps, for each row and besides, if a few rows give the same in two parts."""
        middle, end = (2, 5) if rows >= 32 else (1, 2)
        try:
            first, second, both = (
                self._trace(cut, slice(*span)) for span in ((0, middle), (middle, end), (0, end))
            )
            for *parts, whole, wanted in zip(first, second, both, self._wanted, strict=True):
                joined = np.concatenate([part.step.value for part in parts])
                if joined.shape[:-1] != (end, *wanted.shape[1:])[:-1] or not _is_same(
                    joined, whole.step.value
                ):
                    return None
        except Exception:  # the whole will raise it too, unless the cut was its cause
            return None
        each = max(1.0, (_size(both) - _size(first)) / (end - middle))
        return (each, max(0.0, _size(both) - end * each)) if len(both[0].step.value) == end else None

    def _cut(self) -> tuple[Collection[Any], float, float] | None:
        shapes = [wanted.shape for wanted in self._wanted]
        elements = sum(map(math.prod, [*shapes, *(values.shape for values, _ in self._inputs.values())]))
        if elements <= _SMALL or len({shape[:1] for shape in shapes}) > 1 or shapes[0][:1] < (3,):
            return None
        keys = [key for key, (values, _) in self._inputs.items() if values.shape[:1] == shapes[0][:1]]
        for count in range(
            len(keys), max(0, len(keys) - (_MOST_TRIED if len(keys) <= _MOST_TRIED else 2)), -1
        ):
            for cut in combinations(keys, count):
                if sizes := self._sizes_if_apart(cut, shapes[0][0]):
                    return cut, *sizes
        return None

    def _estimates(self, results: Sequence[Result]) -> list[tuple[Estimate, str]]:
        with np.errstate(all="ignore"):
            return [
                (_estimate(result.step, own), result.dtype)
                for result, own in zip(results, self._wanted, strict=True)
            ]

    def blocks(self) -> Iterator[list[tuple[Estimate, str]]]:
        """Each result's next rows, with the dtype that the function gave them."""
        if not (found := self._cut()):
            return iter([self._estimates(self._trace())])
        (cut, each, besides), shape = found, self._wanted[0].shape
        fewest = -(-_FEWEST_ROWS // math.prod(shape[1:-1]))
        count = max(1, shape[0] // max(fewest, int((_BLOCK + besides) / each)))
        spans = row_blocks(shape[0], 1, block_size=-(-shape[0] // count))
        if len(spans) > 1 and shape[0] * each <= _MOST_CHECKED:
            # It may treat rows by their place in a way that the first few do not show.
            whole = [result.step.value for result in self._trace()]
            is_apart = all(
                _is_same(result.step.value, values[rows])
                for rows in (spans[1], spans[-1])
                for result, values in zip(self._trace(cut, rows), whole, strict=True)
            )
            spans = spans if is_apart else [slice(0, shape[0])]
        return in_parallel(self._estimates, (self._trace(cut, rows) for rows in spans))
