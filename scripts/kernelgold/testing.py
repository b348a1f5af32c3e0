"""The verdict for any test suite, and a way to save a call's tensors. Neither needs a workspace."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import starmap
from pathlib import Path
from typing import Any

import numpy as np

from kernelgold.checking.criteria import Criteria
from kernelgold.checking.expecting.golden import Golden
from kernelgold.formulas.aliases import refuse_shared_memory
from kernelgold.formulas.blocks import Evaluation, Wanted
from kernelgold.formulas.holdings import is_array, is_torch, with_own_arrays
from kernelgold.formulas.tracing import Call
from kernelgold.numerics.arithmetic import DEVICE_DEFAULTS, IEEE
from kernelgold.numerics.estimate import IS_UNTRACED, Estimate
from kernelgold.numerics.formats import Array
from kernelgold.numerics.tensors import Folder, Tensor
from kernelgold.operator.capture_files import write_capture
from kernelgold.operator.output import Rounding
from kernelgold.system.errors import Refusal
from kernelgold.trial.trial import Run, run_trial

__all__ = ["assert_right", "capture"]


class _Mismatch(Exception):
    """The output is not of the reference's shape or dtype."""


def _array(word: Any) -> Array:
    if not is_torch(word):
        return np.asarray(word)
    from kernelgold.machine.torch_device import download

    return download(word.detach())


def _tensor(name: str, array: Array) -> Tensor:
    shape = array.shape or (1,)
    axes = [*(f"axis {axis} at" for axis in range(len(shape) - 2)), "row", "column"][: len(shape)]
    return Tensor(name, array.dtype.name, dict(zip(axes, shape, strict=True)))


def _call(reference: Callable[..., Any], count: int, words: Mapping[Any, Any]) -> list[Any]:
    by_keyword = {key: word for key, word in words.items() if isinstance(key, str)}
    returned = reference(*(word for key, word in words.items() if key not in by_keyword), **by_keyword)
    results = list(returned) if isinstance(returned, list | tuple) else [returned]
    if len(results) != count:
        raise _Mismatch(f"there are {count} outputs, and the reference gives {len(results)}")
    return results


def _repeatable(call: Call, words: Mapping[Any, Any]) -> Call:
    """On other arrays. An argument may have a state, which only the first trace may advance."""
    before = {key: with_own_arrays(word) for key, word in words.items() if not is_array(word)}
    unused = [words]

    def with_arrays(arrays: Mapping[Any, Any]) -> Any:
        if unused and not IS_UNTRACED.get():
            return call({**unused.pop(), **arrays})
        return call({key: arrays[key] if key in arrays else with_own_arrays(before[key]) for key in words})

    return with_arrays


def _in_memory(arrays: Mapping[str, Array]) -> Folder:
    memory = {name: np.ascontiguousarray(x).reshape(-1).view(np.uint8) for name, x in arrays.items()}
    return Folder(Path(), starmap(_tensor, arrays.items()), memory)


def _golden(outputs: Mapping[str, Array], call: Call, words: Mapping[Any, Any], arrays: str) -> Golden:
    inputs = {key: _array(word) for key, word in words.items() if is_array(word)}
    files = {key: f"input {key}" for key, array in inputs.items() if array.ndim and array.size}

    def estimates(golden: Golden, rounding: Rounding) -> Iterator[dict[str, Estimate]]:
        rows = {
            key: (golden.tensors[files[key]] if key in files else x, x.dtype.name)
            for key, x in inputs.items()
        }
        wanted = [Wanted(x.shape, x.dtype.name, [x.dtype.name]) for x in outputs.values()]
        lengths = dict.fromkeys(outputs, 0)
        for block in Evaluation(call, rows, wanted, arrays).blocks():
            for (name, actual), (estimate, dtype) in zip(outputs.items(), block, strict=True):
                shape = estimate.value.shape
                lengths[name] += (shape or (1,))[0]
                if dtype not in ("", actual.dtype.name):
                    raise _Mismatch(f"{name} is {actual.dtype.name}, and the reference gives {dtype}")
                if len(shape) != actual.ndim or shape[1:] != actual.shape[1:]:
                    raise _Mismatch(f"{name} is {list(actual.shape)}, and the reference gives {list(shape)}")
            yield {name: estimate for name, (estimate, _) in zip(outputs, block, strict=True)}
        for name, actual in outputs.items():
            if lengths[name] != (actual.shape or (1,))[0]:
                raise _Mismatch(
                    f"{name} is {list(actual.shape)}, and the reference gives {lengths[name]} rows"
                )

    tensors = _in_memory({file: inputs[key] for key, file in files.items()})
    return Golden("call", "", tensors, (), estimates, {"output": "float32"}, takes_any_outputs=True)


def assert_right(
    actual: Any,
    reference: Callable[..., Any],
    /,
    *arguments: Any,
    arithmetic: Mapping[str, Any] | None = None,
    **keywords: Any,
) -> None:
    """Raise AssertionError unless `actual` is a right kernel's `reference(*arguments, **keywords)`.

    `actual` is a tensor or an array, or a tuple of them. Its device picks the defaults of `arithmetic`.
    """
    __tracebackhide__ = True
    results = list(actual) if isinstance(actual, list | tuple) else [actual]
    if not results or not all(is_array(one) or isinstance(one, np.generic) for one in results):
        raise TypeError("assert_right takes a tensor or an array first, or a tuple of them")
    outputs = {
        "output" + (f" {at}" if len(results) > 1 else ""): _array(one) for at, one in enumerate(results)
    }
    if empty := [name for name, array in outputs.items() if not array.size]:
        raise AssertionError(f"{empty[0]} is empty, so there is nothing to check")
    words = dict[Any, Any]([*enumerate(arguments), *keywords.items()])
    arrays = (
        "torch"
        if any(map(is_torch, [*words.values()] if any(map(is_array, words.values())) else results))
        else "numpy"
    )
    device = results[0].device.type if is_torch(results[0]) else "cpu"
    call = partial(_call, reference, len(outputs))
    golden = _golden(outputs, _repeatable(call, words), words, arrays)
    run = Run(_in_memory({name: x.view(np.uint8) if x.dtype == bool else x for name, x in outputs.items()}))
    try:
        criteria = Criteria(arithmetic=DEVICE_DEFAULTS.get(device, IEEE).declaring(arithmetic or {}))
        if (verdict := run_trial(golden, lambda _: run, criteria)).status != "INCONCLUSIVE":
            refuse_shared_memory(dict(zip(outputs, results, strict=True)), reference, call, words)
    except _Mismatch as mismatch:
        raise AssertionError(str(mismatch)) from None
    except Refusal as refusal:
        raise ValueError(str(refusal)).with_traceback(refusal.__traceback__) from None
    if not verdict.passed:
        raise AssertionError(verdict.text())


def capture(path: str | os.PathLike[str], /, **arguments: Any) -> None:
    """Save a call's arguments as safetensors, for a config's `captures`. Numbers and flags become fields."""
    tensors = {name: _array(word) for name, word in arguments.items() if is_array(word)}
    values = {name: word for name, word in arguments.items() if name not in tensors and word is not None}
    for name in (
        name for name, word in values.items() if not isinstance(word, int | float | str | np.generic)
    ):
        raise TypeError(
            f"{name} is a {type(values[name]).__name__}, and only tensors, numbers and words can be saved"
        )
    write_capture(Path(path), tensors, {name: str(word) for name, word in values.items()})
