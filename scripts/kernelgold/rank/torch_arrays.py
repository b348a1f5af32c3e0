"""The tensors that a torch function gets, and what it returns as bits."""

from __future__ import annotations

import sys
from collections.abc import Collection
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
import torch

from kernelgold.machine.torch_device import Device, raw_bytes
from kernelgold.rank.allocations import CAN_FENCE, Allocations
from kernelgold.rank.arrays import NumpyArrays, Unfit
from kernelgold.rank.call import Argument
from kernelgold.rank.contents import Bits
from kernelgold.rank.memory import Buffer


class _TensorBuffer(Buffer):
    """Its storage begins after the first zone, since kernels take `x.storage().data()` for x's address."""

    def __init__(self, argument: Argument, device: Device, dtype: torch.dtype) -> None:
        super().__init__(argument)
        self._host = torch.from_numpy(self.image.view(np.uint8))
        self._placed = device.place(self._host)
        end = None if argument.name else -self.zone * argument.width  # an allocation has the size asked for
        # from_dlpack would do this too, but torch 2.5 has it for no NPU.
        raw = self._placed.new_empty(0).set_(self._placed.untyped_storage()[self.zone * argument.width : end])
        self.array = raw.view(dtype).as_strided(argument.shape, self.strides, argument.offset).detach()

    def geometry(self) -> object:
        return self.array.shape, self.array.stride(), self.array.data_ptr()

    def upload(self) -> None:
        if self._placed is not self._host:
            self._placed.copy_(self._host)
        if not self.array.is_inference():  # a cache may go by this, as it could after any write of torch's
            torch.autograd.graph.increment_version(self.array)

    def download(self) -> None:
        if self._placed is not self._host:
            self._host.copy_(self._placed.cpu())


class TorchArrays(NumpyArrays):
    def __init__(self, device: Device) -> None:
        self._device, self._synchronize = device, device.runtime.synchronize  # before a kernel can replace it
        self.place = device.place(torch.empty(0)).device

    def dtype(self, name: str) -> Any:
        """Bytes, where torch has no such type, or no operators for it."""
        lacks = name.endswith(("_x2", "int4")) or not hasattr(torch, name)
        return getattr(torch, "uint8" if lacks else name)

    def buffer(self, argument: Argument) -> Buffer:
        return _TensorBuffer(argument, self._device, self.dtype(argument.dtype))

    def wait(self) -> None:
        """For all streams of the card."""
        self._synchronize()

    def forget_shapes(self) -> None:
        if dynamo := sys.modules.get("torch._dynamo"):
            dynamo.reset()

    def fencing(self, guards: Collection[str], is_marked: bool) -> AbstractContextManager[Any]:
        if not (CAN_FENCE and {"unwritten", "bounds"} & set(guards)):
            return nullcontext()
        return Allocations(self._device, self.buffer, "unwritten" in guards, is_marked)

    def cast(self, result: Any, given: str, dtype: str) -> Any:
        return (
            result.to(self.dtype(dtype))
            if str(getattr(result, "dtype", None)) == f"torch.{given}"
            else result
        )

    def bits_of(self, result: Any, dtype: str) -> Bits:
        if not isinstance(result, torch.Tensor):
            raise Unfit(f"a {type(result).__name__}, not a torch tensor")
        result = result.detach().cpu()
        cast = result.to(self.dtype(dtype))
        if cast.dtype != result.dtype and not ((cast.to(result.dtype) == result) | (result != result)).all():
            raise Unfit(f"{str(result.dtype).rpartition('.')[2]} values that {dtype} cannot hold")
        return np.array(raw_bytes(cast).view(f"u{cast.element_size()}").reshape(tuple(cast.shape)))
