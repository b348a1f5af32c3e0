"""An output that lies in an input's memory has changed that input, and would be judged against itself."""

import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext, suppress
from types import SimpleNamespace
from typing import Any, TypeAlias

import numpy as np

from kernelgold.formulas.holdings import copy_of, held_by, is_array, is_torch, with_own_arrays
from kernelgold.system.errors import Refusal

_Call: TypeAlias = Callable[[Any], Sequence[Any]]


def _addresses(array: Any) -> Any:
    """An array that lies where this one does, if only on a card. It must not be read."""
    if not is_torch(array):
        return array
    size = array.element_size()
    layout = {"shape": tuple(array.shape), "strides": tuple(stride * size for stride in array.stride())}
    interface = {"version": 3, "typestr": f"|V{size}", "data": (array.data_ptr(), True), **layout}
    return np.asarray(SimpleNamespace(__array_interface__=interface))


def overlap(a: Any, b: Any) -> bool:
    with suppress(RuntimeError):  # a sparse tensor, say, has no addresses
        if is_array(a) and all(a.shape) and all(b.shape):
            devices = {str(x.device) if is_torch(x) else "cpu" for x in (a, b)}
            return len(devices) == 1 and np.shares_memory(_addresses(a), _addresses(b))
    return False


def _state(arg: Any) -> bytes:
    return (arg.detach().cpu().double().numpy() if is_torch(arg) else np.asarray(arg)).tobytes()


def _scramble(array: Any) -> None:
    values = np.asarray(4 * np.random.default_rng(0).standard_normal(array.shape))
    if is_torch(array):
        array.data.copy_(sys.modules["torch"].from_numpy(values))
    else:
        array[...] = values


def _gives_a_view(call: _Call, args: Mapping[Any, Any], at: int, of: Any) -> bool:
    """Whether the reference's result is a view of that array, which it leaves as it is."""
    _scramble(stand_in := copy_of(of))  # or a step in place may find its work done
    if not is_torch(stand_in):
        stand_in.flags.writeable = False
    copies = {key: with_own_arrays(arg, {id(of): stand_in}) for key, arg in args.items()}

    def writes() -> object:
        is_counted = is_torch(of) and not of.is_inference()
        return _state(stand_in), getattr(stand_in, "_version", 0), is_counted and of._version

    with suppress(ValueError, RuntimeError, IndexError):
        before, result = writes(), call(copies)[at]
        return writes() == before and (overlap(result, stand_in) or overlap(result, of))
    return False


def _is_read(call: _Call, args: Mapping[Any, Any], output: Any) -> bool:
    """Whether the reference's results change with the output's values, which are put back."""

    def results() -> list[bytes]:
        return list(map(_state, call({key: with_own_arrays(arg) for key, arg in args.items()})))

    with suppress(Exception):
        before, kept = results(), copy_of(output)
        _scramble(output)
        try:
            return results() != before
        finally:
            (output.data if is_torch(output) else output)[...] = kept
    return True


def refuse_shared_memory(
    outputs: Mapping[str, Any], reference: Any, call: _Call, args: Mapping[Any, Any]
) -> None:
    """`call` runs the reference on args like these."""
    held = list(held_by([reference, args]))
    for at, (name, output) in enumerate(outputs.items()):
        inputs = {f"the input {key}": x for key, x in args.items() if is_array(x) and overlap(output, x)}
        if not (shared := list(inputs.values()) or [x for x in held if overlap(output, x)]):
            continue
        with sys.modules["torch"].inference_mode(False) if "torch" in sys.modules else nullcontext():
            is_view = any(_gives_a_view(call, args, at, x) for x in shared)
            if is_view or not (inputs or _is_read(call, args, output)):
                continue
        what = next(iter(inputs), "a tensor that the reference reads")
        raise Refusal(
            f"{name} shares memory with {what}, so it would be judged against a changed input: "
            "clone that before the kernel runs, and give the reference the clone"
        )
