"""Attention: the fused operator on an NPU, or a softmax between two float32 products."""

import torch

from kernelgold.hosts.torch.call import Call
from kernelgold.hosts.torch.job import Job, plain_because
from kernelgold.machine.torch_device import Device
from kernelgold.numerics.tensors import Folder
from kernelgold.operator.case import Case
from kernelgold.system.blocks import row_blocks

_FUSED = "npu_fusion_attention"
_WIDEST_HEAD, _LONGEST = 512, 1 << 20
_SCORES_AT_ONCE = 1 << 23


def prepare(call: Call, device: Device, inputs: Folder) -> Job:
    case = call.case
    q, k, v = (device.upload(inputs[file][:]) for file in ("q.bin", "kt.bin", "v.bin"))
    shift = case.s1 - case.s0 if case.causal and case.align == "bottom_right" else 0
    # The first rows may see no key. They give zeros, where a softmax would give NaN or an average.
    blind = max(0, -shift)
    keys, last_seen = (
        device.place(index) for index in (torch.arange(case.s1), torch.arange(case.s0) + shift)
    )
    scale = case.head_size**-0.5

    def hidden(rows: slice) -> torch.Tensor:
        return keys > last_seen[rows, None]

    def plain() -> list[torch.Tensor]:
        o, wide_k, wide_v = q.new_zeros(q.shape, dtype=torch.float32), k.float(), v.float()
        for block in row_blocks(case.s0 - blind, case.s1, _SCORES_AT_ONCE):
            rows = slice(blind + block.start, blind + block.stop)
            scores = (q[rows].float() @ wide_k.T).mul_(scale)
            if case.causal:
                scores.masked_fill_(hidden(rows), -torch.inf)
            o[rows] = scores.softmax(dim=1) @ wide_v
        return [o]

    limit = _fused_limit(case, device.generation) if device.kind == "npu" else None
    if device.kind != "npu" or limit:
        return Job(plain, plain_because(_FUSED, limit))
    mask = hidden(slice(blind, None)) if case.causal else None

    def fused() -> list[torch.Tensor]:
        heads = (tensor[None, None] for tensor in (q[blind:], k, v))
        o = torch.zeros_like(q)
        o[blind:] = torch.ops.npu.npu_fusion_attention(*heads, 1, "BNSD", atten_mask=mask, scale=scale)[0][
            0, 0
        ]
        return [o]

    return Job(
        fused, f"the fused operator {_FUSED}, whose float16 result needs `rounding: {{output: float16}}`"
    )


def _fused_limit(case: Case, chip: str) -> str | None:
    if chip not in ("A2", "A3", "950"):
        return f"is used only on A2, A3 or 950, not on {chip}"
    if case.head_size > _WIDEST_HEAD:
        return f"is used up to head_size {_WIDEST_HEAD}"
    return f"is used up to {_LONGEST:,} queries and keys" if max(case.s0, case.s1) > _LONGEST else None
