"""The tests of docs/verdict.md, from one pass over a comparison."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from kernelgold.checking.deciding.allowance import Errors
from kernelgold.checking.deciding.comparison import Comparison
from kernelgold.checking.deciding.noise_tests import NoiseTests, test_of
from kernelgold.checking.deciding.sharpness import Sharpness, sharpness_of
from kernelgold.checking.deciding.sums import BlockSums, Sums, sum_block
from kernelgold.checking.verdict import Test
from kernelgold.numerics.formats import Array

NOT_FINITE = "NaN or infinity"
INEXACT = "inexact where nothing is rounded"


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
    noise: NoiseTests | None
    wrong_rows: int
    sharpness: Sharpness | None  # None if the comparison is exact, or an element is wrong

    @property
    def passed(self) -> bool:
        return all(test["passed"] for test in self.tests)

    @property
    def score(self) -> float | None:
        """None where there is nothing to divide by: an exact comparison, or one that fails outright."""
        if any(not test["limit"] and not test["passed"] for test in self.tests):
            return None
        return max((test["value"] / test["limit"] for test in self.tests if test["limit"]), default=None)

    @property
    def failing_tiles(self) -> Array:
        """[n, 2], in tiles."""
        return np.argwhere(self.noise.tiles.failing) if self.noise else np.empty((0, 2), int)

    @cached_property
    def resolution(self) -> float | None:
        """The smallest error of scale that would fail in either direction. None if there is no scale."""
        if not self.sharpness:
            return None
        both = np.minimum(self.sharpness.scales, self.noise.resolutions() if self.noise else np.inf)
        # Results at the end of a format's range cannot grow.
        return float(both[np.isfinite(both)].max()) if np.isfinite(both).any() else None

    def value_of(self, name: str) -> float:
        return next((test["value"] for test in self.tests if test["name"] == name), 0.0)

    def failed(self, name: str) -> bool:
        return any(test["name"] == name and not test["passed"] for test in self.tests)


@dataclass(frozen=True)
class _Counts:
    wrong: int
    not_finite: int
    inexact: int
    worst: Worst
    largest: float  # among the finite ratios
    wrong_rows: int = 0


def _counts(errors: Errors) -> _Counts:
    at = np.unravel_index(errors.ratio.argmax(), errors.ratio.shape)
    actual, expected, allowed = (float(part[at]) for part in (errors.actual, errors.expected, errors.allowed))
    if errors.shift:
        allowed += abs(
            np.broadcast_to(errors.shift.high if actual > expected else errors.shift.low, errors.ratio.shape)[
                at
            ]
        )
    worst = Worst(
        float(errors.ratio[at]), errors.rows.start + int(at[0]), int(at[1]), actual, expected, allowed
    )
    if worst.ratio <= 1:
        return _Counts(0, 0, 0, worst, worst.ratio)
    unbounded = np.isinf(errors.ratio)
    not_finite = int((unbounded & (~np.isfinite(errors.actual) | np.isinf(errors.expected))).sum())
    largest = float(errors.ratio.max(where=~unbounded, initial=0))
    wrong, inexact = errors.wrong, int(unbounded.sum()) - not_finite
    return _Counts(int(wrong.sum()), not_finite, inexact, worst, largest, int(wrong.any(axis=1).sum()))


def measure(comparison: Comparison) -> Measurement:
    def block(errors: Errors) -> tuple[slice, _Counts, BlockSums | None, Sharpness | None]:
        counted = _counts(errors)
        sums = sum_block(errors, errors.noise, comparison.axes) if errors.noise else None
        return errors.rows, counted, sums, None if counted.wrong else sharpness_of(errors, comparison)

    counts, parts, sums = [], [], None
    for rows, counted, block_sums, part in comparison.map(block):
        counts.append(counted)
        parts += [(rows, part)] if part else []
        if block_sums:
            sums = sums or Sums(comparison.shape, comparison.axes)
            sums.add(rows, block_sums)
    worst = max((block.worst for block in counts), key=lambda worst: worst.ratio, default=None)
    wrong, noise = sum(block.wrong for block in counts), None
    inexact = comparison.mismatches if comparison.is_copy else INEXACT
    tests = [
        test_of(NOT_FINITE, sum(block.not_finite for block in counts), 0),
        test_of(inexact, sum(block.inexact for block in counts), 0),
    ]
    if comparison.tolerance:
        tests.append(test_of("error over tolerance", max((block.largest for block in counts), default=0), 1))
    elif sums and (sums.tiles[0].any() or sums.largest_z[0] or sums.largest_excess):
        tests += (noise := NoiseTests(sums, comparison.axes)).tests()
    sharpness = Sharpness.joined(parts, comparison.rows) if parts and not wrong else None
    return Measurement(tests, wrong, worst, noise, sum(block.wrong_rows for block in counts), sharpness)
