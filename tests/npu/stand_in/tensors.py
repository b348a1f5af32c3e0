"""Device memory as NumPy arrays."""

import ctypes

import ml_dtypes
import numpy as np

# By aclDataType's numbers.
DTYPES = {0: "float32", 1: "float16", 2: "int8", 3: "int32", 4: "uint8", 6: "int16", 7: "uint16", 8: "uint32"}
DTYPES |= {9: "int64", 10: "uint64", 11: "float64", 12: "bool", 27: ml_dtypes.bfloat16}
DTYPES |= {35: ml_dtypes.float8_e5m2, 36: ml_dtypes.float8_e4m3fn, 37: ml_dtypes.float8_e8m0fnu}


class Enum:
    """Marks a parameter that is a C int."""


class Tensor(np.ndarray):
    offset = 0  # from its storage's start, in elements
    shape_at = 0  # the address at which torch_npu reads its shape back


def require(condition, message):
    if not condition:
        raise ValueError(message)


def at(address, dtype, shape, strides=None):
    """`strides` count elements."""
    dtype, strides = np.dtype(dtype), strides or [1] * len(shape)
    if not all(shape):
        return np.empty(shape, dtype)
    span = 1 + sum((length - 1) * stride for length, stride in zip(shape, strides, strict=True))
    memory = (ctypes.c_char * (span * dtype.itemsize)).from_address(address)
    return np.ndarray(shape, dtype, memory, 0, [stride * dtype.itemsize for stride in strides])


def argument(literal):
    """From opapi.cpp's text: a scalar is a tuple of two, and a tensor a longer one."""
    if isinstance(literal, list):
        return list(map(argument, literal))
    if not isinstance(literal, tuple):
        return literal
    dtype = np.dtype(DTYPES[literal[0]])
    if len(literal) == 2:
        return np.array([literal[1]]).view(dtype)[0].item()
    _, address, offset, shape, strides, shape_at = literal
    tensor = at(address + offset * dtype.itemsize, dtype, shape, strides).view(Tensor)
    tensor.offset, tensor.shape_at = offset, shape_at
    return tensor


def wide(x):
    """Operators compute in 64 bits, and round once when they store."""
    x = np.asarray(x)
    return x if x.dtype == bool else x.astype(np.int64 if x.dtype.kind in "iu" else np.float64)
