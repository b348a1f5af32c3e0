"""Say which known mistake gives the worst row, by making each of them on that row."""

import math
from collections.abc import Iterable, Iterator
from copy import copy
from dataclasses import dataclass, replace

import numpy as np

from kernelgold import Array, Case, Folder, Output
from kernelgold.families.attention.layout import WRAP, Sequences, keys_seen, scale_of, value_size

# Of the row's error, what may be left. A sink only scales the row, which many a fault does.
_FITS, _FITS_A_SINK = 0.25, 0.05
_AS_WELL = 1.2
_FEWEST_COLUMNS, _MOST_SEARCHED = 16, 1 << 24  # fewer fit by chance; elements of a cache that is searched
_HEAD_SIZES = (64, 128, 192, 256, 512, 576)  # that a kernel may have written in


@dataclass(frozen=True)
class _Row:
    """One query's attention. k and v are [key, key head, column]."""

    q: Array
    k: Array
    v: Array
    key_head: int
    first: int
    seen: int
    scale: float
    softcap: float
    sink: float
    masked: slice | None = None  # keys of which those that it does not see have the score −softcap

    def scores(self, k: Array) -> Array:
        scores = k.astype(np.float64) @ self.q * self.scale
        return np.asarray(self.softcap * np.tanh(scores / self.softcap) if self.softcap else scores)

    def output(self) -> Array:
        k, v = (
            x[self.masked or slice(max(0, self.first), max(0, self.seen)), self.key_head]
            for x in (self.k, self.v)
        )
        scores = self.scores(k)
        if self.masked:
            scores[: self.first] = scores[self.seen :] = -self.softcap
        p = np.exp(scores - (top := scores.max(initial=max(self.sink, -1e300))))
        return np.asarray(p @ v.astype(np.float64) / max(p.sum() + np.exp(self.sink - top), 1))


def _of_masks(case: Case, row: _Row, query: int, kv_len: int) -> Iterator[tuple[str, _Row]]:
    ends = {"it sees one key too few": row.seen - 1}
    ends["it sees one key too many" if row.seen < kv_len else "it sees one key past its length"] = (
        row.seen + 1
    )
    if case.causal:
        ends["its mask is aligned to the top left corner, not the bottom right"] = min(query + 1, kv_len)
        ends["it has no mask"] = kv_len
    ends["it sees the unused keys past its length"] = case.s1
    if case.causal:
        by_longest = min(query + 1 + case.s1 - case.s0, kv_len)
        ends["its mask is aligned by s0 and s1, not by its own lengths"] = by_longest
    yield from ((what, replace(row, seen=seen)) for what, seen in ends.items())
    if case.window:
        yield "its window is one key too wide", replace(row, first=row.seen - case.window - 1)
        yield "its window is one key too narrow", replace(row, first=row.seen - case.window + 1)
        yield "it has no window", replace(row, first=0)
        yield from ((what, replace(row, seen=seen, first=seen - case.window)) for what, seen in ends.items())


def _of_scores(case: Case, row: _Row, kv_len: int) -> Iterator[tuple[str, _Row]]:
    if case.softcap:
        yield "its scores are not capped", replace(row, softcap=0)
        yield "it masks before it caps, so masked keys count", replace(row, masked=slice(kv_len))
    names = {size: str(size) for size in _HEAD_SIZES}
    names |= {value_size(case): "head_size_v", case.head_size: "head_size"}
    for size, name in names.items():
        yield f"its scale is 1/√{name}, and not {row.scale:.4g}", replace(row, scale=size**-0.5)


