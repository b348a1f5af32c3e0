"""The outputs of a function that declares none: those that it returns or changes, in a plain run."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from kernelgold.formulas import libraries
from kernelgold.formulas.block import untraced
from kernelgold.formulas.holdings import copy_of, is_array, is_torch
from kernelgold.formulas.steps import widened
from kernelgold.machine.torch_loading import load_torch
from kernelgold.numerics.formats import DOUBLE, numpy_dtype
from kernelgold.operator.declarations import Declaration
from kernelgold.operator.family import Case, Declined, Unjudgeable
from kernelgold.operator.inputs import drawn_whole
from kernelgold.rank.function import error_line, parameters_of
from kernelgold.system.errors import ERRORS

_SINGLE = "out"
_SMALL = 1 << 14


def _by_name(returned: Any, changed: Mapping[str, Any]) -> dict[str, Any]:
    if isinstance(returned, Mapping):
        return {**changed, **returned}
    results = list(returned) if isinstance(returned, tuple | list) else [] if returned is None else [returned]
    inputs = {id(array): name for name, array in changed.items()}
    names = [f"{_SINGLE}_{at + 1}" if len(results) > 1 else _SINGLE for at in range(len(results))]
    named = {inputs.get(id(own), name): own for name, own in zip(names, results, strict=True)}
    return {**named, **changed}


def _axes(shape: Sequence[int], case: Case, given: Sequence[Declaration]) -> list[str]:
    """Those of an input that begins with this shape. Else they have no names."""
    same = (own.axes[: len(shape)] for own in given if own.tensor(case).shape[: len(shape)] == tuple(shape))
    return list(next(same, map(str, shape))) or ["1"]


def _declared(name: str, result: Any, case: Case, given: Sequence[Declaration]) -> Declaration:
    if not (is_array(result) or isinstance(result, np.generic)):
        raise Unjudgeable(f"the reference returned a {type(result).__name__} for {name}, and not a tensor")
    dtype = str(result.dtype).removeprefix("torch.") if is_torch(result) else result.dtype.name
    if "complex" in dtype:
        raise Unjudgeable(
            f"the reference returned {dtype} for {name}: return its parts, as with view_as_real"
        )
    is_widened = dtype == DOUBLE and all(own.dtype != DOUBLE for own in given)
    return Declaration(name, _axes(result.shape, case, given), case.dtype if is_widened else dtype)


def _of_one_run(
    function: Callable[..., Any], arrays: str, given: Sequence[Declaration], case: Case
) -> list[Declaration]:
    tensors = [own.tensor(case) for own in given]
    drawn = drawn_whole(case, tensors)
    inputs = {own.argument: (widened(drawn[own.file]), numpy_dtype(own.dtype).name) for own in tensors}
    values = {**case.values, "ranks": case.ranks, "rounding": case.family.rounding_for(case, {})}
    by_position, by_keyword = parameters_of(function, {**inputs, **values})
    results: dict[str, Any] = {}

    def call(arguments: Mapping[str, Any]) -> list[Any]:
        before, both = {name: copy_of(own) for name, own in arguments.items()}, {**values, **arguments}
        returned = function(*map(both.get, by_position), **{name: both[name] for name in by_keyword})
        changed = {
            name: own
            for name, own in arguments.items()
            if own.shape == before[name].shape and not (own == before[name]).all()
        }
        results.update(_by_name(returned, changed))
        return []

    try:
        with untraced():
            libraries.run(arrays, call, inputs, ())
    except ERRORS as error:
        given_arrays = "torch tensors, unless arrays=numpy" if arrays == "torch" else "NumPy arrays"
        hint = f" (it gets {given_arrays})" if isinstance(error, AttributeError | TypeError) else ""
        raise Declined(f"the reference fails on {case.name}: {error_line(error)}{hint}") from None
    return [_declared(name, own, case, given) for name, own in results.items()]


def returned_by(
    function: Callable[..., Any], arrays: str, given: Sequence[Declaration], case: Case
) -> list[Declaration]:
    """A kernel is called on the inputs of another seed too, so those must give the same shapes."""
    if arrays == "torch":
        load_torch("cpu", "a torch reference")
    own = other = _of_one_run(function, arrays, given, case)
    if sum(declared.tensor(case).size for declared in given) <= _SMALL:  # which is enough to show it
        other = _of_one_run(
            function, arrays, given, Case(case.family, {**case.values, "seed": case.seed ^ 1})
        )
    inputs = [declared.name for declared in given]
    for one, another in zip(
        *([d for d in run if d.name not in inputs] for run in (own, other)), strict=False
    ):
        if one.tensor(case).shape != another.tensor(case).shape:
            raise Unjudgeable(
                f"the shape of {one.name} depends on the inputs' values: pad it to a fixed shape, "
                "or use kernelgold.testing.assert_right"
            )
    if not (own := max(own, other, key=len)):
        raise Declined(f"on {case.name} the reference returns nothing, and changes no input")
    return own
