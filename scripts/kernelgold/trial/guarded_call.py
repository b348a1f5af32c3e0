"""Call a kernel in this process as its reference is called, under the guards."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import xxhash

from kernelgold.checking.expecting.golden import Golden
from kernelgold.formulas.aliases import overlap
from kernelgold.formulas.blocks import untraced
from kernelgold.formulas.holdings import is_array, is_torch
from kernelgold.numerics.formats import Array, numpy_dtype
from kernelgold.rank.arrays import NumpyArrays, Tripped, Unfit
from kernelgold.rank.call import CHANGING, INPUT, OUTPUT, Argument, Call, contiguous
from kernelgold.rank.contents import Bits, to_vary, varied
from kernelgold.rank.guards import Caller, Data, Facts, Results
from kernelgold.rank.meeting import Meeting
from kernelgold.system.errors import Refusal
from kernelgold.trial.call_arguments import CallArguments
from kernelgold.trial.plain_call import (
    Arguments,
    PlainCall,
    call_with,
    dtype_of,
    in_memory,
    leaves_of,
)
from kernelgold.trial.trial import Run

_COMPILATIONS = 1 << 20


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


class _PlainRun(NamedTuple):
    """Of the reference."""

    arrays: dict[str, Any]
    returned: dict[str, Any]
    changed: list[str]
    content: list[bytes]  # a digest of each result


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
        return partial(call_with, self._call.kernel, self._call.args.around(self._given))

    def named(self, returned: Any) -> dict[str, Any]:
        return self._call.kernels_results(returned, self._given)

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
        self.kernel, self._reference, self.guards = kernel, reference, list(guards)
        self.args = CallArguments(args, (reference, kernel))
        self.inputs = self.args.arrays
        self.arguments = {name: _argument(name, array) for name, array in self.inputs.items()}
        self._real = {name: _bits(array) for name, array in self.inputs.items()}
        names = to_vary({name: (self.arguments[name].dtype, bits) for name, bits in self._real.items()})
        self._other = self._real | {name: self._varied(name) for name in names}
        self.changing: list[str] = []
        self._returned: dict[str, bool] = {}  # the reference's results, and which are inputs that it changes
        self._drops_inputs = False
        self.dtypes: dict[str, str] = {}  # of the kernel's outputs, once it has run
        self._find_outputs()

    def _varied(self, name: str) -> Bits:
        """Elements that share their memory, as in an expanded tensor, stay equal."""
        buffer = NumpyArrays().buffer(replace(own := self.arguments[name], dtype=f"uint{8 * own.width}"))
        buffer.content[...] = varied(self._real[name], own.dtype, 1)
        return buffer.content.copy()

    def _is_changed_input(self, result: Any, arrays: Mapping[str, Any]) -> bool:
        return is_array(result) and any(
            result is arrays[name] or overlap(result, arrays[name]) for name in self.changing
        )

    def _named(self, returned: Any, is_input: Callable[[str, Any], bool]) -> dict[str, Any]:
        leaves = leaves_of(returned)
        if self._drops_inputs:
            leaves = {name: own for name, own in leaves.items() if not is_input(name, own)}
            leaves = leaves if isinstance(returned, Mapping) else leaves_of(list(leaves.values()))
        return {f"output {name}" if name in self.inputs else name: own for name, own in leaves.items()}

    def kernels_results(self, returned: Any, arrays: Mapping[str, Any]) -> dict[str, Any]:
        """One function may return the inputs that it changes, and the other not. Those are then left out."""
        self._drops_inputs = len(leaves_of(returned)) != len(self._returned)
        return self._named(returned, lambda _, own: self._is_changed_input(own, arrays))

    def reference_results(self, arrays: Mapping[str, Any]) -> dict[str, Any]:
        returned = call_with(self._reference, self.args.around(arrays))
        named = self._named(returned, lambda name, _: self._returned.get(name, False))
        return named | {name: arrays[name] for name in self.changing}

    def _arrays_with(self, data: Mapping[str, Bits | None]) -> dict[str, Any]:
        """Like the inputs. One without data is poison."""
        buffers = {name: _arrays_of(self.inputs[name]).buffer(own) for name, own in self.arguments.items()}
        for name, buffer in buffers.items():
            buffer.fill(data[name])
        return {name: buffer.array for name, buffer in buffers.items()}

    def _plain(self, data: Mapping[str, Bits | None]) -> _PlainRun:
        with _counting_writes():
            arrays = self._arrays_with(data)
            versions = {name: getattr(array, "_version", 0) for name, array in arrays.items()}
            with untraced():
                returned = leaves_of(call_with(self._reference, self.args.around(arrays)))
        changed = []
        for name, array in arrays.items():
            if tuple(array.shape) != self.arguments[name].shape:
                raise Refusal(f"the reference changes the shape of {name}: pass it as {list(array.shape)}")
            is_same = (before := data[name]) is not None and np.array_equal(_bits(array), before)
            if not is_same or getattr(array, "_version", 0) != versions[name]:
                changed.append(name)
        results = (*returned.values(), *(arrays[name] for name in self.changing))
        content = [xxhash.xxh3_128_digest(_bits(own).tobytes()) for own in results if is_array(own)]
        return _PlainRun(arrays, returned, changed, content)

    def _find_outputs(self) -> None:
        """An input that the reference changes is an output too; only that, if its values do not matter."""
        run = self._plain(self._real)
        changed, arrays = set(run.changed), (*self.inputs.values(), *run.returned.values())
        self.library = "torch" if any(map(is_torch, arrays)) else "numpy"
        with suppress(Exception):  # the reference may not take the other data
            changed.update(self._plain(self._other).changed)
        self.changing = [name for name in self.inputs if name in changed]
        self._returned = {name: self._is_changed_input(own, run.arrays) for name, own in run.returned.items()}
        self._content = (self._plain(self._real) if changed else run).content
        for name in self.changing:
            for other, array in self.inputs.items():
                if other != name and overlap(array, self.inputs[name]):
                    raise Refusal(
                        f"{name} shares memory with {other}, and guarded copies would not: "
                        "pass one tensor, and take both views within the kernel and the reference"
                    )
            role = CHANGING
            with suppress(Exception):
                contents = (None, np.zeros_like(self._real[name]), self._other[name])
                if all(self._plain({**self._real, name: own}).content == self._content for own in contents):
                    role = OUTPUT
            self.arguments[name] = replace(self.arguments[name], role=role)

    def _has_changed_the_reference(self) -> bool:
        """Which would then judge the kernel by the kernel's own doing."""
        now = self._plain(self._real).content
        return now != self._content and now == self._plain(self._real).content

    def golden(self, data: Data | None = None) -> Golden:
        arrays = self.inputs if data is None else self._arrays_with(data)
        return PlainCall(self.reference_results, arrays, self.library).golden()

    def layouts_among(self, layouts: Sequence[str]) -> list[str]:
        return [name for name in layouts if any(own.laid_out(name) != own for own in self.arguments.values())]

    def _calls(
        self, caller: Caller, facts: Facts, real: Data, other: Data
    ) -> tuple[dict[str, Results], Data]:
        """With the data of the first call."""
        try:
            return caller.run(real, other), self._other
        except Exception as error:
            is_the_datas = not (isinstance(error, Tripped) or facts.content["calls"])
            if not is_the_datas or "second_call" not in self.guards or _takes(caller, other):
                raise
        return caller.run(real, real), self._real

    def run(self, layout: str, when: str, golden: Golden) -> Run:
        """An exception of the kernel is the test's own, unless only the other data causes it."""
        call = Call(guards=self.guards, values={"rank": 0, "ranks": 1}, calls=0)
        on_card = [x for x in self.inputs.values() if is_torch(x) and x.device.type != "cpu"]
        arrays = _arrays_of(next(iter(on_card or filter(is_torch, self.inputs.values())), None))
        caller = Caller(call, _Function(self, layout), arrays, facts := Facts(call, None), Meeting("", 0, 1))
        real, other = (
            {name: bits for name, bits in data.items() if self.arguments[name].is_input}
            for data in (self._real, self._other)
        )
        try:
            with _always_compiling():
                kept, other_data = self._calls(caller, facts, real, other)
        except Tripped as trip:
            facts.add(trip.finding)
            return Run(guards={0: facts.content}, when=when)
        except Exception as error:
            if when:
                error.add_note(f"kernelgold: this was {when}")
            elif facts.content["calls"]:
                error.add_note("kernelgold: a second call breaks, after the first ended well")
            raise
        if "inputs" in self.guards and self._has_changed_the_reference():
            facts.add({"kind": "shared"})
        facts.save(finished=True)
        self.dtypes = {name: dtype for name, (dtype, _) in kept[""].items()}
        folders = {name: in_memory(_as_arrays(results)) for name, results in kept.items()}
        return Run(
            folders.pop(""),
            guards={0: facts.content},
            calls=folders,
            other_golden=lambda: nullcontext(self.golden(other_data)),
            when=when,
        )


@contextmanager
def _counting_writes() -> Iterator[None]:
    """torch counts a tensor's writes, also those that change nothing, but not in its inference mode."""
    if (torch := sys.modules.get("torch")) and torch.is_inference_mode_enabled():
        with torch.inference_mode(False), torch.no_grad():
            yield
    else:
        yield


def _always_compiling() -> AbstractContextManager[object]:
    """Each layout is one more compilation, and after a few torch would run the kernel eagerly."""
    if config := sys.modules.get("torch._dynamo.config"):
        return config.patch(cache_size_limit=_COMPILATIONS, accumulated_cache_size_limit=_COMPILATIONS)  # type: ignore[no-any-return]
    return nullcontext()


def _takes(caller: Caller, data: Data) -> bool:
    with suppress(Exception):
        caller.once(data)
        return True
    return False


def _as_arrays(results: Results) -> dict[str, Array]:
    return {name: bits.view(numpy_dtype(dtype)) for name, (dtype, bits) in results.items()}
