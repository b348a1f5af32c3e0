"""All that a diagnosis can draw on."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from kernelgold.checking.deciding.axes import Axes
from kernelgold.checking.deciding.comparison import Comparison
from kernelgold.checking.deciding.statistics import Measurement
from kernelgold.checking.deciding.subject import Subject
from kernelgold.checking.diagnosing.error_map import ErrorMap
from kernelgold.numerics.formats import FORMATS, Array, format_of

FEWEST = 4  # elements that make a pattern
OR_A_BUG = "; a bug in the kernel is the other explanation"


@dataclass(frozen=True)
class Evidence:
    subject: Subject
    comparison: Comparison
    measurement: Measurement
    error_map: ErrorMap

    @property
    def axes(self) -> Axes:
        return self.comparison.axes

    @property
    def unit(self) -> float:
        """Of the coarsest float format that the kernel declares."""
        storage = self.comparison.storage
        names = (*self.subject.declared.rounding.values(), *storage.formats) if storage else ()
        return max(format_of(name).unit for name in (*names, "float32") if name in FORMATS)

    @cached_property
    def filled(self) -> Array:
        """Rows that are not judged or should be zero, as padding is, are no part of "everywhere"."""
        comparison, filled = self.comparison, np.ones(self.comparison.rows, bool)
        for rows in comparison.blocks():
            counts = (comparison.expected_values(rows) != 0) & ~np.asarray(comparison.skipped(rows))
            filled[rows] = counts.any(axis=1)
        return filled
