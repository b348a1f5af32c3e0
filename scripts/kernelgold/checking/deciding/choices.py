"""Outputs that have several right answers."""

import math
from dataclasses import dataclass

import numpy as np

from kernelgold.checking.deciding.allowance import Errors, outright, z_limit
from kernelgold.checking.deciding.comparison import Comparison
from kernelgold.checking.expecting.records import shift_of
from kernelgold.numerics.estimate import DOWNWARD, UPWARD, rounding_variance
from kernelgold.numerics.formats import Array, format_of, half_step
from kernelgold.system.blocks import row_blocks


@dataclass(frozen=True)
class Choice(Comparison):
    """No single answer is expected, so nothing but the places of its wrong elements can be diagnosed."""


@dataclass(frozen=True)
class Ruled(Choice):
    """`expected` says whether each element is right."""

    mismatches = "elements that the operator's rule rejects"

    def errors(self, rows: slice) -> Errors | None:
        if not (wrong := ~(self.expected[rows] | self.skipped(rows))).any():
            return None
        actual = self.actual[rows].astype(np.float64)
        return outright(rows, actual, np.full_like(actual, np.nan), wrong)

    def expected_values(self, rows: slice) -> Array:
        return np.ones(self.expected[rows].shape)


@dataclass(frozen=True)
class Largest(Choice):
    """`actual` holds places in the rows of `expected`, which are a reference's records."""

    sorted: bool = True
    has_format: str | None = None

    mismatches = "indices that are out of range, repeated, or behind a larger element"

    def blocks(self) -> list[slice]:
        return row_blocks(self.rows, self.expected.shape[1], block_size=1 << 17)

    def expected_values(self, rows: slice) -> Array:
        """One right answer."""
        scores = np.nan_to_num(self.expected[rows]["value"], nan=np.inf)
        return np.argsort(-scores, axis=1, kind="stable")[:, : self.shape[1]]

    def _bounds(self, records: Array) -> tuple[Array, Array]:
        """What each score can be in a right kernel. NaN counts as the largest, as it does in torch."""
        value, variance, step = records["value"].copy(), np.square(records["sigma"], dtype=np.float64), 0.0
        if self.has_format:  # that rounding is bounded
            format = format_of(self.has_format)
            step = half_step(value, format) * (variance > 0)
            variance = np.maximum(variance - rounding_variance(value, format), 0)
        # Two scores' errors add up in squares.
        reach = z_limit(math.prod(self.expected.shape), records["heavy"] / 255) * np.sqrt(variance / 2) + step
        shift, beyond = shift_of(records), np.where(np.isnan(value), np.inf, value)
        # A factor that a whole row shares leaves its order as it is.
        factor = np.where(value == 0, np.nan, shift.by_row / value)
        spread = np.fmax.reduce(factor, 1, keepdims=True) - np.fmin.reduce(factor, 1, keepdims=True)
        reach = reach + np.where(spread > 1e-6, np.abs(shift.by_row), 0)
        low, high = value + shift.low - reach, value + shift.high + reach
        low = np.where(records["flags"] & DOWNWARD, -np.inf, low)
        high = np.where(records["flags"] & UPWARD, np.inf, high)
        return np.where(np.isfinite(value), low, beyond), np.where(np.isfinite(value), high, beyond)

    def errors(self, rows: slice) -> Errors | None:
        written, (low, high) = self.actual[rows].astype(np.float64), self._bounds(self.expected[rows])
        skipped = np.broadcast_to(self.skipped(rows), written.shape)
        judged = np.where(skipped, np.nan, written)
        valid = (judged >= 0) & (judged < low.shape[1]) & (judged == np.rint(judged))
        places, each_row = np.where(valid, judged, 0).astype(np.int64), np.arange(len(low))[:, None]
        order = np.argsort(judged, axis=1, kind="stable")
        repeated = np.zeros_like(valid)
        repeated[each_row, order[:, 1:]] = np.diff(judged[each_row, order], axis=1) == 0
        counts, chosen = valid & ~repeated, np.zeros(low.shape, bool)
        chosen[np.nonzero(counts)[0], places[counts]] = True
        # A slot with no valid index could have held one of those left out; if sorted, only an earlier slot.
        free = (~counts).cumsum(axis=1) if self.sorted else (~counts).sum(axis=1, keepdims=True)
        left_out = np.sort(np.where(chosen, -np.inf, low), axis=1)
        rival = left_out[each_row, -1 - np.minimum(free, low.shape[1] - 1)]
        if self.sorted:
            later = np.where(counts, low[each_row, places], -np.inf)[:, ::-1]
            rival = np.maximum(rival, np.maximum.accumulate(later, axis=1)[:, ::-1])
        if not (wrong := (~counts | (high[each_row, places] < rival)) & ~skipped).any():
            return None
        return outright(rows, written, self.expected_values(rows).astype(np.float64), wrong)

    def any_choice_passes(self) -> bool:
        """Whether no row's allowance tells its largest score from its smallest, though they differ."""
        differ = False
        for rows in self.blocks():
            with np.errstate(all="ignore"):
                records = self.expected[rows]
                low, high = self._bounds(records)
            if (low.max(axis=1) > high.min(axis=1)).any():
                return False
            differ |= bool((records["value"].max(axis=1) > records["value"].min(axis=1)).any())
        return differ and (self.sorted or self.shape[1] < self.expected.shape[1])
