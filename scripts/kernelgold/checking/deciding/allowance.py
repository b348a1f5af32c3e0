"""A block of an output's errors, each over what a right kernel may have there."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from kernelgold.checking.criteria import Tolerance
from kernelgold.checking.expecting.records import REPEATED, rest_in, shift_of
from kernelgold.numerics.arithmetic import IEEE, Arithmetic
from kernelgold.numerics.emulation import round_ties_away
from kernelgold.numerics.estimate import DOWNWARD, UPWARD, rounding_variance
from kernelgold.numerics.formats import SINGLE, Array, Format, format_of, half_step, quantise, round_to
from kernelgold.numerics.uncertainty import Amount, Shift, is_zero

_FALSE_FAILURES = 1e-7  # the chance, per output, that a right element lies beyond the limit
_ROUNDING_SLACK = 0.25  # of the output's half step: room for what a reference leaves out
_STANDARD_ERRORS = 6.0
_MEAN_ERROR = 0.75  # of a function's largest, over arguments that vary; a Newton step's is about 2/3


def z_limit(elements: int, heavy: Amount) -> Array:
    """The limit on the largest |z|, where the share `heavy` of the variance has exponential tails."""
    surprise = math.log(max(1, elements) / _FALSE_FAILURES)
    gaussian, exponential = max(8.0, math.sqrt(2 * surprise)), max(8.0, 0.6 * surprise)
    return np.asarray(np.sqrt(gaussian**2 + (exponential**2 - gaussian**2) * heavy))


@dataclass(frozen=True)
class Storage:
    """What happens to a result after the reference's last step."""

    formats: tuple[str, ...]  # that it goes through; only the last may be quantised
    has_format: str | None = None  # the one that it has before those
    arithmetic: Arithmetic = IEEE
    limits: tuple[float, float] | None = None  # where a quantised result is clamped
    on_grid: bool = False  # it may not be kept more exactly than its quantised format

    @property
    def grid_name(self) -> str:
        """The format whose numbers a right kernel gives."""
        if format_of(self.formats[-1]).quantised:
            return self.formats[-1]
        return max(self.formats, key=lambda name: format_of(name).unit)

    @property
    def grid(self) -> Format:
        return format_of(self.grid_name)

    @property
    def ends(self) -> tuple[float, float]:
        return self.limits or (self.grid.lowest, self.grid.largest)

    def roundings(self) -> Iterator[Format]:
        """The formats that change the result, without a quantised one."""
        previous = self.has_format
        for name in self.formats[: -1 if self.grid.quantised else None]:
            if previous is None or not format_of(name).holds(format_of(previous)):
                previous = name
                yield format_of(name)

    def round(self, values: Array) -> Array:
        return reduce(round_to, self.formats, np.clip(values, *self.limits) if self.limits else values)


@dataclass(frozen=True)
class Noise:
    """What the statistical tests need of a block."""

    records: Array
    z: Array  # of the error beyond the shift
    limit: Array  # on |z|
    excess: Array  # the error beyond the output's own rounding, over what is allowed of that
    counted: Array  # the elements whose errors are random, and independent of earlier ones
    half_step: Array  # an error within it is that of the reference, correctly rounded


@dataclass(frozen=True)
class Errors:
    """A block. An element is wrong if its `ratio` is above 1.

    That is infinite for a mismatch where nothing is allowed, and for a NaN or infinity that is not excused.
    """

    rows: slice
    actual: Array
    expected: Array
    sigma: Array
    allowed: Array  # beyond the shift
    ratio: Array
    excused: Array | bool = False  # right, though no distance says so
    shift: Shift = Shift()  # noqa: RUF009
    noise: Noise | None = None
    mean_shift: Shift | None = None  # narrower, where the rows cannot all be at the shift's end

    @property
    def wrong(self) -> Array:
        return self.ratio > 1

    def ends(self, on_average: bool = False) -> tuple[Amount, Amount]:
        """How far the shift may move each element away from zero, and how far toward it."""
        if not self.shift:
            return 0.0, 0.0
        shift = self.mean_shift if on_average and self.mean_shift else self.shift
        low, high, negative = shift.low, shift.high, self.expected < 0
        return np.where(negative, -low, high), np.where(negative, high, -low)


def outright(rows: slice, actual: Array, expected: Array, wrong: Array) -> Errors:
    nothing = np.zeros_like(actual)
    return Errors(rows, actual, expected, nothing, nothing, np.where(wrong, np.inf, 0.0))


