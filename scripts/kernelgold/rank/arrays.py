"""A buffer as the array that a function gets, and what it returns as bytes."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from kernelgold.rank.memory import Buffer, Bytes
from kernelgold.system.errors import Refusal

if TYPE_CHECKING:
    from kernelgold.machine.torch_device import Device


class Unfit(Exception):
    """What the function returned is not the output. The text follows `it returned`."""


class NumpyArrays:
    def dtype(self, name: str) -> Any:
        if name.endswith("_x2") or hasattr(np, name) or name == "bool":
            return np.dtype(np.uint8 if name.endswith("_x2") else name)
        try:
            import ml_dtypes
        except ImportError:
            raise Refusal(f"NumPy arrays of {name} need ml_dtypes, which this Python lacks") from None
        return np.dtype(getattr(ml_dtypes, name))

    def view(self, buffer: Buffer) -> Any:
        argument = buffer.argument
        strides = [stride * argument.width for stride in buffer.strides]
        return np.ndarray(argument.shape, self.dtype(argument.dtype), buffer.image, buffer.zone, strides)

    def upload(self, buffer: Buffer) -> None:
        """The image is the memory."""

    def download(self, buffer: Buffer) -> None:
        """Likewise."""

    def wait(self) -> None:
        """NumPy is done when it returns."""

    def bytes_of(self, result: Any, dtype: str) -> Bytes:
        if not isinstance(result, (np.ndarray, np.generic)):
            raise Unfit(f"a {type(result).__name__}, not a NumPy array")
        with np.errstate(all="ignore"):
            cast = np.ascontiguousarray(result, self.dtype(dtype))
            if (
                cast.dtype != result.dtype
                and not ((cast.astype(result.dtype) == result) | (result != result)).all()
            ):
                raise Unfit(f"{result.dtype} values that {dtype} cannot hold")
        return cast.reshape(-1).view(np.uint8)


class TorchArrays(NumpyArrays):
    def __init__(self, device: Device) -> None:
        import torch

        self._torch, self._device, self._raw = torch, device, dict[str, Any]()

    def dtype(self, name: str) -> Any:
        """Bytes, where torch has no such type, or no operators for it."""
        lacks = name.endswith(("_x2", "int4")) or not hasattr(self._torch, name)
        return getattr(self._torch, "uint8" if lacks else name)

    def view(self, buffer: Buffer) -> Any:
        argument = buffer.argument
        self._raw[argument.name] = raw = self._device.place(self._torch.from_numpy(buffer.image))
        typed = raw.view(self.dtype(argument.dtype))
        return typed.as_strided(argument.shape, buffer.strides, buffer.zone // argument.width)

    def upload(self, buffer: Buffer) -> None:
        if self._device.kind != "cpu":
            self._raw[buffer.argument.name].copy_(self._torch.from_numpy(buffer.image))

    def download(self, buffer: Buffer) -> None:
        if self._device.kind != "cpu":
            buffer.image[:] = self._raw[buffer.argument.name].cpu().numpy()

    def wait(self) -> None:
        self._device.runtime.synchronize()

    def bytes_of(self, result: Any, dtype: str) -> Bytes:
        if not isinstance(result, self._torch.Tensor):
            raise Unfit(f"a {type(result).__name__}, not a torch tensor")
        result = result.detach().cpu()
        cast = result.to(self.dtype(dtype)).contiguous()
        if cast.dtype != result.dtype and not ((cast.to(result.dtype) == result) | (result != result)).all():
            raise Unfit(f"{str(result.dtype).rpartition('.')[2]} values that {dtype} cannot hold")
        raw: Bytes = (
            cast.reshape(-1)
            .clone(memory_format=self._torch.contiguous_format)
            .view(self._torch.uint8)
            .numpy()
        )
        return raw
