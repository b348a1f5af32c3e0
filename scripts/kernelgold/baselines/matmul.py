"""The matrix product with its collective: one fused operator on an NPU, or the two in turn."""

from __future__ import annotations

import torch
import torch.distributed as dist

from kernelgold.baselines.method import device, is_fused

# torch renamed them after 2.10.
_all_gather = getattr(dist, "all_gather_single", None) or dist.all_gather_into_tensor
_reduce_scatter = getattr(dist, "reduce_scatter_single", None) or dist.reduce_scatter_tensor


def _times(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    # Most processors have no 16-bit product, and torch's stand-in is far slower than float32's BLAS.
    return (a.float() @ b.float()).to(b.dtype) if device().kind == "cpu" else a @ b


def _hccl_name() -> str:
    """The name by which torch_npu's fused operators know the process group."""
    return str(dist.group.WORLD._get_backend(torch.device("npu")).get_hccl_comm_name(dist.get_rank()))


def _limit(a: torch.Tensor, trans_a: bool, pes: int, reduces_all: bool = False) -> str | None:
    if trans_a:
        return "takes no transposed A"
    if reduces_all:
        return None if pes in (1, 2, 4, 8) else "takes 1, 2, 4 or 8 cards"
    if pes not in (2, 4, 8):
        return "takes 2, 4 or 8 cards"
    return None if 256 <= a.shape[1] < 65535 else "takes k from 256 to 65534"


def run(
    a: torch.Tensor, b: torch.Tensor, op: str, trans_a: bool, trans_b: bool, pes: int
) -> dict[str, torch.Tensor]:
    a, b, chips = a.T if trans_a else a, b.T if trans_b else b, ("A2", "A3", "950")
    if op.startswith("allgather"):
        if is_fused("npu_all_gather_base_mm", chips, lambda: _limit(a, trans_a, pes)):
            keeps = op.endswith("gather_result")
            c, gathered = torch.ops.npu.npu_all_gather_base_mm(a, b, _hccl_name(), pes, gather_output=keeps)
            return {"c": c, "gathered": gathered}
        _all_gather(gathered := a.new_empty((pes * len(a), a.shape[1])), a.contiguous())
        return {"c": _times(gathered, b), "gathered": gathered}
    if "reduce_scatter" in op:
        if is_fused("npu_mm_reduce_scatter_base", chips, lambda: _limit(a, trans_a, pes)):
            return {"c": torch.ops.npu.npu_mm_reduce_scatter_base(a, b, _hccl_name(), pes)}
        _reduce_scatter(c := a.new_empty((len(a) // pes, b.shape[1])), _times(a, b).contiguous())
        return {"c": c}
    if is_fused("npu_mm_all_reduce_base", ("A2",), lambda: _limit(a, trans_a, pes, reduces_all=True)):
        return {"c": torch.ops.npu.npu_mm_all_reduce_base(a, b, _hccl_name())}
    dist.all_reduce(c := _times(a, b).contiguous())
    return {"c": c}
