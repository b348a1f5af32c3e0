"""torch's tensors as arrays and back, and a mode that sees each of its operators."""

from __future__ import annotations

import re
import sys
from collections.abc import Collection, Mapping, Sequence
from itertools import pairwise
from typing import Any
from weakref import WeakSet

import numpy as np
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_map

from kernelgold.formulas.tracing import Call
from kernelgold.numerics.formats import Array

WITHOUT_VALUES = WeakSet[Any]()  # the storages of a rehearsal's outlines
_CARDS = r"(npu|cuda)(:\d+)?"
PRODUCTS = {"mm", "bmm", "mv", "dot"}


def dtype_of(tensor: torch.Tensor) -> str:
    """Of a complex one, that of its parts."""
    return str(tensor.dtype.to_real()).removeprefix("torch.")


def torch_dtype(name: str) -> torch.dtype:
    """Of the numbers that an input is widened to, if torch lacks its own."""
    return torch.int8 if name.endswith("int4") else getattr(torch, name, torch.float32)


def real_view(tensor: torch.Tensor) -> torch.Tensor:
    """Complex numbers as pairs, along one more axis."""
    return torch.view_as_real(tensor) if tensor.is_complex() else tensor


def values_of(tensor: torch.Tensor) -> Array:
    tensor = real_view(tensor.detach().resolve_conj())
    values: Array = tensor.to("cpu", torch.float64 if tensor.is_floating_point() else None, copy=True).numpy()
    return values


def tensor_of(values: Array) -> torch.Tensor:
    return torch.from_numpy(values if values.flags.carray else np.require(values, requirements=["C", "W"]))


def plain(values: Array, dtype: str) -> torch.Tensor:
    """An input as the function gets it."""
    return tensor_of(values).to("cpu", torch_dtype(dtype) if values.dtype.kind == "f" else None, copy=True)


def with_strides(tensor: torch.Tensor, strides: Sequence[int]) -> torch.Tensor:
    """Along a stride of 0 it keeps its first element. With any other overlap it stays as it is."""
    kept = tensor[tuple(slice(None if stride else 1) for stride in strides)]
    spans = sorted((stride, size) for stride, size in zip(strides, kept.shape, strict=True) if size > 1)
    if not tensor.numel() or any(a * size > b for (a, size), (b, _) in pairwise(spans)):
        return tensor
    return kept.new_empty_strided(kept.shape, strides).copy_(kept).expand(tensor.shape)


def inputs_of(inputs: Mapping[Any, tuple[Array, str]], leaves: Collection[Any]) -> dict[Any, torch.Tensor]:
    return {key: plain(*own).requires_grad_(key in leaves) for key, own in inputs.items()}


class _Functions(TorchFunctionMode):  # type: ignore[misc]
    def __init__(self, operators: DispatchMode) -> None:
        super().__init__()
        self._operators, self._copies = operators, dict[int, tuple[torch.Tensor, torch.Tensor]]()
        self._may_meet_cards = "torch_npu" in sys.modules or torch.cuda.is_initialized()

    def _on_host(self, arg: Any) -> Any:
        """A reference runs on the CPU, also if it keeps weights on a card or names one."""
        if isinstance(arg, torch.device | str):
            return torch.device("cpu") if re.fullmatch(_CARDS, str(arg)) else arg
        if not (torch.is_tensor(arg) and re.fullmatch(_CARDS, arg.device.type)):
            return arg
        if id(arg) not in self._copies:
            with _disable_current_modes():
                self._copies[id(arg)] = arg, arg.detach().cpu().requires_grad_(arg.requires_grad)
        return self._copies[id(arg)][1]

    def __torch_function__(self, function: Any, types: Any, args: Any = (), options: Any = None) -> Any:
        name, options = getattr(function, "__name__", ""), options or {}
        if self._may_meet_cards and name != "__set__":
            args, options = tree_map(self._on_host, (args, options))
            if name in ("npu", "cuda"):
                return args[0]
        return self._operators.call(name, function, args, options)


class DispatchMode(TorchDispatchMode):  # type: ignore[misc]
    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Skipping it would import it, which takes seconds."""
        return False

    def call(self, name: str, function: Any, args: Any, options: Any) -> Any:
        """For what does not reach the operators as itself."""
        return function(*args, **options)

    def run(self, function: Call, tensors: Mapping[Any, torch.Tensor]) -> Any:
        with _Functions(self), self:
            return function(tensors)


class _WideProducts(DispatchMode):
    """Most processors multiply matrices slowly in 16 bits, and those without VNNI saturate in int8."""

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), options: Any = None) -> Any:
        if operator is torch.ops.aten._int_mm.default:
            return args[0].int() @ args[1].int()
        is_product = operator.overloadpacket.__name__ in (*PRODUCTS, "addmm", "baddbmm")
        if is_product and not options and args[0].dtype in (torch.float16, torch.bfloat16):
            return operator(*(arg.float() for arg in args)).to(args[0].dtype)
        return operator(*args, **options or {})


def run(function: Call, inputs: Mapping[Any, tuple[Array, str]], leaves: Collection[Any]) -> Any:
    return _WideProducts().run(function, inputs_of(inputs, leaves))
