"""The tests of whether errors are as large as a right kernel's, and as unbiased."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from kernelgold.checking.deciding.axes import TILE, Axes, span
from kernelgold.checking.deciding.sums import CAP, Of, Sums
from kernelgold.checking.verdict import Test
from kernelgold.numerics.formats import Array

_RMS_SLACK, _BIAS_SLACK, _STANDARD_ERRORS = 1.25, 0.1, 6.0
_HUGE = 1e300
_SCALES = 2.0 ** np.arange(-40, 0.1, 0.125)  # the errors of scale that are tried

EXCESS = "largest error beyond the output's rounding, over its allowance"
RMS = f"RMS of z (each capped at {CAP:g})"
BIAS = f"bias of z (each capped at {CAP:g})"
_ENDS = {"away from zero": Of.OUTER, "toward zero": Of.INNER}


def test_of(name: str, value: float, limit: float, where: str = "") -> Test:
    value = min(float(value), _HUGE)
    return Test(name=name, value=value, limit=float(limit), passed=bool(value <= limit), where=where)


@dataclass(frozen=True)
class Groups:
    """A statistic and its limit, for each of some groups of elements."""

    values: Array
    limits: Array

    @property
    def failing(self) -> Array:
        return np.asarray(self.values > self.limits)

    def worst(self) -> tuple[tuple[int, ...], float, float]:
        at = np.unravel_index(np.nan_to_num(self.values / self.limits).argmax(), self.values.shape)
        return tuple(map(int, at)), float(self.values[at]), float(self.limits[at])


def _rms(count: Array, squares: Array, pairs: Array) -> Groups:
    """`pairs` counts the pairs of elements that share an error."""
    count = np.maximum(count, 1, dtype=np.float64)
    independent = np.maximum(count * count / (count + pairs), 1)
    return Groups(np.sqrt(squares / count), _RMS_SLACK * (1 + _STANDARD_ERRORS / np.sqrt(2 * independent)))


class NoiseTests:
    def __init__(self, sums: Sums, axes: Axes) -> None:
        self._sums, self._axes, self._total = sums, axes, sums.columns.sum(axis=1)
        rows, columns = sums.rows, sums.columns
        self._count = max(self._total[Of.COUNT], 1)
        shared = (
            np.square(rows[Of.ROW_ROOT], dtype=np.float64).sum() + np.square(columns[Of.COLUMN_ROOT]).sum()
        )
        self._modelled = self._count + shared  # the variance of the sum of all z
        count, squares, row_pairs, column_shares = sums.tiles
        self.tiles = _rms(count, squares, row_pairs + column_shares * np.bincount(sums.tile_of)[:, None])
        separate = () if axes.is_matrix else range(len(axes.names))
        self.along = {axis: self._along(axis) for axis in separate if axes.lengths[axis] > 1}

    def _bias(self, end: Of, scale: float = 0.0) -> tuple[float, float]:
        """The bias past one end of the shift, and its limit.

        With `scale`, what these would be if the output had that much more error of scale that way.
        """
        total, count = self._total, self._count
        capped = total[Of.OUTER_CAPPED if end is Of.OUTER else Of.INNER_CAPPED] if scale else 0.0
        mean = (total[end] + scale * total[Of.GAIN]) / count
        misses = (total[end + 1] + scale * total[Of.GAIN_MISSES]) / count
        seen = (
            np.square(sums[end] + scale * sums[Of.GAIN] - mean * sums[Of.COUNT], dtype=np.float64).sum()
            for sums in (self._sums.rows, self._sums.columns)
        )
        # Within the shift z is 0, whatever the scale.
        added = max(0.0, 1 + total[end] / max(scale * total[Of.GAIN], 1e-300)) if total[end] < 0 else 1.0
        variance = max(self._modelled, total[Of.SQUARE] + (added * scale) ** 2 * total[Of.GAIN_SQUARE], *seen)
        slack = _BIAS_SLACK * total[Of.EARLY] / count  # rounding the output to nearest needs none
        # Results that crowd between two numbers of the format have a mean error although each is correctly
        # rounded. A true bias shows both with and without those that are.
        bias = max(0.0, min(mean, misses) + capped / count)
        return bias, slack + _STANDARD_ERRORS * np.sqrt(variance) / count

    def _along(self, axis: int) -> tuple[Groups, Groups]:
        """The RMS and the bias at each place along an axis."""
        rows, length = self._sums.rows, self._axes.lengths[axis]
        place = self._axes.indices(axis, np.arange(rows.shape[1]))

        def total(values: Array) -> Array:
            return np.bincount(place, values, length)

        count = np.maximum(total(rows[Of.COUNT]), 1)
        by_column = total(rows[Of.COLUMN]) * np.bincount(place, minlength=length)  # at most
        rms = _rms(count, total(rows[Of.SQUARE]), total(np.square(rows[Of.ROW])) + by_column)
        modelled = count + total(np.square(rows[Of.ROW_ROOT])) + by_column
        bias = (
            np.maximum(*(np.minimum(total(rows[end]), total(rows[end + 1])) for end in _ENDS.values()))
            / count
        )
        seen = (
            total(np.square(rows[end] - (total(rows[end]) / count)[place] * rows[Of.COUNT]))
            for end in _ENDS.values()
        )
        variance = np.maximum(np.maximum(modelled, total(rows[Of.SQUARE])), np.minimum(*seen))
        # Wider than for the whole, since there are many, and what their columns share cannot be seen.
        limit = (
            2 * _BIAS_SLACK * total(rows[Of.EARLY]) / count
            + (_STANDARD_ERRORS + 2) * np.sqrt(variance) / count
        )
        return rms, Groups(np.maximum(bias, 0), limit)

    def tests(self) -> Iterator[Test]:
        sums, axes, rows, columns = self._sums, self._axes, self._sums.rows, self._sums.columns
        yield test_of("largest |z|", *sums.largest_z)
        yield test_of(EXCESS, sums.largest_excess, 1)
        row_pairs, column_pairs = np.square(rows[Of.ROW], dtype=np.float64), np.square(columns[Of.COLUMN])
        count, squares = self._total[[Of.COUNT, Of.SQUARE], None]
        whole = _rms(count, squares, row_pairs.sum() + column_pairs.sum())
        yield test_of(RMS, *whole.worst()[1:])
        (row,), *figures = _rms(rows[Of.COUNT], rows[Of.SQUARE], row_pairs).worst()
        yield test_of(f"row {RMS}", figures[0], figures[1], f"in {axes.rows(row, row)}")
        (column,), *figures = _rms(columns[Of.COUNT], columns[Of.SQUARE], column_pairs).worst()
        yield test_of(f"column {RMS}", figures[0], figures[1], f"in {axes.columns(column, column)}")
        (down, across), *figures = self.tiles.worst()
        row = int((sums.tile_of == down).argmax())
        corner = f"from {axes.rows(row, row)}, {axes.columns(across * TILE, across * TILE)}"
        yield test_of(f"{TILE}×{TILE} tile {RMS}", figures[0], figures[1], corner)
        for axis, statistics in self.along.items():
            for name, groups in zip((RMS, BIAS), statistics, strict=True):
                (index,), value, limit = groups.worst()
                yield test_of(
                    f"{axes.names[axis]} {name}", value, limit, f"in {span(axes.names[axis], index, index)}"
                )
        biases = [(*self._bias(end), direction) for direction, end in _ENDS.items()]
        bias, limit, direction = max(biases, key=lambda one: one[0] / one[1])
        yield test_of(BIAS, bias, limit, direction if bias else "")

    def resolutions(self) -> Array:
        """The smallest errors of scale, up and down, at which the bias test would fail."""
        return np.array([self._resolution(end) for end in _ENDS.values()])

    def _resolution(self, end: Of) -> float:
        def fails(scale: float) -> bool:
            bias, limit = self._bias(end, scale)
            return bias > limit

        first = bisect_left(range(len(_SCALES)), True, key=lambda index: fails(float(_SCALES[index])))
        return float(_SCALES[first]) if first < len(_SCALES) else np.inf