def _of_sinks(case: Case, row: _Row, sinks: Array, head: int) -> Iterator[tuple[str, _Row]]:
    yield "its sink is left out", replace(row, sink=-np.inf)
    group = case.heads // case.kv_heads
    for other in sorted({0, head // group, head % group, head - 1, head + 1} & set(range(case.heads))):
        yield f"it has the sink of head {other}", replace(row, sink=sinks[other])


def _of_pages(sequences: Sequences, row: _Row, index: int) -> Iterator[tuple[str, _Row]]:
    in_order, wrapping = copy(sequences), copy(sequences)
    in_order.table, wrapping.wraps = np.arange(sequences.table.size).reshape(sequences.table.shape), True
    readers = {
        f"it read the pages from {in_order.table[index, 0]} on, and not those in block_table": in_order
    }
    if math.prod(sequences.golden["k.bin"].shape) > WRAP:
        readers["the offset of a page overflows 32 bits"] = wrapping
    for what, reader in readers.items():
        k, v = reader.cache(index)
        yield what, replace(row, k=k, v=v)


def _wrong_page(sequences: Sequences, row: _Row, index: int, actual: Array) -> Iterator[tuple[str, Array]]:
    """For each of the row's pages, the one that comes nearest when it stands in for it."""
    page, table = sequences.case.page, sequences.table[index]
    k, v = sequences.keys_and_values(lambda file: sequences.golden[file][:][:, :, row.key_head])
    top = max(np.nanmax(scores := row.scores(k)), row.sink)
    p, v = np.exp(np.nan_to_num(scores - top, nan=-np.inf)), np.nan_to_num(v.astype(np.float64))
    spans = {
        block: (max(0, row.first - block * page), min(page, row.seen - block * page))
        for block in range(row.first // page, -(-row.seen // page))
    }
    by_span = {
        (a, b): (p[:, a:b].sum(axis=1), np.einsum("ij,ijk->ik", p[:, a:b], v[:, a:b]))
        for a, b in set(spans.values())
    }
    total, weighted = (sum(by_span[spans[block]][part][table[block]] for block in spans) for part in (0, 1))
    for block, span in spans.items():
        (sums, values), own = by_span[span], table[block]
        rows = (weighted - values[own] + values) / (total + np.exp(row.sink - top) - sums[own] + sums)[
            :, None
        ]
        other = int(np.nan_to_num(np.square(rows - actual).sum(axis=1), nan=np.inf).argmin())
        yield f"it read page {other} in place of page {own}, its block {block}", rows[other]


def _best(rows: Iterable[tuple[str, Array, float]], actual: Array, expected: Array) -> str:
    """The first of the mistakes that fit about as well as the best. Each has the share that it may leave."""
    error = np.linalg.norm(actual - expected)
    left = [
        (what, rest)
        for what, row, fits in rows
        if (rest := np.linalg.norm(actual - row)) < fits * error < np.inf
    ]
    return next((what for what, rest in left if rest <= _AS_WELL * min(one[1] for one in left)), "")


def _mistake(sequences: Sequences, place: tuple[int, int, int], actual: Array, expected: Array) -> str:
    case, (index, query, head), sinks = sequences.case, place, sequences.sinks
    q_len, kv_len = sequences.q_len[index], sequences.kv_len[index]
    seen = int(keys_seen(case, np.array([query]), q_len, kv_len)[0])
    row = _Row(
        sequences.queries(index)[query, head].astype(np.float64),
        *sequences.cache(index, more=case.s1 - kv_len),
        key_head=head // (case.heads // case.kv_heads),
        first=max(0, seen - case.window) if case.window else 0,
        seen=seen,
        scale=scale_of(case),
        softcap=case.softcap,
        sink=-np.inf if sinks is None else float(sinks[head]),
    )
    tried = [*_of_masks(case, row, query, kv_len), *_of_scores(case, row, kv_len)]
    for other in range(case.kv_heads):
        tried.append((f"it read key head {other} in place of {row.key_head}", replace(row, key_head=other)))
    tried += _of_pages(sequences, row, index) if case.page and seen else ()

    rows = [(what, one.output(), _FITS) for what, one in tried]
    if sinks is not None:
        rows += [(what, one.output(), _FITS_A_SINK) for what, one in _of_sinks(case, row, sinks, head)]
    found = _best(rows, actual, expected)
    if not found and case.page and seen and math.prod(sequences.golden["k.bin"].shape) <= _MOST_SEARCHED:
        found = _best(((*one, _FITS) for one in _wrong_page(sequences, row, index, actual)), actual, expected)
    return found


def _of_log_sum_exp(actual: Array, expected: Array, sinks: Array | None) -> str | None:
    finite = np.isfinite(expected)
    for base in (2, 10):
        if finite.any() and np.allclose(actual[finite] * np.log(base), expected[finite], rtol=1e-2):
            return f"the logarithm is to base {base}, not e"
    if sinks is not None and finite.any():
        left, error = (np.abs(x - expected)[finite].max() for x in (np.logaddexp(actual, sinks), actual))
        if left < _FITS_A_SINK * error:
            return "the sink is left out of the log-sum-exp"
    return None


def explain(
    case: Case, golden: Folder, output: Output, index: tuple[int, ...], actual: Array, expected: Array
) -> str | None:
    sequences = Sequences(case, golden)
    sequence, query, head = place = sequences.place(index)
    where = f"sequence {sequence}, query {query}, head {head}"
    if not keys_seen(case, np.array([query]), sequences.q_len[sequence], sequences.kv_len[sequence])[0]:
        due = "zero" if output.reference == "o" else "its sink" if case.sinks else "minus infinity"
        if due == "minus infinity" and np.isinf(written := actual[index[-1]]):
            due += " unless the kernel says `empty_lse: +inf`"
            due = due if written > 0 else "plus infinity, as the kernel's `empty_lse` says"
        found = f"{where} sees no key, so it must be {due}"
    else:
        is_nan = case.padding == "nan" and np.isnan(actual[index[-1]])
        found = f"{where} is NaN, as the unused keys, values and pages are" if is_nan else ""
    if output.reference == "lse":
        sinks = sequences.sinks
        own = sinks[head] if sinks is not None and case.layout == "bnsd" else sinks
        return _of_log_sum_exp(actual, expected, own) or found or None
    if len(actual) >= _FEWEST_COLUMNS and (mistake := _mistake(sequences, place, actual, expected)):
        return f"{where}: {mistake}"
    return found or None
