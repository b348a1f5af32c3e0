"""One output beside what it should be, as errors in units of σ, a block of rows at a time."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import reduce
from typing import TypeVar

import numpy as np

from kernelgold.checking.criteria import Tolerance
from kernelgold.checking.references import RECORD, REPEATED
from kernelgold.numerics.estimate import DOWNWARD, UPWARD, rounding_variance
from kernelgold.numerics.formats import FORMATS, Array, FloatFormat, round_to
from kernelgold.numerics.tensors import Rows
from kernelgold.system.blocks import in_parallel, row_blocks

TILE = 16
_FALSE_FAILURES = 1e-7  # the chance, per output, that a right element lies beyond the limit
_ROUNDING_SLACK = 0.25  # of the output's half step: room for what a reference leaves out, as a fast rsqrt
Result = TypeVar("Result")


def z_limit(elements: int, heavy: Array) -> Array:
    """The limit on the largest |z|, where the share `heavy` of the variance has exponential tails."""
    surprise = math.log(max(1, elements) / _FALSE_FAILURES)
    gaussian, exponential = max(8.0, math.sqrt(2 * surprise)), max(8.0, 0.6 * surprise)
    return np.asarray(np.sqrt(gaussian**2 + (exponential**2 - gaussian**2) * heavy))


@dataclass(frozen=True)
class Noise:
    """What the statistical tests need of a block."""

    records: Array
    z: Array
    limit: Array  # on |z|
    excess: Array  # the error beyond the output's own rounding, over what is allowed of that
    counted: Array  # the elements whose errors are random, and independent of earlier ones
    nearest: Array  # those that are the reference, correctly rounded


@dataclass(frozen=True)
class Errors:
    """A block. An element is wrong if its `ratio` is above 1.

    That is infinite for a mismatch where nothing is allowed, and for a NaN or infinity that is not excused.
    """

    rows: slice
    actual: Array
    expected: Array
    sigma: Array
    allowed: Array
    ratio: Array
    noise: Noise | None = None

    @property
    def wrong(self) -> Array:
        return self.ratio > 1


@dataclass(frozen=True)
class Comparison:
    """`expected` holds a reference's records, or the values that `actual` must copy."""

    actual: Rows
    expected: Rows
    rows: int  # those after are not judged
    stored_as: tuple[str, ...] = ()  # the formats that the result goes through last
    has_format: str | None = None  # the format that it has before those
    tolerance: Tolerance | None = None
    axes: tuple[str, str] = ("row", "column")  # what reports call them

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows, self.actual.shape[1]

    @property
    def is_copy(self) -> bool:
        return self.expected.dtype != RECORD

    def expected_values(self, rows: slice) -> Array:
        return self.expected[rows] if self.is_copy else self.expected[rows]["value"]

    def map(self, work: Callable[[Errors], Result]) -> Iterator[Result]:
        """`work` on each block, in order; but not on those of a copy that are right."""

        def on_block(rows: slice) -> list[Result]:
            with np.errstate(all="ignore"):
                return [work(errors)] if (errors := self.errors(rows)) else []

        blocks = row_blocks(*self.shape, block_size=1 << (19 if self.is_copy else 17), multiple=TILE)
        for results in (in_parallel if len(blocks) > 1 else map)(on_block, blocks):
            yield from results

    def errors(self, rows: slice) -> Errors | None:
        actual, expected = self.actual[rows], self.expected[rows]
        if not self.is_copy:
            return self.against(rows, actual.astype(np.float64), expected)
        expected = expected.astype(actual.dtype, copy=False)
        bits = f"u{actual.itemsize}"
        differs = actual.view(bits) != expected.view(bits)
        if not differs.any():
            return None
        got, wanted = actual.astype(np.float64), expected.astype(np.float64)
        if self.tolerance and actual.dtype.kind not in "iub":
            return _within(self.tolerance, rows, got, wanted, ~differs)
        nothing = np.zeros_like(got)
        return Errors(rows, got, wanted, nothing, nothing, np.where(differs, np.inf, 0.0))

    def against(self, rows: slice, actual: Array, records: Array) -> Errors:
        """The errors of float64 values against a reference's records."""
        value, own_sigma = records["value"].copy(), records["sigma"].astype(np.float64)
        last, heavy = list(self._last_roundings()), records["heavy"] / 255
        variance = np.square(own_sigma) + sum(rounding_variance(value, format) for format in last)
        sigma, elements = np.sqrt(variance), math.prod(self.shape)
        limit = z_limit(elements, np.fmax(heavy * np.square(own_sigma) / variance, 0))
        allowed = limit * sigma
        excused = self._may_be_so(actual, value, allowed, records["flags"])
        if self.tolerance:
            return _within(self.tolerance, rows, actual, value, excused)

        error = np.abs(actual - value)
        z, excess = (actual - value) / sigma, np.zeros_like(value)
        if last:
            # The last rounding moves a result by half a step at most, however many σ that is.
            before = z_limit(elements, heavy) * own_sigma
            rounding = sum(half_step(np.abs(value) + before, format) for format in last)
            before += _ROUNDING_SLACK * rounding
            excess = np.where(rounding + before < allowed, np.maximum(error - rounding, 0) / before, 0)
            allowed = np.minimum(allowed, rounding + before)
        coarsest = max((FORMATS[name] for name in self.stored_as), key=lambda format: format.unit)
        nearest = error <= half_step(value, coarsest)
        if (exact := own_sigma == 0).any():
            # It must be the reference rounded once, unless it is kept more exactly than that.
            once = reduce(round_to, self.stored_as, value[exact])
            nearer = nearest[exact] & (error[exact] < np.abs(once - value[exact]))
            z[exact] = np.where((actual[exact] == once) | nearer, 0, np.inf)
            sigma[exact], allowed[exact], excess[exact], value[exact] = 0, 0, 0, once
        finite = np.isfinite(z)
        ratio = np.maximum(np.abs(z) / limit, excess)
        if not (plain := finite & ~excused).all():
            z[~plain], excess[~plain], ratio[~finite], ratio[excused] = 0, 0, np.inf, 0
        counted = plain & ~exact & (records["flags"] & REPEATED == 0)
        noise = Noise(records, z, limit, excess, counted, nearest)
        return Errors(rows, actual, value, sigma, allowed, ratio, noise)

    def _last_roundings(self) -> Iterator[FloatFormat]:
        """The formats of `stored_as` that change the result."""
        previous = self.has_format
        for name in self.stored_as:
            if previous is None or not FORMATS[name].holds(FORMATS[previous]):
                previous = name
                yield FORMATS[name]

    def _may_be_so(self, actual: Array, value: Array, allowed: Array, flags: Array) -> Array:
        """Where an infinity, a NaN or a saturated number is what a right kernel can give."""
        largest = min(FORMATS[name].largest for name in self.stored_as)
        if np.abs(actual).max() < largest:
            return np.zeros(actual.shape, bool)
        up, down = value + allowed > largest, value - allowed < -largest
        up |= value == np.inf
        down |= value == -np.inf
        excused = (up & (actual == largest)) | (down & (actual == -largest))
        up |= flags & UPWARD != 0
        down |= flags & DOWNWARD != 0
        excused |= (up & (actual == np.inf)) | (down & (actual == -np.inf))
        return np.asarray(excused | (np.isnan(actual) & (np.isnan(value) | (up & down))))


def half_step(values: Array, format: FloatFormat) -> Array:
    """The largest error of rounding float64 numbers of this size to `format`."""
    binade = (values.view(np.int64) & (0x7FF << 52)).view(np.float64)
    return np.asarray(format.unit * np.maximum(binade, format.tiny))


def _within(tolerance: Tolerance, rows: slice, actual: Array, expected: Array, excused: Array) -> Errors:
    allowed = tolerance.atol + tolerance.rtol * np.abs(expected)
    ratio = np.where(excused | (actual == expected), 0, np.abs(actual - expected) / allowed)
    return Errors(rows, actual, expected, allowed, allowed, np.where(np.isnan(ratio), np.inf, ratio))
