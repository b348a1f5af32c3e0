"""A reference and its arguments as a case, with no family and no files."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, is_dataclass
from pathlib import Path
from typing import Any, TypeAlias, cast

import numpy as np

from kernelgold.checking.expecting.golden import Golden, Mismatch
from kernelgold.formulas.blocks import Evaluation, Wanted, untraced
from kernelgold.formulas.holdings import held_by, is_array, is_torch, with_own_arrays
from kernelgold.formulas.numpy_formulas import real
from kernelgold.numerics.estimate import IS_UNTRACED, Estimate
from kernelgold.numerics.formats import DOUBLE, SINGLE, Array, numpy_dtype
from kernelgold.numerics.tensors import Folder, Tensor
from kernelgold.operator.output import Rounding
from kernelgold.system.errors import Refusal

Arguments: TypeAlias = Mapping[Any, Any]  # by position or keyword
OUTPUT = "output"


@dataclass(frozen=True, kw_only=True)
class _Given(Tensor):
    """The check has no single numbers and no booleans, so these say what the array really is."""

    true_shape: tuple[int, ...]
    true_dtype: str


def as_array(arg: Any) -> Array:
    if not is_torch(arg):
        return np.asarray(real(arg))
    if arg.layout != sys.modules["torch"].strided:
        raise Refusal(
            "a sparse tensor cannot be judged: pass its dense form, and have the reference give that"
        )
    from kernelgold.formulas.torch_tensors import real_view
    from kernelgold.machine.torch_device import download

    return download(real_view(arg.resolve_conj()))


def _like(original: Any, array: Any) -> Any:
    """The reference gets a contiguous copy. One number stays broadcast, since torch's code goes by that."""
    if is_torch(array) and is_torch(original):
        if original.numel() > 1 and not any(original.stride()) and not original.requires_grad:
            array = array.flatten()[0].expand(array.shape)
        array.has_another_layout = original.storage_offset() or not original.is_contiguous()
    return array


def _is_input(arg: Any) -> bool:
    """Any other array is a constant of the reference."""
    return (
        is_array(arg) and "complex" not in dtype_of(arg) and "sparse" not in str(getattr(arg, "layout", ""))
    )


def dtype_of(array: Any) -> str:
    return str(array.dtype).removeprefix("torch.") if is_torch(array) else str(array.dtype.name)


def in_memory(arrays: Mapping[str, Array], prefix: str = "") -> Folder:
    """Only a matrix has rows and columns. Other axes go by their numbers."""
    tensors, memory = [], {}
    for name, x in arrays.items():
        axes = ["row", "column"] if x.ndim == 2 else [f"axis {axis}" for axis in range(max(1, x.ndim))]
        dtype, lengths = (
            "uint8" if x.dtype == bool else x.dtype.name,
            dict(zip(axes, x.shape or (1,), strict=True)),
        )
        tensors.append(
            _Given(prefix + name, dtype, lengths, name=name, true_shape=x.shape, true_dtype=x.dtype.name)
        )
        memory[prefix + name] = np.ascontiguousarray(x, numpy_dtype(x.dtype.name)).reshape(-1).view(np.uint8)
    return Folder(Path(), tensors, memory)


def leaves_of(returned: Any, name: str = OUTPUT) -> dict[str, Any]:
    """Of nested tuples and mappings, by names such as `output 1`. None is no output."""
    if is_dataclass(returned):
        returned = {own.name: getattr(returned, own.name) for own in fields(returned)}
    if isinstance(returned, Mapping):
        parts = [
            leaves_of(own, f"{name} {key}" if name != OUTPUT else str(key)) for key, own in returned.items()
        ]
    elif isinstance(returned, list | tuple):
        parts = [
            leaves_of(own, f"{name} {at}" if len(returned) > 1 else name) for at, own in enumerate(returned)
        ]
    else:
        return {} if returned is None else {name: returned}
    return {key: leaf for part in parts for key, leaf in part.items()}


def matched(results: Mapping[str, Any], names: Sequence[str]) -> list[Any]:
    """By name; or in order, if one side is a mapping and the other is not."""
    if len(results) != len(names):
        raise Mismatch(f"there are {len(names)} outputs, and the reference gives {len(results)}")
    if results.keys() == set(names):
        return [results[name] for name in names]
    theirs, ours = (
        [name for name in own if name not in other] for own, other in ((results, names), (names, results))
    )
    if all(name.startswith(OUTPUT) for name in theirs) == all(name.startswith(OUTPUT) for name in ours):
        raise Mismatch(f"the outputs are {', '.join(names)}, and the reference gives {', '.join(results)}")
    return [results[name if name in results else theirs[ours.index(name)]] for name in names]


