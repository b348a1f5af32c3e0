"""What a NumPy function gets in place of an array, from the tracer and from the rehearsal."""

import math
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from kernelgold.numerics.estimate import Markable

_METHODS = set(
    """sum mean var std cumsum max min argmax argmin argsort clip round ravel squeeze swapaxes repeat take dot
    any all prod diagonal copy cumprod trace nonzero""".split()  # noqa: SIM905
)


class ArrayLike(NDArrayOperatorsMixin, Markable):
    """An array's methods, as calls of NumPy's functions."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __len__(self) -> int:
        return self.shape[0]

    def reshape(self, *shape: Any) -> Any:
        return np.reshape(self, shape[0] if len(shape) == 1 else shape)

    def transpose(self, *axes: Any) -> Any:
        return np.transpose(self, axes[0] if len(axes) == 1 else axes or None)

    def flatten(self) -> Any:
        return self.ravel().copy()

    def __getattr__(self, name: str) -> Any:
        if name in ("T", "mT"):
            return self.transpose() if name == "T" else np.swapaxes(self, -1, -2)
        if name in _METHODS:
            return partial(getattr(np, name), self)
        raise AttributeError(name)
