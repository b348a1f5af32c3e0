"""Answer a kernel's `torch.empty` and its kin with poisoned, fenced memory, and note what else it calls."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from kernelgold.machine.torch_device import Device
from kernelgold.rank.call import OUTPUT, Argument
from kernelgold.rank.computing import computes
from kernelgold.rank.memory import INSIDE, Buffer, Finding

_FRAMES = torch._C._dynamo.eval_frame
# An older torch would run a compiled kernel eagerly under a dispatch mode, and so pass a wrong one.
CAN_FENCE = hasattr(TorchDispatchMode, "ignore_compile_internals") and hasattr(
    _FRAMES, "set_code_exec_strategy"
)
_EMPTY = ("empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided")
_TORCHS_OWN = ("aten", "prim", "prims", "c10d", "_c10d_functional", "mkldnn", "inductor", "npu")
_BACKENDS = {"cpu": "CPU", "cuda": "CUDA", "npu": "PrivateUse1"}
_MOST_FENCED = 4096  # tensors in one call
# By their storages' addresses. A kernel may keep one for its later calls.
_LIVING: dict[int, tuple[Buffer, StorageWeakRef]] = {}


class Allocations(TorchDispatchMode):  # type: ignore[misc]
    """For one call. A tensor's zones are read when it is freed, and after each call till then."""

    supports_higher_order_operators = True

    def __init__(
        self, device: Device, allocate: Callable[[Argument], Buffer], poisons: bool, is_marked: bool
    ) -> None:
        super().__init__()
        self._device, self._allocate, self._poisons, self._is_marked = device, allocate, poisons, is_marked
        self.computed: set[str] = set()  # torch's operations that did some of its work
        self._own: list[int] = []
        self._found: list[Finding] = []
        for address in list(_LIVING):  # what happened to them since is not this call's doing
            self._read_zones(address)
        self._found.clear()

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """That would import it, which takes seconds. Our frame is marked below instead."""
        return False

    def _read_zones(self, address: int, name: str = "") -> None:
        buffer, storage = _LIVING[address]
        buffer.download()
        found = [own | {"tensor": name, "shape": buffer.argument.shape} for own in buffer.writes_outside()]
        self._found += found
        if found or storage.expired():
            del _LIVING[address]

    def _fenced(self, made: Any) -> Any:
        is_plain = type(made) is torch.Tensor and made.layout == torch.strided and not made.is_quantized
        if not (
            is_plain and made.device.type == self._device.kind and made.numel() and made.element_size() <= 8
        ):
            return made
        dtype = str(made.dtype).removeprefix("torch.")
        is_capturing = getattr(self._device.runtime, "is_current_stream_capturing", bool)()
        is_elsewhere = made.device.index not in (None, self._device.card) or made.is_pinned()
        if is_capturing or is_elsewhere or dtype.endswith(("_x2", "int4")) or len(self._own) == _MOST_FENCED:
            return made
        for address in [address for address, (_, storage) in _LIVING.items() if storage.expired()]:
            self._read_zones(address)
        strides = () if made.is_contiguous() else made.stride()
        buffer = self._allocate(
            Argument("", OUTPUT, dtype, tuple(made.shape), made.element_size(), strides=strides)
        )
        buffer.fill(None, () if self._poisons else [INSIDE], self._is_marked)
        tensor, buffer.array = buffer.array, None
        _LIVING[tensor.data_ptr()] = buffer, StorageWeakRef(tensor.untyped_storage())
        self._own.append(tensor.data_ptr())
        return tensor.as_strided_(made.shape, made.stride())

    def _users_key(self, operator: Any, args: Any) -> Any:
        """That of a custom operator's own code, which allocates too."""
        tensors = [arg for arg in tree_leaves(args) if isinstance(arg, torch.Tensor)]
        is_plain = all(
            type(x) in (torch.Tensor, torch.nn.Parameter) and x.layout == torch.strided for x in tensors
        )
        if is_plain and any(x.device.type == self._device.kind for x in tensors):
            key = getattr(torch._C.DispatchKey, _BACKENDS.get(self._device.kind, "Undefined"))
            if any(
                map(
                    operator.has_kernel_for_dispatch_key,
                    (key, torch._C.DispatchKey.CompositeExplicitAutograd),
                )
            ):
                return torch._C.DispatchKeySet(key)
        return None

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), options: Any = None) -> Any:
        options = options or {}
        if not isinstance(operator, torch._ops.OpOverload):
            return operator(*args, **options)
        if operator.namespace not in _TORCHS_OWN and (keys := self._users_key(operator, args)):
            with self:
                return operator.redispatch(keys, *args, **options)
        name = operator.overloadpacket.__name__
        if name in ("resize_", "resize_as_") and args[0].untyped_storage().data_ptr() in _LIVING:
            args[0].set_(args[0].clone())  # our memory cannot grow
        made = operator(*args, **options)
        if operator.namespace in _TORCHS_OWN and computes(operator, args, made):
            self.computed.add(
                name.removesuffix("_") if operator.namespace == "aten" else f"{operator.namespace}.{name}"
            )
        return (
            self._fenced(made)
            if operator.namespace == "aten" and name in _EMPTY and "out" not in options
            else made
        )

    def holds(self, result: Any) -> bool:
        address = isinstance(result, torch.Tensor) and result.untyped_storage().data_ptr()
        return address in _LIVING and address in self._own

    def writes_outside(self, returned: Mapping[str, Any]) -> list[Finding]:
        """After the call. A tensor that it returned goes by its name."""
        names = {x.untyped_storage().data_ptr(): name for name, x in returned.items() if self.holds(x)}
        for address in list(_LIVING):
            self._read_zones(address, names.get(address, ""))
        return self._found


if CAN_FENCE:  # or torch.compile would try to compile it, after a break in a kernel's graph
    _SKIP = _FRAMES._FrameExecStrategy(_FRAMES._FrameAction.SKIP, _FRAMES._FrameAction.SKIP)
    _FRAMES.set_code_exec_strategy(Allocations.__torch_dispatch__.__code__, _SKIP)
