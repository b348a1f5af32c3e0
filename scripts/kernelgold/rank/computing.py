"""Tell torch's operations that do a kernel's work from those that only give it memory."""

from __future__ import annotations

import re
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

_IDLE = re.compile(
    r"new_\w+|\w+_like|(zero|fill|set|resize|resize_as|detach|(un)?squeeze|t|transpose|as_strided)_|_unsafe_view"
    r"|_local_scalar_dense|record_stream|(is|sym)_\w+|_pin_memory|lift_fresh(_copy)?"
)
_COPIES = ("clone", "_to_copy", "copy_")


def computes(operator: Any, args: Any, made: Any) -> bool:
    """A copy does so if it changes the order or the dtype of the elements."""
    name = operator.overloadpacket.__name__
    tensors = [arg for arg in tree_leaves(args) if isinstance(arg, torch.Tensor)]
    if not tensors or operator.is_view or operator.namespace == "prim" or _IDLE.fullmatch(name):
        return False
    if name not in _COPIES:
        return True
    source = tensors[-1]
    is_alike = source.stride() == made.stride() or (source.is_contiguous() and made.is_contiguous())
    return not (is_alike and (source.dtype, source.numel()) == (made.dtype, made.numel()))