def call_with(function: Callable[..., Any], args: Arguments) -> Any:
    by_keyword = {key: arg for key, arg in args.items() if isinstance(key, str)}
    return function(*(arg for key, arg in args.items() if key not in by_keyword), **by_keyword)


class PlainCall:
    """`results` gives the reference's by name. `arrays` is the library that it is written in."""

    def __init__(
        self, results: Callable[[Arguments], Mapping[str, Any]], args: Arguments, arrays: str
    ) -> None:
        self._results, self._args, self._arrays = results, args, arrays
        self._inputs = {key: as_array(arg) for key, arg in args.items() if _is_input(arg)}
        self._before = {key: with_own_arrays(arg) for key, arg in args.items() if key not in self._inputs}
        self._has_advanced = False

    def _on(self, arrays: Arguments) -> Mapping[str, Any]:
        """An argument may have a state, which only the first trace may advance."""
        is_first = not (self._has_advanced or IS_UNTRACED.get())
        self._has_advanced |= is_first
        others = self._args if is_first else {key: with_own_arrays(arg) for key, arg in self._before.items()}
        return self._results({key: arrays[key] if key in arrays else others[key] for key in self._args})

    def _require_like(self, output: _Given, shape: Sequence[int], dtype: str) -> None:
        """A float32 reference stands for a narrower output, if an input is as narrow."""
        if list(shape) != list(output.true_shape):
            raise Mismatch(
                f"{output.file} is {list(output.true_shape)}, and the reference gives {list(shape)}"
            )
        own = output.true_dtype
        if dtype not in ("", own):
            is_narrower = dtype in (SINGLE, DOUBLE) and "float" in own and own != DOUBLE
            if not (is_narrower and own in map(dtype_of, held_by(self._args))):
                raise Mismatch(f"{output.file} is {own}, and the reference gives {dtype}")

    def _estimates(self, golden: Golden, rounding: Rounding) -> Iterator[dict[str, Estimate]]:
        given = [cast(_Given, output.tensor) for output in golden.outputs]
        names, outputs = [own.file for own in given], [own for own in given if own.size]

        def call(arrays: Arguments) -> list[Any]:
            arrays = {key: _like(self._args[key], array) for key, array in arrays.items()}
            return [
                result
                for result, own in zip(matched(self._on(arrays), names), given, strict=True)
                if own.size
            ]

        inputs = {
            key: (
                golden.tensors[f"input {key}"] if x.ndim and x.size and x.dtype != bool else x,
                x.dtype.name,
            )
            for key, x in self._inputs.items()
        }
        wanted = [Wanted(own.true_shape, own.true_dtype, [own.true_dtype], own.file) for own in outputs]
        leaves = [key for key in inputs if getattr(self._args[key], "requires_grad", False)]
        evaluation = Evaluation(call, inputs, wanted, self._arrays, leaves=leaves)
        for block in evaluation.blocks():
            for own, (estimate, dtype) in zip(outputs, block, strict=True):
                shape, cut = estimate.value.shape, evaluation.axes_cut
                self._require_like(own, (*own.true_shape[:cut], *shape[1:]) if cut else shape, dtype)
            yield {own.file: estimate for own, (estimate, _) in zip(outputs, block, strict=True)}

    def _require_empty(self, outputs: Sequence[Tensor]) -> None:
        """An output without elements has only its shape and dtype, which a plain run gives."""
        with untraced():
            results = self._on({key: with_own_arrays(self._args[key]) for key in self._inputs})
        for own, result in zip(outputs, matched(results, [own.file for own in outputs]), strict=True):
            if not own.size:
                array = as_array(result)
                self._require_like(
                    cast(_Given, own), array.shape, array.dtype.name if is_torch(result) else ""
                )

    def golden(self) -> Golden:
        tensors = in_memory({str(key): x for key, x in self._inputs.items()}, "input ")
        hooks: dict[str, Any] = {"locate": _by_numbers, "require_empty": self._require_empty}
        return Golden(
            "call",
            "",
            tensors,
            (),
            self._estimates,
            {"output": SINGLE},
            takes_any_outputs=True,
            is_plain=True,
            hooks=hooks,
        )


def _by_numbers(output: Any, index: Sequence[int]) -> str:
    return f"index {index[0]} of axis 0, index {index[1]} of axis 1" if len(index) == 2 else ""
