"""The tests of docs/verdict.md, from one pass over a comparison."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from kernelgold.checking.comparison import TILE, Comparison, Errors, Noise
from kernelgold.checking.verdict import Test
from kernelgold.numerics.formats import Array

_CAP = 5.0  # outliers are the largest z's business; capped, they cannot sway a small group's RMS
_RMS_SLACK, _BIAS_SLACK, _STANDARD_ERRORS = 1.25, 0.1, 6.0
_HUGE = 1e300
_NO_TILES = np.empty((0, 2), int)

NOT_FINITE = "NaN or infinity"
INEXACT = "inexact where nothing is rounded"
EXCESS = "largest error beyond the output's rounding, over its allowance"
RMS = f"RMS of z (each capped at {_CAP:g})"
BIAS = f"bias of z (each capped at {_CAP:g})"


@dataclass(frozen=True)
class Worst:
    """The element furthest beyond, or nearest to, its limit."""

    ratio: float
    row: int
    column: int
    actual: float
    expected: float
    allowed: float


@dataclass(frozen=True)
class Measurement:
    tests: list[Test]
    wrong: int
    worst: Worst | None
    failing_tiles: Array  # [n, 2], in tiles

    @property
    def passed(self) -> bool:
        return all(test["passed"] for test in self.tests)

    @property
    def score(self) -> float | None:
        """None where there is nothing to divide by: an exact comparison, or one that fails outright."""
        if any(not test["limit"] and not test["passed"] for test in self.tests):
            return None
        return max((test["value"] / test["limit"] for test in self.tests if test["limit"]), default=None)

    def failed(self, name: str) -> bool:
        return any(test["name"] == name and not test["passed"] for test in self.tests)


@dataclass(frozen=True)
class _Sums:
    """For each group of elements: rows, columns or tiles. `pairs` counts pairs that share an error."""

    count: Array
    squares: Array
    pairs: Array

    def rms_and_limit(self) -> tuple[Array, Array]:
        count = np.maximum(self.count, 1)
        independent = np.maximum(count * count / (count + self.pairs), 1)
        return np.sqrt(self.squares / count), _RMS_SLACK * (1 + _STANDARD_ERRORS / np.sqrt(2 * independent))


@dataclass(frozen=True)
class _Counts:
    wrong: int
    not_finite: int
    inexact: int
    worst: Worst
    largest: float  # among the finite ratios


@dataclass(frozen=True)
class _Spread:
    largest_z: tuple[float, float]  # and its limit
    largest_excess: float
    by_row: Array  # each plane's sum along each row
    tiles: _Sums


# 1 for a counted element; z²; z·sign(reference), and the same with correctly rounded elements as 0;
# the share of σ that arises before the output's own rounding; the share of the variance that the row has
# in common, and its root; the same for the column.
_COUNT, _SQUARE, _OUTWARD, _OUTWARD_MISSES, _INNER, _ROW, _ROW_ROOT, _COLUMN, _COLUMN_ROOT = _PLANES = range(
    9
)


def _tile_sums(values: Array, axis: int) -> Array:
    return np.asarray(np.add.reduceat(values, range(0, values.shape[axis], TILE), axis))


def _counts(errors: Errors) -> _Counts:
    at = np.unravel_index(errors.ratio.argmax(), errors.ratio.shape)
    values = (errors.actual[at], errors.expected[at], errors.allowed[at])
    worst = Worst(float(errors.ratio[at]), errors.rows.start + int(at[0]), int(at[1]), *map(float, values))
    if worst.ratio <= 1:
        return _Counts(0, 0, 0, worst, worst.ratio)
    unbounded = np.isinf(errors.ratio)
    not_finite = int((unbounded & ~np.isfinite(errors.actual)).sum())
    largest = float(errors.ratio.max(where=~unbounded, initial=0))
    return _Counts(int(errors.wrong.sum()), not_finite, int(unbounded.sum()) - not_finite, worst, largest)


def _spread(errors: Errors, noise: Noise) -> tuple[_Spread, Array]:
    """The block's sums, and apart from them those along its columns, which are too many to keep."""
    planes = np.zeros((len(_PLANES), *noise.z.shape), np.float32)
    planes[_COUNT] = noise.counted
    planes[_OUTWARD] = np.clip(noise.z, -_CAP, _CAP) * noise.counted
    # A correct rounding can be √3 σ off, and is so throughout if the results crowd together.
    planes[_SQUARE] = np.minimum(np.square(planes[_OUTWARD]), np.where(noise.nearest, 1, np.inf))
    planes[_OUTWARD] *= np.where(errors.expected < 0, -1, 1)
    planes[_OUTWARD_MISSES] = planes[_OUTWARD] * ~noise.nearest
    planes[_INNER] = np.where(noise.counted, noise.records["sigma"] / errors.sigma, 0)
    count, squares = _tile_sums(_tile_sums(planes[: _SQUARE + 1], 2), 1)
    pairs = np.zeros_like(count)
    for field, plane, root, along in (
        ("by_row", _ROW, _ROW_ROOT, 1),
        ("by_column", _COLUMN, _COLUMN_ROOT, 0),
    ):
        if noise.records[field].any():
            # The output's own rounding is part of σ, and is shared with no other element.
            planes[plane] = noise.records[field] / 255 * np.square(planes[_INNER])
            planes[root] = np.sqrt(planes[plane])
            pairs += _tile_sums(np.square(_tile_sums(planes[plane], along)), 1 - along)
    at = np.nan_to_num(np.abs(noise.z) / noise.limit).argmax()
    largest = abs(float(noise.z.flat[at])), float(noise.limit.flat[at])
    tiles = _Sums(count, squares, pairs)
    return _Spread(largest, float(noise.excess.max()), planes.sum(axis=2), tiles), planes.sum(axis=1)


