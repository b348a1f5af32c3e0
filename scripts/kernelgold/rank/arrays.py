"""The arrays that a NumPy function gets, and what it returns as bits."""

from __future__ import annotations

from collections.abc import Collection
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from kernelgold.rank.call import Argument
from kernelgold.rank.contents import Bits
from kernelgold.rank.memory import Buffer, Finding
from kernelgold.system.errors import Refusal


class Tripped(Exception):
    """With a finding after which no further call can be made."""

    def __init__(self, finding: Finding) -> None:
        self.finding = finding


class Unfit(Tripped):
    """What the function returned is not the output. The text follows `it returned`."""

    def __init__(self, text: str) -> None:
        super().__init__({"kind": "returned", "text": text})


class NumpyArrays:
    place: Any = "cpu"  # torch's name for the device

    def dtype(self, name: str) -> Any:
        if name.endswith("_x2") or hasattr(np, name) or name == "bool":
            return np.dtype(np.uint8 if name.endswith("_x2") else name)
        try:
            import ml_dtypes
        except ImportError:
            raise Refusal(f"NumPy arrays of {name} need ml_dtypes, which this Python lacks") from None
        return np.dtype(getattr(ml_dtypes, name))

    def buffer(self, argument: Argument) -> Buffer:
        buffer = Buffer(argument)
        buffer.array = buffer.content.view(self.dtype(argument.dtype))
        return buffer

    def wait(self) -> None:
        """NumPy is done when it returns."""

    def forget_shapes(self) -> None:
        """Or torch.compile would make one kernel for all shapes, and not the one that this shape gets."""

    def fencing(self, guards: Collection[str], is_marked: bool) -> AbstractContextManager[Any]:
        """Gives the `Allocations` that the function makes meanwhile, or None if they cannot be guarded."""
        return nullcontext()

    def cast(self, result: Any, given: str, dtype: str) -> Any:
        """To `dtype`, if it has the `given` one. A suite's golden may give a number or a torch tensor."""
        array = (
            np.asarray(result) if isinstance(result, (int, float)) or hasattr(result, "__array__") else result
        )
        with np.errstate(all="ignore"):
            return array.astype(self.dtype(dtype)) if str(getattr(array, "dtype", None)) == given else array

    def bits_of(self, result: Any, dtype: str) -> Bits:
        """A copy."""
        if not isinstance(result, (np.ndarray, np.generic)):
            raise Unfit(f"a {type(result).__name__}, not a NumPy array")
        with np.errstate(all="ignore"):
            cast = np.array(result, self.dtype(dtype), order="C")
            if (
                cast.dtype != result.dtype
                and not ((cast.astype(result.dtype) == result) | (result != result)).all()
            ):
                raise Unfit(f"{result.dtype} values that {dtype} cannot hold")
        return cast.view(f"u{cast.itemsize}")
