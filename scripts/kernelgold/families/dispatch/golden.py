"""Dispatch's golden files."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from kernelgold import Array, Case, Refusal, Tensor, numpy_dtype, row_blocks, zero_rows

RESULTS = ("expand_x", "assist_info", "ep_recv_count", "expert_token_nums")


def meta(case: Case, **more: str) -> Array:
    """The bytes of meta.json."""
    sizes = {"pe_size": case.pes, "bs": case.bs, "h": case.h, "topk": case.topk}
    sizes |= {"expert_per_pe": case.experts // case.pes, "moe_expert_num": case.experts}
    return np.frombuffer(json.dumps(sizes | {"dtype": f"{case.dtype}_t"} | more, indent=2).encode(), np.uint8)


def result_tensors(case: Case, prefix: str, rank: int | None = None) -> list[Tensor]:
    """What a rank receives, in the order of RESULTS."""
    rows = case.pes * case.bs * case.topk
    tensors = [
        Tensor(f"{prefix}expand_x.bin", case.dtype, {"row": rows, "column": case.h}, filled=1 / case.pes),
        Tensor(f"{prefix}assist_info.bin", "int32", {"row": rows, "entry": 3}, filled=1 / case.pes),
        Tensor(f"{prefix}ep_recv_count.bin", "int32", {"segment": case.experts}),
        Tensor(f"{prefix}expert_token_nums.bin", "int32", {"local expert": case.experts // case.pes}),
    ]
    return [replace(tensor, rank=rank) for tensor in tensors]


def tensors(case: Case) -> Iterator[Tensor]:
    yield Tensor("meta.json", "uint8", {"byte": len(meta(case))}, input=False)
    for rank in range(case.pes):
        yield Tensor(f"rank_{rank}/x.bin", case.dtype, {"token": case.bs, "column": case.h}, rank=rank)
        yield Tensor(f"rank_{rank}/expert_ids.bin", "int32", {"token": case.bs, "slot": case.topk}, rank=rank)
        yield from result_tensors(case, f"rank_{rank}/golden_")


def draw(case: Case, random: np.random.Generator) -> tuple[Array, Array]:
    """The tokens [pes, bs, h] and their experts [pes, bs, topk], in the vendor's order of draws."""
    x = np.empty((case.pes * case.bs, case.h), numpy_dtype(case.dtype))
    for rows in row_blocks(len(x), case.h, block_size=1 << 17):
        shape = x[rows].shape
        x[rows] = (
            random.integers(-5, 6, shape, np.int32) if case.dtype == "int32" else random.uniform(-1, 1, shape)
        )
    ids = _route(case, random, case.pes * case.bs).astype(np.int32)
    return x.reshape(case.pes, case.bs, case.h), ids.reshape(case.pes, case.bs, case.topk)


def _route(case: Case, random: np.random.Generator, tokens: int) -> Array:
    shape = (tokens, case.topk)
    if case.routing == "distinct":
        return np.stack([random.choice(case.experts, case.topk, replace=False) for _ in range(tokens)])
    if case.routing == "hot":
        return np.full(shape, random.integers(case.experts))
    if case.routing == "skewed":
        in_use = random.permutation(case.experts)[: (case.experts + 1) // 2]
        weights = 1 / np.arange(1, len(in_use) + 1)
        return random.choice(in_use, shape, p=weights / weights.sum())
    ids = random.integers(0, case.experts, shape, np.int32)
    if case.routing == "dropped":
        ids.flat[random.permutation(ids.size)[: (ids.size + 3) // 4]] = -1
    return ids


def received(case: Case, x: Array, ids: Array, prefix: str) -> Iterator[dict[str, Array]]:
    """What each rank receives, as files named `prefix` with `{}` for the rank."""
    local, slots, flat = case.experts // case.pes, ids.size, ids.ravel()
    # Slots are numbered by source rank, token and slot, so a stable sort by expert gives the final order.
    order = np.argsort(flat, kind="stable")
    starts = np.searchsorted(flat[order], np.arange(case.pes + 1) * local)
    tokens = x.reshape(-1, case.h)
    for rank in range(case.pes):
        expand, assist, totals, counts = (tensor.file for tensor in result_tensors(case, prefix.format(rank)))
        mine = order[starts[rank] : starts[rank + 1]]
        origin = np.stack(np.unravel_index(mine, ids.shape), axis=1)
        for rows in row_blocks(len(mine), case.h):
            yield {expand: tokens[mine[rows] // case.topk], assist: origin[rows]}
        padding = slots - len(mine)
        segments = np.bincount(flat[mine] % local * case.pes + origin[:, 0], minlength=case.experts)
        yield {
            expand: zero_rows(padding, case.h, case.dtype),
            assist: zero_rows(padding, 3, "int32"),
            totals: segments.cumsum(),
            counts: segments.reshape(local, case.pes).sum(axis=1),
        }


def generate(case: Case) -> Iterator[dict[str, Array]]:
    return _files(case, *draw(case, np.random.default_rng(case.seed)))


def captured_tensors(case: Case) -> Iterator[Tensor]:
    yield Tensor("x", case.dtype, {"rank": case.pes, "token": case.bs, "column": case.h})
    yield Tensor("expert_ids", "int32", {"rank": case.pes, "token": case.bs, "slot": case.topk})


def captured_routes(case: Case, captured: Mapping[str, Array]) -> Array:
    ids = captured["expert_ids"]
    if ids.min() < -1 or ids.max() >= case.experts:
        raise Refusal(
            f"the captured expert_ids run from {ids.min()} to {ids.max()}, beyond -1 to {case.experts - 1}"
        )
    return ids


def from_capture(case: Case, captured: Mapping[str, Array]) -> Iterator[dict[str, Array]]:
    return _files(case, captured["x"], captured_routes(case, captured))


def _files(case: Case, x: Array, ids: Array) -> Iterator[dict[str, Array]]:
    yield {"meta.json": meta(case)}
    for rank in range(case.pes):
        yield {f"rank_{rank}/x.bin": x[rank], f"rank_{rank}/expert_ids.bin": ids[rank]}
    yield from received(case, x, ids, "rank_{}/golden_")
