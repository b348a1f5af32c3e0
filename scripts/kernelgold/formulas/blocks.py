"""Estimate a formula's results, a few rows at a time if it can be shown to treat its rows apart."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import replace
from functools import cache
from importlib import import_module
from itertools import combinations
from typing import Any, NamedTuple, cast

import numpy as np

from kernelgold.formulas import libraries
from kernelgold.formulas.block import Block, Function, untraced
from kernelgold.formulas.estimates import estimates_of
from kernelgold.formulas.guesses import guessing, with_guess
from kernelgold.formulas.last_steps import Wanted, is_exact
from kernelgold.formulas.operations import stored
from kernelgold.formulas.rehearsal import Rehearsal
from kernelgold.formulas.screening import Misses, is_near, misses_of, to_examine
from kernelgold.formulas.steps import Result, Step, in_order, widened
from kernelgold.formulas.tracing import Call, Tracing
from kernelgold.machine.torch_loading import load_torch
from kernelgold.numerics.arithmetic import assumed
from kernelgold.numerics.estimate import Estimate
from kernelgold.numerics.formats import DOUBLE, SINGLE, Array
from kernelgold.numerics.remarks import Screening, exchange, spend
from kernelgold.numerics.tensors import Rows, TensorFile
from kernelgold.system.blocks import in_parallel, row_blocks, runs_of
from kernelgold.system.errors import Refusal, unknown

__all__ = ["ARRAYS", "Evaluation", "Wanted", "untraced"]

ARRAYS = ("numpy", "torch")
_SMALL = 1 << 17  # elements of inputs and results that are not worth cutting
_BLOCK, _MOST = 1 << 19, 1 << 23  # elements of all steps: usually, and where the steps are many
_STEP = 1 << 12  # the elements that a step's own overhead is worth
_TRACING, _REPLICATING = (150_000, 8), (150_000, 50)  # the work for each step, and for each of its elements
_FEWEST_ROWS = 16  # of a matrix, among which the sharing of errors can be seen
_MOST_TRIED = 6  # inputs that may have the results' rows
_ALL = slice(None)


def _sizes(results: Sequence[Result]) -> list[int]:
    steps = in_order(result.step for result in results)
    held = {*steps, *(result.step for result in results), *(one for step in steps for one in step.arguments)}
    return [step.value.size for step in held]


def _work(block: Block, costs: tuple[int, int]) -> int:
    return sum(costs[0] + costs[1] * size for size in _sizes(block.trace.given))


def _merged(values: Rows) -> Rows:
    shape = (math.prod(values.shape[:2]), *values.shape[2:])
    return replace(values, shape=shape) if isinstance(values, TensorFile) else np.reshape(values[:], shape)


def _gathered(values: Rows, rows: Sequence[slice]) -> Array:
    return values[rows[0]] if len(rows) == 1 else np.concatenate([values[own] for own in rows])


class _Cut(NamedTuple):
    evaluation: Evaluation
    keys: Collection[Any]  # of the inputs to cut
    spans: list[slice]  # the rows of each block
    whole: Rehearsal | None

    def in_blocks(self, rows: Array) -> list[Array]:
        return np.array_split(rows, max(1, len(rows) // self.spans[0].stop))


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
        self._whole, self._axes = cache(self._read_whole), 1  # that were merged into the first
        self.axes_cut = 0  # of the results, for which a block's first axis stands

    def _read_whole(self, key: Any) -> Step:
        values, dtype = self._inputs[key]
        return stored(values[:] if values.shape else np.asarray(values), dtype)

    def _block(self, cut: Collection[Any], rows: Sequence[slice]) -> Block:
        inputs = {}
        for key, (values, dtype) in self._inputs.items():
            step = stored(_gathered(values, rows), dtype) if key in cut else self._whole(key)
            inputs[key] = with_guess(self._guess, f"the input {key}", step) if self._guess else step, dtype
        spend(0)
        block = Block(self._function, inputs, self._tracing)
        spend(_work(block, _TRACING))
        return block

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

    def _are_alike(self, cut: Collection[Any], whole: Rehearsal, sizes: Iterable[int]) -> bool:
        return all(self._rehearsal(cut, rows, whole).log == whole.log for rows in set(sizes))

    def _cut_if_apart(self, cut: Collection[Any], rows: int) -> _Cut | None:
        """The function is really called on so many `rows`. There are more if they are of several batches."""
        whole, shape = self._rehearsal(cut, rows), self._wanted[0].shape
        few, more = (2, 5) if rows >= 32 else (1, 2)
        if more == 2 and math.prod(shape[1:]) > _BLOCK:  # even one is too large to be tried
            each, room = math.inf, 0.0
        else:
            smaller, larger = (_sizes(self._block(cut, [slice(n)]).trace.given) for n in (few, more))
            each = max(1.0, (sum(larger) - sum(smaller)) / (more - few))
            room = max(_BLOCK, min(_MOST, _STEP * len(larger))) + max(0.0, sum(larger) - more * each)
        count = max(1, shape[0] // max(-(-_FEWEST_ROWS // math.prod(shape[1:-1])), int(room / each)))
        spans = row_blocks(shape[0], 1, block_size=-(-shape[0] // count))
        is_apart = self._are_alike(cut, whole, (span.stop - span.start for span in spans))
        return _Cut(self, cut, spans, whole) if is_apart else None

    def _with_two_axes_as_one(self, cut: Collection[Any]) -> _Cut | None:
        """For a function that treats each place along the first axis apart."""
        shapes = [*(own.shape for own in self._wanted), *(self._inputs[key][0].shape for key in cut)]
        if min(map(len, shapes)) < 3 or len({shape[:2] for shape in shapes}) > 1:
            return None

        def call(arrays: Mapping[Any, Any]) -> list[Any]:
            return [own[0] for own in self._call({k: x[None] if k in cut else x for k, x in arrays.items()})]

        flat, rows = copy(self), shapes[0][1]
        flat._call, flat._axes = call, self._axes + 1
        flat._inputs = {k: (_merged(x) if k in cut else x, dtype) for k, (x, dtype) in self._inputs.items()}
        flat._wanted = [replace(own, shape=(own.shape[0] * rows, *own.shape[2:])) for own in self._wanted]
        flat._function = replace(self._function, call=call, wanted=flat._wanted)
        return flat._finest(cut, rows)

    def _finest(self, cut: Collection[Any], rows: int) -> _Cut | None:
        found, shape = None, self._wanted[0].shape
        with suppress(Exception):  # the whole will raise it too, unless the cut was its cause
            found = self._cut_if_apart(cut, rows) if rows > 1 else None
        if (rows == 1 or (found and len(found.spans) == shape[0])) and math.prod(shape[1:]) > _SMALL // 4:
            return self._with_two_axes_as_one(cut) or found
        return found

    def _cut(self) -> _Cut:
        shapes, whole = [wanted.shape for wanted in self._wanted], _Cut(self, (), [_ALL], None)
        elements = sum(map(math.prod, [*shapes, *(values.shape for values, _ in self._inputs.values())]))
        if elements <= _SMALL or len({shape[:1] for shape in shapes}) > 1 or not shapes[0]:
            return whole
        keys = [key for key, (values, _) in self._inputs.items() if values.shape[:1] == shapes[0][:1]]
        counts = range(len(keys), max(0, len(keys) - (_MOST_TRIED if len(keys) <= _MOST_TRIED else 2)), -1)
        cuts = (self._finest(cut, shapes[0][0]) for count in counts for cut in combinations(keys, count))
        return next(filter(None, cuts), whole)

    def plain_run(self) -> list[Array]:
        """The function's own results, in its own arithmetic."""
        inputs = {key: (self._whole(key).value, dtype) for key, (_, dtype) in self._inputs.items()}
        with untraced():
            return libraries.run(self._arrays, self._call, inputs, self._function.leaves)

    def exact(self) -> list[Array]:
        """Its results in float64, with no estimate of their errors."""
        own, cut, spans, _ = self._cut()
        parts = [[result.step.value for result in own._block(cut, [rows]).trace.given] for rows in spans]
        if not cut:
            return parts[0]
        joined = zip(map(np.concatenate, zip(*parts, strict=True)), self._wanted, strict=True)
        return [x.reshape(*wanted.shape[: own._axes], *x.shape[1:]) for x, wanted in joined]

    def extent(self) -> tuple[int, int]:
        """The number of its steps, and the elements of the largest."""
        sizes = _sizes(self._block((), [_ALL]).trace.given)
        return len(sizes), max(sizes)

    def _as_wanted(self, outputs: Mapping[str, TensorFile]) -> list[TensorFile | None]:
        def shaped(file: TensorFile) -> TensorFile:
            return replace(file, shape=(math.prod(file.shape[: self._axes]), *file.shape[self._axes :]))

        return [shaped(outputs[own.name]) if own.name in outputs else None for own in self._wanted]

    def _wide_run(self, cut: Collection[Any], rows: slice) -> list[Array]:
        inputs = {
            key: (widened(values[rows]) if key in cut else self._whole(key).value, DOUBLE)
            for key, (values, _) in self._inputs.items()
        }
        with untraced():
            return libraries.run(self._arrays, self._call, inputs, self._function.leaves)

    def _screen(self, cut: _Cut, screening: Screening) -> None:
        """Choose its rows, unless that would not pay."""
        files, shape = self._as_wanted(screening.outputs), self._wanted[0].shape
        trace, first = self._block(cut.keys, cut.spans[:1]).trace, self._wide_run(cut.keys, cut.spans[0])
        if not all(map(is_near, first, trace.values, (own.dtype for own in self._wanted))):
            return
        are_exact = list(map(is_exact, trace.results, self._wanted))

        def compared(run: tuple[slice, list[Array]]) -> tuple[slice, list[Misses]]:
            written = (cast(TensorFile, file)[run[0]] for file in files)
            return run[0], list(map(misses_of, run[1], written, are_exact))

        runs = ((rows, self._wide_run(cut.keys, rows) if rows.start else first) for rows in cut.spans)
        found = to_examine(in_parallel(compared, runs), shape[0], math.prod(shape[1:]))
        assert cut.whole
        if found and self._are_alike(cut.keys, cut.whole, map(len, cut.in_blocks(found.rows))):
            screening.choice = found

    def _costed(self, block: Block) -> Block:
        spend(0 if self._guess and self._guess.is_literal else _work(block, _REPLICATING))
        return block

    def blocks(self) -> Iterator[list[tuple[Estimate, str]]]:
        """Each result's next rows, with the dtype that the function gave them."""
        spend(0)
        cut, given = self._cut(), exchange()
        own, parts, given.remarks.is_plain = cut.evaluation, [[rows] for rows in cut.spans], True
        self.axes_cut = own._axes if cut.keys else 0
        if screening := given.screening:
            with suppress(Exception), np.errstate(all="ignore"):  # the function may not take float64
                if not screening.choice and len(cut.spans) > 1:
                    own._screen(cut, screening)
            parts = list(map(runs_of, cut.in_blocks(screening.choice.rows))) if screening.choice else []
        traced = (own._costed(own._block(cut.keys, rows)) for rows in parts)
        blocks = (in_parallel if len(parts) > 1 else map)(lambda block: (block, block.replicated()), traced)
        for rows, (block, replicated) in zip(parts, blocks, strict=True):
            outputs = [_gathered(file, rows) if file else None for file in own._as_wanted(given.followed)]
            estimates = estimates_of(block, replicated, outputs, given.remarks, is_whole=not cut.keys)
            yield [
                (estimate, result.dtype)
                for estimate, result in zip(estimates, block.trace.given, strict=True)
            ]