def _test(name: str, value: float, limit: float, where: str = "") -> Test:
    value = min(float(value), _HUGE)
    return Test(name=name, value=value, limit=float(limit), passed=bool(value <= limit), where=where)


def _rms_test(group: str, sums: _Sums, axes: tuple[str, ...], span: int = 1) -> Test:
    """The test of the worst group."""
    rms, limit = sums.rms_and_limit()
    at = np.unravel_index((rms / limit).argmax(), rms.shape)
    where = ", ".join(f"{axis} {index * span}" for axis, index in zip(axes, at, strict=True))
    return _test(f"{group}{RMS}", rms[at], limit[at], where and f"{'from' if span > 1 else 'in'} {where}")


def _bias_test(rows: Array, columns: Array) -> Test:
    count = max(rows[_COUNT].sum(), 1)
    mean, misses = rows[_OUTWARD].sum() / count, rows[_OUTWARD_MISSES].sum() / count
    modelled = count + np.square(rows[_ROW_ROOT]).sum() + np.square(columns[_COLUMN_ROOT]).sum()
    seen = (np.square(sums[_OUTWARD] - mean * sums[_COUNT]).sum() for sums in (rows, columns))
    standard_error = np.sqrt(max(modelled, rows[_SQUARE].sum(), *seen)) / count
    # Results that crowd between two numbers of the format have a mean error although each is correctly
    # rounded. A true bias shows both with and without those that are.
    bias = min(mean, misses, key=abs) if mean * misses > 0 else 0.0
    direction = "toward zero" if bias < 0 else "away from zero" if bias else ""
    slack = _BIAS_SLACK * rows[_INNER].sum() / count  # rounding the output to nearest needs none
    return _test(BIAS, abs(bias), slack + _STANDARD_ERRORS * standard_error, direction)


def _group_tests(rows: Array, columns: Array, tiles: _Sums, axes: tuple[str, str]) -> Iterator[Test]:
    by_row = _Sums(rows[_COUNT], rows[_SQUARE], np.square(rows[_ROW]))
    by_column = _Sums(columns[_COUNT], columns[_SQUARE], np.square(columns[_COLUMN]))
    pairs = by_row.pairs.sum() + by_column.pairs.sum()
    yield _rms_test("", _Sums(by_row.count.sum(), by_row.squares.sum(), pairs), ())
    yield _rms_test("row ", by_row, axes[:1])
    yield _rms_test("column ", by_column, axes[1:])
    yield _rms_test(f"{TILE}×{TILE} tile ", tiles, axes, TILE)
    yield _bias_test(rows, columns)


def _noise_tests(spreads: list[_Spread], columns: Array, axes: tuple[str, str]) -> tuple[list[Test], Array]:
    """The tests, and the tiles that fail theirs."""
    rows = np.hstack([spread.by_row for spread in spreads]).astype(np.float64)
    tiles = _Sums(*map(np.vstack, zip(*(vars(spread.tiles).values() for spread in spreads), strict=True)))
    z, limit = max((spread.largest_z for spread in spreads), key=lambda pair: pair[0] / pair[1])
    if not rows[_COUNT].any() and not z:
        return [], _NO_TILES
    tests = [_test("largest |z|", z, limit), _test(EXCESS, max(s.largest_excess for s in spreads), 1)]
    return [*tests, *_group_tests(rows, columns, tiles, axes)], np.argwhere(
        np.greater(*tiles.rms_and_limit())
    )


def measure(comparison: Comparison) -> Measurement:
    def block(errors: Errors) -> tuple[_Counts, tuple[_Spread, Array] | None]:
        return _counts(errors), _spread(errors, errors.noise) if errors.noise else None

    counts, spreads, columns = [], [], np.zeros((len(_PLANES), 1))
    for counted, sums in comparison.map(block):
        counts.append(counted)
        if sums:
            spreads.append(sums[0])
            columns = columns + sums[1]
    worst = max((block.worst for block in counts), key=lambda worst: worst.ratio, default=None)
    wrong, failing_tiles = sum(block.wrong for block in counts), _NO_TILES
    inexact = "elements that differ in their bits" if comparison.is_copy else INEXACT
    tests = [
        _test(NOT_FINITE, sum(block.not_finite for block in counts), 0),
        _test(inexact, sum(block.inexact for block in counts), 0),
    ]
    if comparison.tolerance:
        tests.append(_test("error over tolerance", max((block.largest for block in counts), default=0), 1))
    elif spreads:
        more, failing_tiles = _noise_tests(spreads, columns, comparison.axes)
        tests += more
    return Measurement(tests, wrong, worst, failing_tiles)
