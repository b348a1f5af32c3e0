"""Softmax attention, with the error that a right kernel has in it.

With p = exp(s - row maximum) and l = Σp, each key has the weight w = var(p) + p²·(the variance of its
score, of scaling it and of exp). The output's variance is the larger of Σw·v² and Σw·(v - o)², over l²,
plus that of the two sums. var(p) allows for dividing by l before rounding. One rounded p feeds a whole row,
so a row has about 1 / (1/effective rank of v + 1/effective number of keys) independent errors.

Scores in 16 bits are rounded twice at their own size, and twice at their distance from the maximum. Sums go
in tiles of at least 16 keys once one key at a time would drift by 2%: a float16 sum that stalls is a fault.
A soft cap c scales a score's variance by the square of tanh's slope, and adds 4·2⁻²⁴·c, since kernels take
tanh from exp. A sink is one more key with the value 0.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from kernelgold.numerics.arithmetic import ULP, Accuracy, accuracy_of, assumed
from kernelgold.numerics.estimate import DOWNWARD, UPWARD, Estimate
from kernelgold.numerics.formats import FORMATS, Array, accumulator, format_of
from kernelgold.numerics.sums import dot_variance, truncation
from kernelgold.numerics.uncertainty import Amount, Shift, Variance
from kernelgold.system.blocks import row_blocks

_SINGLE = FORMATS["float32"].unit
_EXP_ERROR = 8 * _SINGLE  # four units in the last place
_NEGLIGIBLE = 2.0**-40  # smaller p are raised to this in the variance, which keeps it out of subnormals
_SLIGHT = 1e-3  # a variance below this share of that of rounding p is not worth a matrix product
_TILE = 1 << 17  # scores that are worked on together, so that they stay in the cache
_TANH_ERROR = 4 * _SINGLE  # absolute, since kernels take tanh from exp and then subtract
_MANY_SCORES = 1 << 18  # fewer are always computed in float64
_SMALLEST_TILE = 16
_MOST_DRIFT = 0.07  # units times steps: a sum that drifts further one key at a time must be taken in tiles


class Attention:
    """The estimates for any queries against these keys and values, which are [keys, columns] in `dtype`.

    `rounding` has the places scores, p and accumulate. `scale` and `softcap` are off at 0.
    """

    def __init__(
        self,
        k: Array,
        v: Array,
        dtype: str,
        rounding: Mapping[str, str],
        scale: float = 0,
        softcap: float = 0,
    ) -> None:
        self.arithmetic, self.inputs_in = assumed(), format_of(dtype)
        self.scale, self.softcap = scale or k.shape[1] ** -0.5, softcap
        tanh = accuracy_of("tanh") if softcap else Accuracy()
        self.cap_error = softcap * (_TANH_ERROR + tanh.ulps * ULP + tanh.absolute)
        self.k, self.v = k, v = k.astype(np.float64), v.astype(np.float64)
        self.k_squared, self.v_single, self.v_squared = (x.astype(np.float32) for x in (k * k, v, v * v))
        self.k_single, self.k_longest = k.astype(np.float32), self.k_squared.sum(axis=1).max()
        self.k_largest, gram = self.k_squared.max(axis=0), v.T @ v
        self.v_rank = np.trace(gram) ** 2 / max(np.square(gram).sum(), 1e-300) or 1.0
        self.scores_in, self.p_in = format_of(rounding["scores"]), format_of(rounding["p"])
        self.sums_in, self.exp = accumulator(rounding["accumulate"]), accuracy_of("exp")
        self.reciprocal, self.log = accuracy_of("reciprocal"), assumed().functions.get("log", Accuracy())
        if self.scores_in.unit > _SINGLE:
            # What all keys have in common moves all scores of a row alike, and so changes nothing.
            self.k_spread = np.square(k - k.mean(axis=0)).astype(np.float32)
        if self.arithmetic.flushes:
            self.k_lost, self.v_lost = self._subnormal_squares(k), self._subnormal_squares(v)
        if self.arithmetic.truncates:
            self.v_signs = np.vstack([np.zeros_like(v[:1]), np.sign(v).cumsum(axis=0)]).astype(np.float32)

    def _subnormal_squares(self, x: Array) -> Array:
        return np.where(np.abs(x) < self.inputs_in.tiny, x * x, 0).astype(np.float32)

    def _capped(self, scores: Array) -> Array:
        return self.softcap * np.tanh(scores / self.softcap) if self.softcap else scores

    def _roundings(self, head: int) -> tuple[float, float]:
        """Of a score, by its terms and by its size. The second has those of scaling it and of exp too."""
        of_terms, of_score = (head / 2 + 2) / 3, (head / 3 + 4) / 3
        if self.arithmetic.truncates:
            return 4 * of_terms + head**2 / 192, 4 * of_score + head**2 / 64
        return of_terms, of_score

    def _is_single_enough(self, q: Array, keys: int) -> bool:
        """Whether all that float32 loses in the scores is slight beside the rounding of p."""
        if len(q) * keys < _MANY_SCORES or self.softcap or self.scores_in.unit > _SINGLE:
            return False
        if self.arithmetic.flushes and (self.k_lost.any() or self._subnormal_squares(q).any()):
            return False
        q_squared, (of_terms, of_score) = np.square(q * self.scale), self._roundings(q.shape[1])
        most = (
            of_terms * (q_squared @ self.k_largest) + (of_score + 2) * q_squared.sum(axis=1) * self.k_longest
        )
        variance = _SINGLE**2 * most.max() + _EXP_ERROR**2 + (self.exp.ulps * ULP) ** 2
        return bool(variance < _SLIGHT * self.p_in.unit**2 / 3)

    def _score_variance(self, q: Array, scores: Array, top: Array, keys: slice, has_sink: bool) -> Array:
        """Of each scaled score less its row's maximum, in float32. That is p's relative variance."""
        head, squares, coarse = q.shape[1], np.square(scores), self.scores_in.unit
        q_squared = np.square(q * self.scale).astype(np.float32)
        of_terms, of_score = self._roundings(head)
        variance = squares * (_SINGLE**2 * of_score)
        if (q_squared @ self.k_largest).max() * _SINGLE**2 * of_terms > _SLIGHT * self.p_in.unit**2 / 3:
            variance += q_squared @ self.k_squared[keys].T * (_SINGLE**2 * of_terms)
        if coarse > _SINGLE:  # a scaled q, and the score before and after scaling
            spread = self.k_squared if self.softcap or has_sink else self.k_spread
            floor = np.float32(self.scores_in.tiny**2)
            variance += (q_squared @ spread[keys].T + 2 * (squares + floor)) * (coarse**2 / 3)
        if self.arithmetic.flushes:
            variance += q_squared @ self.k_lost[keys].T
            if (q_lost := self._subnormal_squares(q)).any():
                variance += q_lost @ self.k_squared[keys].T * np.float32(self.scale**2)
        if self.softcap:  # the division by the cap; then tanh, and the product with the cap
            scores = self._capped(scores)
            variance += squares * (coarse**2 / 3)
            variance *= np.square(1 - np.square(scores / self.softcap))
            variance += (2 * np.square(coarse * scores) + self.cap_error**2) / 3
        if coarse > _SINGLE:  # its distance from the maximum, twice
            variance += np.square(scores - top.astype(np.float32)) * (2 * coarse**2 / 3)
        of_exp = _EXP_ERROR**2 / 3 + (self.exp.ulps * ULP) ** 2
        variance += (4 * np.square(_SINGLE * top) / 3 + of_exp).astype(np.float32)
        return np.asarray(variance)

    def _key_sums(
        self, p: Array, w: Array | None, total: Array, hidden: Array | None, keys: slice
    ) -> dict[str, Array]:
        """Over these keys, all that the variance needs. w, p's relative variance, becomes its variance.

        It is None where it is slight.
        """
        p = np.maximum(p, _NEGLIGIBLE, dtype=np.float32)
        if hidden is not None:
            np.copyto(p, 0, where=hidden)
        p_squared, of_rounding = np.square(p), self.p_in.unit**2 / 3
        sums = {"p²": p_squared.sum(axis=1, keepdims=True).astype(np.float64)}
        sums["p²v²"] = p_squared @ self.v_squared[keys]
        if self.arithmetic.flushes:
            lost = self.v_lost[keys]
            sums["p² lost v²"] = p_squared @ lost if lost.any() else np.zeros_like(sums["p²v²"])
        if w is None and self.p_in.tiny * total.max() < _NEGLIGIBLE and not self.exp.absolute:
            of_squares = {"w": sums["p²"], "wv": p_squared @ self.v_single[keys], "wv²": sums["p²v²"]}
            sums |= {name: of_rounding * own.astype(np.float64) for name, own in of_squares.items()}
            np.maximum(p_squared, _NEGLIGIBLE, out=p_squared)  # or its squares would underflow
            return sums | {"w²": of_rounding**2 * np.einsum("ij,ij->i", p_squared, p_squared)[:, None]}
        w = np.zeros_like(p) if w is None else np.multiply(w, p_squared, out=w)
        # A kernel may divide by the sum before it rounds p, which then turns subnormal that much sooner.
        rounded_at = np.maximum(p, np.maximum(self.p_in.tiny * total, _NEGLIGIBLE).astype(np.float32))
        w += np.square(rounded_at, out=rounded_at) * of_rounding + self.exp.absolute**2
        if hidden is not None:
            np.copyto(w, 0, where=hidden)
        if self.arithmetic.flushes and not self.p_in.quantised and self.p_in.tiny > _NEGLIGIBLE:
            # Any of these may be lost, from the sum of p too or not: about half of them, and noise.
            small = np.where(p < self.p_in.tiny, p, 0)
            sums |= {"lost p": small.sum(axis=1, keepdims=True), "lost pv": small @ self.v_single[keys]}
            w += np.square(small) / 4
        sums |= {
            "w": w.sum(axis=1, keepdims=True),
            "wv": w @ self.v_single[keys],
            "wv²": w @ self.v_squared[keys],
        }
        w /= np.maximum(sums["w"], 1e-37)  # or its squares would underflow
        return sums | {"w²": np.einsum("ij,ij->i", w, w)[:, None] * np.square(sums["w"], dtype=np.float64)}

    def _of_sums(
        self, o: Array, total: Array, of_keys: Array, sums: Mapping[str, Array], first: Array, end: Array
    ) -> tuple[Variance, Shift, Amount]:
        """What adding up p·v and p brings, before the division; and the variance of the sum of p.

        `of_keys` is that sum without the sink.
        """
        seen = end - first
        sums_in, p_in, squares, p_squares = self.sums_in, self.p_in, sums["p²v²"], sums["p²"]
        steps = np.maximum(np.minimum(seen - 2, _MOST_DRIFT / sums_in.unit), seen // _SMALLEST_TILE)
        variance, shift = dot_variance(o * total, squares, seen, sums_in, steps), Shift()
        if self.arithmetic.truncates:
            signs = self.v_signs[end[:, 0]] - self.v_signs[first[:, 0]]
            more, shift = truncation(o * total, squares, seen, signs)
            variance += more
        if self.arithmetic.flushes:
            variance += Variance(sums["p² lost v²"])
        # These errors scale a whole row: the sum's, and that of p which are all equal and so round alike.
        factor = dot_variance(total, p_squares, seen, sums_in, steps)
        alike = (seen > 2) & (
            p_squares * seen < np.square(of_keys) * (1 + max(4 * p_in.unit**2, 4 * _SINGLE))
        )
        factor += Variance(alike * np.square(p_in.unit * np.maximum(of_keys, seen * p_in.tiny * total)) / 3)
        return variance + replace(factor, by_row=factor.total).map(np.square(o).__mul__), shift, factor.total

    def _of_sink(self, sinks: Array, top: Array, p: Array, total: Array) -> tuple[Array, Array]:
        """The variance of the sink's p; and how far it may be off in all rows alike."""
        unit = self.scores_in.unit
        relative = 2 * np.square(unit * (sinks - top)) + 4 * np.square(_SINGLE * top) + _EXP_ERROR**2
        rounded_at = np.maximum(p, self.p_in.tiny * total)
        variance = (np.square(p) * relative + np.square(self.p_in.unit * rounded_at)) / 3
        lost = np.where(p < self.p_in.tiny, p, 0) if self.arithmetic.flushes else 0
        return variance + self.exp.absolute**2, p * (
            (unit + ULP) * np.abs(sinks) + self.exp.ulps * ULP
        ) + lost

    def of(
        self, q: Array, seen: Array, first: Array | None = None, sinks: Array | None = None
    ) -> tuple[Estimate, Estimate]:
        """The output, and the log-sum-exp as a column.

        Query i sees the keys before seen[i], from first[i] on, and sinks[i] as one more score.
        """
        q, end, head = q.astype(np.float64), seen[:, None], q.shape[1]
        first = np.zeros_like(end) if first is None else np.minimum(first[:, None], end)
        stop = max(1, int(end.max()))
        start, is_blind = min(int(first.min()), stop - 1), first == end
        is_single, tiles = sinks is None and self._is_single_enough(q, stop - start), []
        k, v = (self.k_single, self.v_single) if is_single else (self.k, self.v)
        scores = np.matmul((q * self.scale).astype(k.dtype), k[start:stop].T)
        for tile in row_blocks(stop - start, len(q), _TILE, multiple=256):
            keys = slice(start + tile.start, start + tile.stop)
            single = np.zeros((len(q), 1), np.float32) if is_single else scores[:, tile].astype(np.float32)
            if self.softcap:
                scores[:, tile] = self._capped(scores[:, tile])
            hidden = None
            if keys.stop > end.min() or keys.start < first.max():
                hidden = ((places := np.arange(keys.start, keys.stop)) >= end) | (places < first)
                np.copyto(scores[:, tile], -np.inf, where=hidden)
                np.copyto(single, 0, where=is_single or hidden)
            tiles.append((tile, keys, single, hidden))
        top = scores.max(axis=1, keepdims=True)
        top = np.where(is_blind, 0, top) if sinks is None else np.maximum(top, sinks := sinks[:, None])
        p = np.exp(np.subtract(scores, top, out=scores), out=scores)
        top, of_keys = top.astype(np.float64), p.sum(axis=1, keepdims=True).astype(np.float64)
        of_sink = 0 if sinks is None else np.exp(sinks - top)
        total = np.maximum(of_keys + of_sink, 1)
        o = p @ v[start:stop] / total

        sums, largest, drift = dict[str, Array](), np.zeros_like(top), np.zeros(())
        for tile, keys, single, hidden in tiles:
            relative = None if is_single else self._score_variance(q, single, top, keys, sinks is not None)
            for name, part in self._key_sums(p[:, tile], relative, total, hidden, keys).items():
                sums[name] = sums.get(name, np.zeros(1)) + part
            if self.softcap:  # p of scores at the cap are nearly equal, and so round alike
                is_at_cap = self.softcap - np.abs(self._capped(single)) < 4 * self.p_in.unit
                drift = drift + self.p_in.unit * p[:, tile].sum(axis=1, keepdims=True, where=is_at_cap)
            largest = np.maximum(largest, np.abs(single).max(axis=1, keepdims=True))
        w_sum, shift, lost_sum = sums["w"], Shift(), sums.get("lost p", np.zeros(()))
        if "lost p" in sums:
            shift = Shift.up_to(-sums["lost pv"], o * lost_sum - sums["lost pv"])
        # A kernel's sum takes p before it is rounded or after, which gives Σw·v² or Σw·(v − o)².
        from_p = sums["wv²"] + np.maximum(o * o * w_sum - 2 * o * sums["wv"], 0)
        shared = np.sqrt(np.minimum(1 / self.v_rank + sums["w²"] / np.square(np.maximum(w_sum, 1e-37)), 1))
        from_sums, more, of_total = self._of_sums(o, total, of_keys, sums, first, end)
        if sinks is not None:
            w_sink, sink_drift = self._of_sink(sinks, top, np.asarray(of_sink), total)
            drift = drift + sink_drift
            # The keys' share of the sum errs as a whole, and the sink's does not follow it.
            w_sink += np.square(of_sink * _SINGLE * self._of_scores(head) * top)
            from_sums, of_total = (
                from_sums + Variance(o * o * w_sink, by_row=o * o * w_sink),
                of_total + w_sink,
            )
        if drift.any():
            more += Shift(by_row=o * drift)
        variance = (Variance(from_p, by_row=from_p * shared) + from_sums).map((1 / np.square(total)).__mul__)
        shift = (shift + more).map((1 / total).__mul__)
        if self.reciprocal.ulps or self.reciprocal.absolute:
            shift += Shift(by_row=o * (self.reciprocal.ulps * ULP + self.reciprocal.absolute * total))

        too_large = largest / self.scale > 0.99 * self.scores_in.largest
        too_large |= total * max(1.0, np.abs(o).max()) > self.sums_in.largest / 2
        overflow = too_large * np.uint8(UPWARD | DOWNWARD)
        logarithm, is_empty = np.log(total), is_blind & (sinks is None)
        # Constants and functions err alike in every row.
        reach = _SINGLE * self._of_scores(head) * np.abs(top) + (self.log.ulps + 2) * ULP * logarithm
        reach += self.log.absolute + _EXP_ERROR + self.exp.ulps * ULP + self.cap_error + drift / total
        lse = Estimate(
            np.where(is_empty, -np.inf, top + logarithm),
            Variance((w_sum + of_total) / np.square(total)),
            overflow,
            shift=Shift.up_to(reach, -reach - lost_sum / total),
        )
        return Estimate(o, variance, overflow, shift=shift), lse.exact_where(is_empty)

    def _of_scores(self, head: int) -> float:
        """The roundings by which a row's scores may all be off alike."""
        return 4 + head / 8 * self.arithmetic.truncates
