"""All that a diagnosis can draw on."""

from dataclasses import dataclass

from kernelgold.checking.deciding.axes import Axes
from kernelgold.checking.deciding.comparison import Comparison
from kernelgold.checking.deciding.statistics import Measurement
from kernelgold.checking.deciding.subject import Subject
from kernelgold.checking.diagnosing.error_map import ErrorMap
from kernelgold.numerics.formats import FORMATS, format_of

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
