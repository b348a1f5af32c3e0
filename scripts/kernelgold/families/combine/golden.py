"""Combine's golden files."""

from collections.abc import Callable, Iterator, Mapping

import numpy as np

from kernelgold import Array, Case, Refusal, Tensor, row_blocks, with_profile
from kernelgold.families.dispatch import golden as dispatch
from kernelgold.families.dispatch.golden import draw, meta, received, result_tensors

STEMS = (
    "expand_x",
    "assist_info",
    "ep_recv_count",
    "expert_ids",
    "expert_scales",
    "token_count",
    "golden_x_out",
)


def tensors(case: Case) -> Iterator[Tensor]:
    yield Tensor(
        "meta.json", "uint8", {"byte": len(meta(case, expert_compute=case.expert_compute))}, input=False
    )
    slots = {"token": case.bs, "slot": case.topk}
    for rank in range(case.pes):
        yield from result_tensors(case, f"rank_{rank}/", rank)[:3]
        yield Tensor(f"rank_{rank}/expert_ids.bin", "int32", slots, rank=rank)
        yield Tensor(f"rank_{rank}/expert_scales.bin", "float32", slots, rank=rank)
        yield from dispatch.count_tensor(case, rank)
        yield Tensor(f"rank_{rank}/golden_x_out.bin", case.dtype, {"token": case.bs, "column": case.h})


def generate(case: Case) -> Iterator[dict[str, Array]]:
    random = np.random.default_rng(case.seed)
    x, ids = draw(case, random)
    x = with_profile(x, case.inputs)
    scales = (np.ones(ids.shape) if case.dtype == "int32" else random.uniform(0.05, 1, ids.shape)).astype(
        "f4"
    )
    return _files(case, x, ids, scales)


def captured_tensors(case: Case) -> Iterator[Tensor]:
    yield from dispatch.captured_tensors(case)
    yield Tensor("expert_scales", "float32", {"rank": case.pes, "token": case.bs, "slot": case.topk})


def from_capture(case: Case, captured: Mapping[str, Array]) -> Iterator[dict[str, Array]]:
    if case.dtype == "int32" and (captured["expert_scales"] != 1).any():
        raise Refusal("with int32 every one of the captured expert_scales must be 1")
    return _files(case, captured["x"], dispatch.captured_routes(case, captured), captured["expert_scales"])


def _experts(case: Case, x: Array, ids: Array) -> Callable[[Array], Array]:
    """Gives the rows that come back to slots, which are numbered by rank, token and slot."""
    tokens = x.reshape(-1, case.h)

    def affine(slots: Array) -> Array:
        rows, expert = tokens[slots // case.topk], ids.ravel()[slots, None].astype(np.int64)
        if case.dtype == "int32":
            return np.asarray(rows * (1 + expert % 3) + expert % 101 + 1, np.int32)
        gain, offset = 0.5 + expert * 0.618034 % 1, expert * 0.414214 % 1 - 0.5
        return np.asarray(rows.astype(np.float64) * gain + offset).astype(x.dtype)

    return affine if case.expert_compute == "affine" else lambda slots: tokens[slots // case.topk]


def _files(case: Case, x: Array, ids: Array, scales: Array) -> Iterator[dict[str, Array]]:
    yield {"meta.json": meta(case, expert_compute=case.expert_compute)} | dispatch.count_files(case)
    rows_of, sent = _experts(case, x, ids), dispatch.sent(case, ids)
    for block in received(case, rows_of, sent, "rank_{}/"):
        yield {file: rows for file, rows in block.items() if not file.endswith("expert_token_nums.bin")}
    for rank in range(case.pes):
        yield {f"rank_{rank}/expert_ids.bin": ids[rank], f"rank_{rank}/expert_scales.bin": scales[rank]}
        weights = np.where(sent[rank] >= 0, scales[rank], 0)
        for rows in row_blocks(case.bs, case.h, block_size=1 << 16):
            first_slots = (rank * case.bs + np.arange(rows.start, rows.stop)) * case.topk
            total = np.zeros((len(first_slots), case.h), np.float32)
            for slot in range(case.topk):
                total += weights[rows, slot, None] * rows_of(first_slots + slot).astype(np.float32)
            yield {f"rank_{rank}/golden_x_out.bin": total}