def within(tolerance: Tolerance, rows: slice, actual: Array, expected: Array, excused: Array) -> Errors:
    allowed = tolerance.atol + tolerance.rtol * np.abs(expected)
    ratio = np.where(excused | (actual == expected), 0, np.abs(actual - expected) / allowed)
    ratio[np.isnan(ratio)] = np.inf
    return Errors(rows, actual, expected, allowed, allowed, ratio, excused & (actual != expected))


def _fitted(shift: Shift, error: Array, sigma: Array, excused: Array) -> tuple[Amount, Amount]:
    """The shift's ends, with each row's t narrowed down to what the row shows."""
    if is_zero(shift.by_row):
        return shift.low, shift.high
    scale = sigma + (shift.high - shift.low)
    usable = np.isfinite(error) & (scale > 0) & np.isfinite(scale) & ~excused
    along, seen = (np.where(usable, x / scale, 0) for x in (shift.by_row, error))
    weight = np.maximum(np.square(along).sum(axis=1, keepdims=True), 1e-300)
    t = (along * seen).sum(axis=1, keepdims=True) / weight
    # The other shift can move a whole row as well.
    doubt = np.abs(along * np.where(usable, 1 - sigma / scale, 0)).sum(axis=1, keepdims=True) / weight
    doubt += _STANDARD_ERRORS / np.sqrt(weight)
    a, b = (np.clip(t + side * doubt, -1, 1) * shift.by_row for side in (-1, 1))
    return shift.low + np.minimum(a, b), shift.high + np.maximum(a, b)


def _may_be_so(storage: Storage, actual: Array, value: Array, reach: Array, flags: Array) -> Array:
    """Where an infinity, a NaN, a saturated number or a flushed one is what a right kernel can give."""
    formats, arithmetic = [format_of(name) for name in storage.formats], storage.arithmetic
    largest, excused = min(format.largest for format in formats), np.zeros(actual.shape, bool)
    if storage.grid.quantised:
        if storage.grid.is_integer:
            return np.asarray(np.isnan(value) & (actual == 0))
        if storage.limits:
            return np.asarray(np.isnan(value) & np.isnan(actual))
    elif arithmetic.flushes:
        excused = (actual == 0) & (value != 0) & (np.abs(value) - reach < max(f.tiny for f in formats))
    if np.abs(actual).max() < largest and not arithmetic.saturates:
        return excused
    up, down = value + reach > largest, value - reach < -largest
    if arithmetic.saturates:
        up, down = up | (value == np.inf), down | (value == -np.inf)
    if arithmetic.overflow != "ieee":
        clamps = np.isfinite(value) | arithmetic.saturates
        excused |= clamps & ((up & (actual == largest)) | (down & (actual == -largest)))
    up |= (value == np.inf) | (flags & UPWARD != 0)
    down |= (value == -np.inf) | (flags & DOWNWARD != 0)
    excused |= (up & (actual == np.inf)) | (down & (actual == -np.inf))
    # float8_e4m3fn has no infinity, and overflows to NaN.
    undefined = np.isnan(value) | ((up | down) if storage.formats[-1] == "float8_e4m3fn" else (up & down))
    if arithmetic.saturates:
        excused |= np.isnan(value) & (actual == 0)
    return np.asarray(excused | (np.isnan(actual) & undefined))


def _cell(storage: Storage, actual: Array) -> tuple[Array, Array]:
    """The least and the greatest number that round to each of these quantised ones."""
    grid, size, (lowest, largest) = storage.grid, np.abs(actual), storage.ends
    outward, inward = half_step(size, grid), half_step(np.nextafter(size, 0), grid)
    below, above = np.where(actual > 0, inward, outward), np.where(actual < 0, inward, outward)
    if grid.floors:
        below, above = np.zeros_like(size), size * (1 - 2.0**-52)
    return (
        np.where(actual == lowest, -np.inf, actual - below),
        np.where(actual == largest, np.inf, actual + above),
    )


def _apart_from_last(
    storage: Storage, value: Array, sigma: Array, later: list[Format]
) -> tuple[Array, list[Format]]:
    """σ without the rounding that the reference ends in, and all the roundings that it then leaves out."""
    if not storage.has_format or (format := format_of(storage.has_format)).quantised:
        return sigma, later
    earlier = np.sqrt(np.fmax(np.square(sigma) * (1 + 1e-6) - rounding_variance(value, format), 0))
    return earlier, [format, *later]


