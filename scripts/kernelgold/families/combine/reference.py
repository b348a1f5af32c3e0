"""Combine in float64, from the rows that the experts' ranks hold."""

from collections.abc import Iterator, Mapping

import numpy as np

from kernelgold import Array, Case, Estimate, Folder, Output, numpy_dtype, row_blocks, summed


def returned_rows(case: Case, golden: Folder, rank: int | None) -> Array:
    """The rows that go back to `rank`, as [bs, topk, h]; zeros for a slot that was dropped."""
    rows = np.zeros((case.bs, case.topk, case.h), numpy_dtype(case.dtype))
    for holder in range(case.pes):
        expand, assist = (golden[f"rank_{holder}/{stem}.bin"] for stem in ("expand_x", "assist_info"))
        edges = np.append(0, golden[f"rank_{holder}/ep_recv_count.bin"][:])
        for segment in range(rank or 0, case.experts, case.pes):
            if (span := slice(edges[segment], edges[segment + 1])).stop > span.start:
                _, token, slot = assist[span].T
                rows[token, slot] = expand[span]
    return rows


def _products(returned: Array, scales: Array) -> Array:
    return np.asarray(returned.astype(np.float64) * scales[:, :, None])


def reference(case: Case, golden: Folder, rounding: Mapping[str, str]) -> Iterator[dict[str, Estimate]]:
    for rank in range(case.pes):
        returned, scales = returned_rows(case, golden, rank), golden[f"rank_{rank}/expert_scales.bin"]
        for rows in row_blocks(case.bs, case.topk * case.h):
            slots = zip(returned[rows].swapaxes(0, 1), scales[rows].T, strict=True)
            products = (Estimate(slot) * scale[:, None] for slot, scale in slots)
            yield {f"x_out_{rank}": summed(products, rounding["accumulate"])}


def terms(case: Case, golden: Folder, output: Output, rows: slice) -> Iterator[tuple[str, Array]]:
    folder = f"rank_{output.rank}"
    products = _products(
        returned_rows(case, golden, output.rank)[rows], golden[f"{folder}/expert_scales.bin"][rows]
    )
    holders = golden[f"{folder}/expert_ids.bin"][rows] // (case.experts // case.pes)
    for holder in np.unique(holders[holders >= 0]):
        yield f"rank {holder}'s term", (products * (holders == holder)[:, :, None]).sum(axis=1)
