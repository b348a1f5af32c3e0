"""Where a baseline runs, whether it takes torch_npu's fused operator, and the report's note on that."""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import cache, lru_cache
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


@lru_cache(2)
def causal_mask(queries: int, keys: int, shift: int) -> torch.Tensor:
    """True where a key is hidden. It is kept, as a model keeps it, so that it is no part of a timed call."""
    return device().place(torch.ones(queries, keys, dtype=torch.bool).triu(1 + shift))


@cache
def note(method: str = _PLAIN) -> None:
    if not (dist.is_initialized() and dist.get_rank()):
        over = f" over {BACKENDS[device().kind]}" if dist.is_initialized() else ""
        text = f"torch {torch.__version__} on {device().kind}{over}: {method}\n"
        Path(os.environ["KERNELGOLD_OUTPUT"], "notes.txt").write_text(text)


@cache
def _has(operator: str, parameter: str) -> bool:
    schema = getattr(getattr(torch.ops.npu, operator, None), "default", None)
    return bool(schema and parameter in ("", *(own.name for own in schema._schema.arguments)))


def is_fused(
    operator: str, chips: tuple[str, ...], limit: Callable[[], str | None], remark: str = "", needs: str = ""
) -> bool:
    """`limit` gives the limit of the operator that this call is beyond, if any.

    It `needs` a parameter that an older torch_npu lacks.
    """
    if device().kind != "npu":
        note()
        return False
    chip = device().generation
    why_not = limit() if chip in chips else f"is used only on {' or '.join(chips)}, not on {chip}"
    why_not = why_not or (None if _has(operator, needs) else "needs a newer torch_npu")
    note(f"{_PLAIN}, since {operator} {why_not}" if why_not else f"the fused operator {operator}{remark}")
    return not why_not
