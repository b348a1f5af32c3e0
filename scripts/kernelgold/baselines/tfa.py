"""Attention: the fused operator on an NPU, or a softmax between two float32 products."""

from __future__ import annotations

import torch

from kernelgold.baselines.method import causal_mask, device, is_fused

_WIDEST_HEAD, _LONGEST = 512, 1 << 20
_SCORES_AT_ONCE = 1 << 23


def _limit(s0: int, s1: int, head_size: int) -> str | None:
    if head_size > _WIDEST_HEAD:
        return f"is used up to head_size {_WIDEST_HEAD}"
    return f"is used up to {_LONGEST:,} queries and keys" if max(s0, s1) > _LONGEST else None


def run(q: torch.Tensor, kt: torch.Tensor, v: torch.Tensor, causal: bool, align: str) -> torch.Tensor:
    (s0, head_size), s1 = q.shape, len(kt)
    shift = s1 - s0 if causal and align == "bottom_right" else 0
    # The first rows may see no key. They give zeros, where a softmax would give NaN or an average.
    blind, scale, o = max(0, -shift), head_size**-0.5, q.new_zeros(q.shape, dtype=torch.float32)
    remark = ", whose float16 result needs `rounding: {output: float16}`"
    if is_fused("npu_fusion_attention", ("A2", "A3", "950"), lambda: _limit(s0, s1, head_size), remark):
        heads = (tensor[None, None] for tensor in (q[blind:], kt, v))
        mask = causal_mask(s0 - blind, s1, shift + blind) if causal else None
        o[blind:] = torch.ops.npu.npu_fusion_attention(*heads, 1, "BNSD", atten_mask=mask, scale=scale)[0][
            0, 0
        ]
        return o
    keys, last_seen = (device().place(index) for index in (torch.arange(s1), torch.arange(s0) + shift))
    wide_k, wide_v, step = kt.float(), v.float(), max(1, _SCORES_AT_ONCE // s1)
    for rows in (slice(first, first + step) for first in range(blind, s0, step)):
        scores = (q[rows].float() @ wide_k.T).mul_(scale)
        if causal:
            scores.masked_fill_(keys > last_seen[rows, None], -torch.inf)
        o[rows] = scores.softmax(dim=1) @ wide_v
    return o
