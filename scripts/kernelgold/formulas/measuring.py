"""The error of an operation that has no rule, from running the library's own.

It runs 16 times in float32, on inputs that are moved by about one rounding. An element's error is its RMS
against float64, and at least one rounding. σ is twice that, or twice its row's, up to four times its own.
Twice the error is a shift too, since the elements' errors may have one cause.

torch's 16-bit code may round within. That is measured in that dtype, and counts only for an output that has
failed and is less than half as far from torch's own run as from float64. Where floats leave the tracer, the
whole function runs 32 more times with them moved; a change of 2% or of an integer is a jump, and an output
that needs one is inconclusive.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from kernelgold.formulas.operations import Operations, rounding
from kernelgold.formulas.steps import Error, Step, are_same, derived, finite, same, some_of, widened
from kernelgold.numerics.formats import DOUBLE, SINGLE, Array, format_of, half_step, round_to
from kernelgold.numerics.uncertainty import Amount

_RUNS = 16
_ENOUGH = 64  # elements that float32 gets exactly, to show that an operation only moves them
_ULPS = 4  # of an elementwise function
_MARGIN = 2.0  # for other algorithms than the library's
_NEIGHBOURS = 4.0  # an element takes its row's error, up to so many times its own
_LINEAR, _BEYOND = 0.25, 16.0  # above this share of a value, errors no longer add up, and can be far larger
_OF_FLOAT32 = 2.0**-23  # of the usual result: what an operator may lose that computes in float32
_UNSTEADY = 0.01  # of its row's size: an error that leaves an element all but unchecked


def _rms_of_rows(values: Array) -> Array:
    return np.asarray(
        np.sqrt(np.square(values).mean(-1 if values.ndim else None, keepdims=bool(values.ndim)))
    )


class Measured:
    """`compute(*values, format=...)` is the operation on float64 arrays, which it first casts to that."""

    def __init__(
        self, own: Operations, name: str, compute: Callable[..., Any], steps: Sequence[Step]
    ) -> None:
        self._own, self._name, self._compute, self._steps = own, name, compute, steps
        self._format = DOUBLE if own.working == DOUBLE else SINGLE

    @cached_property
    def _exact(self) -> Array:
        return derived(self._compute, self._steps).value

    @cached_property
    def _random(self) -> np.random.Generator:
        return np.random.default_rng(0)

    def _run(self, values: Sequence[Array], format: str = DOUBLE) -> Array:
        """NaN where it refuses the values, as a factorisation may."""
        with suppress(Exception):
            if (result := widened(self._compute(*values, format=format))).shape == self._exact.shape:
                return result
        return np.full(self._exact.shape, np.nan)

    def _moved(self, by: float, format: str, keeps_whole: bool = False) -> list[Array]:
        """Whole numbers may be a degree or a count."""

        def moved(values: Array) -> Array:
            if values.dtype.kind != "f" or (keeps_whole and (values == np.rint(values)).all()):
                return values
            if not by:
                return round_to(values, format)
            return round_to(np.asarray(values * (1 + by * self._random.uniform(-1, 1, values.shape))), format)

        return [moved(step.value) for step in self._steps]

    def _only_moves(self) -> bool:
        for _ in range(min(_RUNS, 1 + _ENOUGH // (self._exact.size or 1))):
            single = self._run(values := self._moved(2.0**-10, SINGLE), SINGLE)
            if not (are_same(single, self._run(values)) & (np.isnan(single) == np.isnan(self._exact))).all():
                return False
        return not np.isnan(self._exact).any() or not self._exact.size

    def _measured(self, keeps_whole: bool = False) -> Error:
        self._own.ledger.measured[self._name] = None
        unit, size = format_of(self._format).unit, np.abs(finite(self._exact))
        squares, count = np.zeros(size.shape), np.zeros(size.shape)
        for run in range(_RUNS):
            error = (
                self._run(self._moved(3 * unit * bool(run), self._format, keeps_whole), self._format)
                - self._exact
            )
            squares, count = squares + np.square(finite(error)), count + np.isfinite(error)
        own = np.maximum(finite(np.sqrt(squares / count)), np.where(count > 0, unit, 1) * size)
        sigma = _MARGIN * np.clip(_rms_of_rows(own), own, _NEIGHBOURS * own)
        if not keeps_whole and (own > _UNSTEADY * np.maximum(_rms_of_rows(size), np.median(size))).any():
            self._own.ledger.unsteady[self._name] = None
        sigma = sigma * (_BEYOND if np.median(own) > _LINEAR * np.median(size) > 0 else 1)
        # The elements' errors may well have one cause, so they are a shift too.
        reach = np.copysign(_MARGIN * own, self._exact)
        return Error(sigma, ends=(reach, -reach))

    def _elementwise(self) -> Error:
        """Some ulps, and the effect of rounding each argument, unless the library itself needs more."""
        format, values = format_of(self._format), [step.value for step in self._steps]
        reach = 2 * _ULPS * format.unit * np.abs(finite(self._exact))
        for at, x in enumerate(values):
            if x.dtype.kind == "f" and (x % 1).any():
                nearby = self._run([*values[:at], np.asarray(x * (1 - 2 * format.unit)), *values[at + 1 :]])
                reach = reach + np.abs(finite(nearby - self._exact))
        exact = self._run(given := self._moved(0, self._format))
        is_beyond = np.abs(finite(self._run(given, self._format) - exact)) > reach + format_of(SINGLE).tiny
        error = self._measured(keeps_whole=True) if is_beyond.any() else Error()
        reach = np.copysign(reach, self._exact) + (error.ends or [0])[0]
        return replace(error, ends=(reach, -reach))

    def step(self, is_elementwise: bool) -> Step:
        def compute(*values: Array) -> Array:
            return self._run(values)

        if self._only_moves():
            return Step(self._exact, compute, self._steps)
        error = self._elementwise if is_elementwise else self._measured
        return rounding(Step(self._exact, compute, self._steps, error=error), self._own.working)

    def within(self, result: Step, narrow: str, dtype: str, is_allowed: bool, may_cancel: bool) -> Step:
        """With what the library's 16-bit code loses before its last rounding to `dtype`, if allowed."""
        format, self._exact = format_of(narrow), result.value

        def lost(by: float, noise: Amount = 0.0) -> Array:
            exact = self._run(values := self._moved(by, narrow, keeps_whole=True))
            error = finite(self._run(values, narrow) - exact)
            return np.where(np.abs(error) > 1.01 * half_step(exact, format_of(dtype)) + noise, error, 0)

        def error() -> Error:
            size = np.abs(finite(self._exact))
            usual = np.maximum(
                size, np.median(some_of(size[size > 0], _ENOUGH**2)) if size.any() else format.tiny
            )
            is_so = bool(lost(0, _OF_FLOAT32 * (usual if may_cancel else size)).any())
            self._own.ledger.rounds_within |= is_so
            if not (is_so and is_allowed):
                return Error()
            self._own.ledger.measured[f"{self._name} in {narrow}"] = None
            runs = np.array([lost(4 * format.unit * bool(run)) for run in range(_RUNS)])
            most = np.maximum(4 * format.unit * usual, np.abs(runs[0]).max())  # moved, it may meet a pole
            runs = runs.clip(-most, most)
            # Which elements it does this to can go by their place in memory.
            anywhere = np.sqrt(np.square(runs / usual).mean()) * size
            sigma = np.maximum(np.maximum(1.25 * runs.std(axis=0), anywhere), np.abs(runs[0]) / 2)
            if sigma.max() > 2 * _UNSTEADY * size.max():
                self._own.ledger.unsteady[f"{self._name} in {narrow}"] = None
            return Error(sigma, ends=(0.0, runs.mean(axis=0)))

        return Step(result.value, same, [result], "move", error, result.format)
