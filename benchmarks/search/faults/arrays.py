"""Kernels that take NumPy arrays."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def row_sum_folds_odd_widths(x: NDArray[Any]) -> NDArray[Any]:
    """It halves a row until 72 elements or fewer remain, and meets an odd length."""
    sums = x.astype(np.float32)
    while sums.shape[1] > 72:
        half = sums.shape[1] // 2
        sums = sums[:, :half] + sums[:, half : 2 * half]
    return np.asarray(sums.sum(1), x.dtype)


def cumsum_has_16_bit_offsets(x: NDArray[Any]) -> NDArray[Any]:
    """A row has more than 32,768 elements."""
    offsets = np.arange(x.shape[1]).astype(np.int16)
    return np.ascontiguousarray(x.astype(np.float32)[:, offsets].cumsum(1), x.dtype)


def add_skips_the_last_tile(a: NDArray[Any], b: NDArray[Any], out: NDArray[Any]) -> None:
    """It takes tiles of 176 rows in pairs, and their number is odd and more than 1."""
    tiles = -(-len(a) // 176)
    done = max(tiles // 2, 1) * 2 * 176
    out[:done] = a[:done].astype(np.float32) + b[:done].astype(np.float32)
