"""Number formats: their names, their precision, and rounding to them."""

import sys
from dataclasses import dataclass
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from kernelgold.system.errors import Refusal, unknown

Array: TypeAlias = NDArray[Any]


@dataclass(frozen=True)
class Format:
    """An integer format is one whose numbers are all subnormal: they lie one apart."""

    unit: float  # the largest relative error of rounding to nearest
    tiny: float  # the smallest normal number
    largest: float
    lowest: float
    quantised: bool = False  # what lies beyond its range is clamped
    floors: bool = False  # numbers are rounded down to it

    def holds(self, other: "Format") -> bool:
        """Whether every number of `other` is also one of this format."""
        return self.unit <= other.unit and self.unit * self.tiny <= other.unit * other.tiny

    @property
    def is_integer(self) -> bool:
        return self.tiny > self.largest


def _float(fraction_bits: int, least_exponent: int, largest: float, quantised: bool = False) -> Format:
    return Format(2.0 ** -(fraction_bits + 1), 2.0**least_exponent, largest, -largest, quantised)


def _integer(bits: int, lowest: int) -> Format:
    return Format(2.0 ** -(bits + 2), 2.0 ** (bits + 1), lowest + 2.0**bits - 1, lowest, quantised=True)


# What sums can be accumulated in.
FORMATS = {
    "float32": _float(23, -126, (2 - 2.0**-23) * 2.0**127),
    "float16": _float(10, -14, 65504.0),
    "bfloat16": _float(7, -126, (2 - 2.0**-7) * 2.0**127),
}
QUANTISED = {
    "float8_e4m3fn": _float(3, -6, 448.0, quantised=True),
    "float8_e5m2": _float(2, -14, 57344.0, quantised=True),
    "float4_e2m1fn": _float(1, 0, 6.0, quantised=True),
    "float8_e8m0fnu": Format(0.5, 2.0**-127, 2.0**127, 2.0**-127, quantised=True, floors=True),
    **{f"int{bits}": _integer(bits, -(1 << bits - 1)) for bits in (4, 8, 16, 32, 64)},
    **{f"uint{bits}": _integer(bits, 0) for bits in (4, 8, 16, 32, 64)},
}
# The elements' formats, where each 32 along the last axis share a scale that is a power of two.
MX = {"mxfp8": "float8_e4m3fn", "mxfp8_e5m2": "float8_e5m2", "mxfp4": "float4_e2m1fn"}
MX_BLOCK = 32
SINGLE, DOUBLE = "float32", "float64"
# A reference is itself computed in float64, and so can vouch for 48 bits. Smaller numbers have no square.
_DOUBLE = _float(47, -450, sys.float_info.max)
ROUNDINGS = {**FORMATS, DOUBLE: _DOUBLE, **QUANTISED, **{name: QUANTISED[own] for name, own in MX.items()}}
# Dtypes of files with two elements in each byte, the first in its low half.
PACKED = {"int4_x2": "int4", "float4_e2m1fn_x2": "float4_e2m1fn"}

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
    **dict.fromkeys(("e4m3", "fp8_e4m3", "float8_e4m3"), "float8_e4m3fn"),
    **dict.fromkeys(("e5m2", "fp8_e5m2"), "float8_e5m2"),
    **dict.fromkeys(("e2m1", "fp4", "float4", "float4_e2m1"), "float4_e2m1fn"),
}


def dtype_name(spelling: str) -> str:
    """The name in case names for a dtype as people write it: `BF16`, `half`, `float16_t`."""
    word = spelling.strip().lower().removeprefix("torch.").removesuffix("_t")
    return _SPELLINGS.get(word, word)


def format_of(name: str) -> Format:
    if (format := ROUNDINGS.get(PACKED.get(name, name))) is None:
        raise Refusal(unknown("format", name, ROUNDINGS))
    return format


def accumulator(name: str) -> Format:
    if format_of(name).quantised:
        raise Refusal(f"a sum cannot be accumulated in {name} (valid: {', '.join(FORMATS)})")
    return format_of(name)


def numpy_dtype(name: str) -> np.dtype[Any]:
    """Of a packed dtype, that of its elements once they are unpacked."""
    element = PACKED.get(name, name)
    try:
        return np.dtype(getattr(ml_dtypes, element, element))
    except TypeError:
        raise Refusal(unknown("dtype", name, [*FORMATS, *QUANTISED, *PACKED])) from None


def rest_of(whole: Array) -> Array:
    """What float64 loses of these integers."""
    wide = whole.astype(np.float64)
    if whole.itemsize < 8:
        return np.zeros_like(wide)
    high, low = np.divmod(whole, whole.dtype.type(1 << 32))
    return np.asarray(high * 2.0**32 - wide + low)


def binade(values: Array) -> Array:
    """The largest power of two that is no larger than each of these float64 numbers' sizes."""
    return np.asarray((np.asarray(values).view(np.int64) & (0x7FF << 52)).view(np.float64))


def half_step(values: Array, format: Format) -> Array:
    """The largest error of rounding float64 numbers of this size to `format`."""
    return np.asarray(format.unit * np.maximum(binade(values), format.tiny))


def quantise(values: Array, format: Format, ties_away: bool = False) -> Array:
    """The nearest numbers of `format`, in float64. What is too large becomes the largest."""
    within = np.clip(np.asarray(values, np.float64), format.lowest, format.largest)
    step = 2 * half_step(within, format)
    if format.floors:
        return np.asarray(np.floor(within / step) * step)
    steps = np.trunc(within / step + np.copysign(0.5, within)) if ties_away else np.rint(within / step)
    return np.asarray(steps * step)


def mx_scales(values: Array, name: str) -> Array:
    """Each element's scale in an MX format: it brings its block's largest into the format's last binade."""
    columns = values.shape[-1]
    largest = np.maximum.reduceat(np.abs(values, dtype=np.float64), range(0, columns, MX_BLOCK), axis=-1)
    scales = quantise(largest / binade(np.array(format_of(name).largest)), QUANTISED["float8_e8m0fnu"])
    return np.repeat(scales, MX_BLOCK, axis=-1)[..., :columns]


def round_to(values: Array, name: str) -> Array:
    """Round to the named format, keeping the array's own dtype. What is too large for one of FORMATS
    becomes infinite."""
    if (format := format_of(name)).quantised:
        scales = mx_scales(values, name) if name in MX else 1.0
        return np.asarray(quantise(values / scales, format) * scales, values.dtype)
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