def normalised_errors(
    storage: Storage,
    rows: slice,
    actual: Array,
    records: Array,
    elements: int,
    skipped: Array | bool = False,
    tolerance: Tolerance | None = None,
) -> Errors:
    """The errors of float64 values against a reference's records, in an output of so many elements."""
    unclamped, own_sigma, grid = records["value"].copy(), records["sigma"].astype(np.float64), storage.grid
    value = np.clip(unclamped, *storage.ends) if grid.quantised else unclamped
    last, heavy = list(storage.roundings()), records["heavy"] / 255
    variance = np.square(own_sigma) + sum(rounding_variance(value, f) for f in last + [grid] * grid.quantised)
    sigma, by_row = np.sqrt(variance), shift_of(records)
    limit, shift = z_limit(elements, np.fmax(heavy * np.square(own_sigma) / variance, 0)), by_row.loose()
    allowed = limit * sigma
    reach = limit * own_sigma if grid.quantised else allowed
    reach = reach + np.maximum(shift.high, -shift.low) if shift else reach
    excused = _may_be_so(storage, actual, unclamped, reach, records["flags"]) | skipped
    if grid.floors:
        excused |= (unclamped == 0) & np.isfinite(actual)  # any scale suits a block of zeros
    if tolerance:
        if grid.quantised:  # a tolerance of one step is meant from the rounded value
            once = storage.round(value)
            value = np.where(np.abs(actual - once) < np.abs(actual - value), once, value)
        return within(tolerance, rows, actual, value, excused)

    error = actual - value
    low, high = _fitted(by_row, error, sigma, excused)
    if shift:
        error -= np.clip(error, low, high)
    z, excess = np.divide(error, sigma, out=np.zeros_like(value), where=error != 0), np.zeros_like(value)
    # A rounding moves a result by half a step at most, however many σ that is.
    earlier, last = _apart_from_last(storage, unclamped, own_sigma, last)
    before = z_limit(elements, heavy) * earlier
    size = np.abs(value) + before + np.maximum(high, -low)
    rounding, steps = sum(half_step(size, format) for format in last), half_step(value, grid)
    random = np.ones(value.shape, bool)
    if grid.quantised:
        # A result that is exact, and a number of the format, has no neighbour to go to.
        settled = (own_sigma == 0) & (quantise(value, grid) == value)
        is_whole_throughout = (
            storage.formats[0] == SINGLE and grid.is_integer and rest_in(records) is not None
        )
        if settled.any() and not is_whole_throughout:
            excused = excused | (settled & (actual == storage.round(value)) & (actual != value))
        (least, greatest), before = _cell(storage, actual), before + np.where(settled, 0, rounding)
        gap = np.fmax(np.fmax(least - (unclamped + high), (unclamped + low) - greatest), 0)
        excess, allowed = np.where(gap > 0, gap / before, 0), steps + before
        outside = (actual < storage.ends[0]) | (actual > storage.ends[1])
        excess[outside | (storage.on_grid & (quantise(actual, grid) != actual))] = np.inf
        random = (value > storage.ends[0]) & (value < storage.ends[1]) & (not grid.floors)
        z[np.isfinite(z) & ~random] = 0
    else:
        if last:
            before += _ROUNDING_SLACK * rounding
            excess = np.where(
                rounding + before < allowed, np.maximum(np.abs(error) - rounding, 0) / before, 0
            )
            allowed = np.minimum(allowed, rounding + before)
        if (exact := (own_sigma == 0) & (shift.low == shift.high)).any():
            once, right = _rounded_once(storage, actual[exact], value[exact], steps[exact])
            z[exact] = np.where(right, 0, np.inf)
            sigma[exact], allowed[exact], excess[exact], value[exact], random[exact] = 0, 0, 0, once, False
    finite = np.isfinite(z)
    ratio = np.maximum(np.abs(z) / limit, excess)
    if not (plain := finite & ~excused).all():
        z[~plain], excess[~plain], ratio[~finite], ratio[excused] = 0, 0, np.inf, 0
    excess[np.isinf(excess)] = 0  # the ratio has those
    noise = Noise(records, z, limit, excess, plain & random & (records["flags"] & REPEATED == 0), steps)
    mean_shift = replace(by_row, by_row=_MEAN_ERROR * by_row.by_row).loose() if by_row.varies else None
    return Errors(rows, actual, value, sigma, allowed, ratio, excused, shift, noise, mean_shift)


def _rounded_once(storage: Storage, actual: Array, value: Array, steps: Array) -> tuple[Array, Array]:
    """The value rounded once, and whether `actual` is that, or is kept more exactly than that."""
    once, error = storage.round(value), np.abs(actual - value)
    right = (actual == once) | ((error <= steps) & (error < np.abs(once - value)))
    if storage.arithmetic.ties_away:
        right |= np.isfinite(once) & (actual == reduce(round_ties_away, storage.formats, value))
    return once, right
