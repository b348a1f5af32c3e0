"""Number formats: their names, their precision, and rounding to them."""

from dataclasses import dataclass
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]


@dataclass(frozen=True)
class FloatFormat:
    unit: float  # the largest relative error of rounding to nearest
    tiny: float  # the smallest normal number
    largest: float

    def holds(self, other: "FloatFormat") -> bool:
        """Whether every number of `other` is also one of this format."""
        return self.unit <= other.unit and self.tiny <= other.tiny


FORMATS = {
    "float32": FloatFormat(2.0**-24, 2.0**-126, (2 - 2.0**-23) * 2.0**127),
    "float16": FloatFormat(2.0**-11, 2.0**-14, 65504.0),
    "bfloat16": FloatFormat(2.0**-8, 2.0**-126, (2 - 2.0**-7) * 2.0**127),
}

_IN_CACHE = 1 << 16  # elements that several passes can go over without leaving the cache

_SPELLINGS = {
    "half": "float16",
    "fp16": "float16",
    "f16": "float16",
    "bf16": "bfloat16",
    "float": "float32",
    "fp32": "float32",
    "f32": "float32",
    "int": "int32",
    "i32": "int32",
}


def dtype_name(spelling: str) -> str:
    """The name in case names for a dtype as people write it: `BF16`, `half`, `float16_t`."""
    word = spelling.strip().lower().removeprefix("torch.").removesuffix("_t")
    return _SPELLINGS.get(word, word)


def numpy_dtype(name: str) -> np.dtype[Any]:
    return np.dtype(getattr(ml_dtypes, name, name))


def round_to(values: Array, name: str) -> Array:
    """Round to the named format, keeping the array's own dtype. What is too large becomes infinite."""
    with np.errstate(over="ignore"):
        return values.astype(numpy_dtype(name)).astype(values.dtype)


def round_to_half_in_place(values: Array, scratch: Array) -> None:
    """`round_to(values, "float16")` for float32 values within float16's range, several times faster.

    Adding a number whose float32 spacing is the value's float16 spacing makes the processor do the
    rounding, ties and subnormals included. A negative value that rounds to zero loses its sign.
    """
    bits = scratch.view(np.int32)
    np.bitwise_and(values.view(np.int32), 0x7F800000, out=bits)
    np.maximum(bits, (127 - 14) << 23, out=bits)
    bits += (13 << 23) | (1 << 22)
    values += scratch
    values -= scratch


def to_half(values: Array) -> Array:
    """Cast float32 values that are already finite float16 numbers, by moving bits."""
    size = np.abs(values)
    bits = size.view(np.int32) >> 13
    bits -= (127 - 15) << 10
    np.minimum(size, 2.0**-14, out=size)
    size *= 2.0**24
    np.maximum(bits, size.astype(np.int32), out=bits)
    bits |= (values.view(np.int32) >> 16) & 0x8000
    return bits.astype(np.uint16).view(np.float16)


def narrow(values: Array, name: str) -> Array:
    """Round contiguous float32 `values` to the named format in place, and return them stored in it."""
    stored = np.empty(values.shape, numpy_dtype(name))
    wide, flat = values.reshape(-1), stored.reshape(-1)
    scratch = np.empty(min(wide.size, _IN_CACHE), np.float32)
    for start in range(0, wide.size, _IN_CACHE):
        part, into = wide[start : start + _IN_CACHE], flat[start : start + _IN_CACHE]
        if name == "float16" and max(part.max(), -part.min()) <= FORMATS[name].largest:
            round_to_half_in_place(part, scratch[: part.size])
            into[:] = to_half(part)
        else:
            with np.errstate(over="ignore"):
                into[:] = part
            part[:] = into
    return stored
