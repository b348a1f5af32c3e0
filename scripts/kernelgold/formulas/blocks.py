"""Estimate a formula's results, a few rows at a time if it can be shown to treat its rows apart."""

from __future__ import annotations

import math
import warnings
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cache
from importlib import import_module
from itertools import combinations
from typing import Any

import numpy as np

from kernelgold.formulas.agreement import difference, refuse_another_value
from kernelgold.formulas.guesses import guessing, with_guess
from kernelgold.formulas.last_steps import before_quantising, before_rounding, rounds_doubles
from kernelgold.formulas.operations import stored
from kernelgold.formulas.rehearsal import Rehearsal
from kernelgold.formulas.replicas import estimate_of
from kernelgold.formulas.steps import Result, Step, in_order
from kernelgold.formulas.tracing import Call, Tracing
from kernelgold.machine.torch_loading import load_torch
from kernelgold.numerics.arithmetic import assumed
from kernelgold.numerics.estimate import IS_UNTRACED, Estimate, rounded
from kernelgold.numerics.formats import DOUBLE, FORMATS, SINGLE, Array
from kernelgold.numerics.tensors import Rows
from kernelgold.system.blocks import in_parallel, row_blocks
from kernelgold.system.errors import Refusal, unknown

ARRAYS = ("numpy", "torch")
_SMALL = 1 << 17  # elements of inputs and results that are not worth cutting
_BLOCK = 1 << 19  # elements of all steps
_FEWEST_ROWS = 16  # of a matrix, among which the sharing of errors can be seen
_MOST_TRIED = 6  # inputs that may have the results' rows
_ALL = slice(None)


@dataclass(frozen=True)
class Wanted:
    """A result as the kernel stores it. The reference may have more columns, to choose from."""

    shape: tuple[int, ...]
    dtype: str  # empty if a choice is made from it
    formats: Collection[str]  # that the check rounds it to
    name: str = ""  # of the reference


def _estimate(result: Result, wanted: Wanted) -> Estimate:
    step = before_quantising(result.step) if "int" in wanted.dtype else result.step
    is_double = result.is_double and wanted.dtype in (DOUBLE, "") and step.format not in FORMATS
    if is_double or ("int" in wanted.dtype and rounds_doubles(result.step)):
        return replace(estimate_of(step), format=DOUBLE)
    step = before_rounding(step, set(wanted.formats) - {SINGLE})
    # The last step in float32 stays, since a kernel may take another way to it.
    earlier = before_rounding(step, [SINGLE])
    return (
        estimate_of(step)
        if earlier is step or step.kind != "rounding"
        else rounded(estimate_of(earlier), SINGLE)
    )


def _size(results: Sequence[Result]) -> int:
    steps = in_order(result.step for result in results)
    held = {*steps, *(result.step for result in results), *(one for step in steps for one in step.arguments)}
    return sum(step.value.size for step in held)


@contextmanager
def untraced() -> Iterator[None]:
    token = IS_UNTRACED.set(True)
    try:
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            yield
    finally:
        IS_UNTRACED.reset(token)


