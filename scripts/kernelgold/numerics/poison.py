"""What memory is filled with that no right kernel reads, or that it must write."""

from kernelgold.numerics.formats import PACKED, numpy_dtype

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


def poisons(dtype: str) -> tuple[bytes, bytes]:
    """An element that is NaN or a rare pattern, and one that is large, which a maximum does not pass over."""
    width = 1 if dtype in PACKED else numpy_dtype(dtype).itemsize
    return _NANS[dtype].to_bytes(width, "little") if dtype in _NANS else b"\xa5" * width, b"\x7b" * width
