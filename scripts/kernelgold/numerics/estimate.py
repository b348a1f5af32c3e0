"""A float64 result together with the error that a right kernel has in it.

Variances are carried to first order, and the errors of two operands are taken to be independent.

u is 2⁻¹¹ for float16, 2⁻⁸ for bfloat16 and 2⁻²⁴ for float32. For float64 it is 2⁻⁴⁸, since the reference
has errors of its own. With terms t, each step adds this variance:

- rounding x: (u·max(|x|, smallest normal))² / 3
- a dot product of k terms, in any order: u²/3 · (k·(Σt²/2 + ref²/3) + Σt²); split-k adds a sum of 16 terms
- n terms, each rounded and added: Σvar(t) + u²/3 · ((A/n - B)·Σt² + B·ref²), with A = n(n+1)/2 - 1 and B =
  (n+1)/3. These are the partial sums' squares, averaged over all orders
- equal terms: (u·ref·(n - 2))² / 12 more, since every addition rounds the same way

These are shifts, with S a partial sum:

- n terms of one sign, where n·u > 1/8: (n·u)² / 8 of the sum toward zero, times ref² / (n·Σt²), and at most
  half
- terms of a row's sum below half an ulp of S: they are lost, up to 1% of the whole
- flushed subnormals, clamping, and a function's declared error: what the value loses
- a truncating accumulator: u·k·ref / 8 toward zero and u·|S|·Σsign(t), with three times the variance more
- ties away: u·ref·log₂(n) / 2 outward, and at most 2u·ref

A shift goes through an elementwise step by evaluating both its ends. In a product, shifted elements may
move all alike, in proportion or by chance, but not each to suit the other operand. A function of one number
for each row, as a norm's rsqrt is, moves that row together; the check fits that one factor.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from dataclasses import dataclass, replace
from dataclasses import field as default
from functools import partial
from typing import Any, TypeAlias, cast

import numpy as np

from kernelgold.numerics.arithmetic import FUNCTIONS, ULP, accuracy_of, assumed, is_left_out
from kernelgold.numerics.formats import FORMATS, MX, Array, Format, format_of, mx_scales, rest_of
from kernelgold.numerics.uncertainty import Amount, Shift, Variance, is_zero
from kernelgold.system.errors import Refusal, unknown

# Bits of Estimate.overflow. With both, infinities may have met, so NaN is right too.
UPWARD, DOWNWARD = 1, 2
REACH = 8.0  # a value this many σ from a format's largest number may overflow
_SAME_UNIT = {"exp2": "exp", "log2": "log", "expit": "sigmoid", "sqrt": "rsqrt"}


@dataclass(frozen=True)
class Estimate:
    """`Estimate(array)` is exact. Arithmetic on estimates adds no rounding: say where with `rounded`."""

    value: Array
    variance: Variance = default(default_factory=Variance)
    overflow: Array | int = 0
    format: str | None = None  # the kernel's value is a number of this format
    shift: Shift = default(default_factory=Shift)
    is_sum: bool = False  # which often lies just between two numbers of its terms' format
    by_constant: float = 0.0  # the relative error that float32 has in a constant that it was just scaled by
    rest: Array | None = None  # of an exact integer, what `value` cannot hold

    __array_ufunc__ = None  # makes `array * estimate` come here

    def __post_init__(self) -> None:
        stored = np.asarray(self.value)
        object.__setattr__(self, "value", stored.astype(np.float64, copy=False))
        if stored.dtype.kind in "iu":
            object.__setattr__(self, "rest", rest_of(stored))
        if assumed().flushes and (format := FORMATS.get(stored.dtype.name)):
            object.__setattr__(self, "shift", self.shift + _flushed(self.value, 0.0, format))

    def apply(
        self,
        function: Callable[[Array], Array],
        slope: Callable[[Array], Array],
        *,
        ulps: float = 0,
        absolute: float = 0,
        name: str | None = None,
    ) -> Estimate:
        """An elementwise function, given with its derivative.

        Any right kernel's may be off by `ulps` of float32 and `absolute`. A kernel can declare a larger
        error under the function's `name`, which NumPy's functions have by themselves.
        """
        if name is not None and name not in FUNCTIONS:
            raise Refusal(unknown("function", name, FUNCTIONS))
        if not min(ulps, absolute) >= 0:
            raise Refusal("a function's `ulps` and `absolute` error must be at least 0")
        own = getattr(function, "__name__", "")
        if is_left_out(unit := name or _SAME_UNIT.get(own, own)):
            return self
        return _approximate(_derived(function, (self, slope(self.value))), unit, ulps, absolute)

    def exact_where(self, mask: Array) -> Estimate:
        """Claim that nothing is rounded for these elements, so that they are compared at zero tolerance."""

        def clear(part: Amount) -> Amount:
            return np.where(mask, 0.0, part)

        return replace(self, variance=self.variance.map(clear), shift=self.shift.map(clear))

    def __add__(self, other: Operand) -> Estimate:
        return replace(_derived(np.add, (self, 1.0), (as_estimate(other), 1.0)), is_sum=True)

    def __mul__(self, other: Operand) -> Estimate:
        other = as_estimate(other)
        product = _derived(np.multiply, (self, other.value), (other, self.value))
        return product if other.value.ndim else replace(product, by_constant=_single_error(other.value))

    def __pow__(self, power: float) -> Estimate:
        unit = "rsqrt" if abs(power) == 0.5 else "reciprocal" if power == -1 else None
        return self.apply(lambda x: x**power, lambda x: power * x ** (power - 1), name=unit)

    def __neg__(self) -> Estimate:
        return self * -1.0

    def __sub__(self, other: Operand) -> Estimate:
        return self + -as_estimate(other)

    def __rsub__(self, other: Operand) -> Estimate:
        return -self + other

    def __truediv__(self, other: Operand) -> Estimate:
        other = as_estimate(other)
        slope = -self.value / other.value / other.value
        quotient = _derived(np.divide, (self, 1 / other.value), (other, slope))
        if other.value.ndim:
            return _approximate(quotient, "reciprocal", argument=other.value)
        return replace(quotient, by_constant=_single_error(1 / other.value) + _single_error(other.value))

    def __rtruediv__(self, other: Operand) -> Estimate:
        return as_estimate(other) / self

    __radd__ = __add__
    __rmul__ = __mul__


Operand: TypeAlias = Estimate | Array | float


def as_estimate(operand: Operand) -> Estimate:
    return operand if isinstance(operand, Estimate) else Estimate(np.asarray(operand))


def _single_error(constant: Array) -> float:
    with np.errstate(all="ignore"):
        return float(np.nan_to_num(np.abs(constant.astype(np.float32) / constant - 1), posinf=0))


def _derived(function: Callable[..., Array], *operands: tuple[Estimate, Amount]) -> Estimate:
    """The estimate of `function` of these operands, each given with the derivative by it."""
    arguments = [operand.value for operand, _ in operands]
    value = np.asarray(function(*arguments), np.float64)
    variance, shift, overflow = Variance(), Shift(), np.zeros((), np.uint8)

    def moved(index: int, by: Amount) -> Amount:
        return function(*arguments[:index], arguments[index] + by, *arguments[index + 1 :]) - value

    for index, (operand, slope) in enumerate(operands):
        if not is_zero(operand.variance.total):
            variance += _broadcast(operand, value.shape).map(partial(_scaled, slope=slope))
        if operand.shift:
            shift += _carried(operand.shift, partial(moved, index))
        if not is_zero(operand.overflow):
            bits = np.asarray(operand.overflow, np.uint8)
            swapped, either = (bits >> 1) | ((bits & 1) << 1), np.where(bits, UPWARD | DOWNWARD, 0)
            carried = np.select([np.greater(slope, 0), np.less(slope, 0)], [bits, swapped], either)
            overflow = overflow | carried.astype(np.uint8)
    return Estimate(value, variance, np.asarray(overflow), shift=shift)


def _carried(shift: Shift, moved: Callable[[Amount], Amount]) -> Shift:
    """A shift can be as large as its value, so the function is evaluated at its ends."""
    carried = Shift.up_to(*(moved(end) for end in (shift.low, shift.high) if not is_zero(end)))
    if is_zero(shift.by_row):
        return carried
    up, down = (np.nan_to_num(moved(sign * shift.by_row), posinf=0, neginf=0) for sign in (1, -1))
    return Shift(by_row=(up - down) / 2, varies=shift.varies) + Shift.up_to((up + down) / 2) + carried


def _approximate(
    result: Estimate, function: str, ulps: float = 0, absolute: float = 0, argument: Array | None = None
) -> Estimate:
    """With the error of `function`. If its argument is one number for each row, so is its error."""
    if function in FUNCTIONS:
        declared = accuracy_of(function)
        ulps, absolute = max(ulps, declared.ulps), max(absolute, declared.absolute)
    if not (ulps or absolute):
        return result
    value = np.nan_to_num(result.value, posinf=0, neginf=0)
    # A quotient is a product with the divisor's reciprocal.
    error = ulps * ULP * value + absolute * (np.copysign(1, value) if argument is None else value * argument)
    if (deciding := value if argument is None else argument).shape[-1:] not in ((), (1,)):
        return replace(result, shift=result.shift + Shift.up_to(error, -error))
    # The error repeats from binade to binade, so only the digits count.
    phases = np.exp(2j * np.pi * np.log2(np.abs(deciding[deciding != 0])))
    varies = phases.size >= 16 and bool(np.abs(phases.mean()) < 0.5)
    return replace(result, shift=result.shift + Shift(by_row=error, varies=varies))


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


def rounding_variance(value: Array, format: Format) -> Array:
    return np.asarray(np.square(format.unit * np.maximum(np.abs(value), format.tiny)) / 3)


def overflow_bits(highest: Array, lowest: Array, format: Format) -> Array | int:
    """Which infinities a number may become that can lie anywhere between these two."""
    up, down = highest > format.largest, lowest < -format.largest
    return (up * np.uint8(UPWARD)) | (down * np.uint8(DOWNWARD)) if up.any() or down.any() else 0


def clamped(highest: Array, lowest: Array, format: Format) -> Shift:
    """What a number that can lie anywhere between these two loses by being held to the format's range."""
    return Shift.up_to(np.minimum(format.largest - highest, 0), np.maximum(format.lowest - lowest, 0))


