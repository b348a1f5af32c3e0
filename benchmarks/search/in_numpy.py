"""References and right kernels for `arrays=numpy`, which gives NumPy arrays to the reference too."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def row_sum(x: NDArray[Any]) -> Any:
    return x.astype(np.float32).sum(1).astype(x.dtype)


def cumsum(x: NDArray[Any]) -> Any:
    return x.astype(np.float32).cumsum(1).astype(x.dtype)


def add(a: NDArray[Any], b: NDArray[Any]) -> Any:
    return (a.astype(np.float32) + b.astype(np.float32)).astype(a.dtype)


def numpy_row_sum(x: NDArray[Any]) -> Any:
    return np.add.reduceat(x.astype(np.float32), np.arange(0, x.shape[1], 88), 1).sum(1).astype(x.dtype)


def numpy_cumsum(x: NDArray[Any]) -> Any:
    sums = x.astype(np.float32)
    for start in range(0, x.shape[1], 240):
        block = sums[:, start : start + 240]
        block[:] = block.cumsum(1) + (sums[:, start - 1 : start] if start else 0)
    return sums.astype(x.dtype)


def numpy_add(a: NDArray[Any], b: NDArray[Any], out: NDArray[Any]) -> None:
    for start in range(0, len(a), 176):
        tile = slice(start, start + 176)
        out[tile] = a[tile].astype(np.float32) + b[tile].astype(np.float32)
