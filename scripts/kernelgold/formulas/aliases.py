"""An output that lies in an input's memory has changed that input, and would be judged against itself."""

import functools
import inspect
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import nullcontext, suppress
from types import SimpleNamespace
from typing import Any

import numpy as np

from kernelgold.formulas.steps import bound
from kernelgold.system.errors import Refusal


def is_torch(word: Any) -> bool:
    return "torch" in sys.modules and isinstance(word, sys.modules["torch"].Tensor)


def is_array(word: Any) -> bool:
    return isinstance(word, np.ndarray) or is_torch(word)


def _addresses(array: Any) -> Any:
    """An array that lies where this one does, if only on a card. It must not be read."""
    if not is_torch(array):
        return array
    size = array.element_size()
    layout = {"shape": tuple(array.shape), "strides": tuple(stride * size for stride in array.stride())}
    interface = {"version": 3, "typestr": f"|V{size}", "data": (array.data_ptr(), True), **layout}
    return np.asarray(SimpleNamespace(__array_interface__=interface))


def _overlap(a: Any, b: Any) -> bool:
    if not (is_array(a) and all(a.shape) and all(b.shape)):
        return False
    devices = {str(x.device) if is_torch(x) else "cpu" for x in (a, b)}
    return len(devices) == 1 and np.shares_memory(_addresses(a), _addresses(b))


def _captured(function: Any) -> Iterator[tuple[str, Any]]:
    """What a function holds by itself, and not as an argument."""
    if isinstance(function, functools.partial):
        yield "what is bound to the reference", (function.args, function.keywords)
        yield from _captured(function.func)
    with suppress(TypeError, ValueError):
        held = inspect.getclosurevars(function)
        for name, word in {**held.globals, **held.nonlocals}.items():
            yield f"the reference's variable {name}", word
        yield "a default of the reference", (function.__defaults__, function.__kwdefaults__)


def _guarded(array: Any) -> Any:
    """It cannot be written to unnoticed."""
    if is_torch(array):
        return array.detach().clone()
    view = array.view()
    view.flags.writeable = False
    return view


def _gives_a_view(call: Callable[[Any], Sequence[Any]], words: Mapping[Any, Any], at: int, of: Any) -> bool:
    """Whether the reference's result is a view of that array, which it leaves as it is."""
    arrays, with_arrays = bound(dict(words), is_array)
    with sys.modules["torch"].inference_mode(False) if "torch" in sys.modules else nullcontext():
        copies = list(map(_guarded, arrays))
        own = next((copy for array, copy in zip(arrays, copies, strict=True) if array is of), of)
        with suppress(ValueError, RuntimeError):
            before = getattr(own, "_version", 0)
            return _overlap(call(with_arrays(*copies))[at], own) and getattr(own, "_version", 0) == before
    return False


def refuse_shared_memory(
    outputs: Mapping[str, Any], reference: Any, call: Callable[[Any], Sequence[Any]], words: Mapping[Any, Any]
) -> None:
    """`call` runs the reference on words like these."""
    holders = [*((f"the input {key}", word) for key, word in words.items()), *_captured(reference)]
    for at, (name, output) in enumerate(outputs.items()):
        shared = [
            (what, x) for what, word in holders for x in bound(word, is_array)[0] if _overlap(output, x)
        ]
        if shared and not any(_gives_a_view(call, words, at, x) for _, x in shared):
            raise Refusal(
                f"{name} shares memory with {shared[0][0]}, so it would be judged against a changed "
                "input: clone that before the kernel runs, and give the reference the clone"
            )
