"""Dispatch's golden files."""

import json
from collections.abc import Callable, Iterator, Mapping
from copy import copy
from dataclasses import replace

import numpy as np

from kernelgold import Array, Case, Refusal, Tensor, in_parallel, numpy_dtype, row_blocks, zero_rows

RESULTS = ("expand_x", "assist_info", "ep_recv_count", "expert_token_nums", "expand_scales")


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
    if case.dtype == "int8":
        tensors.append(Tensor(f"{prefix}expand_scales.bin", "float32", {"row": rows}, filled=1 / case.pes))
    return [replace(tensor, rank=rank) for tensor in tensors]


def tensors(case: Case) -> Iterator[Tensor]:
    yield Tensor("meta.json", "uint8", {"byte": len(meta(case))}, input=False)
    for rank in range(case.pes):
        yield Tensor(f"rank_{rank}/x.bin", case.dtype, {"token": case.bs, "column": case.h}, rank=rank)
        yield Tensor(f"rank_{rank}/expert_ids.bin", "int32", {"token": case.bs, "slot": case.topk}, rank=rank)
        if case.dtype == "int8":
            yield Tensor(f"rank_{rank}/x_scales.bin", "float32", {"token": case.bs}, rank=rank)
        yield from count_tensor(case, rank)
        yield from result_tensors(case, f"rank_{rank}/golden_")


def count_tensor(case: Case, rank: int) -> list[Tensor]:
    return [Tensor(f"rank_{rank}/token_count.bin", "int32", {"entry": 1}, rank=rank)] * (case.load != "even")


def token_counts(case: Case) -> Array:
    """Each rank's. One rank has all `bs`, unless it is the only one."""
    if case.load == "even":
        return np.full(case.pes, case.bs)
    random = np.random.default_rng((case.seed, 1))
    counts = random.integers(1, max(2, case.bs), case.pes)
    counts[0] = case.bs if case.pes > 1 else counts[0]
    counts[-1] *= case.load != "idle"
    return random.permutation(counts)


def count_files(case: Case) -> dict[str, Array]:
    counts = token_counts(case)
    return {t.file: counts[rank : rank + 1] for rank in range(case.pes) for t in count_tensor(case, rank)}


def sent(case: Case, ids: Array) -> Array:
    """The ids [pes, bs, topk], with −1 for the tokens past each rank's count."""
    return np.where((np.arange(case.bs) < token_counts(case)[:, None])[..., None], ids, -1)


def _fill_uniform(x: Array, random: np.random.Generator) -> None:
    """Each number takes one step of the generator, so a block can begin at its own place in the stream."""
    stream = random.bit_generator
    assert isinstance(stream, np.random.PCG64)

    def fill(rows: slice) -> None:
        own = np.random.Generator(copy(stream).advance(rows.start * x.shape[1]))
        for part in row_blocks(len(x[rows]), x.shape[1], block_size=1 << 16):
            x[rows][part] = own.uniform(-1, 1, x[rows][part].shape)

    list(in_parallel(fill, row_blocks(*x.shape)))
    stream.advance(x.size)


def draw(case: Case, random: np.random.Generator) -> tuple[Array, Array]:
    """The tokens [pes, bs, h] and their experts [pes, bs, topk], in the vendor's order of draws."""
    x = np.empty((case.pes * case.bs, case.h), numpy_dtype(case.dtype))
    if whole := {"int32": (-5, 6), "int8": (-128, 128)}.get(case.dtype):
        for rows in row_blocks(len(x), case.h, block_size=1 << 17):
            x[rows] = random.integers(whole[0], whole[1], x[rows].shape, np.int32)
    else:
        _fill_uniform(x, random)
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


def received(
    case: Case, rows_of: Callable[[Array], Array], ids: Array, prefix: str, scales: Array | None = None
) -> Iterator[dict[str, Array]]:
    """What each rank receives, as files named `prefix` with `{}` for the rank. `rows_of` takes slots."""
    local, slots, flat = case.experts // case.pes, ids.size, ids.ravel()
    # Slots are numbered by source rank, token and slot, so a stable sort by expert gives the final order.
    order = np.argsort(flat, kind="stable")
    starts = np.searchsorted(flat[order], np.arange(case.pes + 1) * local)
    for rank in range(case.pes):
        expand, assist, totals, counts, *scaled = (
            tensor.file for tensor in result_tensors(case, prefix.format(rank))
        )
        mine = order[starts[rank] : starts[rank + 1]]
        origin = np.stack(np.unravel_index(mine, ids.shape), axis=1)
        blocks = [mine[rows] for rows in row_blocks(len(mine), case.h)]
        yield from ({expand: rows} for rows in in_parallel(rows_of, blocks))
        yield {assist: origin}
        padding = slots - len(mine)
        if scales is not None:
            yield {scaled[0]: np.pad(scales.ravel()[mine // case.topk], (0, padding))}
        segments = np.bincount(flat[mine] % local * case.pes + origin[:, 0], minlength=case.experts)
        yield {
            expand: zero_rows(padding, case.h, case.dtype),
            assist: zero_rows(padding, 3, "int32"),
            totals: segments.cumsum(),
            counts: segments.reshape(local, case.pes).sum(axis=1),
        }


def generate(case: Case) -> Iterator[dict[str, Array]]:
    x, ids = draw(case, random := np.random.default_rng(case.seed))
    return _files(case, x, ids, random.uniform(0.002, 0.05, x.shape[:2]) if case.dtype == "int8" else None)


def captured_tensors(case: Case) -> Iterator[Tensor]:
    yield Tensor("x", case.dtype, {"rank": case.pes, "token": case.bs, "column": case.h})
    yield Tensor("expert_ids", "int32", {"rank": case.pes, "token": case.bs, "slot": case.topk})
    if case.dtype == "int8":
        yield Tensor("x_scales", "float32", {"rank": case.pes, "token": case.bs})


def captured_routes(case: Case, captured: Mapping[str, Array]) -> Array:
    ids = captured["expert_ids"]
    if ids.min() < -1 or ids.max() >= case.experts:
        raise Refusal(
            f"the captured expert_ids run from {ids.min()} to {ids.max()}, beyond -1 to {case.experts - 1}"
        )
    return ids


def from_capture(case: Case, captured: Mapping[str, Array]) -> Iterator[dict[str, Array]]:
    return _files(case, captured["x"], captured_routes(case, captured), captured.get("x_scales"))


def _files(case: Case, x: Array, ids: Array, scales: Array | None) -> Iterator[dict[str, Array]]:
    yield {"meta.json": meta(case)} | count_files(case)
    for rank in range(case.pes):
        yield {f"rank_{rank}/x.bin": x[rank], f"rank_{rank}/expert_ids.bin": ids[rank]}
        yield {} if scales is None else {f"rank_{rank}/x_scales.bin": scales[rank]}
    tokens = x.reshape(-1, case.h)
    yield from received(
        case, lambda slots: tokens[slots // case.topk], sent(case, ids), "rank_{}/golden_", scales
    )
