"""A task's tensors, which are NumPy's or torch's."""

from typing import Any

import numpy as np

from kernelgold.formulas.holdings import is_torch
from kernelgold.numerics.formats import Array
from kernelgold.rank.calling import Shape


def is_tensor(value: object) -> bool:
    return isinstance(value, np.ndarray) or is_torch(value)


def shape_of(tensor: Any) -> Shape:
    return tuple(map(int, tensor.shape if is_torch(tensor) else np.shape(tensor)))


def dtype_of(tensor: Any) -> str:
    return str(tensor.dtype).removeprefix("torch.") if is_torch(tensor) else np.asarray(tensor).dtype.name


def as_numpy(tensor: Any) -> Array:
    if not is_torch(tensor):
        return np.asarray(tensor)
    from kernelgold.machine.torch_device import download

    return download(tensor)


def copied(array: Array, arrays: str) -> Any:
    """In that library."""
    if arrays != "torch":
        return array.copy()
    import torch

    made = torch.empty(array.shape, dtype=getattr(torch, array.dtype.name))
    as_numpy(made)[...] = array
    return made
