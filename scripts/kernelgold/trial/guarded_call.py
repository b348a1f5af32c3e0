"""Call a kernel in this process as its reference is called, under the guards."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from kernelgold.checking.expecting.golden import Golden
from kernelgold.formulas.blocks import untraced
from kernelgold.formulas.holdings import is_array, is_torch, with_own_arrays
from kernelgold.numerics.formats import Array, numpy_dtype
from kernelgold.rank.arrays import NumpyArrays, Unfit
from kernelgold.rank.call import CHANGING, INPUT, OUTPUT, Argument, Call, contiguous
from kernelgold.rank.contents import Bits, to_vary, varied
from kernelgold.rank.guards import Caller, Data, Facts, Results
from kernelgold.rank.meeting import Meeting
from kernelgold.trial.plain_call import (
    Arguments,
    PlainCall,
    call_with,
    dtype_of,
    in_memory,
    leaves_of,
)
from kernelgold.trial.trial import Run, with_layout


def _mapped(arg: Any, name: str, change: Callable[[str, Any], Any]) -> Any:
    """Each leaf of plain lists, tuples and dicts, with a name such as `weights[1]`."""
    if type(arg) is dict:
        return {key: _mapped(own, f"{name}[{key!r}]", change) for key, own in arg.items()}
    if type(arg) in (list, tuple):
        return type(arg)(_mapped(own, f"{name}[{at}]", change) for at, own in enumerate(arg))
    return change(name, arg)


def _parameter_names(function: Callable[..., Any]) -> Iterator[str]:
    with suppress(TypeError, ValueError):
        parameters = inspect.signature(function).parameters.values()
        yield from (own.name for own in parameters if own.kind < own.VAR_POSITIONAL)


def _arrays_of(array: Any) -> NumpyArrays:
    if not is_torch(array):
        return NumpyArrays()
    from kernelgold.machine.torch_device import Device
    from kernelgold.rank.torch_arrays import TorchArrays

    kind = array.device.type
    return TorchArrays(Device(kind, array.device.index or 0, getattr(sys.modules["torch"], kind)))


def _bits(array: Any) -> Bits:
    return _arrays_of(array).bits_of(array, dtype_of(array))


def _argument(name: str, array: Any) -> Argument:
    """With the array's own strides, and its place in its storage."""
    shape, width = tuple(array.shape), array.element_size() if is_torch(array) else array.itemsize
    if "complex" in (dtype := dtype_of(array)) or width not in (1, 2, 4, 8) or dtype == "object":
        raise TypeError(f"{name} is {dtype}, which kernelgold cannot judge")
    strides = array.stride() if is_torch(array) else tuple(stride // width for stride in array.strides)
    is_usual = strides == contiguous(shape) or not (is_torch(array) or array.flags.aligned)
    offset = array.storage_offset() if is_torch(array) else 0
    return Argument(name, INPUT, dtype, shape, width, strides=() if is_usual else strides, offset=offset)


class _Function:
    """The kernel on guarded copies."""

    def __init__(self, call: GuardedCall, layout: str) -> None:
        self._call = call
        self.buffers = {
            name: _arrays_of(call.inputs[name]).buffer(own.laid_out(layout))
            for name, own in call.arguments.items()
        }
        self.written = call.changing
        self._given = {name: buffer.array for name, buffer in self.buffers.items()}
        for name, array in self._given.items():
            if getattr(call.inputs[name], "requires_grad", False) and name not in self.written:
                array.requires_grad_()

    def bound(self) -> Callable[[], Any]:
        return partial(call_with, self._call.kernel, self._call.args_with(self._given))

    def named(self, returned: Any) -> dict[str, Any]:
        return self._call.beside_inputs(returned, self._given)

    def result(self, name: str, returned: Any) -> tuple[str, Bits]:
        if not (is_array(returned) or isinstance(returned, np.generic)):
            raise Unfit(f"for {name} a {type(returned).__name__}, not a tensor or an array")
        return dtype_of(returned), _bits(returned)


class GuardedCall:
    def __init__(
        self,
        kernel: Callable[..., Any],
        reference: Callable[..., Any],
        args: Arguments,
        guards: Sequence[str],
    ) -> None:
        self.kernel, self._reference, self._args, self._guards = kernel, reference, args, list(guards)
        known = dict(enumerate(_parameter_names(reference))) | dict(enumerate(_parameter_names(kernel)))
        self._names = {
            key: key if isinstance(key, str) else known.get(key, f"argument {key}") for key in args
        }
        self._name_of: dict[int, str] = {}  # an array that is passed twice is still one
        self.inputs: dict[str, Any] = {}
        for key, arg in args.items():
            _mapped(arg, self._names[key], self._note)
        self.arguments = {name: _argument(name, array) for name, array in self.inputs.items()}
        self._real = {name: _bits(array) for name, array in self.inputs.items()}
        names = to_vary({name: (self.arguments[name].dtype, bits) for name, bits in self._real.items()})
        self._other = self._real | {name: self._varied(name) for name in names}
        self.changing: list[str] = []
        self._find_outputs()

    def _note(self, name: str, arg: Any) -> None:
        if is_array(arg) and id(arg) not in self._name_of:
            name += "'" * sum(other.rstrip("'") == name for other in self.inputs)
            self._name_of[id(arg)], self.inputs[name] = name, arg

    def _varied(self, name: str) -> Bits:
        """Elements that share their memory, as in an expanded tensor, stay equal."""
        buffer = NumpyArrays().buffer(replace(own := self.arguments[name], dtype=f"uint{8 * own.width}"))
        buffer.content[...] = varied(self._real[name], own.dtype, 1)
        return buffer.content.copy()

    def args_with(self, arrays: Mapping[str, Any]) -> Arguments:
        """An object that holds arrays, such as a cache, is copied."""

        def leaf(_: str, arg: Any) -> Any:
            return arrays[self._name_of[id(arg)]] if is_array(arg) else with_own_arrays(arg)

        return {key: _mapped(arg, "", leaf) for key, arg in self._args.items()}

    def beside_inputs(self, returned: Any, arrays: Mapping[str, Any]) -> dict[str, Any]:
        """It makes no difference whether a function returns the inputs that it changes."""
        leaves = leaves_of(returned).items()
        kept = {name: own for name, own in leaves if not any(own is arrays[other] for other in self.changing)}
        if len(kept) < len(leaves) and not isinstance(returned, Mapping):
            kept = leaves_of(list(kept.values()))
        return {f"output {name}" if name in self.inputs else name: own for name, own in kept.items()}

    def _results(self, arrays: Mapping[str, Any]) -> dict[str, Any]:
        returned = call_with(self._reference, self.args_with(arrays))
        return self.beside_inputs(returned, arrays) | {name: arrays[name] for name in self.changing}

    def _arrays_with(self, data: Mapping[str, Bits | None]) -> dict[str, Any]:
        """Like the inputs. One without data is poison."""
        buffers = {name: _arrays_of(self.inputs[name]).buffer(own) for name, own in self.arguments.items()}
        for name, buffer in buffers.items():
            buffer.fill(data[name])
        return {name: buffer.array for name, buffer in buffers.items()}

    def _plain(self, data: Mapping[str, Bits | None]) -> tuple[list[str], list[bytes]]:
        """The inputs that the reference changes on this data, and its results."""
        arrays = self._arrays_with(data)
        versions = {name: _version(array) for name, array in arrays.items()}
        with untraced():
            results = [_bits(own).tobytes() for own in self._results(arrays).values() if is_array(own)]
        changed = [
            name
            for name, array in arrays.items()
            if _version(array) != versions[name] or not np.array_equal(_bits(array), data[name])  # type: ignore[arg-type]
        ]
        return changed, results

    def _find_outputs(self) -> None:
        """An input that the reference changes is an output too; only that, if its values do not matter."""
        changed = set(self._plain(self._real)[0])
        with suppress(Exception):  # the reference may not take the other data
            changed.update(self._plain(self._other)[0])
        self.changing = [name for name in self.inputs if name in changed]
        results = self._plain(self._real)[1] if changed else []
        for name in self.changing:
            role = CHANGING
            with suppress(Exception):
                contents = (None, np.zeros_like(self._real[name]), self._other[name])
                if all(self._plain({**self._real, name: own})[1] == results for own in contents):
                    role = OUTPUT
            self.arguments[name] = replace(self.arguments[name], role=role)

    @property
    def library(self) -> str:
        return "torch" if any(map(is_torch, self.inputs.values())) else "numpy"

    def golden(self, data: Data | None = None) -> Golden:
        arrays = self.inputs if data is None else self._arrays_with(data)
        return PlainCall(self._results, arrays, self.library).golden()

    def layouts_among(self, layouts: Sequence[str]) -> list[str]:
        return [name for name in layouts if any(own.laid_out(name) != own for own in self.arguments.values())]

    def run(self, layout: str, golden: Golden) -> Run:
        """An exception of the kernel is the test's own, unless only the other data causes it."""
        call = Call(guards=self._guards, values={"rank": 0, "ranks": 1}, calls=0)
        on_card = [x for x in self.inputs.values() if is_torch(x) and x.device.type != "cpu"]
        arrays = _arrays_of(next(iter(on_card or filter(is_torch, self.inputs.values())), None))
        caller = Caller(call, _Function(self, layout), arrays, facts := Facts(call, None), Meeting("", 0, 1))
        real, other = (
            {name: bits for name, bits in data.items() if self.arguments[name].is_input}
            for data in (self._real, self._other)
        )
        try:
            kept = caller.run(real, other)
        except Unfit as unfit:
            facts.add({"kind": "returned", "text": str(unfit)})
            return Run(guards={0: facts.content})
        except Exception as error:
            if facts.content["calls"]:
                error.add_note("kernelgold: a second call breaks, after the first ended well")
            if facts.content["calls"] or "second_call" not in self._guards or _takes(caller, other):
                raise
            kept = None
        other_data = self._other if kept else None
        kept = kept or caller.run(real, real)
        facts.save(finished=True)
        folders = {name: in_memory(_as_arrays(results)) for name, results in kept.items()}
        return Run(
            folders.pop(""),
            guards={0: facts.content},
            calls=folders,
            other_golden=lambda: nullcontext(self.golden(other_data)),
            when=with_layout(layout),
        )


def _version(array: Any) -> int:
    """torch counts writes, also those that change nothing."""
    return array._version if is_torch(array) and not array.is_inference() else 0


def _takes(caller: Caller, data: Data) -> bool:
    with suppress(Exception):
        caller.once(data)
        return True
    return False


def _as_arrays(results: Results) -> dict[str, Array]:
    return {name: bits.view(numpy_dtype(dtype)) for name, (dtype, bits) in results.items()}
