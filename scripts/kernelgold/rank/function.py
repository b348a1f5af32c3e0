"""Find the user's function, fill its parameters by name, and take what it returns."""

from __future__ import annotations

import importlib
import inspect
import os
import sys
import traceback
import types
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from importlib import machinery
from importlib.util import spec_from_file_location
from typing import Any

import numpy as np

from kernelgold.rank.arrays import NumpyArrays, Unfit
from kernelgold.rank.call import PADDED, Call
from kernelgold.rank.contents import Bits
from kernelgold.rank.gradients import Backward, Tensors
from kernelgold.system.errors import Refusal, unknown

_LOADERS = (
    (machinery.ExtensionFileLoader, machinery.EXTENSION_SUFFIXES),
    (machinery.SourceFileLoader, machinery.SOURCE_SUFFIXES),
    (machinery.SourcelessFileLoader, machinery.BYTECODE_SUFFIXES),
)


class _ByName(machinery.FileFinder):
    """It looks for each name, and does not list its folder. So another kernel's file there is no change."""

    def find_spec(self, name: str, target: types.ModuleType | None = None) -> machinery.ModuleSpec | None:
        stem = os.path.join(self.path, name.rpartition(".")[2])
        found = [ending for ending in ("", *machinery.all_suffixes()) if os.path.exists(stem + ending)]
        if found == [".py"]:
            return spec_from_file_location(name, f"{stem}.py")
        return super().find_spec(name, target) if found else None


def _from_file(path: str, among_others: bool) -> types.ModuleType:
    """From its source, since cached bytecode may be that of an older edit."""
    sys.path.insert(0, folder := os.path.dirname(path))
    if among_others:
        sys.path_importer_cache[folder] = _ByName(folder, *_LOADERS)
    name = os.path.basename(path)[: -len(".py")]
    module = types.ModuleType(
        name if name.isidentifier() and name not in sys.modules else "kernelgold_kernel"
    )
    module.__file__, sys.modules[module.__name__] = path, module
    with open(path, "rb") as file:
        code = compile(file.read(), path, "exec", dont_inherit=True)
    exec(code, vars(module))
    return module


def load_function(named: str, folders: Sequence[str], among_others: bool = False) -> Callable[..., Any]:
    """With `among_others`, its folder may hold hundreds of other solutions."""
    where, _, name = named.rpartition(":")
    sys.path += folders
    found: Any = _from_file(where, among_others) if where.endswith(".py") else importlib.import_module(where)
    for part in name.split("."):
        if not hasattr(found, part):
            own = [key for key, value in vars(found).items() if callable(value) and not key.startswith("_")]
            raise Refusal(f"{where} has an {unknown('function', part, own)}")
        found = getattr(found, part)
    if not callable(found):
        raise Refusal(f"{name} in {where} is a {type(found).__name__}, which cannot be called")
    function: Callable[..., Any] = found
    return function


def error_line(error: BaseException) -> str:
    """Its type, the last place in the user's own code, and the first line of its message."""
    stack = traceback.extract_tb(error.__traceback__)
    others = ("<", os.path.dirname(os.path.dirname(__file__)))
    foreign = [own for own in stack if not own.filename.startswith(others) or "/baselines/" in own.filename]
    own = [frame for frame in foreign if "-packages/" not in frame.filename] or foreign
    where = f" at {os.path.basename(own[-1].filename)}:{own[-1].lineno}" if own else ""
    text = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}{where}" + (f": {text[:300]}" if text else "")


