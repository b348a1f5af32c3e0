"""Matrix products for a golden, from torch.matmul on a leased card."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from kernelgold.machine.cards import card_pool, lease_cards
from kernelgold.machine.torch_loading import load_torch
from kernelgold.numerics.formats import Array, numpy_dtype
from kernelgold.system.errors import Refusal

_ASKER = "baseline npu"


def _listed_cards() -> list[int] | None:
    if (listed := os.environ.get("KERNELGOLD_NPU_CARDS")) is None:
        return None
    words = listed.replace(",", " ").split()
    if not all(word.isdecimal() for word in words):
        raise Refusal(f"KERNELGOLD_NPU_CARDS must list card numbers, such as 0,1, not '{listed}'")
    return [int(word) for word in words]


@contextmanager
def npu_multiply(dtype: str, cards: Sequence[int] | None) -> Iterator[Callable[[Array, Array], Array]]:
    """A product in `dtype` of float32 arrays that hold such numbers. Any thread may call it."""
    if not (pool := card_pool("npu", _listed_cards() if cards is None else cards, os.environ)):
        raise Refusal(f"{_ASKER} needs an NPU, and there is none to lease; baseline emulated needs none")
    runtime = load_torch("npu", _ASKER)
    from kernelgold.machine.torch_device import Device, download

    with lease_cards("npu", pool, 1) as lease:
        device, turn = Device("npu", lease.cards[0].index, runtime), threading.Lock()

        def multiply(a: Array, b: Array) -> Array:
            left, right = (operand.astype(numpy_dtype(dtype)) for operand in (a, b))
            with turn:
                try:
                    device.select()
                    product = download(device.upload(left) @ device.upload(right))
                except RuntimeError as error:
                    raise Refusal(f"{_ASKER}: torch.matmul failed: {str(error).strip()}") from None
            return product.astype(np.float32, order="C")

        yield multiply
