"""The processor or card on which a rank computes."""

from __future__ import annotations

import re
from dataclasses import dataclass
from types import ModuleType
from typing import TYPE_CHECKING

import numpy as np
import torch

from kernelgold.machine.torch_loading import require_card

if TYPE_CHECKING:
    from kernelgold.numerics.formats import Array


@dataclass(frozen=True)
class Device:
    kind: str
    card: int
    runtime: ModuleType  # torch.cpu, torch.cuda or torch_npu.npu

    def select(self) -> None:
        """Make the card this thread's current one."""
        if self.kind != "cpu":
            require_card(self.runtime, self.kind, self.card)
            self.runtime.set_device(self.card)
        if self.kind == "cuda":
            # cuBLAS may otherwise add partial sums in 16 bits, where the verdict expects float32.
            torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction = False
            torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction = False

    @property
    def generation(self) -> str:
        """Of an NPU: A2, A3 or 950, or else its name."""
        name = str(self.runtime.get_device_name(self.card))
        patterns = {"A2": r"910B\d", "A3": "910_93", "950": "950|910_95"}
        return next(
            (generation for generation, pattern in patterns.items() if re.search(pattern, name)), name
        )

    def place(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor if self.kind == "cpu" else tensor.to(torch.device(self.kind, self.card))

    def upload(self, array: Array) -> torch.Tensor:
        """As bytes, since torch does not know numpy's bfloat16."""
        raw = torch.from_numpy(np.ascontiguousarray(array).reshape(-1).view(np.uint8))
        return self.place(raw.view(getattr(torch, array.dtype.name)).reshape(array.shape))


def raw_bytes(tensor: torch.Tensor) -> Array:
    """On the host, in C order."""
    flat = tensor.detach().cpu().resolve_neg().contiguous().as_strided((tensor.numel(),), (1,))
    raw: Array = flat.view(torch.uint8).numpy()
    return raw


def download(tensor: torch.Tensor) -> Array:
    from kernelgold.numerics.formats import numpy_dtype  # which a function kernel's Python may lack

    return (
        raw_bytes(tensor)
        .view(numpy_dtype(str(tensor.dtype).removeprefix("torch.")))
        .reshape(tuple(tensor.shape))
    )
