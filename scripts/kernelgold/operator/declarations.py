"""A tensor as `family_of` takes it, such as `tokens 2*width: int8 in [0, 16)`."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from kernelgold.numerics.formats import DOUBLE, FORMATS, dtype_name, numpy_dtype
from kernelgold.numerics.tensors import Tensor
from kernelgold.operator.family import Case
from kernelgold.operator.ranges import Range
from kernelgold.rank.gradients import gradient_name
from kernelgold.system.errors import Refusal

# An axis may be called `in`, as in "in out".
_BEFORE_RANGE = re.compile(r"(?:^|\s)in(?=\s*[\[({]|\s.*[,.])")


@dataclass(frozen=True)
class Declaration:
    name: str
    axes: Sequence[str]
    dtype: str  # empty for the case's
    range: Range | None = None

    @staticmethod
    def read(name: str, text: str) -> Declaration:
        tensor, *values = _BEFORE_RANGE.split(text, maxsplit=1)
        axes, _, dtype = tensor.partition(":")
        if not (axes.split() and re.fullmatch(r"[\w*\s]+", axes)):
            raise Refusal(
                f"{name} needs axes, such as 'tokens width', or '1' for one number, not '{axes.strip()}'. "
                "A dtype and a range come after them, as in 'tokens: int64 in [0, vocab)'"
            )
        dtype = dtype and numpy_dtype(dtype_name(dtype)) and dtype_name(dtype)
        try:
            own = Range.read(values[0]) if values else None
            if own and not own.fields:
                own.of(Tensor(name, dtype or DOUBLE, {"place": 2}), {})
        except Refusal as refusal:
            raise Refusal(f"{name}: {refusal}") from None
        return Declaration(name, axes.split(), dtype, own)

    @property
    def sizes(self) -> list[str]:
        return [word for axis in self.axes for word in axis.split("*") if not word.isdecimal()]

    @property
    def bounds(self) -> list[str]:
        """The fields that its range names."""
        return self.range.fields if self.range else []

    @property
    def is_differentiable(self) -> bool:
        return self.dtype in ("", DOUBLE, *FORMATS)

    def gradient(self) -> Declaration:
        return replace(self, name=gradient_name(self.name), range=None)

    def tensor(self, case: Case) -> Tensor:
        axes: dict[str, int] = {}
        for from_end, axis in zip(range(len(self.axes), 0, -1), self.axes, strict=True):
            words = axis.split("*")
            name = "_".join(word for word in words if not word.isdecimal()) or "place"
            name = name[:-1] if name.endswith("s") else {1: "column", 2: "row"}.get(from_end, name)
            length = math.prod(int(word if word.isdecimal() else case.values[word]) for word in words)
            axes[name + "'" * sum(other.rstrip("'") == name for other in axes)] = length
        tensor = Tensor(f"{self.name}.bin", self.dtype or case.dtype, axes)
        with suppress(Refusal):  # only on the made-up sizes that find a capture's axes
            return self.range.of(tensor, case.values) if self.range else tensor
        return tensor

    def problems(self, case: Case) -> Sequence[str]:
        """Of its range, on that case."""
        try:
            if self.range:
                self.range.of(Tensor(self.name, self.dtype or case.dtype, {"place": 2}), case.values)
        except Refusal as refusal:
            return [f"{self.name}: {problem}" for problem in refusal.problems]
        return ()
