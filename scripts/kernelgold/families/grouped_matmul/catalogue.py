"""Right and faulty grouped products, emulated for the audit."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from kernelgold import Array, Case, Catalogue, Folder
from kernelgold.emulation import add_in_turn, spans
from kernelgold.families.grouped_matmul.golden import MX_BLOCK, group_ends
from kernelgold.families.grouped_matmul.reference import Operands


@dataclass(frozen=True)
class _Method:
    accumulate: str
    backwards: bool = False
    late_boundary: bool = False
    next_scale: bool = False  # for the expert with the most rows
    first_token_scales: bool = False  # each expert takes them from the start
    skips_empty: bool = False  # without moving on to the next weights
    lost_k: int = 0


def _product(operands: Operands, rows: slice, expert: int, scale_of: int, method: _Method) -> Array:
    case, x = operands.case, operands.golden["x.bin"][rows].astype(np.float32)
    w, scale = operands.weight(expert).astype(np.float32), operands.scale(scale_of).astype(np.float32)
    first = 0 if method.first_token_scales else rows.start
    token = operands.token_scale(slice(first, first + len(x))).astype(np.float32)
    x[:, case.k - method.lost_k :] = 0
    if case.quant == "w8a8":
        return add_in_turn([(x.astype(np.float64) @ w).astype(np.float32) * scale], method.accumulate) * token
    step = {"w4a8": case.group, "mxfp8": MX_BLOCK}.get(case.quant, 64)
    terms = [
        x[:, span] @ w[span] * scale[at % len(scale)] * (token[:, at, None] if case.quant == "mxfp8" else 1)
        for at, span in enumerate(spans(case.k, step))
    ]
    total = add_in_turn(terms[:: -1 if method.backwards else 1], method.accumulate)
    return total * token if case.quant == "w4a8" else total


def _run(case: Case, golden: Folder, method: _Method) -> dict[str, Array]:
    edges, y = np.append(0, group_ends(case, golden)), np.zeros((case.m, case.n), np.float32)
    busiest, used = int(np.diff(edges).argmax()), np.flatnonzero(np.diff(edges))
    if method.late_boundary:
        edges[edges == edges[used[0] + 1]] += len(used) > 1
    for count, expert in enumerate(map(int, used)):
        if (rows := slice(int(edges[expert]), int(edges[expert + 1]))).stop > rows.start:
            own = count if method.skips_empty else expert
            scale_of = (own + (method.next_scale and expert == busiest)) % case.experts
            y[rows] = _product(Operands(case, golden), rows, own, scale_of, method)
    return {"y.bin": y}


def catalogue(case: Case, golden: Folder, rounding: Mapping[str, str]) -> Catalogue:
    def kernel(**changes: Any) -> Callable[[], dict[str, Array]]:
        return partial(_run, case, golden, replace(_Method(rounding["accumulate"]), **changes))

    faulty = {
        "a group's boundary one row late": kernel(late_boundary=True),
        "an empty group's weights go to the next": kernel(skips_empty=True),
        "the last k dropped": kernel(lost_k=1),
    }
    if case.quant != "none":
        faulty["another expert's scale"] = kernel(next_scale=True)
        faulty["token scales counted from each group's start"] = kernel(first_token_scales=True)
    if rounding["accumulate"] == "float32":
        faulty["accumulation in bfloat16"] = kernel(accumulate="bfloat16")
    return Catalogue({"k in tiles": kernel(), "k in tiles, backwards": kernel(backwards=True)}, faulty)
