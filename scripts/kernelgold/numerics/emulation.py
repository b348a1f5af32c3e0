"""What emulated kernels compute with."""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from typing import TypeAlias

import numpy as np

from kernelgold.numerics.arithmetic import Accuracy, Arithmetic
from kernelgold.numerics.formats import FORMATS, Array, format_of, half_step, numpy_dtype, quantise, round_to

Cast: TypeAlias = Callable[[Array, str], Array]


def truncate(values: Array, name: str) -> Array:
    """`round_to`, but toward zero."""
    if (format := format_of(name)).quantised:
        step = 2 * half_step(values.astype(np.float64), format)
        return quantise(np.trunc(values / step) * step, format).astype(values.dtype)
    nearest = values.astype(numpy_dtype(name))
    bits = nearest.view(f"u{nearest.itemsize}")
    bits -= np.abs(nearest.astype(values.dtype)) > np.abs(values)
    return nearest.astype(values.dtype)


def coarser(name: str) -> str | None:
    """The next less precise format."""
    less_precise = (other for other in FORMATS if FORMATS[other].unit > format_of(name).unit)
    return min(less_precise, key=lambda other: FORMATS[other].unit, default=None)


def spans(length: int, size: int) -> list[slice]:
    return [slice(start, min(start + size, length)) for start in range(0, length, size)]


def split(parts: Sequence[slice], ways: int) -> list[Sequence[slice]]:
    """`parts` as at most `ways` runs of neighbours."""
    return [parts[span] for span in spans(len(parts), max(1, -(-len(parts) // ways)))] or [[]]


def add_in_turn(terms: Iterable[Array], name: str, cast: Cast = round_to) -> Array:
    """Each term rounded to the format, and each partial sum too."""
    return reduce(lambda total, term: cast(total + term, name), (cast(term, name) for term in terms))


def add_as_tree(terms: Sequence[Array], name: str) -> Array:
    if len(terms) == 1:
        return round_to(terms[0], name)
    middle = len(terms) // 2
    return round_to(add_as_tree(terms[:middle], name) + add_as_tree(terms[middle:], name), name)


def flush(values: Array, name: str) -> Array:
    """`round_to`, with subnormal results made zero."""
    nearest = round_to(values, name)
    return np.where(np.abs(nearest) < format_of(name).tiny, 0 * nearest, nearest)


def round_ties_away(values: Array, name: str) -> Array:
    """Within the format's range."""
    return quantise(values, format_of(name), ties_away=True).astype(values.dtype)


def cast_of(arithmetic: Arithmetic) -> Cast:
    """Rounding by hardware that does all that this arithmetic allows."""

    def cast(values: Array, name: str) -> Array:
        nearest, format = round_to(values, name), format_of(name)
        if format.quantised:
            return nearest
        if arithmetic.ties_away:
            nearest = np.where(np.isfinite(nearest), round_ties_away(values, name), nearest)
        if arithmetic.clamps:
            nearest = np.where(np.isinf(values), values, np.clip(nearest, format.lowest, format.largest))
        return flush(nearest, name) if arithmetic.flushes else nearest

    return cast


def keep_bits(values: Array, bits: int, rounds: Callable[[Array], Array] = np.rint) -> Array:
    """With only so many significant bits, as a function that looks its result up in a table has."""
    fraction, exponent = np.frexp(values)
    return np.asarray(np.ldexp(rounds(fraction * 2**bits), exponent - bits), values.dtype)


def bits_within(arithmetic: Arithmetic, function: str) -> int:
    """The fewest bits that `keep_bits` may keep of a result that was within an ulp."""
    ulps = arithmetic.functions.get(function, Accuracy()).ulps
    return 24 if ulps < 2 else 23 - math.floor(math.log2(ulps - 1))
