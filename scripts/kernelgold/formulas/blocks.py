"""Estimate a formula's results, a few rows at a time if it can be shown to treat its rows apart."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from importlib import import_module
from itertools import combinations
from typing import Any

import numpy as np

from kernelgold.formulas import libraries
from kernelgold.formulas.block import Block, Function, untraced
from kernelgold.formulas.estimates import estimates_of
from kernelgold.formulas.guesses import guessing, with_guess
from kernelgold.formulas.last_steps import Wanted
from kernelgold.formulas.operations import stored
from kernelgold.formulas.rehearsal import Rehearsal
from kernelgold.formulas.steps import Result, Step, in_order
from kernelgold.formulas.tracing import Call, Tracing
from kernelgold.machine.torch_loading import load_torch
from kernelgold.numerics.arithmetic import assumed
from kernelgold.numerics.estimate import Estimate
from kernelgold.numerics.formats import SINGLE, Array
from kernelgold.numerics.remarks import exchange
from kernelgold.numerics.tensors import Rows
from kernelgold.system.blocks import in_parallel, row_blocks
from kernelgold.system.errors import Refusal, unknown

__all__ = ["ARRAYS", "Evaluation", "Wanted", "untraced"]

ARRAYS = ("numpy", "torch")
_SMALL = 1 << 17  # elements of inputs and results that are not worth cutting
_BLOCK = 1 << 19  # elements of all steps
_FEWEST_ROWS = 16  # of a matrix, among which the sharing of errors can be seen
_MOST_TRIED = 6  # inputs that may have the results' rows
_ALL = slice(None)


def _sizes(results: Sequence[Result]) -> list[int]:
    steps = in_order(result.step for result in results)
    held = {*steps, *(result.step for result in results), *(one for step in steps for one in step.arguments)}
    return [step.value.size for step in held]


class Evaluation:
    """`call` takes the inputs by their keys, and gives a result for each of `wanted`."""

    def __init__(
        self,
        call: Call,
        inputs: Mapping[Any, tuple[Rows, str]],
        wanted: Sequence[Wanted],
        arrays: str,
        accumulate: str = SINGLE,
        leaves: Collection[Any] = (),  # the inputs that require a gradient
        keeps_dtypes: bool = False,
    ) -> None:
        if arrays not in ARRAYS:
            raise Refusal(unknown("kind of arrays", arrays, ARRAYS))
        if arrays == "torch":
            load_torch("cpu", "a torch reference")
        self._arrays, self._call, self._inputs, self._wanted = arrays, call, inputs, wanted
        # A single number is a constant, which Python and NumPy make float64.
        floats = {dtype for values, dtype in inputs.values() if "float" in dtype and values.shape}
        self._function, self._guess = Function(call, arrays, wanted, floats, leaves), assumed().guess
        narrow = next((name for name in ("bfloat16", "float16") if name in floats), "")
        tracing = Tracing(
            accumulate, intermediates=assumed().intermediates, narrow=narrow, keeps_dtypes=keeps_dtypes
        )
        self._tracing = guessing(self._guess, tracing) if self._guess else tracing
        self._whole, self.is_cut = cache(self._read_whole), False

    def _read_whole(self, key: Any) -> Step:
        values, dtype = self._inputs[key]
        return stored(values[:] if values.shape else np.asarray(values), dtype)

    def _block(self, cut: Collection[Any], rows: slice) -> Block:
        inputs = {}
        for key, (values, dtype) in self._inputs.items():
            step = stored(values[rows], dtype) if key in cut else self._whole(key)
            inputs[key] = with_guess(self._guess, f"the input {key}", step) if self._guess else step, dtype
        return Block(self._function, inputs, self._tracing)

    def _rehearsal(self, cut: Collection[Any], rows: int, guide: Rehearsal | None = None) -> Rehearsal:
        rehearse = import_module(f"kernelgold.formulas.{self._arrays}_rehearsal").rehearse
        outlines, whole, rehearsal = {}, {}, Rehearsal(rows, guide)
        for key, (values, dtype) in self._inputs.items():
            if key in cut:
                outlines[key] = (rows, *values.shape[1:]), dtype
            else:
                whole[key] = self._whole(key).value, dtype
        with untraced():
            rehearsal.end(
                rehearse(self._call, rehearsal, outlines, whole), [own.shape for own in self._wanted]
            )
        return rehearsal

    def _spans_if_apart(self, cut: Collection[Any], shape: tuple[int, ...]) -> list[slice] | None:
        whole, (few, more) = self._rehearsal(cut, shape[0]), (2, 5) if shape[0] >= 32 else (1, 2)
        smaller, larger = (sum(_sizes(self._block(cut, slice(rows)).trace.given)) for rows in (few, more))
        each = max(1.0, (larger - smaller) / (more - few))
        besides, fewest = max(0.0, larger - more * each), -(-_FEWEST_ROWS // math.prod(shape[1:-1]))
        count = max(1, shape[0] // max(fewest, int((_BLOCK + besides) / each)))
        spans = row_blocks(shape[0], 1, block_size=-(-shape[0] // count))
        sizes = {span.stop - span.start for span in spans}
        return spans if all(self._rehearsal(cut, rows, whole).log == whole.log for rows in sizes) else None

    def _cut(self) -> tuple[Collection[Any], list[slice]]:
        """The inputs to cut, and the rows of each block."""
        shapes = [wanted.shape for wanted in self._wanted]
        elements = sum(map(math.prod, [*shapes, *(values.shape for values, _ in self._inputs.values())]))
        if elements <= _SMALL or len({shape[:1] for shape in shapes}) > 1 or shapes[0][:1] < (3,):
            return (), [_ALL]
        keys = [key for key, (values, _) in self._inputs.items() if values.shape[:1] == shapes[0][:1]]
        for count in range(
            len(keys), max(0, len(keys) - (_MOST_TRIED if len(keys) <= _MOST_TRIED else 2)), -1
        ):
            for cut in combinations(keys, count):
                with suppress(Exception):  # the whole will raise it too, unless the cut was its cause
                    if spans := self._spans_if_apart(cut, shapes[0]):
                        return cut, spans
        return (), [_ALL]

    def plain_run(self) -> list[Array]:
        """The function's own results, in its own arithmetic."""
        inputs = {key: (self._whole(key).value, dtype) for key, (_, dtype) in self._inputs.items()}
        with untraced():
            return libraries.run(self._arrays, self._call, inputs, self._function.leaves)

    def exact(self) -> list[Array]:
        """Its results in float64, with no estimate of their errors."""
        cut, spans = self._cut()
        parts = [[own.step.value for own in self._block(cut, rows).trace.given] for rows in spans]
        return [np.concatenate(own) if cut else own[0] for own in zip(*parts, strict=True)]

    def extent(self) -> tuple[int, int]:
        """The number of its steps, and the elements of the largest."""
        sizes = _sizes(self._block((), _ALL).trace.given)
        return len(sizes), max(sizes)

    def blocks(self) -> Iterator[list[tuple[Estimate, str]]]:
        """Each result's next rows, with the dtype that the function gave them."""
        (cut, spans), (remarks, written) = self._cut(), exchange()
        self.is_cut, remarks.is_plain = bool(cut), True
        traced = (self._block(cut, rows) for rows in spans)
        blocks = (in_parallel if len(spans) > 1 else map)(lambda block: (block, block.replicated()), traced)
        for rows, (block, replicated) in zip(spans, blocks, strict=True):
            outputs = [written[own.name][rows] if own.name in written else None for own in self._wanted]
            estimates = estimates_of(block, replicated, outputs, remarks, is_whole=not cut)
            yield [
                (estimate, result.dtype)
                for estimate, result in zip(estimates, block.trace.given, strict=True)
            ]
