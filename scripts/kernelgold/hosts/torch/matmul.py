"""The matrix product with its collective: one fused operator on an NPU, or the two in turn."""

import torch
import torch.distributed as dist

from kernelgold.families.matmul.ops import gathers, keeps_gathered, scatters
from kernelgold.hosts.torch.call import Call
from kernelgold.hosts.torch.job import Job, plain_because
from kernelgold.hosts.torch.ranks import hccl_name
from kernelgold.machine.torch_device import Device
from kernelgold.numerics.tensors import Folder
from kernelgold.operator.case import Case

# torch renamed them after 2.10.
_all_gather = getattr(dist, "all_gather_single", None) or dist.all_gather_into_tensor
_reduce_scatter = getattr(dist, "reduce_scatter_single", None) or dist.reduce_scatter_tensor


def prepare(call: Call, device: Device, inputs: Folder) -> Job:
    case = call.case

    def operand(name: str, transposed: bool) -> torch.Tensor:
        stored = device.upload(inputs[f"pe_{call.rank}_{name}.bin"][:]).to(getattr(torch, case.dtype))
        return stored.T if transposed else stored

    a, b = operand("a", case.trans_a), operand("b", case.trans_b)
    operator = _fused_operator(case)
    limit = _fused_limit(case, device.generation) if device.kind == "npu" else None
    if device.kind != "npu" or limit:
        return Job(lambda: _plain(case, device, a, b), plain_because(operator, limit))
    group = hccl_name(call.rank)
    return Job(lambda: _fused(case, group, a, b), f"the fused operator {operator}")


def _fused_operator(case: Case) -> str:
    if gathers(case):
        return "npu_all_gather_base_mm"
    return "npu_mm_reduce_scatter_base" if scatters(case) else "npu_mm_all_reduce_base"


def _fused_limit(case: Case, chip: str) -> str | None:
    """The limit of the fused operator that this case is beyond, if any."""
    chips = ("A2", "A3", "950") if gathers(case) or scatters(case) else ("A2",)
    if chip not in chips:
        return f"is used only on {' or '.join(chips)}, not on {chip}"
    if case.trans_a:
        return "takes no transposed A"
    if not gathers(case) and not scatters(case):
        return None if case.pes in (1, 2, 4, 8) else "takes 1, 2, 4 or 8 cards"
    if case.pes not in (2, 4, 8):
        return "takes 2, 4 or 8 cards"
    return None if 256 <= case.k < 65535 else "takes k from 256 to 65534"


def _fused(case: Case, group: str, a: torch.Tensor, b: torch.Tensor) -> list[torch.Tensor]:
    operator = getattr(torch.ops.npu, _fused_operator(case))
    if gathers(case):
        c, gathered = operator(a, b, group, case.pes, gather_output=keeps_gathered(case))
        return [c, gathered] if keeps_gathered(case) else [c]
    return [operator(a, b, group, case.pes) if scatters(case) else operator(a, b, group)]


def _plain(case: Case, device: Device, a: torch.Tensor, b: torch.Tensor) -> list[torch.Tensor]:
    def times_b(left: torch.Tensor) -> torch.Tensor:
        # Most processors have no 16-bit product, and torch's stand-in is far slower than float32's BLAS.
        return (left.float() @ b.float()).to(b.dtype) if device.kind == "cpu" else left @ b

    if gathers(case):
        gathered = a.new_empty((case.pes * case.m, case.k))
        _all_gather(gathered, a.contiguous())
        return [times_b(gathered), gathered] if keeps_gathered(case) else [times_b(gathered)]
    c = times_b(a).contiguous()
    if scatters(case):
        own_rows = c.new_empty((case.m // case.pes, case.n))
        _reduce_scatter(own_rows, c)
        return [own_rows]
    dist.all_reduce(c)
    return [c]
