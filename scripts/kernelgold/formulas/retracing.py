"""Errors that no step carries, from tracing the whole function again."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from kernelgold.formulas.replicas import REACH, REPLICAS, Spread, spreads_of
from kernelgold.formulas.sharing import Sample
from kernelgold.formulas.steps import Step, finite
from kernelgold.numerics.estimate import Estimate, rounding_variance
from kernelgold.numerics.formats import DOUBLE, FORMATS, Array, format_of, round_to
from kernelgold.numerics.uncertainty import Amount, Shift, Variance

# What is computed outside the tracer may add in any order, of which the library's shows only one.
_ROUNDINGS_OF_AN_EXIT, _ROUNDINGS_OF_A_RESULT = 16, 8

_JUMP = 0.02  # of a result

Nudge = Callable[[int, Array], Amount]
Runs = Iterable[Sequence[Array] | None]  # each with all results, or None if their shapes changed


def _deviation(values: Array, estimate: Estimate) -> Array:
    return np.asarray(np.nan_to_num(values - estimate.value, posinf=0, neginf=0))


def with_noise(estimates: Sequence[Estimate], runs: Runs, is_shared: bool = False) -> list[Estimate]:
    """Around the runs' mean. An exact integer may be any that was seen."""
    sums = [[np.zeros(own.value.shape) for _ in range(4)] for own in estimates]
    samples, count = [Sample(own.value) for own in estimates], 0
    for count, run in enumerate(filter(None, runs), 1):  # noqa: B007
        for values, own, sample, (total, squares, least, most) in zip(
            run, estimates, samples, sums, strict=True
        ):
            total += (deviation := sample.add(_deviation(values, own)))
            squares += np.square(deviation)
            np.minimum(least, deviation, out=least)
            np.maximum(most, deviation, out=most)

    def widened(
        own: Estimate, sample: Sample, total: Array, squares: Array, least: Array, most: Array
    ) -> Estimate:
        if not squares.any():
            return own
        if own.rest is not None:
            return replace(own, rest=None, shift=Shift(least, most))
        mean = total / count
        variance = np.maximum(squares / count - np.square(mean), 0) * (1 + 3 / count)
        by_row, by_column, widely = sample.centred().shares()
        reach = REACH * np.sqrt(variance) * max(is_shared, widely)
        variance = variance * (not is_shared)
        return replace(
            own,
            value=own.value + mean,
            variance=own.variance + Variance(variance, 0.0, variance * by_row, variance * by_column),
            shift=own.shift + Shift.up_to(reach, -reach),
        )

    return [widened(own, sample, *parts) for own, sample, parts in zip(estimates, samples, sums, strict=True)]


def with_larger_error(own: Estimate, other: Estimate) -> Estimate:
    """That of another right trace, where its value differs from ours by no more."""
    more = other.variance.total - own.variance.total
    is_so = (other.value != own.value) | np.equal(own.variance.total, 0)
    is_so &= (more > 0) & (np.square(other.value - own.value) < np.square(2 * REACH) * other.variance.total)
    return replace(own, variance=own.variance + Variance(np.where(is_so, more, 0))) if is_so.any() else own


def _least_jump(own: Estimate) -> Amount:
    size = np.abs(finite(own.value))
    return (
        0.0
        if own.rest is not None or not size.size
        else _JUMP * np.maximum(size, np.sqrt(np.square(size).mean()))
    )


def _outside(before: Estimate, after: Estimate) -> Estimate:
    """With the roundings of untraced code, which a result's values may show to have ended in 16 bits."""
    if after is before or before.rest is not None:
        return after
    working = format_of(before.format if before.format == DOUBLE else "float32")
    variance = np.square(_ROUNDINGS_OF_A_RESULT * working.unit * before.value)
    for name in ("bfloat16", "float16"):
        if (
            np.array_equal(round_to(before.value, name), before.value, equal_nan=True)
            and (before.value % 1).any()
        ):
            variance = variance + rounding_variance(before.value, FORMATS[name])
            break
    return replace(after, variance=after.variance + Variance(np.nan_to_num(variance, posinf=0)))


def with_exits(
    estimates: Sequence[Estimate],
    exits: Sequence[Step],
    retrace: Callable[[Nudge], Sequence[Array] | None],
    least: str,
) -> tuple[list[Estimate], list[Shift]]:
    """The values that left the tracer are moved by their errors, and arrays by a rounding to `least` too.

    A result that then jumps has met a choice that cannot be followed. That is no error, and comes apart.
    """
    spreads, random = spreads_of(exits), np.random.default_rng(0)
    is_double = all(own.format == DOUBLE for own in estimates)
    unit = _ROUNDINGS_OF_AN_EXIT * format_of(DOUBLE if is_double else "float32").unit
    unit = max(unit, format_of(least).unit / 2) if least else unit

    def nudge(by: Callable[[Spread], Amount], at: int, values: Array) -> Amount:
        is_known = at < len(exits) and exits[at].value.shape == values.shape
        return by(spreads[exits[at]]) if is_known else 0.0

    def noise(spread: Spread) -> Amount:
        value = np.nan_to_num(spread.value, posinf=0, neginf=0)
        own = unit * value * bool((value % 1).any())  # whole numbers may be counts
        return np.asarray(np.hypot(spread.sigma, own) * random.choice([-1.0, 1.0], value.shape))

    def end(is_outer: bool, spread: Spread) -> Amount:
        return np.where((spread.value > 0) == is_outer, spread.shift.high, spread.shift.low)

    def without_jumps(by: Callable[[Spread], Amount]) -> list[Array]:
        steady = []
        for at, values in enumerate(retrace(partial(nudge, by)) or ()):
            is_jump = np.abs(deviation := _deviation(values, estimates[at])) > limits[at]
            jumps[at] = Shift.up_to(jumps[at].low, jumps[at].high, np.where(is_jump, deviation, 0))
            steady.append(np.where(is_jump, estimates[at].value, values))
        return steady

    limits, jumps = list(map(_least_jump, estimates)), [Shift() for _ in estimates]
    runs = (without_jumps(noise) for _ in range(REPLICAS))
    has_arrays = any(step.value.size > 1 for step in exits)
    widened = with_noise(estimates, runs, is_shared=len(exits) < 16 and not has_arrays)
    for is_outer in (True, False) if any(spread.shift for spread in spreads.values()) else ():
        for at, values in enumerate(without_jumps(partial(end, is_outer))):
            shift = widened[at].shift + Shift.up_to(_deviation(values, estimates[at]))
            widened[at] = replace(widened[at], shift=shift, rest=None if shift else widened[at].rest)
    return list(map(_outside, estimates, widened)) if has_arrays else widened, jumps
