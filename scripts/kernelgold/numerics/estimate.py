"""A float64 result together with the variance of the error that a right kernel has in it.

Variances are carried to first order, and the errors of two operands are taken to be independent.
docs/verdict.md derives the formulas.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from dataclasses import field as default
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from kernelgold.numerics.formats import FORMATS, Array, FloatFormat

Amount: TypeAlias = Array | float

# Bits of Estimate.overflow. With both, infinities may have met, so NaN is right too.
UPWARD, DOWNWARD = 1, 2
_REACH = 8.0  # a value this many σ from a format's largest number may overflow


@dataclass(frozen=True)
class Variance:
    """The total, and the parts of it that the tests must know about."""

    total: Amount = 0.0
    heavy: Amount = 0.0  # depends on the order of a long sum, which gives exponential tails
    by_row: Amount = 0.0  # one error feeds the whole row
    by_column: Amount = 0.0

    def map(self, change: Callable[[Any], Amount]) -> Variance:
        """Apply a linear `change` to every part."""
        parts = (self.total, self.heavy, self.by_row, self.by_column)
        return Variance(*(part if _is_zero(part) else change(part) for part in parts))

    def __add__(self, other: Variance) -> Variance:
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return Variance(*(b if _is_zero(a) else a if _is_zero(b) else a + b for a, b in pairs))


def _is_zero(amount: Any) -> bool:
    return np.ndim(amount) == 0 and amount == 0


@dataclass(frozen=True)
class Estimate:
    """`Estimate(array)` is exact. Arithmetic on estimates adds no rounding: say where with `rounded`."""

    value: Array
    variance: Variance = default(default_factory=Variance)
    overflow: Array | int = 0
    format: str | None = None  # the kernel's value is a number of this format

    __array_ufunc__ = None  # makes `array * estimate` come here

    def __post_init__(self) -> None:
        object.__setattr__(self, "value", np.asarray(self.value, np.float64))

    def apply(self, function: Callable[[Array], Array], slope: Callable[[Array], Array]) -> Estimate:
        """An elementwise function, given with its derivative."""
        return _linear(function(self.value), (self, slope(self.value)))

    def exact_where(self, mask: Array) -> Estimate:
        """Claim that nothing is rounded for these elements, so that they are compared at zero tolerance."""
        return replace(self, variance=self.variance.map(lambda part: np.where(mask, 0.0, part)))

    def __add__(self, other: Operand) -> Estimate:
        other = _estimate(other)
        return _linear(self.value + other.value, (self, 1.0), (other, 1.0))

    def __mul__(self, other: Operand) -> Estimate:
        other = _estimate(other)
        return _linear(self.value * other.value, (self, other.value), (other, self.value))

    def __pow__(self, power: float) -> Estimate:
        return self.apply(lambda x: x**power, lambda x: power * x ** (power - 1))

    def __neg__(self) -> Estimate:
        return self * -1.0

    def __sub__(self, other: Operand) -> Estimate:
        return self + -_estimate(other)

    def __rsub__(self, other: Operand) -> Estimate:
        return -self + other

    def __truediv__(self, other: Operand) -> Estimate:
        other = _estimate(other)
        quotient = self.value / other.value
        return _linear(quotient, (self, 1 / other.value), (other, -quotient / other.value))

    def __rtruediv__(self, other: Operand) -> Estimate:
        return _estimate(other) / self

    __radd__ = __add__
    __rmul__ = __mul__


Operand: TypeAlias = Estimate | Array | float


def _estimate(operand: Operand) -> Estimate:
    return operand if isinstance(operand, Estimate) else Estimate(np.asarray(operand))


def _linear(value: Array, *operands: tuple[Estimate, Amount]) -> Estimate:
    """The estimate of `value`, given each operand and the derivative by it."""
    variance, overflow = Variance(), np.zeros((), np.uint8)
    for operand, slope in operands:
        if not _is_zero(operand.variance.total):
            variance += _broadcast(operand, value.shape).map(partial(_scaled, slope=slope))
        if not _is_zero(operand.overflow):
            bits = np.asarray(operand.overflow, np.uint8)
            swapped, either = (bits >> 1) | ((bits & 1) << 1), np.where(bits, UPWARD | DOWNWARD, 0)
            carried = np.select([np.greater(slope, 0), np.less(slope, 0)], [bits, swapped], either)
            overflow = overflow | carried.astype(np.uint8)
    return Estimate(value, variance, np.asarray(overflow))


def _scaled(variance: Amount, slope: Amount) -> Amount:
    """What has no error gets none, even from an infinite slope."""
    squared = np.square(slope)
    return np.asarray(variance * (squared if np.isfinite(squared).all() else np.where(variance, squared, 0)))


def _broadcast(operand: Estimate, shape: tuple[int, ...]) -> Variance:
    """An operand that is repeated along an axis brings one error to many elements."""
    variance, own = operand.variance, operand.value.shape
    columns, own_columns = (shape or (1,))[-1], (own or (1,))[-1]
    if own_columns < columns:
        variance = replace(variance, by_row=variance.total)
    if np.prod(own[:-1]) < np.prod(shape[:-1]):
        variance = replace(variance, by_column=variance.total)
    return variance


def rounding_variance(value: Array, format: FloatFormat) -> Array:
    return np.asarray(np.square(format.unit * np.maximum(np.abs(value), format.tiny)) / 3)


def overflow_bits(highest: Array, lowest: Array, format: FloatFormat) -> Array | int:
    """Which infinities a number may become that can lie anywhere between these two."""
    up, down = highest > format.largest, lowest < -format.largest
    return (up * np.uint8(UPWARD)) | (down * np.uint8(DOWNWARD)) if up.any() or down.any() else 0


def rounded(x: Operand, format: str) -> Estimate:
    """`x` rounded once to `format`."""
    x, to = _estimate(x), FORMATS[format]
    if x.format and to.holds(FORMATS[x.format]):
        return x
    reach = _REACH * np.sqrt(x.variance.total)
    variance = np.where((x.value == 0) & (reach == 0), 0.0, rounding_variance(x.value, to))
    overflow = x.overflow | overflow_bits(x.value + reach, x.value - reach, to)
    return Estimate(x.value, x.variance + Variance(variance), overflow, format)


def _drift(total: Array, squares: Array, count: Amount, unit: float) -> Array:
    """Terms that are alike to the accumulator's precision round the same way at each addition.

    Their errors then grow as the count and not as its root.
    """
    step = np.square(unit * total)
    spread = np.maximum(squares * count - total * total, 0) / np.square(np.maximum(count, 1))
    return np.where(spread < step, step * np.square(np.maximum(count - 2, 0)) / 12, 0.0)


def _heavy_share(count: Amount) -> Array:
    """A few roundings have a bounded sum; from about 32 on, the tails are exponential."""
    return np.asarray(np.clip((count - 4) / 28, 0, 1))


def dot_variance(total: Array, squares: Array, count: Amount, format: FloatFormat) -> Variance:
    """Of `count` products with this sum and this sum of squares, added in `format` in any order."""
    floor = np.where(squares > 0, format.tiny**2, 0.0)
    order = format.unit**2 / 3 * (count * (squares / 2 + total * total / 3 + floor) + squares)
    return Variance(order + _drift(total, squares, count, format.unit), heavy=order * _heavy_share(count))


def _partial_sum_overflow(total: Array, squares: Array, count: Amount, format: FloatFormat) -> Array | int:
    """A partial sum is at most (√(n·Σt²) ± total) / 2, and in an order not chosen for it far less."""
    magnitude = np.sqrt(squares) * np.minimum(np.sqrt(count), 2 * _REACH) * (1 + _REACH * format.unit)
    magnitude = np.maximum(magnitude, np.abs(total))
    return overflow_bits((total + magnitude) / 2, (total - magnitude) / 2, format)


def dot(a: Operand, b: Operand, format: str) -> Estimate:
    """The matrix product `a @ b`, accumulated in `format` in any order."""
    a, b, to = _estimate(a), _estimate(b), FORMATS[format]
    a_squared, b_squared, count = np.square(a.value), np.square(b.value), a.value.shape[-1]
    total, squares = a.value @ b.value, a_squared @ b_squared
    variance = dot_variance(total, squares, count, to)
    overflow = _partial_sum_overflow(total, squares, count, to)
    if not _is_zero(a.variance.total):
        carried = a.variance.map(lambda part: np.broadcast_to(part, a.value.shape) @ b_squared)
        coherent = np.square(np.sqrt(np.broadcast_to(a.variance.by_row, a.value.shape)) @ np.abs(b.value))
        variance += replace(carried, total=carried.total + coherent, by_row=carried.total + coherent)
        overflow = overflow | _any_overflow(a, axis=-1)
    if not _is_zero(b.variance.total):
        carried = b.variance.map(lambda part: a_squared @ np.broadcast_to(part, b.value.shape))
        coherent = np.square(np.abs(a.value) @ np.sqrt(np.broadcast_to(b.variance.by_column, b.value.shape)))
        variance += replace(carried, total=carried.total + coherent, by_column=carried.total + coherent)
        overflow = overflow | _any_overflow(b, axis=-2)
    return Estimate(total, variance, overflow, format)


def _any_overflow(x: Estimate, axis: int) -> Array | int:
    if _is_zero(x.overflow):
        return 0
    anywhere = np.broadcast_to(x.overflow, x.value.shape).any(axis, keepdims=True)
    return np.asarray(anywhere * np.uint8(UPWARD | DOWNWARD))


def _sum(sum_of: Estimate, squares: Array, count: Array, format: str) -> Estimate:
    """Add the roundings of a sum in any order to `sum_of`, which carries the errors of its terms."""
    total, to = sum_of.value, FORMATS[format]
    own = to.unit**2 / 3 * (squares + count * to.tiny**2)
    # The partial sums' squares, added up and averaged over all orders.
    a, b = count * (count + 1) / 2 - 1, (count + 1) / 3
    partials = np.where(count > 1, (a / np.maximum(count, 1) - b) * squares + b * total * total, 0.0)
    order = to.unit**2 / 3 * partials
    variance = Variance(own + order + _drift(total, squares, count, to.unit), order * _heavy_share(count))
    overflow = sum_of.overflow | _partial_sum_overflow(total, squares, count, to)
    return Estimate(total, sum_of.variance + variance, overflow, format)


def summed(terms: Iterable[Operand], format: str) -> Estimate:
    """The elementwise sum of `terms`, each rounded to `format` and added in it in any order."""
    total = Estimate(np.zeros(()))
    squares, count = np.zeros(()), np.zeros((), np.int32)
    for term in map(_estimate, terms):
        total += term
        squares = squares + np.square(term.value)
        count = count + (term.value != 0)
    return _sum(total, squares, count.astype(np.float64), format)


def row_sum(x: Operand, format: str) -> Estimate:
    """`summed` over the last axis, which stays, with length 1."""
    x = _estimate(x)

    def across(part: Amount) -> Array:
        return np.asarray(np.broadcast_to(part, x.value.shape).sum(-1, keepdims=True, dtype=np.float64))

    coherent = np.square(across(np.sqrt(x.variance.by_row)))
    total = Estimate(across(x.value), x.variance.map(across) + Variance(coherent), _any_overflow(x, axis=-1))
    return _sum(total, across(np.square(x.value)), across(x.value != 0), format)
