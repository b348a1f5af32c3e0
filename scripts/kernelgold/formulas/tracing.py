"""What both tracers are told."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from kernelgold.formulas.ledger import Ledger
from kernelgold.formulas.operations import Operations
from kernelgold.formulas.steps import Step
from kernelgold.numerics.formats import DOUBLE, SINGLE, Array

Call: TypeAlias = Callable[[Mapping[Any, Any]], Any]  # the reference, on its inputs by their keys
# From an operation's name, a result of it, and what computes that by the operation itself: the step to keep.
Inspect: TypeAlias = Callable[[str, Step, Callable[[], Array]], Step]


@dataclass(frozen=True)
class Tracing:
    accumulate: str = SINGLE
    has_doubles: bool = False  # or else the kernel computes in float32 what the reference does in float64
    working: str = SINGLE  # the format of all other work
    inspect: Inspect | None = None
    # For a step within an operation: from the step's name and the operation's.
    inspect_part: Callable[[str, str, Step], Step] | None = None
    intermediates: str = ""  # as the kernel declares
    narrow: str = ""  # of the inputs, in which a backward pass may feed its matrix products
    rounds_within: bool = False  # as the library's own 16-bit operators do
    distrusted: frozenset[str] = frozenset()  # operations whose rule gave another value: they are measured
    follows_numpy: bool = True  # or else the function gets plain arrays, and their part is measured
    keeps_dtypes: bool = False  # NumPy's 16-bit arithmetic rounds each result, as torch's does
    seed: int = 0  # of each random operation, in place of the function's own
    ledger: Ledger = field(default_factory=Ledger, compare=False)

    def operations(self, is_double: bool, is_backward: bool = False) -> Operations:
        working = DOUBLE if is_double and self.has_doubles else self.working
        factors = self.intermediates or (self.narrow if is_backward else "")
        return Operations(working, self.accumulate, self.ledger, factors, self.intermediates)
