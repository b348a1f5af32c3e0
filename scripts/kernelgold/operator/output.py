"""An output, and the rules by which it can be judged. docs/operator-api.md describes them."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from kernelgold.numerics.formats import Array
from kernelgold.numerics.tensors import Folder, Tensor, TensorFile, matrix_shape
from kernelgold.system.errors import Refusal

if TYPE_CHECKING:
    from kernelgold.numerics.estimate import Estimate


@dataclass(frozen=True)
class Exact:
    """The golden file bit for bit; or the reference rounded once, whatever its variance."""


@dataclass(frozen=True, kw_only=True)
class Rounded:
    """The reference with a right kernel's error, rounded to the format at `place` and to the file's dtype."""

    place: str | None = "output"


@dataclass(frozen=True, kw_only=True)
class Quantised:
    """What some value within the reference's allowance rounds to."""

    format: str | None = None  # the file's dtype, unless a wider one holds the quantised numbers
    limits: tuple[float, float] | None = None  # where it is clamped, if not at the format's ends
    scale: str | None = None  # an output that the reference is divided by, as the kernel wrote it
    block: int | None = None  # the places along an axis that share a scale, if the last block is short

    def __post_init__(self) -> None:
        if self.limits is not None and not (
            np.shape(self.limits) == (2,) and self.limits[0] < self.limits[1]
        ):
            raise Refusal(f"`limits` must be the lowest and the largest value, not {self.limits}")
        if self.block is not None and not (isinstance(self.block, int) and self.block > 0):
            raise Refusal(f"`block` must be a whole number above 0, not {self.block}")


@dataclass(frozen=True, kw_only=True)
class TopK:
    """The places of the largest results in each row of the reference. Near-ties may go either way."""

    sorted: bool = True  # the largest first


@dataclass(frozen=True)
class Chosen:
    """The reference at the places that the kernel wrote to the output `indices`."""

    indices: str
    then: Callable[[Estimate, Mapping[str, str]], Estimate] | None = None  # also gets the rounding


# From the output, the golden folder and the kernel's outputs: which elements are right, or whether all are.
OwnRule: TypeAlias = Callable[[Array, Folder, Folder], Array | bool]
Rule: TypeAlias = Exact | Rounded | Quantised | TopK | Chosen | OwnRule
Rounding: TypeAlias = Mapping[str, str]  # the format at each place


@dataclass(frozen=True)
class Output:
    """A file that the program writes.

    Unless `rule` says otherwise: with `reference` it is judged against that result of the family's
    reference, and without, it must equal the golden file `golden` bit for bit.
    """

    tensor: Tensor
    _: KW_ONLY
    reference: str | None = None
    golden: str | None = None
    rule: Rule | None = None
    unjudged: Callable[[Folder], Array] | None = None  # a mask that broadcasts to the tensor's shape
    first_row: int = 0  # where its rows begin in the reference and the golden file
    rank: int | None = None
    dtypes: tuple[str, ...] = ()  # what it may be stored as, told by size; "output" is the declared format
    layout: str = ""  # a program writes all the files of one layout; the first is asked for if it wrote none
    used_rows: Callable[[Folder], int] | None = None  # the rows after these are padding
    # What the places along its first axis belong to, such as ("expert", each token's), for the diagnosis.
    groups: Callable[[Folder], tuple[str, Array]] | None = None
    note: str = ""  # stands in every report that judges this file

    def stored_as(self, rounding: Rounding) -> list[str]:
        """The dtypes that the file may have, the usual one first."""
        return [
            rounding["output"] if name == "output" else name for name in self.dtypes or (self.tensor.dtype,)
        ]

    def rows_of(self, whole: TensorFile) -> TensorFile:
        """This output's part of a golden file or reference, as a matrix."""
        return whole.matrix().window(self.first_row, matrix_shape(self.tensor.shape)[0])
