"""A model of the matrix units of NVIDIA's GPUs, bit by bit, after the description in the MMA-Sim paper."""

from dataclasses import dataclass

import numpy as np

from kernelgold.numerics.arithmetic import Arithmetic
from kernelgold.numerics.emulation import spans, truncate
from kernelgold.numerics.formats import Array, binade, format_of


@dataclass(frozen=True)
class TensorCore:
    group: int  # products that are added to the accumulator at once
    fraction_bits: int  # that each keeps, below the largest exponent among them

    def product(self, a: Array, b: Array, format: str, start: Array | None = None) -> Array:
        """`start` + a @ b in float32, for matrices that hold numbers of `format`."""
        a, b, tiny = a.astype(np.float64), b.astype(np.float64), format_of(format).tiny
        # A product is not normalised: its exponent is the sum of its factors' exponents.
        a_unit, b_unit = (np.where(x == 0, 0, np.maximum(binade(x), tiny)) for x in (a, b))
        total = np.zeros((len(a), b.shape[1])) if start is None else start.astype(np.float64)
        for group in spans(len(b), self.group):
            terms = a.T[group, :, None] * b[group, None]
            largest = np.maximum((a_unit.T[group, :, None] * b_unit[group, None]).max(axis=0), binade(total))
            step = np.where(largest > 0, largest, 1) * 2.0**-self.fraction_bits
            total = truncate((np.trunc(terms / step).sum(axis=0) + np.trunc(total / step)) * step, "float32")
        return total.astype(np.float32)


TENSOR_CORES = {"V100": TensorCore(4, 23), "A100": TensorCore(8, 24), "H100": TensorCore(16, 25)}
_MOST_PRODUCTS = 1 << 27  # that are worth modelling one by one


def units_for(arithmetic: Arithmetic, products: int) -> dict[str, TensorCore]:
    """Those that a right kernel with this arithmetic may run on."""
    return TENSOR_CORES if arithmetic.truncates and products <= _MOST_PRODUCTS else {}