def parameters_of(
    function: Callable[..., Any], known: Collection[str], off: Collection[str] = ()
) -> tuple[list[str], list[str]]:
    """Those that we fill: by position, and by keyword. One in `off` keeps its default, if it has one."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        raise Refusal("the function's parameters have no names: call it from one of your own") from None
    plain = [one for one in parameters if one.kind not in (one.VAR_POSITIONAL, one.VAR_KEYWORD)]
    if lacking := [one.name for one in plain if one.name not in known and one.default is one.empty]:
        raise Refusal(*(f"the function has an {unknown('parameter', name, known)}" for name in lacking))
    filled = [one for one in plain if one.name in known and (one.name not in off or one.default is one.empty)]
    by_position = [one.name for one in filled if one.kind == one.POSITIONAL_ONLY]
    return by_position, [one.name for one in filled if one.name not in by_position]


def results_by_name(returned: Any, names: Sequence[str], in_place: Collection[str] = ()) -> dict[str, Any]:
    """From one result, several in order, or a mapping. Those `in_place` may all be left out."""
    needed = [name for name in names if name not in in_place]
    if isinstance(returned, Mapping):
        if lacking := [name for name in needed if name not in returned]:
            raise Unfit(f"a mapping without {', '.join(lacking)}")
        return {name: returned[name] for name in names if name in returned}
    results = (
        list(returned) if isinstance(returned, (tuple, list)) else [] if returned is None else [returned]
    )
    if len(results) not in (len(names), len(needed)):
        count = f"{len(results)} result{'s' if len(results) > 1 else ''}" if results else "nothing"
        raise Unfit(f"{count}, and it must return {', '.join(needed or names)}")
    return dict(zip(names if len(results) == len(names) else needed, results))


class NamedFunction:
    """A family's kernel, whose parameters are filled by name."""

    def __init__(self, function: Callable[..., Any], call: Call, arrays: NumpyArrays) -> None:
        self._function, self._arrays = function, arrays
        tensors = {argument.name: argument for argument in call.arguments}
        self._by_position, self._by_keyword = parameters_of(function, {**tensors, **call.values}, call.off)
        asked = [name for name in (*self._by_position, *self._by_keyword) if name in tensors]
        self._outputs = {name: own for name, own in tensors.items() if not own.is_input or own.result}
        self.written = [name for name in self._outputs if name in asked]
        inputs = [name for name, own in tensors.items() if own.is_input]
        self._backward = Backward.by_names(inputs, list(self._outputs), asked)
        if backward := self._backward:
            if call.arrays != "torch" or any(name in asked for name in backward.wanted.values()):
                raise Refusal(
                    f"the function must ask for {' or '.join(backward.incoming.values())}, unless it is a "
                    "forward pass on torch tensors that leaves the gradients to autograd"
                )
            asked += [name for name in backward.needs if name not in asked]
        self.buffers = {name: arrays.buffer(tensors[name].laid_out(call.layout)) for name in asked}
        for name in backward.wanted if backward else ():
            self.buffers[name].array.requires_grad_()
        self._given = call.values | {name: buffer.array for name, buffer in self.buffers.items()}

    def _on(self, given: Tensors) -> Callable[[], Any]:
        by_keyword = {name: given[name] for name in self._by_keyword}
        return partial(self._function, *(given[name] for name in self._by_position), **by_keyword)

    def _forward(self, names: Sequence[str], given: Tensors) -> Tensors:
        """What it writes into gets an alias, or it would carry its graph into the next call."""
        written = {name: given[name].detach() for name in self.written}
        returned = self._on({**given, **written})()
        return written if len(written) == len(names) else results_by_name(returned, names, written) | written

    def bound(self) -> Callable[[], Any]:
        if not self._backward:
            return self._on(self._given)
        names = [name for name in self._outputs if name not in self._backward.wanted.values()]
        return partial(self._backward.run, partial(self._forward, names), self._given)

    def named(self, returned: Any) -> dict[str, Any]:
        if len(self.written) == len(self._outputs):
            return {}
        results = results_by_name(returned, list(self._outputs), self.written)
        return {name: result for name, result in results.items() if name not in self.written}

    def result(self, name: str, returned: Any) -> tuple[str, Bits]:
        output = self._outputs[name]
        try:
            bits = self._arrays.bits_of(returned, output.dtype)
            shape = bits.shape
            is_cut = output.role == PADDED and shape[1:] == output.shape[1:] and () < shape < output.shape
            if shape != output.shape and not is_cut and not (shape == () and output.size == 1):
                raise Unfit(f"the shape {list(shape)}, not {list(output.shape)}")
        except Unfit as unfit:
            raise Unfit(f"for {name} {unfit}") from None
        return output.dtype, np.pad(bits.ravel(), (0, output.size - bits.size)) if is_cut else bits
