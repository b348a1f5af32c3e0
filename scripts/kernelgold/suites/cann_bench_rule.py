"""cann-bench's rule for one output."""

import numpy as np

from kernelgold.numerics.formats import Array
from kernelgold.suites.listed import ends_of, is_float

# As powers of two: the limit on the mean relative error; what is a small value, and its allowed error;
# and below what a value may have cancelled.
_LIMITS = {
    "float16": (-10, -11, -16, -5),
    "bfloat16": (-7, -8, -16, -3),
    "float32": (-13, -14, -30, -8),
    "float8_e4m3fn": (-3, -4, -6, -1),
    "float8_e5m2": (-2, -3, -5, 0),
}
_LARGEST, _FORGIVEN = 10, 2  # times the mean's limit, and times the bad elements of the golden's own run


def meets_rule(actual: Array, wide: Array, native: Array, threshold: float | None) -> bool:
    """`wide` is the golden's result on float64 inputs, and `native` that on the case's own."""
    dtype = actual.dtype.name
    if not is_float(dtype):
        a, b = actual.ravel(), wide.ravel().astype(actual.dtype)
        steps = a != b if dtype == "bool" else (np.maximum(a, b) - np.minimum(a, b)).view(f"u{a.itemsize}")
        return bool((steps <= (threshold or 0)).all())
    usual, small, small_error, cancelled = (2.0**power for power in _LIMITS.get(dtype, _LIMITS["float32"]))
    limit = usual if threshold is None else threshold
    with np.errstate(all="ignore"):
        rounded = wide.astype(actual.dtype)
        if not limit:
            return actual.tobytes() == rounded.tobytes()
        got, wanted, own = (x.ravel().astype(np.float64) for x in (actual, rounded, native))
        if (np.isnan(got) != np.isnan(wanted)).any():
            return False
        counts = ~(np.isnan(got) | (np.isinf(got) & (got == wanted)))
        got, wanted, own = (np.clip(x[counts], *ends_of(dtype)) for x in (got, wanted, own))
        size, error, own_error = np.abs(wanted), np.abs(got - wanted), np.abs(own - wanted)
        relative = error / (size + 1e-7)
        if not size.size or (relative.mean() < limit and relative.max() < _LARGEST * limit):
            return True
        is_small = size < small
        has_cancelled = ~is_small & (size < cancelled) & (np.abs(got) < cancelled)
        allowed = np.where(is_small, small_error, _LARGEST * limit * (size + 1e-7))
        zones = ((is_small, 1), (has_cancelled, 1), (~(is_small | has_cancelled), 0))
        return all(
            (error > allowed)[zone].sum() <= _FORGIVEN * max(least, (own_error > allowed)[zone].sum())
            for zone, least in zones
        )
