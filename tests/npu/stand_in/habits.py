"""How a result is rounded: as IEEE does, or as the chip that the JSON in STAND_IN_HABITS describes."""

import json
import os

import numpy as np

from stand_in.tensors import require, wide


def _habits():
    return json.loads(os.environ.get("STAND_IN_HABITS", "{}"))


def store(out, values, function=""):
    require(np.broadcast_shapes(np.shape(values), out.shape) == out.shape, "the output has another shape")
    if (habits := _habits()) and "float" in out.dtype.name:
        from kernelgold.numerics.arithmetic import IEEE
        from kernelgold.numerics.emulation import cast_of, keep_bits
        from kernelgold.numerics.formats import FORMATS

        require(out.dtype.name != habits.get("lacks"), f"this chip has no {out.dtype.name}")
        arithmetic, largest = IEEE.declaring(habits.get("arithmetic", {})), FORMATS[out.dtype.name].largest
        values = cast_of(arithmetic)(keep_bits(wide(values), habits.get(function, 53)), out.dtype.name)
        values = np.nan_to_num(values, posinf=largest, neginf=-largest) if arithmetic.saturates else values
    out[...] = np.asarray(values).astype(out.dtype)


def product(a, b):
    require(a.dtype == b.dtype and "float" in a.dtype.name, "a product takes floats of one dtype")
    if unit := _habits().get("unit"):
        from kernelgold.numerics.tensor_cores import TENSOR_CORES

        return TENSOR_CORES[unit].product(wide(a), wide(b), a.dtype.name)
    return wide(a) @ wide(b)
