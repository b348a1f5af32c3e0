"""The grouped product in float64."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from kernelgold import Array, Case, Estimate, Folder, Output, dot, in_parallel, rounded, row_blocks
from kernelgold.families.grouped_matmul.golden import group_ends
from kernelgold.families.w4a8.reference import by_halves

_FITS, _MOST_SEARCHED = 0.1, 1 << 27  # the share of a row's error that may be left; elements of weights


@dataclass(frozen=True)
class Operands:
    """As numbers. Scales are [groups of k, n] for an expert, and [tokens, groups of k] for tokens."""

    case: Case
    golden: Folder

    def weight(self, expert: int) -> Array:
        stored: Array = self.golden["weight.bin"][expert : expert + 1][0]
        return stored.astype(np.int8) if self.case.quant == "w4a8" else stored

    def scale(self, expert: int) -> Array:
        if self.case.quant == "none":
            return np.ones((1, 1))
        stored: Array = self.golden["scale.bin"][expert : expert + 1][0]
        if self.case.quant == "w4a8":
            return stored.astype(np.uint32).view(np.float32)
        own = stored.swapaxes(1, 2) if self.case.quant == "mxfp8" else stored
        return own.reshape(-1, self.case.n).astype(np.float64)

    def token_scale(self, rows: slice) -> Array:
        if self.case.quant == "none":
            return np.ones((1, 1))
        return self.golden["per_token_scale.bin"][rows].reshape(rows.stop - rows.start, -1).astype(np.float64)

    def real_tokens(self, rows: slice) -> Array:
        scale = self.token_scale(rows)
        return np.asarray(
            self.golden["x.bin"][rows].astype(np.float64) * scale.repeat(self.case.k // scale.shape[1], 1)
        )

    def real_weight(self, expert: int, scale_of: int) -> Array:
        scale = self.scale(scale_of)
        return np.asarray(self.weight(expert).astype(np.float64) * scale.repeat(self.case.k // len(scale), 0))


def _of_expert(
    operands: Operands, expert: int, own: slice, rounding: Mapping[str, str]
) -> Iterator[Estimate]:
    case, x, accumulate = operands.case, operands.golden["x.bin"], rounding["accumulate"]
    w = operands.real_weight(expert, expert) if case.quant == "mxfp8" else operands.weight(expert)
    scale = operands.scale(expert)
    wide = Estimate(np.zeros(()) if case.quant == "w4a8" else w)

    def block(part: slice) -> Estimate:
        rows = slice(own.start + part.start, own.start + part.stop)
        if case.quant in ("none", "mxfp8"):
            return dot(x[rows] if case.quant == "none" else operands.real_tokens(rows), wide, accumulate)
        token = operands.token_scale(rows)
        if case.quant == "w4a8":
            bias = operands.golden["bias.bin"][expert : expert + 1][0]
            return by_halves(x[rows] >> 4, (x[rows] & 15) - 8, w, scale, bias, token[:, 0], accumulate)
        exact = rounded(x[rows].astype(np.float64) @ wide.value, "float32")
        return rounded(rounded(exact * scale, accumulate) * token, "float32")

    return in_parallel(
        block, row_blocks(own.stop - own.start, max(case.n, case.k // 4), 1 << 19, multiple=64)
    )


def reference(case: Case, golden: Folder, rounding: Mapping[str, str]) -> Iterator[dict[str, Estimate]]:
    edges = [0, *group_ends(case, golden).tolist()]
    for expert in (expert for expert in range(case.experts) if edges[expert + 1] > edges[expert]):
        own = slice(edges[expert], edges[expert + 1])
        yield from ({"y": block} for block in _of_expert(Operands(case, golden), expert, own, rounding))
    for rows in row_blocks(case.m - edges[-1], case.n):
        yield {"y": Estimate(np.zeros((rows.stop - rows.start, case.n)))}


def explain(
    case: Case, golden: Folder, output: Output, index: tuple[int, ...], actual: Array, expected: Array
) -> str | None:
    """Whether the worst row is right for another expert's weights or scales. The nearest are tried first."""
    operands, token = Operands(case, golden), index[0]
    own = int(np.searchsorted(group_ends(case, golden), token, side="right"))
    x, error = operands.real_tokens(slice(token, token + 1))[0], np.linalg.norm(actual - expected)
    others = sorted(set(range(case.experts)) - {own}, key=lambda other: abs(other - own))
    for other in others[: max(2, _MOST_SEARCHED // (case.k * case.n))] if case.n >= 8 else ():
        tried = {"weights": (other, other)} | ({"scales": (own, other)} if case.quant != "none" else {})
        for what, whose in tried.items():
            if np.linalg.norm(actual - x @ operands.real_weight(*whose)) < _FITS * error < np.inf:
                return f"token {token} belongs to expert {own}, and got the {what} of expert {other}"
    return None
