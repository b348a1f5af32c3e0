"""Call a function that takes NumPy's arrays or torch's tensors. It may pass from one to the other."""

import sys
from collections.abc import Collection, Mapping
from importlib import import_module
from typing import Any

from kernelgold.formulas import numpy_formulas
from kernelgold.formulas.holdings import is_torch
from kernelgold.formulas.steps import Result, Step, widened
from kernelgold.formulas.tracing import Call, Tracing
from kernelgold.numerics.formats import DOUBLE, SINGLE, Array

# Of a plain run's inputs, where "" is their own. torch has that first, since a module may take on its
# input's dtype and keep it.
PLAIN_WIDTHS = {"numpy": (DOUBLE, SINGLE, ""), "torch": ("", SINGLE, DOUBLE)}


def _torch(module: str = "formulas") -> Any:
    return import_module(f"kernelgold.formulas.torch_{module}")


def trace(
    arrays: str,
    function: Call,
    inputs: Mapping[Any, tuple[Step, str]],
    tracing: Tracing,
    leaves: Collection[Any],
) -> list[Result]:
    """`leaves` are the inputs that require a gradient."""
    if arrays == "torch":
        returned = _torch().trace(function, inputs, tracing, leaves)
    else:
        given = {key: numpy_formulas.traced(*own, tracing) for key, own in inputs.items()}
        returned = (
            _torch().trace(lambda _: function(given), {}, tracing)
            if "torch" in sys.modules
            else function(given)
        )
    return [one if isinstance(one, Result) else numpy_formulas.result_of(one, tracing) for one in returned]


def run(
    arrays: str, function: Call, inputs: Mapping[Any, tuple[Array, str]], leaves: Collection[Any]
) -> list[Array]:
    """Without a tracer."""
    if arrays == "torch":
        returned = _torch("tensors").run(function, inputs, leaves)
    else:
        returned = function({key: numpy_formulas.plain(*given) for key, given in inputs.items()})
    return [
        _torch("tensors").values_of(one) if is_torch(one) else widened(numpy_formulas.real(one))
        for one in returned
    ]