class Evaluation:
    """`call` takes the inputs by their keys, and gives a result for each of `wanted`."""

    def __init__(
        self,
        call: Call,
        inputs: Mapping[Any, tuple[Rows, str]],
        wanted: Sequence[Wanted],
        arrays: str,
        accumulate: str = SINGLE,
    ) -> None:
        if arrays not in ARRAYS:
            raise Refusal(unknown("kind of arrays", arrays, ARRAYS))
        if arrays == "torch":
            load_torch("cpu", "a torch reference")
        self._arrays, self._library = arrays, import_module(f"kernelgold.formulas.{arrays}_formulas")
        self._call, self._inputs, self._wanted, self._guess = call, inputs, wanted, assumed().guess
        # A single number is a constant, which Python and NumPy make float64.
        self._floats = {dtype for values, dtype in inputs.values() if "float" in dtype and values.shape}
        self._tracing = guessing(self._guess, Tracing(accumulate)) if self._guess else Tracing(accumulate)
        self._whole, self.is_cut = cache(self._read_whole), False

    def _read_whole(self, key: Any) -> Step:
        values, dtype = self._inputs[key]
        return stored(values[:] if values.shape else np.asarray(values), dtype)

    def _steps(self, cut: Collection[Any], rows: slice) -> dict[Any, tuple[Step, str]]:
        return {
            key: (stored(values[rows], dtype) if key in cut else self._whole(key), dtype)
            for key, (values, dtype) in self._inputs.items()
        }

    def _trace(self, cut: Collection[Any], rows: slice, tracing: Tracing | None = None) -> list[Result]:
        """float64 work is the kernel's own if it takes float64, or gives that result in float64."""
        inputs = self._steps(cut, rows)
        if guess := self._guess:
            inputs = {
                k: (with_guess(guess, f"the input {k}", step), dtype) for k, (step, dtype) in inputs.items()
            }

        @cache
        def traced(has_doubles: bool) -> list[Result]:
            own = replace(tracing or self._tracing, has_doubles=has_doubles)
            results = list(self._library.trace(self._call, inputs, own))
            for result in (result for result in results if not isinstance(result, Result)):
                raise Refusal(f"the reference gave a {type(result).__name__}, not an array")
            return results

        def result(at: int, dtype: str) -> Result:
            """For a narrower output, a float64 result or a float64 mask stands for a float32 kernel."""
            takes_doubles = self._floats == {DOUBLE} if dtype in FORMATS else DOUBLE in self._floats
            may_be_double = takes_doubles or dtype == DOUBLE
            if may_be_double and not (traced(True)[at].is_double and dtype in FORMATS):
                return traced(True)[at]
            return replace(traced(False)[at], is_double=False)

        return [result(at, own.dtype) for at, own in enumerate(self._wanted)]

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
        smaller, larger = (_size(self._trace(cut, slice(rows))) for rows in (few, more))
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

    def _plain_runs(self, cut: Collection[Any], rows: slice) -> Iterator[list[Array] | Exception]:
        """On inputs of each width in turn. A function may not take wide ones, or may go by their dtype."""
        steps, tried = self._steps(cut, rows), []
        for least in self._library.PLAIN_WIDTHS:
            dtypes = [least if least and dtype != DOUBLE else dtype for _, dtype in steps.values()]
            if dtypes not in tried:
                tried.append(dtypes)
                inputs = {
                    key: (step.value, own)
                    for (key, (step, _)), own in zip(steps.items(), dtypes, strict=True)
                }
                try:
                    with untraced():
                        outcome = self._library.run(self._call, inputs)
                except Exception as error:
                    outcome = error
                yield outcome

    def _disagreement(
        self, cut: Collection[Any], rows: slice, results: Sequence[Result], estimates: Sequence[Estimate]
    ) -> str | None:
        """Unless one of the plain runs agrees."""
        problems = []
        for outcome in self._plain_runs(cut, rows):
            if isinstance(outcome, Exception):
                problems.append(f"raises {type(outcome).__name__}: {outcome}")
                continue
            parts = zip(outcome, results, estimates, self._wanted, strict=True)
            with np.errstate(all="ignore"):
                found = (
                    difference(plain, r.step, estimate, own.formats) for plain, r, estimate, own in parts
                )
                if not (text := next(filter(None, found), None)):
                    return None
            problems.append(f"gives {text}")
        return min(problems)

    def _require_agreement(
        self, cut: Collection[Any], rows: slice, results: Sequence[Result], estimates: Sequence[Estimate]
    ) -> None:
        if not (problem := self._disagreement(cut, rows, results, estimates)):
            return
        self._trace(cut, rows, replace(self._tracing, inspect=refuse_another_value))
        # Widened inputs do not reach a weight or a cast, after which the library may even add in 16 bits.
        steps = in_order(result.step for result in results)
        formats = {own.format for step in steps for own in (step, *step.arguments)}
        if narrow := next((name for name in ("bfloat16", "float16") if name in formats), None):
            coarse = self._trace(cut, rows, Tracing(narrow, working=narrow))
            if not self._disagreement(cut, rows, *self._estimates(coarse)):
                return
        raise Refusal(
            f"the reference cannot be judged: run by itself and not traced, it {problem}. "
            "Is it random, or does it go by the type of its arguments or by earlier calls?"
        )

    def _estimates(self, results: Sequence[Result]) -> tuple[Sequence[Result], list[Estimate]]:
        if self._guess and self._guess.is_literal:
            return results, [Estimate(result.step.value) for result in results]
        with np.errstate(all="ignore"):
            return results, [_estimate(*pair) for pair in zip(results, self._wanted, strict=True)]

    def blocks(self) -> Iterator[list[tuple[Estimate, str]]]:
        """Each result's next rows, with the dtype that the function gave them."""
        cut, spans = self._cut()
        self.is_cut = bool(cut)
        traces = (self._trace(cut, rows) for rows in spans)
        blocks = (in_parallel if len(spans) > 1 else map)(self._estimates, traces)
        for rows, (results, estimates) in zip(spans, blocks, strict=True):
            if not self._guess:
                self._require_agreement(cut, rows, results, estimates)
            yield [(estimate, result.dtype) for estimate, result in zip(estimates, results, strict=True)]
