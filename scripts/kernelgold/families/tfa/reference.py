"""Plain attention in float64, with no tiles. docs/verdict.md explains its variance."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from kernelgold import Array, Case, Estimate, Folder, in_parallel, row_blocks
from kernelgold.families.tfa.golden import visible_keys
from kernelgold.numerics.estimate import DOWNWARD, UPWARD, Variance, dot_variance
from kernelgold.numerics.formats import FORMATS

_SINGLE = FORMATS["float32"].unit
_EXP_ERROR = 8 * _SINGLE  # four units in the last place
_NEGLIGIBLE = 2.0**-40  # smaller p are raised to this in the variance, which keeps it out of subnormals


def reference(case: Case, golden: Folder, rounding: Mapping[str, str]) -> Iterator[dict[str, Estimate]]:
    q_file = golden["q.bin"]
    k, v = (golden[file][:].astype(np.float64) for file in ("kt.bin", "v.bin"))
    k_squared, v_single, v_squared = (x.astype(np.float32) for x in (k * k, v, v * v))
    gram = v.T @ v
    v_rank = np.trace(gram) ** 2 / max(np.square(gram).sum(), 1e-300) or 1.0
    scores_in, p_in, sums_in = (FORMATS[rounding[place]] for place in ("scores", "p", "accumulate"))
    head = case.head_size

    def weights(q: Array, scores: Array, top: Array, p: Array, total: Array) -> Array:
        """Each key's variance of p, in float32. `scores` are scaled, and zero where hidden."""
        # Relative errors of p are absolute errors of the scaled score: its dot product, the roundings
        # to its own format, and those of scaling it, subtracting the row's maximum, and exp.
        relative = np.square(q).astype(np.float32) @ k_squared[: p.shape[1]].T
        relative *= (_SINGLE**2 * (head / 2 + 1) + scores_in.unit**2) / 3
        relative += np.square(scores) * ((_SINGLE**2 * head / 3 + 4 * scores_in.unit**2) / 3)
        relative += ((4 * np.square(scores_in.unit * top) + _EXP_ERROR**2) / 3).astype(np.float32)
        relative *= np.square(p)
        # A kernel may divide by the sum before it rounds p, which then turns subnormal that much sooner.
        rounding_error = np.maximum(p, np.maximum(p_in.tiny * total, _NEGLIGIBLE).astype(np.float32))
        return np.asarray(relative + np.square(rounding_error) * (p_in.unit**2 / 3))

    def block(rows: slice) -> dict[str, Estimate]:
        seen = visible_keys(case, rows)[:, None]
        q, keys = q_file[rows].astype(np.float64) / np.sqrt(head), max(1, seen.max())
        hidden = np.arange(keys) >= seen
        scores = q @ k[:keys].T
        np.copyto(scores, -np.inf, where=hidden)
        top = np.where(seen > 0, scores.max(axis=1, keepdims=True), 0)
        p = scores - top
        np.exp(p, out=p)
        total = np.maximum(p.sum(axis=1, keepdims=True), 1)
        o = p @ v[:keys] / total

        scores, p = scores.astype(np.float32), np.maximum(p, _NEGLIGIBLE, dtype=np.float32)
        np.copyto(scores, 0, where=hidden)
        w = weights(q, scores, top, p, total)
        np.copyto(w, 0, where=hidden)
        p *= p
        np.copyto(p, 0, where=hidden)
        w_sum = w.sum(axis=1, keepdims=True, dtype=np.float64)
        # A kernel's sum takes p before it is rounded or after, which gives Σw·v² or Σw·(v − o)².
        from_p = w @ v_squared[:keys] + np.maximum(o * o * w_sum - 2 * o * (w @ v_single[:keys]), 0)
        w /= np.maximum(w_sum, 1e-37)
        shared = np.sqrt(np.minimum(1 / v_rank + np.einsum("ij,ij->i", w, w)[:, None], 1))
        variance = Variance(from_p, by_row=from_p * shared)
        variance += dot_variance(o * total, (p @ v_squared[:keys]).astype(np.float64), seen, sums_in)
        p_squares = p.sum(axis=1, keepdims=True, dtype=np.float64)
        # These errors scale a whole row: the sum's, and that of p which are all equal and so round alike.
        factor = dot_variance(total, p_squares, seen, sums_in)
        alike = (seen > 2) & (p_squares * seen < np.square(total) * (1 + max(4 * p_in.unit**2, 4 * _SINGLE)))
        factor += Variance(alike * np.square(p_in.unit * total * np.maximum(1, p_in.tiny * total)) / 3)
        variance += replace(factor, by_row=factor.total).map(np.square(o).__mul__)

        too_large = np.abs(scores).max(axis=1, keepdims=True) * np.sqrt(head) > 0.99 * scores_in.largest
        too_large |= total * max(1.0, np.abs(o).max()) > sums_in.largest / 2
        overflow = too_large * np.uint8(UPWARD | DOWNWARD)
        return {"o": Estimate(o, variance.map((1 / np.square(total)).__mul__), overflow)}

    return in_parallel(block, row_blocks(case.s0, case.s1, block_size=1 << 19, multiple=64))
