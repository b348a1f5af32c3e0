"""Right and faulty dispatch kernels, emulated for the audit."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from kernelgold import Array, Case, Catalogue, Folder
from kernelgold.families.dispatch.golden import sent


@dataclass(frozen=True)
class _Method:
    by_source_first: bool = False
    running_totals: bool = True
    lost_rank: bool = False
    lost_columns: int = 0
    wraps: bool = False  # an id of −1 goes to the last expert
    once_per_expert: bool = False  # a token that names an expert twice goes once
    counts_tokens: bool = True
    scales_by_slot: bool = False
    room: int | None = None  # rows that a rank's buffer takes


def _receive(
    case: Case, x: Array, scales: Array | None, ids: Array, rank: int, method: _Method
) -> dict[str, Array]:
    local = case.experts // case.pes
    source, token, slot = np.nonzero(ids // local == rank)
    expert = ids[source, token, slot] % local
    order = np.lexsort((expert, source) if method.by_source_first else (source, expert))[: method.room]
    expand, assist = np.zeros((ids.size, case.h), x.dtype), np.zeros((ids.size, 3), np.int32)
    expand[: len(order)] = x[source[order], token[order]]
    expand[:, case.h - method.lost_columns :] = 0
    assist[: len(order)] = np.stack([source, token, slot], axis=1)[order]
    counts = np.bincount(expert * case.pes + source, minlength=case.experts)
    scaled = np.zeros(ids.size, np.float32)
    if scales is not None:
        scaled[: len(order)] = scales[source, slot % case.bs if method.scales_by_slot else token][order]
    return ({} if scales is None else {f"expand_scales_{rank}.bin": scaled}) | {
        f"expand_x_{rank}.bin": expand,
        f"assist_info_{rank}.bin": assist,
        f"ep_recv_count_{rank}.bin": counts.cumsum() if method.running_totals else counts,
        f"expert_token_nums_{rank}.bin": counts.reshape(local, case.pes).sum(axis=1),
    }


def _run(case: Case, x: Array, scales: Array | None, ids: Array, method: _Method) -> dict[str, Array]:
    ids = ids % case.experts if method.wraps else ids.copy()
    ids = sent(case, ids) if method.counts_tokens else ids
    if method.lost_rank:
        ids[-1] = -1
    for slot in range(1, case.topk) if method.once_per_expert else ():
        ids[(ids[..., :slot] == ids[..., slot, None]).any(axis=-1), slot] = -1
    ranks = (_receive(case, x, scales, ids, rank, method) for rank in range(case.pes))
    return {file: rows for files in ranks for file, rows in files.items()}


def catalogue(case: Case, golden: Folder, rounding: Mapping[str, str]) -> Catalogue:
    def stacked(stem: str) -> Array:
        return np.stack([golden[f"rank_{rank}/{stem}.bin"][:] for rank in range(case.pes)])

    x = stacked("x")
    ids = stacked("expert_ids")
    scales = stacked("x_scales") if case.dtype == "int8" else None

    def kernel(**changes: Any) -> Callable[[], dict[str, Array]]:
        return partial(_run, case, x, scales, ids, replace(_Method(), **changes))

    faulty = {
        "a source rank dropped": kernel(lost_rank=True),
        "the last column not copied": kernel(lost_columns=1),
        "rows ordered by source rank before expert": kernel(by_source_first=True),
        "counts in place of running totals": kernel(running_totals=False),
        "an expert named twice gets one row": kernel(once_per_expert=True),
        "an id of −1 wraps to the last expert": kernel(wraps=True),
        "room for only 1.5 times a rank's share": kernel(room=3 * case.bs * case.topk // 2),
        "the token count is not used": kernel(counts_tokens=False),
    }
    if scales is not None:
        faulty["a row's scale is taken by its slot"] = kernel(scales_by_slot=True)
    return Catalogue({"each rank sorts what it receives": kernel()}, faulty)
