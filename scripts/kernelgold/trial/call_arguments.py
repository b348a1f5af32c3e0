"""The arrays within a call's arguments, by name, and the same arguments around other arrays."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from kernelgold.formulas.holdings import held_by, is_array, is_torch, with_own_arrays
from kernelgold.rank.gradients import has_gradient
from kernelgold.trial.plain_call import Arguments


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


def _is_module(arg: Any) -> bool:
    return "torch" in sys.modules and isinstance(arg, sys.modules["torch"].nn.Module)


def _held(name: str, holder: Any) -> Iterator[tuple[str, Any]]:
    """Those that a copy of it has of its own, as a cache or a module does."""
    shared = set(map(id, held_by(copy := with_own_arrays(holder))))
    keys = [
        key for kind in ("_fields", "__slots__", "__dict__", "_parameters") for key in getattr(copy, kind, ())
    ]
    nested = list(holder.named_parameters()) if _is_module(holder) else []
    for array in (own for own in held_by(holder) if id(own) not in shared):
        pairs = (*nested, *((key, getattr(holder, key, None)) for key in keys))
        named = (f"{name}.{key}" for key, own in pairs if own is array)
        yield next(named, f"a tensor in {name}"), array


def _place_of(array: Any) -> object:
    """It is the same for two views of the same elements."""
    if not all(array.shape):
        return id(array)
    if is_torch(array):
        return array.device, array.data_ptr(), array.shape, array.stride(), array.dtype
    return array.ctypes.data, array.shape, array.strides, array.dtype


def _like(original: Any, array: Any) -> Any:
    """With the attributes that frameworks put on their weights."""
    if is_torch(original) and vars(original):
        array.__dict__ = vars(original) | vars(array)
    return array


class CallArguments:
    """They take their names from the last of `functions` that has one. Equal views count as one array."""

    def __init__(self, args: Arguments, functions: Sequence[Callable[..., Any]]) -> None:
        self._args, self._names, self._by_place = args, dict[int, tuple[str, Any]](), dict[object, str]()
        self.arrays: dict[str, Any] = {}
        self.out_of_reach: list[str] = []  # objects that have a tensor with requires_grad, and no copy
        known = {at: name for function in functions for at, name in enumerate(_parameter_names(function))}
        for key, arg in args.items():
            _mapped(arg, key if isinstance(key, str) else known.get(key, f"argument {key}"), self._note)

    def _note(self, name: str, arg: Any) -> None:
        held = [(name, arg)] if is_array(arg) else list(_held(name, arg))
        if not (held or inspect.isfunction(arg) or inspect.isclass(arg)) and any(
            map(has_gradient, held_by(arg))
        ):
            self.out_of_reach.append(name)
        for own, array in held:
            if (place := _place_of(array)) not in self._by_place:
                own += "'" * sum(other.rstrip("'") == own for other in self.arrays)
                self._by_place[place], self.arrays[own] = own, array
            elif has_gradient(array):
                self.arrays[self._by_place[place]] = array
            self._names[id(array)] = self._by_place[place], array

    def around(self, arrays: Mapping[str, Any]) -> Arguments:
        """An object that holds arrays is copied."""
        stand_ins = {key: _like(original, arrays[name]) for key, (name, original) in self._names.items()}

        def leaf(_: str, arg: Any) -> Any:
            return stand_ins[id(arg)] if is_array(arg) else with_own_arrays(arg, stand_ins)

        return {key: _mapped(arg, "", leaf) for key, arg in self._args.items()}
