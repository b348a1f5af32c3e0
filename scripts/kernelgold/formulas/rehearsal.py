"""Show that a function treats its rows apart, and alike whatever their number.

It is called at its true size on outlines, which have shapes and no values. Each operation on one must be
known to keep rows apart. Called on a block, it must then do the very same operations.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, cast

import numpy as np
import xxhash

from kernelgold.formulas.steps import bound
from kernelgold.numerics.formats import Array


class Entangled(Exception):
    """A row's results may depend on other rows, or on its place."""


def require(condition: object) -> None:
    if not condition:
        raise Entangled


@dataclass(frozen=True)
class Outline:
    """An array whose `axis` runs through the rows in order. It may have several places for each."""

    shape: tuple[int, ...]
    dtype: Any
    axis: int
    serial: int

    @property
    def length(self) -> int:
        return self.shape[self.axis]

    def with_length(self, length: Any) -> tuple[Any, ...]:
        return (*self.shape[: self.axis], length, *self.shape[self.axis + 1 :])

    def is_among(self, axes: Any) -> bool:
        """None, or an empty list, stands for all."""
        listed = [] if axes is None else np.atleast_1d(axes).tolist()
        return not listed or self.axis in [axis % len(self.shape) for axis in listed]


def is_outline(arg: Any) -> bool:
    return isinstance(arg, Outline)


@dataclass(frozen=True)
class Library:
    is_array: Callable[[Any], bool]
    values: Callable[[Any], Array]
    empty: Callable[[tuple[int, ...], Any], Any]


class Rehearsal:
    """One call. On a block, the whole's is its `guide`: a few rows do not show which axis is theirs."""

    def __init__(self, rows: int, guide: Rehearsal | None = None) -> None:
        self.rows, self.log, self._lengths = rows, list[object](), {rows}
        self._choices, self._guide = list[int | None](), guide and iter(guide._choices)

    def outline(self, shape: Iterable[int], dtype: Any, axis: int) -> Outline:
        made = Outline(tuple(shape), dtype, axis, len(self.log))
        self.log.append((made.with_length(Fraction(made.length, self.rows)), str(dtype)))
        self._lengths.add(made.length)
        return made

    def note(self, library: Library, *args: Any) -> None:
        def spelled(arg: Any) -> object:
            if isinstance(arg, Outline):
                return "outline", arg.serial
            values = np.ascontiguousarray(library.values(arg))
            return (
                values.shape,
                str(arg.dtype),
                xxhash.xxh3_128_digest(values.reshape(-1).view(np.uint8).data),
            )

        leaves, with_leaves = bound(args, lambda arg: isinstance(arg, Outline) or library.is_array(arg))
        self.log.append(repr(with_leaves(*map(spelled, leaves))))

    def choose(self, axes: Iterable[int]) -> int | None:
        self._choices.append(next(self._guide) if self._guide else next(iter(axes), None))
        return self._choices[-1]

    def through(
        self, library: Library, name: str, function: Callable[..., Any], args: Any, options: Any
    ) -> Any:
        """For an operation that is not told to work along the rows. It is run on none of them.

        That fails if they meet a constant of their length. If it sums over them or pairs them, its results do
        not have one empty axis.
        """
        self.note(library, name, args, options)
        outlines, with_outlines = bound((args, options), is_outline)
        require(len({outline.length for outline in outlines}) == 1)
        empties = [library.empty(outline.with_length(0), outline.dtype) for outline in outlines]
        own, own_options = with_outlines(*empties)
        results, with_results = bound(function(*own, **own_options), library.is_array)

        def outlined(result: Any) -> Outline:
            if written := [
                outline for outline, empty in zip(outlines, empties, strict=True) if empty is result
            ]:
                return cast(Outline, written[0])
            shape = list(result.shape)
            require(shape.count(0) == 1)
            shape[axis := shape.index(0)] = outlines[0].length
            return self.outline(shape, result.dtype, axis)

        require(results)
        return with_results(*map(outlined, results))

    def reshaped(self, x: Outline, sizes: Any) -> Outline:
        shape = np.broadcast_to(False, x.shape).reshape(sizes).shape
        before = math.prod(x.shape[: x.axis])
        fitting = (a for a, n in enumerate(shape) if math.prod(shape[:a]) == before and n % self.rows == 0)
        if (axis := self.choose(fitting)) is None:
            raise Entangled
        self.log.append(("reshape", x.serial))
        return self.outline(shape, x.dtype, axis)

    def broadcast(self, library: Library, x: Any, shape: Sequence[int]) -> Outline | None:
        """Of an outline, or of a constant that every row gets. None for a constant that has no rows."""
        own = (1,) * (len(shape) - len(x.shape)) + tuple(x.shape)
        shape = [old if new == -1 else new for old, new in zip(own, shape, strict=True)]
        if isinstance(x, Outline):
            axis: int | None = x.axis + len(shape) - len(x.shape)
        else:
            axis = self.choose(a for a, length in enumerate(shape) if own[a] == 1 and length in self._lengths)
        if axis is None:
            return None
        self.note(library, "broadcast", x)
        return self.outline(shape, x.dtype, axis)

    def indices(self, library: Library, x: Any, items: Sequence[Any]) -> list[Any]:
        """`items` index the axes of `x`, one each. Rows may look up a constant, or their own elements."""
        arrays = [item for item in items if isinstance(item, Outline) or library.is_array(item)]
        require(not any("bool" in str(array.dtype) for array in arrays))
        if not isinstance(x, Outline) or x.axis >= len(items):
            return list(items)
        if library.is_array(own := items[x.axis]):
            require(np.array_equal(library.values(own).ravel(), np.arange(x.length)) and len(own) == x.length)
            own = self.outline(own.shape, own.dtype, 0)
        else:
            require(own is None or (isinstance(own, slice) and own.indices(x.length) == (0, x.length, 1)))
            own = own and slice(None)
        return [*items[: x.axis], own, *items[x.axis + 1 :]]

    def end(self, results: Iterable[Any], shapes: Sequence[tuple[int, ...]]) -> None:
        """`shapes` are those of the whole outputs. A result may have more columns."""
        for result, shape in zip(results, shapes, strict=True):
            require(isinstance(result, Outline) and (result.axis, result.length) == (0, self.rows))
            require(result.shape[:-1] == (self.rows, *shape[1:])[:-1])
            self.log.append(result.serial)
