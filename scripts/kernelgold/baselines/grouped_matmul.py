"""The grouped product: the fused operator on an NPU, or each expert's in float32."""

from __future__ import annotations

from typing import Any

import torch

from kernelgold.baselines.method import is_fused
from kernelgold.baselines.w4a8 import int4_values

_CHIPS = {"w4a8": ("A2", "A3"), "mxfp8": ("950",)}
_MOST_EXPERTS, _LONGEST = 1024, 65535


def _limit(experts: int, n: int, k: int, quant: str, group: int) -> str | None:
    if experts > _MOST_EXPERTS or max(n, k) > _LONGEST:
        return f"takes up to {_MOST_EXPERTS:,} experts, and n and k up to {_LONGEST:,}"
    return (
        "takes only group 256, and k below 18432"
        if quant == "w4a8" and (group != 256 or k >= 18432)
        else None
    )


def _fused_options(quant: str, scale: Any, per_token_scale: Any, bias: Any) -> dict[str, Any]:
    if quant == "w4a8":
        return {
            "scale": [scale.view(torch.int64)],
            "per_token_scale": [per_token_scale[:, None]],
            "bias": [bias],
        }
    options = {} if quant == "none" else {"scale": [scale], "per_token_scale": [per_token_scale]}
    if quant == "mxfp8":
        import torch_npu

        options |= dict.fromkeys(("scale_dtype", "per_token_scale_dtype"), torch_npu.float8_e8m0fnu)
    return options


def _powers(e8m0: torch.Tensor) -> torch.Tensor:
    """Each for its 32 elements along the last axis."""
    return (e8m0.view(torch.uint8).int() << 23).view(torch.float32).flatten(-2).repeat_interleave(32, -1)


def _product(x: torch.Tensor, w: torch.Tensor, quant: str, scale: Any, token: Any) -> torch.Tensor:
    if quant == "none":
        return x.float() @ w.float()
    if quant == "mxfp8":
        return (x.float() * _powers(token)) @ (w.float() * _powers(scale.transpose(0, 1)).T)
    if quant == "w8a8":  # in float32, sums of 1,024 such products are exact
        parts = zip(x.split(1024, 1), w.split(1024))
        return (
            sum((left.float() @ right.float()).int() for left, right in parts)
            * scale.float()
            * token[:, None]
        )
    scales, group = scale.view(torch.float32)[:, ::2], len(w) // len(scale)
    groups = zip(x.split(group, 1), int4_values(w).split(group), scales)
    return sum(left.float() @ right.float() * own for left, right, own in groups) * token[:, None]


def run(
    x: torch.Tensor,
    weight: torch.Tensor,
    group_list: torch.Tensor,
    y: torch.Tensor,
    group_list_type: int,
    quant: str,
    group: int,
    scale: Any = None,
    per_token_scale: Any = None,
    bias: Any = None,
) -> None:
    remark = ", which needs `rounding: {accumulate: float16}`" if quant == "w4a8" else ""
    limit = _limit(len(weight), y.shape[1], x.shape[1], quant, group)
    if is_fused("npu_grouped_matmul", _CHIPS.get(quant, ("A2", "A3", "950")), lambda: limit, remark):
        (result,) = torch.ops.npu.npu_grouped_matmul(
            [x],
            [weight.view(torch.int32) if quant == "w4a8" else weight],
            group_list=group_list,
            group_list_type=group_list_type,
            group_type=0,
            split_item=2,
            output_dtype=y.dtype,
            **_fused_options(quant, scale, per_token_scale, bias),
        )
        y.copy_(result)
        return
    edges = [0, *(group_list.cumsum(0) if group_list_type else group_list).cpu().tolist()]
    for expert in (expert for expert in range(len(weight)) if edges[expert + 1] > edges[expert]):
        rows = slice(edges[expert], edges[expert + 1])
        scales = (None, None) if quant == "none" else (scale[expert], per_token_scale[rows])
        y[rows] = _product(x[rows], weight[expert], quant, *scales).to(y.dtype)
