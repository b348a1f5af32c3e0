"""Arrays that share memory: a write through one view is seen by the others."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from kernelgold.formulas.steps import Step, moved
from kernelgold.numerics.formats import Array


@dataclass
class Store:
    step: Step  # whose elements, in C order, are the memory's


@dataclass(frozen=True)
class View:
    store: Store
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in elements, as the offset is
    offset: int = 0

    @staticmethod
    def of(step: Step) -> View:
        shape = step.value.shape
        return View(Store(step), shape, tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape))))

    def within(self, memory: Array) -> Array:
        flat = np.ascontiguousarray(memory).reshape(-1)[self.offset :]
        return np.lib.stride_tricks.as_strided(flat, self.shape, [s * flat.itemsize for s in self.strides])

    @property
    def _is_whole(self) -> bool:
        plain = View.of(self.store.step)
        strides = zip(self.shape, self.strides, plain.strides, strict=False)
        return (self.shape, self.offset) == (plain.shape, 0) and all(n == 1 or a == b for n, a, b in strides)

    def read(self) -> Step:
        return self.store.step if self._is_whole else moved(self.within, [self.store.step])

    def write(self, step: Step) -> None:
        def written(memory: Array, values: Array) -> Array:
            copy = memory.astype(np.float64 if values.dtype.kind == "f" else memory.dtype, order="C")
            self.within(copy)[...] = values
            return copy

        is_all = self._is_whole and step.value.shape == self.shape
        self.store.step = step if is_all else moved(written, [self.store.step, step])
