"""The grouped product: the fused operator on an NPU, or each expert's in float32."""

from __future__ import annotations

from functools import cache
from typing import Any

import torch

from kernelgold.baselines.method import device, is_fused
from kernelgold.baselines.w4a8 import int4_values

_CHIPS = {"w4a8": ("A2", "A3"), "mxfp8": ("950",)}
_NEEDS = {"w4a8": "tuning_config", "mxfp8": "scale_dtype"}  # parameters that came with these forms
_MOST_EXPERTS, _LONGEST = 1024, 65535


def _limit(experts: int, n: int, k: int, quant: str, group: int, groups: str) -> str | None:
    if groups == "short":
        return "takes only groups that cover all tokens"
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


@cache
def _fp8_values() -> torch.Tensor:
    return device().place(torch.arange(256, dtype=torch.uint8).view(torch.float8_e4m3fn).float())


def _from_fp8(x: torch.Tensor) -> torch.Tensor:
    """A2 and A3 cannot cast it."""
    return _fp8_values()[x.view(torch.uint8).long()] if device().kind == "npu" else x.float()


def _powers(e8m0: torch.Tensor) -> torch.Tensor:
    """Each for its 32 elements along the last axis."""
    return (
        (e8m0.view(torch.uint8).int() * (1 << 23)).view(torch.float32).flatten(-2).repeat_interleave(32, -1)
    )


def _product(x: torch.Tensor, w: torch.Tensor, quant: str, scale: Any, token: Any) -> torch.Tensor:
    if quant == "none":
        return x.float() @ w.float()
    if quant == "mxfp8":
        return (_from_fp8(x) * _powers(token)) @ (_from_fp8(w) * _powers(scale.transpose(0, 1)).T)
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
    groups: str = "",
) -> None:
    remark = ", which needs `rounding: {accumulate: float16}`" if quant == "w4a8" else ""
    limit = _limit(len(weight), y.shape[1], x.shape[1], quant, group, groups)
    chips, needs = _CHIPS.get(quant, ("A2", "A3", "950")), _NEEDS.get(quant, "group_list_type")
    if is_fused("npu_grouped_matmul", chips, lambda: limit, remark, needs):
        if quant == "w4a8" and not group_list_type:  # it takes counts, and would misread running totals
            group_list, group_list_type = group_list - torch.cat([group_list[:1] * 0, group_list[:-1]]), 1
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
