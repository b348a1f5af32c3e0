"""What emulated kernels compute with."""

from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from typing import TypeAlias

import numpy as np

from kernelgold.numerics.formats import FORMATS, Array, numpy_dtype, round_to

Cast: TypeAlias = Callable[[Array, str], Array]


def truncate(values: Array, name: str) -> Array:
    """`round_to`, but toward zero."""
    nearest = values.astype(numpy_dtype(name))
    bits = nearest.view(f"u{nearest.itemsize}")
    bits -= np.abs(nearest.astype(values.dtype)) > np.abs(values)
    return nearest.astype(values.dtype)


def coarser(name: str) -> str | None:
    """The next less precise format."""
    less_precise = (other for other in FORMATS if FORMATS[other].unit > FORMATS[name].unit)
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
