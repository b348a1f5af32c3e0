"""One output beside what it should be, a block of rows at a time."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from kernelgold.checking.criteria import Tolerance
from kernelgold.checking.deciding.allowance import Errors, Storage, normalised_errors, outright, within
from kernelgold.checking.deciding.axes import TILE, Axes
from kernelgold.checking.expecting.records import rest_in
from kernelgold.numerics.formats import FORMATS, ROUNDINGS, Array, Format, rest_of
from kernelgold.numerics.tensors import Rows
from kernelgold.system.blocks import in_parallel, row_blocks, runs_of

Result = TypeVar("Result")


@dataclass(frozen=True)
class Comparison:
    """With a `storage`, `expected` holds a reference's records; without, what `actual` must copy."""

    actual: Rows
    expected: Rows
    rows: int  # those after are not judged
    storage: Storage | None = None
    tolerance: Tolerance | None = None
    axes: Axes = Axes()  # noqa: RUF009
    unjudged: Rows | None = None
    examined: Array | None = None  # the rows that have records, if screening has settled the others
    is_sample: bool = False  # it has not, and these stand for them

    mismatches = "elements that differ in their bits"  # what reports call those of a copy

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows, self.actual.shape[1]

    @property
    def is_copy(self) -> bool:
        return self.storage is None

    @property
    def grid(self) -> Format:
        return (
            self.storage.grid if self.storage else ROUNDINGS.get(self.actual.dtype.name, FORMATS["float32"])
        )

    def expected_values(self, rows: slice) -> Array:
        return self.expected[rows] if self.is_copy else self.expected[rows]["value"]

    def whole_numbers(self, row: int, column: int) -> tuple[int, int] | None:
        """An element as it is and as it should be, if both are integers."""
        actual, expected = (matrix[row : row + 1][0] for matrix in (self.actual, self.expected))
        if self.is_copy:
            return (int(actual[column]), int(expected[column])) if expected.dtype.kind in "iu" else None
        if actual.dtype.kind not in "iu" or (rest := rest_in(expected)) is None:
            return None
        return int(actual[column]), int(expected["value"][column]) + int(rest[column])

    def skipped(self, rows: slice) -> Array | bool:
        return False if self.unjudged is None else self.unjudged[rows]

    def blocks(self) -> list[slice]:
        blocks = row_blocks(*self.shape, block_size=1 << (19 if self.is_copy else 17), multiple=TILE)
        if (rows := self.examined) is None:
            return blocks
        parts = (rows[slice(*np.searchsorted(rows, [own.start, own.stop]))] for own in blocks)
        return [run for part in parts for run in runs_of(part)]

    def map(self, work: Callable[[Errors], Result]) -> Iterator[Result]:
        """`work` on each block, in order; but not on those of an exact comparison that are right."""

        def on_block(rows: slice) -> list[Result]:
            with np.errstate(all="ignore"):
                return [work(errors)] if (errors := self.errors(rows)) else []

        for results in (in_parallel if len(blocks := self.blocks()) > 1 else map)(on_block, blocks):
            yield from results

    def errors(self, rows: slice) -> Errors | None:
        actual, expected, skipped = self.actual[rows], self.expected[rows], self.skipped(rows)
        if self.storage:
            got = actual.astype(np.float64)
            errors = normalised_errors(
                self.storage, rows, got, expected, math.prod(self.shape), skipped, self.tolerance
            )
            if actual.dtype.kind in "iu" and not self.tolerance and (rest := rest_in(expected)) is not None:
                is_off = (got == expected["value"]) & (rest_of(actual) != rest)
                # From 2⁵² on, float64 has no halves with which to tell an integer from its neighbour.
                is_off |= (got != errors.expected) & (np.abs(errors.expected) >= 2.0**51)
                errors.ratio[is_off & ~np.asarray(skipped)] = np.inf
            return errors
        expected = expected.astype(actual.dtype, copy=False)
        bits = f"u{actual.itemsize}"
        differs = actual.view(bits) != expected.view(bits)
        if self.unjudged is not None:
            differs &= ~self.unjudged[rows]
        if not (self.tolerance or differs.any()):
            return None
        got, wanted = actual.astype(np.float64), expected.astype(np.float64)
        if self.tolerance:
            return within(self.tolerance, rows, got, wanted, ~differs)
        return outright(rows, got, wanted, differs)
