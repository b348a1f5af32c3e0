"""Paged attention in Triton: a program for each sequence and head, with an online softmax."""

import torch
import triton
import triton.language as tl


@triton.jit
def _attend(
    q, k, v, o, lse, table, q_len, kv_len, starts, query_step, head_step, table_step, group, kv_heads,
    page, scale, D: tl.constexpr, ROWS: tl.constexpr, WIDTH: tl.constexpr, CAUSAL: tl.constexpr,
):  # fmt: skip
    sequence, head = tl.program_id(0), tl.program_id(1)
    queries, columns, length = tl.arange(0, ROWS), tl.arange(0, WIDTH), tl.load(kv_len + sequence)
    count = tl.load(q_len + sequence)
    rows = tl.load(starts + sequence) + queries * query_step + head * head_step
    inside = (queries < count)[:, None] & (columns < D)[None, :]
    own = tl.load(q + rows[:, None] * D + columns[None, :], mask=inside, other=0.0).to(tl.float32)
    top, total = tl.full([ROWS], -1e30, tl.float32), tl.zeros([ROWS], tl.float32)
    weighted, first = tl.zeros([ROWS, WIDTH], tl.float32), 0
    while first < length:
        keys = first + tl.arange(0, 64)
        pages = tl.load(table + sequence * table_step + keys // page, mask=keys < length, other=0)
        places = (((pages * page + keys % page) * kv_heads + head // group) * D)[:, None] + columns[None, :]
        there = (keys < length)[:, None] & (columns < D)[None, :]
        scores = tl.dot(own, tl.trans(tl.load(k + places, mask=there, other=0.0).to(tl.float32))) * scale
        last = queries + length - count if CAUSAL else tl.zeros_like(queries) + length - 1
        scores = tl.where((keys[None, :] <= last[:, None]) & (keys < length)[None, :], scores, -float("inf"))
        higher = tl.maximum(top, tl.max(scores, 1))
        p, fade = tl.exp(scores - higher[:, None]), tl.exp(top - higher)
        values = tl.load(v + places, mask=there, other=0.0).to(tl.float32)
        weighted = weighted * fade[:, None] + tl.dot(p.to(tl.float16).to(tl.float32), values)
        total, top, first = total * fade + tl.sum(p, 1), higher, first + 64
    tl.store(
        o + rows[:, None] * D + columns[None, :], weighted / tl.maximum(total, 1e-30)[:, None], mask=inside
    )
    tl.store(
        lse + rows,
        tl.where(total > 0, top + tl.log(tl.maximum(total, 1e-30)), -float("inf")),
        mask=queries < count,
    )


def run(q, k, v, q_len, kv_len, block_table, batch, s0, heads, kv_heads, head_size, page, layout, causal):
    o, lse = torch.zeros(q.shape), torch.zeros(q.shape[:-1])
    starts = (q_len.cumsum(0) - q_len if layout == "tnd" else torch.arange(batch) * s0) * heads
    steps = (1, s0) if layout == "bnsd" else (heads, 1)
    sizes = (block_table.stride(0), heads // kv_heads, kv_heads, page, head_size**-0.5)
    rows, width = (max(16, triton.next_power_of_2(size)) for size in (s0, head_size))
    _attend[batch, heads](
        q, k, v, o, lse, block_table, q_len, kv_len, starts, *steps, *sizes, head_size, rows, width, causal
    )
    return {"o": o.to(q.dtype), "lse": lse}
