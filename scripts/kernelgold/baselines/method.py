"""Where a baseline runs, whether it takes torch_npu's fused operator, and the report's note on that."""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import cache
from pathlib import Path

import torch
import torch.distributed as dist

from kernelgold.machine.torch_device import Device
from kernelgold.machine.torch_loading import load_torch
from kernelgold.rank.main import device_kind
from kernelgold.rank.process_group import BACKENDS

_PLAIN = "plain torch operators"


@cache
def device() -> Device:
    return Device(
        kind := device_kind(), int(os.environ.get("KERNELGOLD_CARD", "0")), load_torch(kind, "a baseline")
    )


@cache
def note(method: str = _PLAIN) -> None:
    if not (dist.is_initialized() and dist.get_rank()):
        over = f" over {BACKENDS[device().kind]}" if dist.is_initialized() else ""
        text = f"torch {torch.__version__} on {device().kind}{over}: {method}\n"
        Path(os.environ["KERNELGOLD_OUTPUT"], "notes.txt").write_text(text)


def is_fused(
    operator: str, chips: tuple[str, ...], limit: Callable[[], str | None], remark: str = ""
) -> bool:
    """`limit` gives the limit of the operator that this call is beyond, if any."""
    if device().kind != "npu":
        note()
        return False
    chip = device().generation
    why_not = limit() if chip in chips else f"is used only on {' or '.join(chips)}, not on {chip}"
    note(f"{_PLAIN}, since {operator} {why_not}" if why_not else f"the fused operator {operator}{remark}")
    return not why_not
