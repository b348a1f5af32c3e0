"""Estimates of sums and products that are accumulated in any order, and of largest elements."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np

from kernelgold.numerics.arithmetic import assumed
from kernelgold.numerics.estimate import (
    DOWNWARD,
    REACH,
    UPWARD,
    Estimate,
    Operand,
    as_estimate,
    clamped,
    overflow_bits,
)
from kernelgold.numerics.formats import FORMATS, Array, Format, accumulator
from kernelgold.numerics.uncertainty import Amount, Shift, Variance, is_zero

_SINGLE = FORMATS["float32"].unit
_SMALLEST_GROUP = 4  # products that a truncating unit adds at once
_MOST_PARTIALS = 16
_MOST_LOST = 0.01  # of a sum; one that would lose more in turn must be taken in parts


def drift(total: Array, squares: Array, count: Amount, unit: float, steps: Amount | None = None) -> Array:
    """Terms that are alike to the accumulator's precision round the same way at each addition.

    Their errors then grow as the number of `steps` and not as its root.
    """
    step = np.square(unit * total)
    spread = np.maximum(squares * count - total * total, 0) / np.square(np.maximum(count, 1))
    steps = np.maximum(count - 2, 0) if steps is None else steps
    return np.where(spread < step, step * np.square(steps) / 12, 0.0)


def _heavy_share(count: Amount) -> Array:
    """A few roundings have a bounded sum; from about 32 on, the tails are exponential."""
    return np.asarray(np.clip((count - 4) / 28, 0, 1))


def _order(total: Array, squares: Array, count: Amount, format: Format) -> Variance:
    floor = np.where(squares > 0, format.tiny**2, 0.0)
    order = format.unit**2 / 3 * (count * (squares / 2 + total * total / 3 + floor) + squares)
    return Variance(order, heavy=order * _heavy_share(count))


def dot_variance(
    total: Array, squares: Array, count: Amount, format: Format, drifting_steps: Amount | None = None
) -> Variance:
    """Of `count` products with this sum and this sum of squares, added in `format` in any order."""
    return _order(total, squares, count, format) + Variance(
        drift(total, squares, count, format.unit, drifting_steps)
    )


def truncation(total: Array, squares: Array, count: Amount, signs: Array) -> tuple[Variance, Shift]:
    """What a unit adds that cuts each product, and each group's sum, toward zero at float32's precision.

    `signs` is the sum of the products' signs. A cut takes half an ulp of the partial sum on average.
    """
    groups, partial_sum = count / _SMALLEST_GROUP, (np.abs(total) + np.sqrt(squares)) / 2
    wander = Variance(np.square(_SINGLE * groups) * squares / 12)
    shift = Shift.up_to(-_SINGLE * groups * total / 2) + Shift.up_to(-_SINGLE * signs * partial_sum)
    return _order(total, squares, count, FORMATS["float32"]).map(lambda part: 3 * part) + wander, shift


def _ties_away(total: Array, squares: Array, count: Amount, format: Format) -> tuple[Variance, Shift]:
    """At most every other addition is a tie, and fewer as the sum outgrows its terms.

    Each moves the way of its partial sum, whose sign need not be the total's.
    """
    wander = format.unit**2 * np.maximum(count - 2, 0) * squares / 12
    return Variance(wander), Shift.up_to(format.unit * total * np.log2(np.clip(count, 1, 16)) / 2)


def in_range(x: Estimate, squares: Array, count: Amount, format: Format) -> Estimate:
    """With what the format's range may do to the partial sums of `x`.

    One is at most (√(n·Σt²) ± total) / 2, and in an order not chosen for it far less.
    """
    magnitude = np.sqrt(squares) * np.minimum(np.sqrt(count), 2 * REACH) * (1 + REACH * format.unit)
    magnitude = np.maximum(magnitude, np.abs(x.value))
    highest, lowest = (x.value + magnitude) / 2, (x.value - magnitude) / 2
    bits, variance, shift = overflow_bits(highest, lowest, format), x.variance, x.shift
    if assumed().clamps and not is_zero(bits):
        shift += clamped(highest, lowest, format)
    if assumed().flushes and format is FORMATS["float16"]:
        # So many terms and partial sums are expected to be subnormal, and each loses less than `tiny`.
        small = np.minimum(count * format.tiny * np.sqrt(count / np.where(squares > 0, squares, 1)), count)
        lost = np.where(squares > 0, format.tiny**2 * (small / 3 + 1 / 16), 0)
        variance += Variance(lost, heavy=lost)
    return replace(x, variance=variance, shift=shift, overflow=x.overflow | bits)


def dot(a: Operand, b: Operand, format: str, partials: str | None = None) -> Estimate:
    """The matrix product `a @ b`, accumulated in `format` in any order.

    With `partials`, up to 16 parts of each sum are rounded to that format and added in it, as by split-k.
    """
    a, b, to = as_estimate(a), as_estimate(b), accumulator(format)
    a_squared, b_squared, count = np.square(a.value), np.square(b.value), a.value.shape[-1]
    total, squares = a.value @ b.value, a_squared @ b_squared
    variance, shift = dot_variance(total, squares, count, to), Shift()
    overflow: Array | int = 0
    if assumed().truncates:
        signs = np.sign(a.value).astype(np.float32) @ np.sign(b.value).astype(np.float32)
        more, shift = truncation(total, squares, count, signs)
        variance += more
    if not is_zero(a.variance.total):
        carried = a.variance.map(lambda part: np.broadcast_to(part, a.value.shape) @ b_squared)
        coherent = np.square(np.sqrt(np.broadcast_to(a.variance.by_row, a.value.shape)) @ np.abs(b.value))
        variance += replace(carried, total=carried.total + coherent, by_row=carried.total + coherent)
        overflow = overflow | _any_overflow(a, axis=-1)
    if not is_zero(b.variance.total):
        carried = b.variance.map(lambda part: a_squared @ np.broadcast_to(part, b.value.shape))
        coherent = np.square(np.abs(a.value) @ np.sqrt(np.broadcast_to(b.variance.by_column, b.value.shape)))
        variance += replace(carried, total=carried.total + coherent, by_column=carried.total + coherent)
        overflow = overflow | _any_overflow(b, axis=-2)
    if a.shift:
        noise, moved = _shift_of_product(a.value, a.shift, b.value, np.matmul)
        variance, shift = variance + Variance(noise, by_row=noise), shift + moved
        if not is_zero(a.shift.by_row):
            shift += Shift(
                by_row=np.broadcast_to(a.shift.by_row, a.value.shape) @ b.value, varies=a.shift.varies
            )
    if b.shift:
        noise, moved = _shift_of_product(
            _turned(b.value),
            b.shift.loose().map(lambda part: _turned(np.broadcast_to(part, b.value.shape))),
            _turned(a.value),
            lambda right, left: _turned(left) @ _turned(right),
        )
        variance, shift = variance + Variance(noise, by_column=noise), shift + moved
    product = in_range(Estimate(total, variance, overflow, format, shift), squares, count, to)
    if partials is None or accumulator(partials).holds(to):
        return product
    ways = min(count, _MOST_PARTIALS)
    # The parts' squares add up to those of the products, and to what their common mean brings.
    return _sum(product, squares + total * total / ways, np.where(squares > 0, ways, 0.0), partials)


def _turned(x: Array) -> Array:
    return x.swapaxes(-1, -2) if x.ndim > 1 else x


def _shift_of_product(
    left: Array, shift: Shift, right: Array, multiply: Callable[[Array, Array], Array]
) -> tuple[Amount, Shift]:
    """The variance and the shift of a product whose left side is shifted.

    Its elements may move all alike, all in proportion, or each on its own; not each to suit `right`.
    """
    low, high = (np.broadcast_to(end, left.shape) for end in (shift.low, shift.high))
    moving = np.flatnonzero((low != high).reshape(-1, left.shape[-1]).any(axis=0))
    if not moving.size:
        return 0.0, Shift()
    low, high, right = low[..., moving], high[..., moving], right.take(moving, axis=max(0, right.ndim - 2))
    middle, radius = multiply((high + low) / 2, right), (high - low) / 2
    alike, in_proportion = (multiply(x, right) for x in (radius, np.copysign(radius, left[..., moving])))
    reach = np.maximum(np.abs(alike), np.abs(in_proportion))
    return multiply(np.square(radius), np.square(right)), Shift.up_to(middle - reach, middle + reach)


def _any_overflow(x: Estimate, axis: int) -> Array | int:
    if is_zero(x.overflow):
        return 0
    anywhere = np.broadcast_to(x.overflow, x.value.shape).any(axis, keepdims=True)
    return np.asarray(anywhere * np.uint8(UPWARD | DOWNWARD))


def _sum(sum_of: Estimate, squares: Array, count: Array, format: str) -> Estimate:
    """Add the roundings of a sum in any order to `sum_of`, which carries the errors of its terms."""
    total, to = sum_of.value, accumulator(format)
    own = to.unit**2 / 3 * (squares + count * to.tiny**2)
    # The partial sums' squares, added up and averaged over all orders.
    a, b = count * (count + 1) / 2 - 1, (count + 1) / 3
    partials = np.where(count > 1, (a / np.maximum(count, 1) - b) * squares + b * total * total, 0.0)
    order = to.unit**2 / 3 * partials
    variance = Variance(own + order + drift(total, squares, count, to.unit), order * _heavy_share(count))
    shift = sum_of.shift
    if assumed().ties_away:
        wander, outward = _ties_away(total, squares, count, to)
        variance, shift = variance + wander, shift + outward
    return in_range(
        Estimate(total, sum_of.variance + variance, sum_of.overflow, format, shift), squares, count, to
    )


def _swamped(total: Array, squares: Array, count: Array, format: Format) -> Array:
    """What a sum of terms with one sign may lose, once half its ulp is near the size of a term."""
    nearness, one_sign = count * format.unit, np.square(total) / np.where(squares > 0, count * squares, 1)
    return np.where(nearness > 1 / 8, total * np.minimum(one_sign * np.square(nearness) / 8, 0.5), 0)


def summed(terms: Iterable[Operand], format: str) -> Estimate:
    """The elementwise sum of `terms`, each rounded to `format` and added in it in any order."""
    total = Estimate(np.zeros(()))
    squares, count = np.zeros(()), np.zeros((), np.int32)
    for term in map(as_estimate, terms):
        total += term
        squares = squares + np.square(term.value)
        count = count + (term.value != 0)
    steps = count.astype(np.float64)
    lost = _swamped(total.value, squares, steps, accumulator(format))
    return _sum(replace(total, shift=total.shift + Shift.up_to(-lost)), squares, steps, format)


def row_sum(x: Operand, format: str) -> Estimate:
    """`summed` over the last axis, which stays, with length 1."""
    x = as_estimate(x)

    def across(part: Amount) -> Array:
        return np.asarray(np.broadcast_to(part, x.value.shape).sum(-1, keepdims=True, dtype=np.float64))

    variance = x.variance.map(across) + Variance(np.square(across(np.sqrt(x.variance.by_row))))
    value, squares = across(x.value), across(np.square(x.value))
    # Terms below half an ulp of the partial sum are lost, and so all err the same way if they have one sign.
    partial_sum = np.maximum(np.abs(value), np.sqrt(squares))
    lost = across(np.where(np.abs(x.value) < accumulator(format).unit * partial_sum, x.value, 0))
    shift = x.shift.map(across) + Shift.up_to(
        -np.clip(lost, -_MOST_LOST * partial_sum, _MOST_LOST * partial_sum)
    )
    total = Estimate(value, variance, _any_overflow(x, axis=-1), shift=shift)
    return _sum(total, squares, across(x.value != 0), format)


def abs_max(x: Operand, block: int | None = None) -> Estimate:
    """The largest size among each `block` elements along the last axis, or among all of them."""
    x = as_estimate(x)
    size, columns, shift = np.abs(x.value), x.value.shape[-1], x.shift.loose()
    width = block or columns

    def largest(part: Amount) -> Array:
        return np.maximum.reduceat(np.broadcast_to(part, size.shape), range(0, columns, width), axis=-1)

    value, sigma = largest(size), np.sqrt(x.variance.total)
    behind = np.repeat(value, width, axis=-1)[..., :columns] - size
    # Any element that its error could make the largest brings its variance.
    variance = largest(np.where(behind <= REACH * sigma, x.variance.total, 0))
    inward, outward = (
        np.where(x.value < 0, -a, b) for a, b in ((shift.high, shift.low), (shift.low, shift.high))
    )
    moved = Shift.up_to(largest(size + inward) - value, largest(size + outward) - value)
    overflow = 0 if is_zero(x.overflow) else (largest(x.overflow) != 0) * np.uint8(UPWARD)
    return Estimate(value, Variance(variance), overflow, x.format, moved)
