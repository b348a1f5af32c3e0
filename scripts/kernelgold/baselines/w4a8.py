"""The int4 product: the fused operator on an NPU, or each group's in float32, which holds it exactly."""

from __future__ import annotations

import torch

from kernelgold.baselines.method import is_fused


def int4_values(packed: torch.Tensor) -> torch.Tensor:
    pairs = packed.int()  # an NPU has no remainder of int16
    nibbles = torch.stack([pairs % 16, pairs // 16], dim=-1).flatten(-2)
    return (nibbles + 8) % 16 - 8


def _limit(n: int, k: int, group: int) -> str | None:
    if k >= 18432:
        return "takes only k below 18432"
    if group != 256:
        return "takes only group 256"
    return "takes n in multiples of 8" if n % 8 else None


def run(
    a: torch.Tensor,
    b: torch.Tensor,
    scale: torch.Tensor,
    bias: torch.Tensor,
    token_scale: torch.Tensor,
    group: int,
    layout: str,
) -> torch.Tensor:
    m, k, n = len(token_scale), len(b), len(bias)
    if layout == "zn":
        b = torch.cat(b.reshape(n // 64, k, 32).unbind(), dim=1)
    high, low = int4_values(a).reshape(m, 2, k).unbind(dim=1)
    x_less_8, token_scale = 16 * high + low, token_scale[:, None]
    if is_fused("npu_quant_matmul", ("A2", "A3"), lambda: _limit(n, k, group), needs="group_sizes"):
        # The operator splits x itself, and so needs the bias too. It takes weights packed in int32.
        operands = ((x_less_8 + 8).to(torch.int8), b.view(torch.int32), scale.view(torch.int64))
        return torch.ops.npu.npu_quant_matmul(
            *operands,
            offset=bias,
            pertoken_scale=token_scale,
            output_dtype=torch.bfloat16,
            group_sizes=[0, 0, 256],
        )
    scales, total = scale.view(torch.float32)[:, ::2], bias.new_zeros((m, n))
    for left, right, own in zip(x_less_8.split(group, dim=1), int4_values(b).split(group), scales):
        total += (left.float() @ right.float()) * own
    return ((total + bias) * token_scale).bfloat16()
