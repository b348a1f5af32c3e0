"""What the host puts into memory, and how it compares results. A tensor is an array of its elements' bits."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

Bits = NDArray[Any]  # unsigned integers as wide as the elements

# Quiet NaNs with digits of their own, so that they can be told from one that was computed.
_NANS = {
    "float64": 0x7FFD_A5A5_A5A5_A5A5,
    "float32": 0x7FE5_A5A5,
    "float16": 0x7EA5,
    "bfloat16": 0x7FE5,
    "float8_e4m3fn": 0x7F,
    "float8_e5m2": 0x7F,
    "float8_e8m0fnu": 0xFF,
}
_FRACTION_BITS = {
    "float64": 52,
    "float32": 23,
    "float16": 10,
    "bfloat16": 7,
    "float8_e4m3fn": 3,
    "float8_e5m2": 2,
}
_AT_ONCE = 1 << 21  # elements


def poisons(dtype: str, width: int) -> tuple[int, int]:
    """An element that is NaN or a rare pattern, and one that is large, which a maximum does not pass over."""
    rare, large = (int.from_bytes(byte * width, "little") for byte in (b"\xa5", b"\x7b"))
    return _NANS.get(dtype, rare), large


def to_vary(inputs: Mapping[str, tuple[str, Bits]]) -> list[str]:
    """Floats and bytes. Wider integers may be indices or offsets: only the largest, if nothing else can."""
    names = [
        name
        for name, (dtype, x) in inputs.items()
        if dtype in _FRACTION_BITS or (x.itemsize == 1 and dtype != "bool")
    ]
    if names:
        return names
    unsorted = [name for name, (_, x) in inputs.items() if (x.ravel()[1:] < x.ravel()[:-1]).any()]
    return sorted(unsorted, key=lambda name: inputs[name][1].size)[-1:]


def varied(bits: Bits, dtype: str, seed: int) -> Bits:
    """Each normal float shrinks at random, to no less than half. Other elements move on by `seed` places."""
    if dtype not in _FRACTION_BITS:
        return np.roll(bits, seed)
    one = bits.dtype.type(1 << _FRACTION_BITS[dtype])
    exponents = bits.dtype.type((1 << 8 * bits.itemsize - 1) - int(one))
    steps = np.random.default_rng(seed).integers(0, one, bits.shape, bits.dtype)
    return np.asarray(bits - steps * ((bits & exponents > one) & (bits & exponents < exponents)))


def _numbers(bits: Bits, dtype: str) -> NDArray[np.float64]:
    if dtype == "bfloat16":
        return (bits.astype(np.uint32) << 16).view(np.float32).astype(np.float64)
    if dtype == "float8_e5m2":
        return (bits.astype(np.uint16) << 8).view(np.float16).astype(np.float64)
    if dtype == "float8_e4m3fn":  # as a float16 whose exponent is 8 too small
        wide = bits.astype(np.uint16)
        numbers = ((wide & 0x80) << 8 | (wide & 0x7F) << 7).view(np.float16).astype(np.float64) * 256
        return np.where(bits & 0x7F == 0x7F, np.nan, numbers)
    is_plain = dtype in ("float16", "float32", "float64", "int8", "int16", "int32", "int64")
    return (bits.view(dtype) if is_plain else bits).astype(np.float64)


def differ_widely(dtype: str, a: Bits, b: Bits) -> bool:
    """By more than another order of a sum explains. What neither call wrote does not count."""
    if (a.shape, a.dtype) != (b.shape, b.dtype):
        return True
    poison = a.dtype.type(poisons(dtype, a.itemsize)[0])
    for start in range(0, a.size, _AT_ONCE):
        parts = [part.reshape(-1)[start : start + _AT_ONCE] for part in (a, b)]
        if np.array_equal(parts[0], parts[1]):
            continue
        unwritten = [(part == 0) | (part == poison) for part in parts]
        with np.errstate(all="ignore"):
            x, y = (_numbers(part[~(unwritten[0] & unwritten[1])], dtype) for part in parts)
            smaller = np.nan_to_num(np.minimum(np.abs(x), np.abs(y)), posinf=0)
            close = np.abs(x - y) <= (smaller + smaller.sum() / max(1, smaller.size)) / 8
            if not (close | (x == y) | (np.isnan(x) & np.isnan(y))).all():
                return True
    return False
