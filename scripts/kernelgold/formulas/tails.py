"""A function's absolute error would let zeros pass for results that are smaller still."""

import numpy as np

from kernelgold.numerics.formats import Array
from kernelgold.numerics.uncertainty import Amount

TAIL_ERROR = 2.0**-10  # of a result in a tail
_FALSE_TAILS = 1e-7  # the chance that a zero crossing is taken for one
_LOST, _CLOSE, _NEAR = 2, 64, 2048  # times the absolute error


def sparing_tails(absolute: float, values: Array, crosses_zero: bool) -> Amount:
    """Where a function crosses zero, results are as dense at zero as near it, and a few are lost by chance.

    A tail is where far more are lost: in the whole, or along a row or a column.
    """
    size = np.abs(values)
    some, lost, close, near = ((size > 0) & (size < absolute * n) for n in (np.inf, _LOST, _CLOSE, _NEAR))
    is_tail = np.asarray(not crosses_zero or np.array_equal(some, close))
    for axis in {None, *range(size.ndim)} if np.count_nonzero(lost) > 1 else ():
        total, count, in_close, in_near = (own.sum(axis, keepdims=True) for own in (some, lost, close, near))
        # Results that are all small are spread over less than the wider range.
        usual = _LOST * np.where(in_near > 0.75 * total, in_close / _CLOSE, in_near / _NEAR)
        surprise = count * np.log(np.maximum(count / (usual + 1e-9), 1)) - count + usual  # Chernoff's bound
        is_tail = is_tail | ((count > 2 * usual) & (surprise > np.log(count.size / _FALSE_TAILS)))
    return np.where(is_tail, np.minimum(absolute, TAIL_ERROR * size), absolute) if is_tail.any() else absolute
