"""The verdict for any test suite, and a way to save a call's tensors. Neither needs a workspace."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from kernelgold.checking.criteria import Criteria
from kernelgold.checking.findings import check_outputs
from kernelgold.checking.references import References
from kernelgold.checking.verdict import verdict_on
from kernelgold.formulas.aliases import refuse_shared_memory
from kernelgold.formulas.blocks import Evaluation, Wanted
from kernelgold.formulas.holdings import is_array, is_torch, with_own_arrays
from kernelgold.formulas.tracing import Call
from kernelgold.numerics.arithmetic import DEVICE_DEFAULTS, IEEE
from kernelgold.numerics.estimate import IS_UNTRACED, Estimate
from kernelgold.numerics.formats import Array
from kernelgold.numerics.tensors import Folder, Tensor
from kernelgold.operator.capture_files import write_capture
from kernelgold.operator.case import Case, Field
from kernelgold.operator.family import Family, Output, Rounding
from kernelgold.operator.golden import write_golden
from kernelgold.reporting.text import verdict_lines
from kernelgold.system.errors import Refusal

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
    before, unused = {key: with_own_arrays(word) for key, word in words.items()}, [words]

    def with_arrays(arrays: Mapping[Any, Any]) -> Any:
        if unused and not IS_UNTRACED.get():
            return call({**unused.pop(), **arrays})
        return call({**{key: with_own_arrays(word) for key, word in before.items()}, **arrays})

    return with_arrays


def _family(outputs: Mapping[str, Array], call: Call, words: Mapping[Any, Any], arrays: str) -> Family:
    inputs = {key: _array(word) for key, word in words.items() if is_array(word)}
    files = {key: f"input {key}" for key, array in inputs.items() if array.ndim and array.size}

    def estimates(case: Case, golden: Folder, rounding: Rounding) -> Iterator[dict[str, Estimate]]:
        rows = {key: (golden[files[key]] if key in files else x, x.dtype.name) for key, x in inputs.items()}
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

    tensors = [_tensor(name, x.view(np.uint8) if x.dtype == bool else x) for name, x in outputs.items()]
    return Family(
        name="call",
        pattern="call_{n}",
        fields=[Field("n")],
        tensors=lambda case: [_tensor(file, inputs[key]) for key, file in files.items()],
        generate=lambda case: {file: inputs[key] for key, file in files.items()},
        outputs=lambda case: [Output(tensor, reference=tensor.file) for tensor in tensors],
        reference=estimates,
        rounding={"output": "float32"},
    )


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
    outputs = {"output" + f" {at}" * (len(results) > 1): _array(one) for at, one in enumerate(results)}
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
    case = Case(_family(outputs, _repeatable(call, words), words, arrays), {"n": 1})
    with tempfile.TemporaryDirectory(prefix="kernelgold-") as folder:
        try:
            criteria = Criteria(arithmetic=DEVICE_DEFAULTS.get(device, IEEE).declaring(arithmetic or {}))
            write_golden(case, Path(folder))
            for name, array in outputs.items():
                np.ascontiguousarray(array).tofile(Path(folder, name))
            references = References(case, Path(folder), Path(folder, "reference"))
            verdict = verdict_on(case, check_outputs(references, Path(folder), criteria, None))
            if verdict["status"] != "INCONCLUSIVE":
                refuse_shared_memory(dict(zip(outputs, results, strict=True)), reference, call, words)
        except _Mismatch as mismatch:
            raise AssertionError(str(mismatch)) from None
        except Refusal as refusal:
            raise ValueError(str(refusal)).with_traceback(refusal.__traceback__) from None
    if verdict["status"] != "PASS":
        lines = (line for line in verdict_lines(verdict, "") if not line.startswith(("judge", "vendor")))
        raise AssertionError("\n".join([verdict["status"], *lines]))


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
