"""An output is judged as a matrix, whose rows are all its axes but the last. This names places in it."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from kernelgold.numerics.formats import Array
from kernelgold.numerics.tensors import Tensor

TILE = 16
_SEPARATE_WORK = re.compile("head|batch|expert|rank|group", re.IGNORECASE)
_MOST_LISTED = 8


def plural(name: str) -> str:
    if re.search("[^aeiou]y$", name):
        return name[:-1] + "ies"
    return name + ("es" if re.search("(s|x|ch|sh)$", name) else "s")


def _named(name: str, indices: str, are_several: bool) -> str:
    """An axis without a name of its own is called `axis 0`."""
    if re.fullmatch(r"axis \d+", name):
        return f"{'indices' if are_several else 'index'} {indices} of {name}"
    return f"{plural(name) if are_several else name} {indices}"


def span(name: str, first: int, last: int) -> str:
    return _named(name, str(first) if first == last else f"{first}–{last}", first != last)


def listed(name: str, indices: Array) -> str:
    """Such as `heads 1, 3, 4, 6–9`."""
    words: list[str] = []
    for run in np.split(indices, np.flatnonzero(np.diff(indices) > 1) + 1):
        words += [f"{run[0]}–{run[-1]}"] if len(run) > 2 else map(str, run)
    more = f", … ({len(indices):,} in all)" if len(words) > _MOST_LISTED else ""
    return _named(name, ", ".join(words[:_MOST_LISTED]) + more, len(indices) > 1)


@dataclass(frozen=True)
class Axes:
    names: Sequence[str] = ("row",)  # of the axes that make the rows
    lengths: Sequence[int] = ()
    column: str = "column"

    @staticmethod
    def of(tensor: Tensor, as_row: bool = False) -> Axes:
        names = ["row"] * as_row + (list(tensor.axes) or ["row"])
        return Axes(names[:-1], tensor.shape[:-1], names[-1]) if len(names) > 1 else Axes(names)

    @property
    def is_matrix(self) -> bool:
        return len(self.names) == 1

    @property
    def tiled(self) -> int | None:
        """The axis that a tile's rows run along. A kernel does not put two heads into one tile."""
        along = [axis for axis, name in enumerate(self.names) if not _SEPARATE_WORK.search(name)]
        return 0 if self.is_matrix else along[-1] if along else None

    def indices(self, axis: int, rows: Array) -> Array:
        """Each of these rows' place along one axis."""
        return np.asarray(rows // math.prod(self.lengths[axis + 1 :]) % self.lengths[axis])

    def tiles(self, rows: Array) -> Array:
        """The row of tiles that each of these rows lies in."""
        if self.is_matrix or (axis := self.tiled) is None:
            return rows // TILE if self.is_matrix else rows
        inner, length = math.prod(self.lengths[axis + 1 :]), self.lengths[axis]
        along = rows // (inner * length) * -(-length // TILE) + self.indices(axis, rows) // TILE
        return np.asarray(along * inner + rows % inner)

    def rows(self, first: int, last: int) -> str:
        if self.is_matrix:
            return span(self.names[0], first, last)
        places = (zip(self.names, np.unravel_index(row, self.lengths), strict=True) for row in (first, last))
        return " to ".join(
            dict.fromkeys(", ".join(span(name, int(i), int(i)) for name, i in place) for place in places)
        )

    def columns(self, first: int, last: int) -> str:
        return span(self.column, first, last)
