"""Attention in float64, head by head, given in the order of the outputs' rows."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial

import numpy as np

from kernelgold import Array, Attention, Case, Estimate, Folder, in_parallel, rearranged, row_blocks
from kernelgold.families.attention.layout import Sequences, first_seen, keys_seen, value_size

_SCORES, _RESULTS = 1 << 19, 1 << 20  # elements that are worked on at once
Pair = tuple[Estimate, ...]  # the output and the log-sum-exp, as [query, head, column]


def _joined(pairs: Sequence[Pair], axis: int) -> Pair:
    return tuple(rearranged(lambda *x: np.concatenate(x, axis), *parts) for parts in zip(*pairs, strict=True))


class _Sequence:
    def __init__(self, sequences: Sequences, index: int, rounding: Mapping[str, str]) -> None:
        self._case, self._rounding = sequences.case, rounding
        self._sinks = sequences.sinks
        self._q, (self._k, self._v) = sequences.queries(index), sequences.cache(index)
        self._group = self._case.heads // self._case.kv_heads

    def _nothing(self, rows: int, heads: int) -> Pair:
        o = np.zeros((rows, heads, value_size(self._case)))
        return Estimate(o), Estimate(np.full((rows, heads, 1), -np.inf))

    def of(self, rows: slice, heads: slice) -> Pair:
        """These heads have one key head. Rows past the sequence's length are as if they saw no key."""
        case, q, count = self._case, self._q[rows, heads], heads.stop - heads.start
        seen = keys_seen(case, rows.start + np.arange(len(q)), len(self._q), len(self._k))
        if not (seen.any() or (case.sinks and len(q))):
            return self._nothing(rows.stop - rows.start, count)
        first = first_seen(case.window, seen)
        k, v = (
            x[first[0] : seen[-1], heads.start // self._group] if seen.any() else np.zeros((1, x.shape[2]))
            for x in (self._k, self._v)
        )
        attention, pairs = Attention(k, v, case.dtype, self._rounding, case.scale, case.softcap), []
        ends = (np.stack([seen, first]) - first[0])[..., None].repeat(count, 2)
        for part in row_blocks(len(q), count * len(k), _SCORES, multiple=max(1, 64 // count)):
            sinks = None if self._sinks is None else np.tile(self._sinks[heads], len(q[part])).astype(float)
            end, start = ends[:, part].reshape(2, -1)
            results = attention.of(q[part].reshape(-1, q.shape[2]), end, start, sinks)
            pairs.append(
                tuple(rearranged(lambda x: x.reshape(-1, count, x.shape[1]), one) for one in results)
            )
        return _joined([*pairs, self._nothing(rows.stop - rows.start - len(q), count)], 0)

    def blocks(self) -> Iterator[Pair]:
        case = self._case
        groups = [slice(first, first + self._group) for first in range(0, case.heads, self._group)]
        length = len(self._q) if case.layout == "tnd" else case.s0
        if case.layout != "bnsd":
            for rows in row_blocks(length, case.heads * case.head_size, _RESULTS):
                yield _joined(list(in_parallel(partial(self.of, rows), groups)), 1)
        elif length * self._group * case.head_size <= _RESULTS // 8:
            yield from in_parallel(partial(self.of, slice(0, length)), groups)
        else:
            spans = row_blocks(length, case.head_size, _RESULTS // 8)
            work = ((rows, slice(head, head + 1)) for head in range(case.heads) for rows in spans)
            yield from in_parallel(lambda one: self.of(*one), work)


def reference(case: Case, golden: Folder, rounding: Mapping[str, str]) -> Iterator[dict[str, Estimate]]:
    sequences, by_head = Sequences(case, golden), case.layout == "bnsd"

    def rows_of_o(x: Array) -> Array:
        return (x.swapaxes(0, 1) if by_head else x).reshape(-1, value_size(case))

    for index in range(case.batch):
        sums = []
        for o, lse in _Sequence(sequences, index, rounding).blocks():
            yield {"o": rearranged(rows_of_o, o)}
            sums.append(lse)
        if case.lse and sums:
            width = case.s0 if by_head else case.heads

            def rows_of_lse(*parts: Array, width: int = width) -> Array:
                return np.concatenate([(x.swapaxes(0, 1) if by_head else x).ravel() for x in parts]).reshape(
                    -1, width
                )

            yield {"lse": rearranged(rows_of_lse, *sums)}
