"""Attention: the fused operator on an NPU, or each sequence's softmax between two float32 products."""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

import torch

from kernelgold.baselines.method import causal_mask, device, is_fused

_FUSED = "npu_fused_infer_attention_score"
_SCORES_AT_ONCE = 1 << 23
_MOST_HEADS, _LARGEST_GROUP, _LARGEST_BATCH, _MOST_DECODE_KEYS, _WIDEST_PAGE = 256, 64, 65536, 262144, 65535
_MASK = 2048  # the side of the mask that stands for any causal one


class _Softmax(NamedTuple):
    causal: bool
    window: int
    scale: float
    softcap: float
    sinks: torch.Tensor | None


def _limit(
    q: torch.Tensor,
    q_len: list[int],
    kv_len: list[int],
    s0: int,
    s1: int,
    layout: str,
    page: int,
    heads: int,
    kv_heads: int,
    plain: bool,
) -> str | None:
    """The manual's, and then cautious ones of our own."""
    if heads > _MOST_HEADS or heads // kv_heads > _LARGEST_GROUP:
        return f"takes up to {_MOST_HEADS} heads, and {_LARGEST_GROUP} for each key head"
    if len(q_len) > _LARGEST_BATCH or (s0 == 1 and s1 > _MOST_DECODE_KEYS):
        return f"takes up to {_LARGEST_BATCH:,} sequences, and {_MOST_DECODE_KEYS:,} keys for one query"
    if page and kv_heads * q.shape[-1] > _WIDEST_PAGE:
        return f"takes pages whose kv_heads × head_size is at most {_WIDEST_PAGE:,}"
    if not plain:
        return "is used without window, softcap, sinks, head_size_v and latent"
    if layout == "tnd" or q.shape[-1] > 512 or q.shape[-1] % 16:
        return "is used on bsnd and bnsd, with a head_size up to 512 that 16 divides"
    if page:
        is_decode = s0 == min(q_len) == 1 and min(kv_len) > 0 and page % 128 == 0 and page <= 512
        return None if is_decode else "is used with pages of 128 to 512, for one query and at least one key"
    return (
        None
        if min(q_len) == s0 <= s1 == min(kv_len)
        else "is used without pages for full lengths, with s0 ≤ s1"
    )


def _one(
    q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, how: _Softmax, o: torch.Tensor, lse: torch.Tensor
) -> None:
    """All are [position, head, …]. A softmax over no key would give NaN."""
    group, blind = q.shape[1] // k.shape[1], max(0, len(q) - len(k)) if how.causal or not len(k) else 0
    o[:blind], lse[:blind] = 0, -torch.inf if how.sinks is None else how.sinks
    keys, step = device().place(torch.arange(len(k))), max(1, _SCORES_AT_ONCE // max(1, group * len(k)))
    for own in range(k.shape[1]):
        heads, wide_k, wide_v = slice(own * group, (own + 1) * group), k[:, own].float(), v[:, own].float()
        for first in range(blind, len(q), step):
            rows = slice(first, min(first + step, len(q)))
            scores = (q[rows, heads].float() @ wide_k.T).mul_(how.scale)
            if how.softcap:
                scores.div_(how.softcap).tanh_().mul_(how.softcap)
            if how.causal:
                last_seen = device().place(torch.arange(rows.start, rows.stop) + len(k) - len(q))[
                    :, None, None
                ]
                scores.masked_fill_(keys > last_seen, -torch.inf)
                if how.window:
                    scores.masked_fill_(keys <= last_seen - how.window, -torch.inf)
            if how.sinks is not None:
                scores = torch.cat([scores, how.sinks[heads, None].expand(len(scores), -1, -1)], -1)
            o[rows, heads] = (scores.softmax(-1)[..., : len(k)] @ wide_v).to(o.dtype)
            lse[rows, heads] = scores.logsumexp(-1)


def run(
    q: torch.Tensor,
    k: torch.Tensor,
    q_len: torch.Tensor,
    kv_len: torch.Tensor,
    o: torch.Tensor,
    s0: int,
    s1: int,
    heads: int,
    kv_heads: int,
    causal: bool,
    layout: str,
    page: int,
    v: torch.Tensor | None = None,
    block_table: torch.Tensor | None = None,
    sinks: torch.Tensor | None = None,
    window: int = 0,
    softcap: float = 0,
    scale: float = 0,
) -> dict[str, torch.Tensor]:
    queries, keys = q_len.cpu().tolist(), kv_len.cpu().tolist()
    how = _Softmax(causal, window, scale or q.shape[-1] ** -0.5, softcap, sinks)
    plain = not (window or softcap) and sinks is None and v is not None and v.shape == k.shape
    v = k[..., : o.shape[-1]] if v is None else v
    limit = partial(_limit, q, queries, keys, s0, s1, layout, page, heads, kv_heads, plain)
    if is_fused(_FUSED, ("A2", "A3", "950"), limit, needs="softmax_lse_flag"):
        options = (
            {"block_table": block_table, "block_size": page, "actual_seq_lengths_kv": keys} if page else {}
        )
        if causal and s0 > 1:
            options = {"atten_mask": causal_mask(_MASK, _MASK, 0), "sparse_mode": 3}
        result, lse = torch.ops.npu.npu_fused_infer_attention_score(
            q,
            *(x.flatten(2) if page else x for x in (k, v)),
            num_heads=heads,
            num_key_value_heads=kv_heads,
            scale=how.scale,
            input_layout=layout.upper(),
            softmax_lse_flag=True,
            **options,
        )
        o.copy_(result)
        return {"lse": lse[..., 0] if layout == "bnsd" else lse[..., 0].transpose(1, 2)}

    def part(x: torch.Tensor, index: int, lengths: list[int]) -> torch.Tensor:
        if layout == "tnd":
            return x[sum(lengths[:index]) :][: lengths[index]]
        return (x[index].transpose(0, 1) if layout == "bnsd" else x[index])[: lengths[index]]

    lse = q.new_zeros(q.shape[:-1], dtype=torch.float32)
    for index, length in enumerate(keys):
        if block_table is None:
            cache = [part(x, index, keys) for x in (k, v)]
        else:
            cache = [x[block_table[index].long()].flatten(0, 1)[:length] for x in (k, v)]
        _one(
            part(q, index, queries),
            cache[0],
            cache[1],
            how,
            part(o, index, queries),
            part(lse, index, queries),
        )
    return {"lse": lse}
