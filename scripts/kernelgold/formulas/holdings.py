"""Find the arrays that a reference can reach: in its arguments, or by itself."""

import copy
import gc
import sys
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any

import numpy as np

_MOST_VISITED = 20_000
_LIBRARIES = ("numpy", "torch", "kernelgold", "builtins")


def is_torch(arg: Any) -> bool:
    return "torch" in sys.modules and issubclass(type(arg), sys.modules["torch"].Tensor)


def is_array(arg: Any) -> bool:
    return issubclass(type(arg), np.ndarray) or is_torch(arg)


def copy_of(array: Any) -> Any:
    return array.detach().clone() if is_torch(array) else array.copy()


def _is_users(thing: type | FunctionType) -> bool:
    return str(thing.__module__).partition(".")[0] not in _LIBRARIES


def _names_in(code: CodeType) -> list[str]:
    inner = (own for own in code.co_consts if isinstance(own, CodeType))
    return [*code.co_names, *(name for own in inner for name in _names_in(own))]


def held_by(arg: Any) -> Iterator[Any]:
    """Through items, attributes, methods and functions' variables, the nearest first. It may read none."""
    seen, pending = dict[int, Any](), deque([arg])
    while pending and len(seen) < _MOST_VISITED:
        kind = type(one := pending.popleft())
        if id(one) in seen or issubclass(kind, ModuleType | FrameType | str | int | float):
            continue
        seen[id(one)] = one
        if is_array(one):
            yield one
        elif issubclass(kind, type):
            pending += [*vars(one).values(), *one.__bases__] if _is_users(one) else []
        elif kind is FunctionType:
            pending += [one.__closure__, one.__defaults__, one.__kwdefaults__]
            pending += map(one.__globals__.get, _names_in(one.__code__) if _is_users(one) else ())
        else:
            pending += [*gc.get_referents(one), kind]


class _Copies(dict[int, Any]):
    """A memo for `deepcopy`, which cannot copy a tensor that has a history or is being traced."""

    def __init__(self, arrays: Iterable[Any]) -> None:
        self.arrays = {id(array): array for array in arrays}

    def get(self, key: int, default: Any = None) -> Any:
        if key in self.arrays and key not in self:
            self[key] = copy_of(array := self.arrays[key])
            if is_torch(array) and array.requires_grad and array.is_leaf:  # a module's parameter
                self[key].requires_grad_()
        return super().get(key, default)


def with_own_arrays(arg: Any, stand_ins: Mapping[int, Any] | None = None) -> Any:
    """A copy of what is or holds arrays, such as a cache. What cannot be copied stays itself.

    `stand_ins` take the place of the arrays that have these ids.
    """
    with suppress(Exception):
        if (memo := _Copies(held_by(arg))).arrays:
            memo.update(stand_ins or {})
            return copy.deepcopy(arg, memo)
    return arg
