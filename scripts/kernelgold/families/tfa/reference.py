"""Plain attention in float64, with no tiles. docs/error-model.md explains its variance."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from kernelgold import Array, Case, Estimate, Folder, in_parallel, row_blocks
from kernelgold.families.tfa.golden import visible_keys
from kernelgold.numerics.arithmetic import ULP, accuracy_of, assumed
from kernelgold.numerics.estimate import DOWNWARD, UPWARD
from kernelgold.numerics.formats import FORMATS, accumulator, format_of
from kernelgold.numerics.sums import dot_variance, truncation
from kernelgold.numerics.uncertainty import Shift, Variance

_SINGLE, _HALF = FORMATS["float32"].unit, FORMATS["float16"]
_EXP_ERROR = 8 * _SINGLE  # four units in the last place
_NEGLIGIBLE = 2.0**-40  # smaller p are raised to this in the variance, which keeps it out of subnormals
_SMALLEST_TILE = 16
_MOST_DRIFT = 0.07  # units times steps: a sum that drifts further one key at a time must be taken in tiles


def _subnormal_squares(x: Array) -> Array:
    return np.where(np.abs(x) < _HALF.tiny, x * x, 0).astype(np.float32)


class _Attention:
    def __init__(self, case: Case, golden: Folder, rounding: Mapping[str, str]) -> None:
        self.case, self.q_file, self.arithmetic = case, golden["q.bin"], assumed()
        self.k, self.v = k, v = [golden[file][:].astype(np.float64) for file in ("kt.bin", "v.bin")]
        self.k_squared, self.v_single, self.v_squared = (x.astype(np.float32) for x in (k * k, v, v * v))
        gram = v.T @ v
        self.v_rank = np.trace(gram) ** 2 / max(np.square(gram).sum(), 1e-300) or 1.0
        self.scores_in, self.p_in = format_of(rounding["scores"]), format_of(rounding["p"])
        self.sums_in, self.exp = accumulator(rounding["accumulate"]), accuracy_of("exp")
        self.reciprocal = accuracy_of("reciprocal")
        if self.scores_in.unit > _SINGLE:
            # What all keys have in common moves all scores of a row alike, and so changes nothing.
            self.k_spread = np.square(k - k.mean(axis=0)).astype(np.float32)
        if self.arithmetic.flushes:
            self.k_lost, self.v_lost = _subnormal_squares(k), _subnormal_squares(v)
        if self.arithmetic.truncates:
            self.v_signs = np.vstack([np.zeros_like(v[:1]), np.sign(v).cumsum(axis=0)]).astype(np.float32)

    def _score_variance(self, q: Array, scores: Array, top: Array) -> Array:
        """Of each scaled score less its row's maximum, in float32. That is p's relative variance."""
        head, keys, squares = self.case.head_size, scores.shape[1], np.square(scores)
        q_squared = np.square(q).astype(np.float32) / np.float32(head)
        # The dot product; then scaling it, subtracting the row's maximum, and exp.
        of_terms, of_score = (head / 2 + 2) / 3, (head / 3 + 4) / 3
        if self.arithmetic.truncates:
            of_terms, of_score = 4 * of_terms + head**2 / 192, 4 * of_score + head**2 / 64
        variance = q_squared @ self.k_squared[:keys].T
        variance *= _SINGLE**2 * of_terms
        variance += squares * (_SINGLE**2 * of_score)
        of_exp = _EXP_ERROR**2 / 3 + (self.exp.ulps * ULP) ** 2
        variance += (4 * np.square(_SINGLE * top) / 3 + of_exp).astype(np.float32)
        if (coarse := self.scores_in.unit) > _SINGLE:
            # A scaled q, the score before and after scaling, and its distance from the maximum, twice.
            distance = np.square(scores - top.astype(np.float32))
            floor = np.float32(self.scores_in.tiny**2)
            variance += (q_squared @ self.k_spread[:keys].T + 2 * (squares + distance + floor)) * (
                coarse**2 / 3
            )
        if self.arithmetic.flushes:
            variance += q_squared @ self.k_lost[:keys].T
            if (q_lost := _subnormal_squares(q)).any():
                variance += q_lost @ self.k_squared[:keys].T / np.float32(head)
        return np.asarray(variance)

    def _weights(self, q: Array, scores: Array, top: Array, p: Array, total: Array) -> Array:
        """Each key's variance of p."""
        weights = self._score_variance(q, scores, top) * np.square(p)
        # A kernel may divide by the sum before it rounds p, which then turns subnormal that much sooner.
        rounded_at = np.maximum(p, np.maximum(self.p_in.tiny * total, _NEGLIGIBLE).astype(np.float32))
        return np.asarray(weights + np.square(rounded_at) * (self.p_in.unit**2 / 3) + self.exp.absolute**2)

    def _of_sums(self, o: Array, total: Array, p_squared: Array, seen: Array) -> tuple[Variance, Shift]:
        """What adding up p·v and p brings, before the division."""
        keys, sums_in, p_in = p_squared.shape[1], self.sums_in, self.p_in
        steps = np.maximum(np.minimum(seen - 2, _MOST_DRIFT / sums_in.unit), seen // _SMALLEST_TILE)
        squares = (p_squared @ self.v_squared[:keys]).astype(np.float64)
        variance, shift = dot_variance(o * total, squares, seen, sums_in, steps), Shift()
        if self.arithmetic.truncates:
            more, shift = truncation(o * total, squares, seen, self.v_signs[seen[:, 0]])
            variance += more
        if self.arithmetic.flushes:
            variance += Variance((p_squared @ self.v_lost[:keys]).astype(np.float64))
        p_squares = p_squared.sum(axis=1, keepdims=True, dtype=np.float64)
        # These errors scale a whole row: the sum's, and that of p which are all equal and so round alike.
        factor = dot_variance(total, p_squares, seen, sums_in, steps)
        alike = (seen > 2) & (p_squares * seen < np.square(total) * (1 + max(4 * p_in.unit**2, 4 * _SINGLE)))
        factor += Variance(alike * np.square(p_in.unit * total * np.maximum(1, p_in.tiny * total)) / 3)
        return variance + replace(factor, by_row=factor.total).map(np.square(o).__mul__), shift

    def block(self, rows: slice) -> dict[str, Estimate]:
        seen, head = visible_keys(self.case, rows)[:, None], self.case.head_size
        q, keys = self.q_file[rows].astype(np.float64), max(1, seen.max())
        hidden = np.arange(keys) >= seen
        scores = q / np.sqrt(head) @ self.k[:keys].T
        np.copyto(scores, -np.inf, where=hidden)
        top = np.where(seen > 0, scores.max(axis=1, keepdims=True), 0)
        p = scores - top
        np.exp(p, out=p)
        total = np.maximum(p.sum(axis=1, keepdims=True), 1)
        o = p @ self.v[:keys] / total

        scores, p = scores.astype(np.float32), np.maximum(p, _NEGLIGIBLE, dtype=np.float32)
        np.copyto(scores, 0, where=hidden)
        w, shift = self._weights(q, scores, top, p, total), Shift()
        np.copyto(w, 0, where=hidden)
        np.copyto(p, 0, where=hidden)
        if self.arithmetic.flushes and not self.p_in.quantised and self.p_in.tiny > _NEGLIGIBLE:
            # Any of these may be lost, from the sum of p too or not: about half of them, and noise.
            small = np.where(p < self.p_in.tiny, p, 0)
            lost = -(small @ self.v_single[:keys])
            shift = Shift.up_to(lost, lost + o * small.sum(axis=1, keepdims=True))
            w += np.square(small) / 4
        w_sum = w.sum(axis=1, keepdims=True, dtype=np.float64)
        # A kernel's sum takes p before it is rounded or after, which gives Σw·v² or Σw·(v − o)².
        from_p = w @ self.v_squared[:keys] + np.maximum(o * o * w_sum - 2 * o * (w @ self.v_single[:keys]), 0)
        w /= np.maximum(w_sum, 1e-37)
        shared = np.sqrt(np.minimum(1 / self.v_rank + np.einsum("ij,ij->i", w, w)[:, None], 1))
        from_sums, more = self._of_sums(o, total, np.square(p, out=p), seen)
        variance = (Variance(from_p, by_row=from_p * shared) + from_sums).map((1 / np.square(total)).__mul__)
        shift = (shift + more).map((1 / total).__mul__)
        if self.reciprocal.ulps or self.reciprocal.absolute:
            shift += Shift(by_row=o * (self.reciprocal.ulps * ULP + self.reciprocal.absolute * total))

        too_large = np.abs(scores).max(axis=1, keepdims=True) * np.sqrt(head) > 0.99 * self.scores_in.largest
        too_large |= total * max(1.0, np.abs(o).max()) > self.sums_in.largest / 2
        return {"o": Estimate(o, variance, too_large * np.uint8(UPWARD | DOWNWARD), shift=shift)}


def reference(case: Case, golden: Folder, rounding: Mapping[str, str]) -> Iterator[dict[str, Estimate]]:
    blocks = row_blocks(case.s0, case.s1, block_size=1 << 19, multiple=64)
    return in_parallel(_Attention(case, golden, rounding).block, blocks)
