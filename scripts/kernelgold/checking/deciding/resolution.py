"""What a pass is worth: whether the same judge would pass half of the output too."""

from bisect import bisect_left
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from kernelgold.checking.deciding.axes import TILE
from kernelgold.checking.deciding.comparison import Comparison
from kernelgold.checking.deciding.sharpness import has_size
from kernelgold.checking.deciding.statistics import Measurement, measure
from kernelgold.numerics.formats import Array, quantise
from kernelgold.numerics.tensors import ComputedRows, Rows

Accepts = Callable[[Rows], bool]
_HALVED = "the output times 0.5"
_SCALES = 2.0 ** np.arange(-24, 0.1, 0.2)


def scaled(comparison: Comparison, factor: float | Array, of_expected: bool = False) -> Rows:
    """The output as a kernel would store it with this error of scale, which may be one for each row."""
    actual, factors = comparison.actual, np.broadcast_to(factor, comparison.rows)

    def read(rows: slice) -> Array:
        values = comparison.expected_values(rows) if of_expected else actual[rows]
        with np.errstate(all="ignore"):
            changed = values.astype(np.float64) * factors[rows, None]
            if comparison.storage:
                changed = comparison.storage.round(changed)
            elif comparison.grid.quantised:
                changed = quantise(changed, comparison.grid)
            return np.where((factors[rows, None] == 1), actual[rows], changed.astype(actual.dtype))

    return ComputedRows(comparison.shape, actual.dtype, read)


def _passes_halved(
    comparison: Comparison, accepts: Accepts, factor: float | Array, with_expected: bool = True
) -> bool:
    """The output may itself be half of what it should be, so half of that is tried as well."""
    return any(accepts(scaled(comparison, factor, expected)) for expected in {False, with_expected})


def why_inconclusive(comparison: Comparison, measurement: Measurement) -> str | None:
    """For an output that passed its tests: what else would."""
    if not (sharpness := measurement.sharpness) or not (blunt := int(sharpness.blunt.sum())):
        return None
    sharp = int(sharpness.sharp.sum())
    if sharp > (blunt if comparison.shape[1] >= TILE else 0):
        return None

    def accepts(rows: Rows) -> bool:
        return measure(replace(comparison, actual=rows)).passed

    if not _passes_halved(comparison, accepts, np.where(sharpness.blunt, 0.5, 1)):
        return None
    return _with_rows_halved(blunt, comparison) if sharp else _HALVED


def why_inconclusive_when_asked(
    comparison: Comparison, accepts: Accepts, knows_expected: bool = True
) -> str | None:
    """The same for a judge that can only be asked."""
    read = comparison.expected_values if knows_expected else comparison.actual.__getitem__

    def largest(rows: slice) -> Array:
        values = read(rows).astype(np.float64)
        judged = has_size(values, comparison.grid) & ~np.asarray(comparison.skipped(rows))
        return np.asarray(np.abs(values).max(axis=1, where=judged, initial=0))

    sizes = np.concatenate([np.zeros(0), *map(largest, comparison.blocks())])
    if not len(sized := np.flatnonzero(sizes)):
        # Zeros or NaN cannot be halved, and nothing says that they are what is due.
        halves = np.full(comparison.shape, 0.5).astype(comparison.actual.dtype)
        return "0.5 in every element" if not knows_expected and accepts(halves) else None
    if _passes_halved(comparison, accepts, 0.5, knows_expected):
        return _HALVED
    factors, count = np.ones(comparison.rows), len(sized) // 2 + 1
    factors[sized[np.argsort(sizes[sized])[:count]]] = 0.5
    if (
        comparison.shape[1] >= TILE
        and count < len(sized)
        and _passes_halved(comparison, accepts, factors, knows_expected)
    ):
        return _with_rows_halved(count, comparison)
    return None


def _with_rows_halved(count: int, comparison: Comparison) -> str:
    return f"the output with {count:,} of its {comparison.rows:,} rows halved"


def resolution_of(comparison: Comparison, accepts: Accepts) -> float | None:
    """The smallest error of scale that such a judge rejects in either direction."""

    def fails(index: int) -> bool:
        return not any(accepts(scaled(comparison, 1 + side * _SCALES[index])) for side in (1, -1))

    first = bisect_left(range(len(_SCALES)), True, key=fails)
    return float(_SCALES[first]) if first < len(_SCALES) else None
