"""CANN's default standard for open-source operators, as its ops-test-kit applies it."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from kernelgold.checking.deciding.choices import Choice
from kernelgold.checking.deciding.comparison import Comparison
from kernelgold.numerics.formats import Array, format_of, half_step
from kernelgold.numerics.tensors import Rows

# rtol, atol, and the cap on any error that is also above 32 ulps.
_LIMITS = {
    "float16": (2.0**-9, 2.0**-9, 0.1),
    "bfloat16": (2.0**-6, 2.0**-6, 1.0),
    "float32": (2.0**-10, 2.0**-16, 0.01),
    "float8_e4m3fn": (2.0**-2, 2.0**-4, 1.0),
    "float8_e5m2": (2.0**-1, 2.0**-3, 0.1),
}
_OFF_BY_ONE = ("int8", "int4")
_SHARE, _ULPS = 0.99, 32


def covers(comparison: Comparison) -> bool:
    return not isinstance(comparison, Choice)


def accepts(comparison: Comparison, actual: Rows) -> bool:
    storage = comparison.storage
    if actual.dtype.name in ("int64", "uint64"):  # they must be equal beyond float64's digits too
        unequal = replace(comparison, actual=actual, tolerance=None).map(lambda errors: errors.wrong.any())
        if any(unequal):
            return False

    def blocks() -> Iterator[tuple[Array, Array]]:
        for rows in comparison.blocks():
            wanted, judged = comparison.expected_values(rows), ~np.asarray(comparison.skipped(rows))
            judged = np.broadcast_to(judged, wanted.shape)
            if storage:  # 0 / 0 in a quantiser gives 0
                wanted = storage.round(
                    np.where(np.isnan(wanted), 0, wanted) if storage.grid.is_integer else wanted
                )
            yield actual[rows][judged], wanted[judged]

    settled = (
        0
        if comparison.examined is None or comparison.is_sample
        else comparison.rows - len(comparison.examined)
    )
    dtype = storage.grid_name if storage else actual.dtype.name
    return meets_standard(blocks(), dtype, storage is not None, settled * comparison.shape[1])


def meets_standard(
    blocks: Iterable[tuple[Array, Array]], dtype: str, is_computed: bool, settled: int = 0
) -> bool:
    """For blocks of an output and its golden. A dtype for which the standard has no limits must be equal.

    So many other elements are `settled`: they are known to be correctly rounded.
    """
    close = judged = settled
    with np.errstate(all="ignore"):
        for block in blocks:
            got, wanted = (part.astype(np.float64) for part in block)
            same = (got == wanted) | (np.isnan(got) & np.isnan(wanted))
            error = np.where(same, 0, np.fmin(np.abs(got - wanted), np.inf))
            if dtype not in _LIMITS:
                if (error > (is_computed and dtype in _OFF_BY_ONE)).any():
                    return False
                continue
            (rtol, atol, cap), size = _LIMITS[dtype], np.where(np.isfinite(wanted), np.abs(wanted), 0)
            if (error > np.maximum(cap, 2 * _ULPS * half_step(size, format_of(dtype)))).any():
                return False
            close, judged = close + int((error <= atol + rtol * size).sum()), judged + error.size
    return close >= _SHARE * judged