def _flushed(value: Array, reach: Amount, format: Format) -> Shift:
    small = np.abs(value) - reach < format.tiny
    return Shift.up_to(np.where(small, -value, 0)) if small.any() else Shift()


class Markable(ABC):
    """An array inside a plain formula."""

    @abstractmethod
    def marked(self, format: str) -> Any: ...


# While a plain formula runs on plain arrays. A mark then changes nothing.
IS_UNTRACED = ContextVar("untraced", default=False)


def rounded(x: Operand, format: str) -> Estimate:
    """`x` rounded once to `format`. A quantised format clamps it too."""
    if isinstance(x, Markable):
        return cast(Estimate, x.marked(format))
    if IS_UNTRACED.get():
        return cast(Estimate, x)
    x, to, arithmetic = as_estimate(x), format_of(format), assumed()
    if x.format and (x.format == format or (not to.quantised and to.holds(format_of(x.format)))):
        return x
    if to.floors:
        raise Refusal(f"{format} can only be an output's format")
    scales = mx_scales(np.atleast_1d(x.value), format).reshape(x.value.shape) if format in MX else 1.0
    value = x.value / scales if format in MX else x.value
    reach, shift, overflow = REACH * np.sqrt(x.variance.total), x.shift, x.overflow
    variance = np.where((value == 0) & (reach == 0), 0.0, rounding_variance(value, to) * np.square(scales))
    if x.by_constant:
        shift += Shift.up_to(x.by_constant * x.value, -x.by_constant * x.value)
    if to.quantised or arithmetic.clamps:
        shift += clamped(value, value, to).map(partial(np.multiply, scales))
    if not to.quantised:
        overflow = overflow | overflow_bits(value + reach, value - reach, to)
        if arithmetic.flushes:
            shift += _flushed(value, reach, to)
        if arithmetic.ties_away and x.is_sum:
            shift += Shift.up_to(to.unit / 2 * value)  # at most every other sum is a tie
    return Estimate(
        x.value, x.variance + Variance(variance), overflow, None if format in MX else format, shift
    )


def rearranged(move: Callable[..., Array], *estimates: Estimate) -> Estimate:
    """`move` of the values, with their errors. It may index, join, reshape and pad with zeros, and must keep
    the last axis last if errors are shared along it."""

    def moved(parts: Iterable[Any]) -> Any:
        own = list(parts)
        if all(map(is_zero, own)):
            return own[0]
        return move(*(np.broadcast_to(part, x.value.shape) for part, x in zip(own, estimates, strict=True)))

    variance = Variance(*map(moved, zip(*(vars(x.variance).values() for x in estimates), strict=True)))
    shifts = [x.shift for x in estimates]
    ends = (moved(getattr(shift, name) for shift in shifts) for name in ("low", "high", "by_row"))
    formats = {x.format for x in estimates}
    return Estimate(
        move(*(x.value for x in estimates)),
        variance,
        np.asarray(moved(x.overflow for x in estimates), np.uint8),
        formats.pop() if len(formats) == 1 else None,
        Shift(next(ends), next(ends), next(ends), all(shift.varies for shift in shifts)),
        rest=None if any(x.rest is None for x in estimates) else move(*(x.rest for x in estimates)),
    )
