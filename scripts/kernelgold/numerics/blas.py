"""A float32 matrix product whose bytes do not depend on the version of NumPy."""

import ctypes
import os
from collections.abc import Callable
from functools import cache

import numpy as np

from kernelgold.numerics.formats import Array

_ROW_MAJOR, _AS_IT_IS, _TRANSPOSED = 101, 111, 112  # from cblas.h


@cache
def _sgemm() -> Callable[..., object]:
    import scipy_openblas32

    path = os.path.join(scipy_openblas32.get_lib_dir(), scipy_openblas32.get_library(fullname=True))
    library = ctypes.CDLL(path)
    library.scipy_openblas_set_num_threads(1)
    return library.scipy_cblas_sgemm


def _operand(x: Array) -> tuple[Array, int, int]:
    """With CBLAS's flag for its order, and its leading dimension."""
    if x.strides[0] == x.itemsize and x.strides[1] > x.itemsize:
        return x, _TRANSPOSED, x.strides[1] // x.itemsize
    x = x if x.strides[1] == x.itemsize and x.strides[0] > 0 else np.ascontiguousarray(x)
    return x, _AS_IT_IS, x.strides[0] // x.itemsize


def product(a: Array, b: Array) -> Array:
    """`a @ b`. NumPy 1 bundles an OpenBLAS that cuts k into other blocks, so there a newer one is called."""
    is_gemm = min(a.ndim, b.ndim, *a.shape[-2:], *b.shape[-2:]) > 1 and a.dtype == b.dtype == np.float32
    if not (is_gemm and np.__version__.startswith("1.")):
        return a @ b
    if b.ndim > 2:
        return np.stack([product(a[index] if a.ndim > 2 else a, right) for index, right in enumerate(b)])
    (m, k), n = a.shape, b.shape[1]
    (a, a_order, a_step), (b, b_order, b_step), c = _operand(a), _operand(b), np.empty((m, n), np.float32)
    one, zero = ctypes.c_float(1), ctypes.c_float(0)
    left, right, result = (ctypes.c_void_p(x.ctypes.data) for x in (a, b, c))
    _sgemm()(_ROW_MAJOR, a_order, b_order, m, n, k, one, left, a_step, right, b_step, zero, result, n)
    return c
