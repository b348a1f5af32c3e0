"""A reference's elements as they are stored."""

from typing import Any

import numpy as np

from kernelgold.numerics.estimate import DOWNWARD, UPWARD, Estimate
from kernelgold.numerics.formats import DOUBLE, Array, numpy_dtype
from kernelgold.numerics.tensors import matrix_shape
from kernelgold.numerics.uncertainty import Shift, Variance
from kernelgold.system.errors import Refusal

RECORD = np.dtype(
    [
        ("value", "f8"),
        ("sigma", "f4"),
        ("row_shift", "f4"),
        ("low", numpy_dtype("bfloat16")),
        ("high", numpy_dtype("bfloat16")),
        ("heavy", "u1"),  # this and the next two are shares of the variance, in 255ths
        ("by_row", "u1"),
        ("by_column", "u1"),
        ("flags", "u1"),
    ]
)
# For results of float64, whose errors can lie beyond float32's range.
_WIDE_RECORD = np.dtype([(name, "u1" if RECORD[name] == np.uint8 else "f8") for name in RECORD.names or ()])
REPEATED, SHIFTED, VARIES = 4, 8, 16  # flags beside the estimate's two for overflow
WHOLE = 32  # an exact integer: `row_shift` holds what `value` cannot
_SHARES = ("heavy", "by_row", "by_column")
_MANTISSA, _MIXER = np.uint64((1 << 52) - 1), np.uint64(0x9E3779B97F4A7C15)
_MOST_REMEMBERED = 1 << 16


class Repeats:
    """Results that are equal but for sign and a power of two come from like inputs, and so err alike."""

    def __init__(self) -> None:
        self._common = np.empty(0, np.uint64)

    def find(self, values: Array) -> Array | bool:
        """Which of these values came before."""
        digits = np.ascontiguousarray(values).view(np.uint64).ravel() & _MANTISSA
        both = np.concatenate([self._common, digits])
        # One plain sort does it, with a hash of the digits above each element's place.
        places = np.uint64((1 << both.size.bit_length()) - 1)
        keys = np.sort(
            (both ^ both >> np.uint64(26)) * _MIXER & ~places | np.arange(both.size, dtype=np.uint64)
        )
        order = (keys & places).view(np.int64)
        ordered = both[order]
        if not (is_again := ordered[1:] == ordered[:-1]).any():
            return False
        repeated = np.zeros(both.size, bool)
        repeated[order[1:]] = is_again
        if len(self._common) < _MOST_REMEMBERED:
            is_second = is_again & np.append(True, ~is_again[:-1]) & (order[:-1] >= len(self._common))
            self._common = np.append(self._common, ordered[1:][is_second])[:_MOST_REMEMBERED]
        return repeated[-digits.size :].reshape(values.shape)


def record_type(format: str | None) -> np.dtype[Any]:
    return _WIDE_RECORD if format == DOUBLE else RECORD


def records_of(estimate: Estimate, repeats: Repeats) -> Array:
    variance, records = estimate.variance, np.zeros(estimate.value.shape, record_type(estimate.format))
    least, most = (0.0, 1e300) if estimate.format == DOUBLE else (2.0**-149, 1e38)
    # Far beyond any format's range, the square of an error overflows.
    if not np.max(total := np.asarray(variance.total, np.float64), initial=0) < 1e300:
        total = np.where(np.abs(estimate.value) > 1e100, np.fmin(total, 1e300), total)
        if (~np.isfinite(total) & np.isfinite(estimate.value)).any():
            raise Refusal(
                "the reference has a finite value whose variance is not finite, so anything would pass"
            )
    records["value"] = estimate.value
    records["sigma"] = np.where(total > 0, np.clip(np.sqrt(total), least, 3 * most), 0)
    for share in _SHARES:
        if np.any(part := getattr(variance, share)):
            records[share] = np.ceil(np.minimum(np.fmax(part / total, 0), 1) * 255)
    records["flags"] = estimate.overflow | repeats.find(estimate.value) * REPEATED
    if shift := estimate.shift.map(lambda part: np.clip(np.where(np.isnan(part), 0, part), -most, most)):
        records["row_shift"] = shift.by_row
        for end, sign in (("low", -1), ("high", 1)):  # rounded outward
            size = sign * getattr(shift, end)
            records[end] = sign * np.where(size > 0, size * (1 + 2.0**-8) + least * 2**16, 0)
        records["flags"] |= ((shift.low != shift.high) | (shift.by_row != 0)) * np.uint8(
            SHIFTED | VARIES * shift.varies
        )
    if estimate.rest is not None:
        records["row_shift"], records["flags"] = estimate.rest, records["flags"] | WHOLE
    return records.reshape(matrix_shape(records.shape))


def shift_of(records: Array) -> Shift:
    if not (records["flags"] & SHIFTED).any():
        return Shift()
    low, high, by_row = (records[name].astype(np.float64) for name in ("low", "high", "row_shift"))
    varies = by_row.any() and (records["flags"] & VARIES)[by_row != 0].all()
    return Shift(low, high, by_row if by_row.any() else 0.0, bool(varies))


def rest_in(records: Array) -> Array | None:
    """Of exact integers, what their values cannot hold. None for any other results."""
    return records["row_shift"] if records.size and (records["flags"] & WHOLE).all() else None


def estimate_of(records: Array, format: str | None = None) -> Estimate:
    total = np.square(records["sigma"], dtype=np.float64)
    variance = Variance(total, *(total * records[share] / 255 for share in _SHARES))
    overflow = records["flags"] & (UPWARD | DOWNWARD)
    return Estimate(records["value"], variance, overflow, format, shift_of(records), rest=rest_in(records))
