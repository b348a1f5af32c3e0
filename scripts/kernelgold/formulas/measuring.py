"""The error of an operation that has no rule, from running the library's own."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from kernelgold.formulas.operations import Operations, rounding
from kernelgold.formulas.steps import Error, Step, are_same, derived, widened
from kernelgold.numerics.formats import DOUBLE, SINGLE, Array, format_of, half_step, round_to

_RUNS = 16
_ENOUGH = 64  # elements that float32 gets exactly, to show that an operation only moves them
_ULPS = 4  # of an elementwise function
_MARGIN = 2.0  # for other algorithms than the library's
_NEIGHBOURS = 4.0  # an element takes its row's error, up to so many times its own
_LINEAR, _BEYOND = 0.25, 16.0  # above this share of a value, errors no longer add up, and can be far larger

# On float64 values, in the format given. The result is float64 too.
InFormat = Callable[..., Any]


class Measured:
    """`compute(*values, format=...)` is the operation on float64 arrays, which it first casts to that."""

    def __init__(self, own: Operations, name: str, compute: InFormat, steps: Sequence[Step]) -> None:
        self._own, self._name, self._compute, self._steps = own, name, compute, steps
        self._random, self._exact = np.random.default_rng(0), derived(compute, steps).value
        self._format = DOUBLE if own.working == DOUBLE else SINGLE

    def _run(self, values: Sequence[Array], format: str = DOUBLE) -> Array:
        """NaN where it refuses the values, as a factorisation may."""
        with suppress(Exception):
            if (result := widened(self._compute(*values, format=format))).shape == self._exact.shape:
                return result
        return np.full(self._exact.shape, np.nan)

    def _moved(self, by: float, format: str, keeps_whole: bool = False) -> list[Array]:
        def moved(values: Array) -> Array:
            if values.dtype.kind != "f" or (keeps_whole and not (values % 1).any()):
                return values
            return round_to(np.asarray(values * (1 + by * self._random.uniform(-1, 1, values.shape))), format)

        return [moved(step.value) for step in self._steps]

    def _only_moves(self) -> bool:
        tries = (
            self._moved(2.0**-10, SINGLE) for _ in range(min(_RUNS, 1 + _ENOUGH // (self._exact.size or 1)))
        )
        pairs = ((self._run(values, SINGLE), self._run(values)) for values in tries)
        return all(
            are_same(a, b).all() and np.array_equal(np.isnan(b), np.isnan(self._exact)) for a, b in pairs
        )

    def _rms(self, errors: Iterator[Array]) -> Array:
        squares, count = np.zeros(self._exact.shape), np.zeros(self._exact.shape)
        for error in errors:
            squares += np.where(is_finite := np.isfinite(error), np.square(error), 0)
            count += is_finite
        return np.where(
            count > 0, np.sqrt(squares / count), np.abs(np.nan_to_num(self._exact, False, 0, 0, 0))
        )

    def _rounded_within(self, format: str) -> Array:
        """What the library's 16-bit code loses beside its last rounding."""

        def error(values: list[Array]) -> Array:
            error = np.abs(self._run(values, format) - (exact := self._run(values)))
            return np.where(error > 1.01 * half_step(exact, format_of(format)), error, 0)

        unit = format_of(format).unit
        return self._rms(error(self._moved(4 * unit * bool(run), format, True)) for run in range(_RUNS))

    def _measured(self, narrow: str, keeps_whole: bool) -> Error:
        self._own.ledger.measured[self._name] = None
        unit, size = format_of(self._format).unit, np.abs(np.nan_to_num(self._exact, False, 0, 0, 0))
        runs = (
            self._run(self._moved(3 * unit, self._format, keeps_whole), self._format) for _ in range(_RUNS)
        )
        own = np.maximum(self._rms(run - self._exact for run in runs), unit * size)
        own = np.maximum(own, self._rounded_within(narrow)) if narrow else own
        rows = np.sqrt(np.square(own).mean(-1, keepdims=True)) if own.ndim else own
        sigma = _MARGIN * np.clip(rows, own, _NEIGHBOURS * own)
        sigma = sigma * (_BEYOND if np.median(own) > _LINEAR * np.median(size) > 0 else 1)
        # The elements' errors may well have one cause, so they are a shift too.
        reach = np.copysign(_MARGIN * own, self._exact)
        return Error(sigma, ends=(reach, -reach))

    def _elementwise(self, narrow: str) -> Error:
        """Some ulps, and the effect of rounding each argument, unless the library itself needs more."""
        unit, values = format_of(self._format).unit, [step.value for step in self._steps]
        reach = 2 * _ULPS * unit * np.abs(self._exact)
        for at, x in enumerate(values):
            if x.dtype.kind == "f" and (x % 1).any():
                reach = reach + np.abs(
                    self._run([*values[:at], x * (1 - 2 * unit), *values[at + 1 :]]) - self._exact
                )
        reach, given = np.nan_to_num(reach, posinf=0), self._moved(0, self._format)
        exact = self._run(given)
        error = np.abs(self._run(given, self._format) - exact)
        is_beyond = (error > reach + format_of(SINGLE).tiny) & (
            np.abs(exact) < format_of(self._format).largest
        )
        ends = np.copysign(reach, self._exact), -np.copysign(reach, self._exact)
        if not (is_beyond.any() or (narrow and self._rounded_within(narrow).any())):
            return Error(ends=ends)
        measured = self._measured(narrow, keeps_whole=True)
        assert measured.ends
        return replace(measured, ends=(ends[0] + measured.ends[0], ends[1] + measured.ends[1]))

    def step(self, is_elementwise: bool, narrow: str = "") -> Step:
        """`narrow` is the result's dtype, if that has 16 bits."""

        def error() -> Error:
            return self._elementwise(narrow) if is_elementwise else self._measured(narrow, keeps_whole=False)

        def compute(*values: Array) -> Array:
            return self._run(values)

        if self._only_moves():
            return Step(self._exact, compute, self._steps)
        return rounding(Step(self._exact, compute, self._steps, error=error), self._own.working)
