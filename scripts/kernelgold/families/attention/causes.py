"""Say which known mistake gives the worst row, by making each of them on that row."""

from collections.abc import Iterator

import numpy as np

from kernelgold import Array, Case, Folder, Output
from kernelgold.families.attention.layout import Sequences, keys_seen, pages_each

_FITS = 0.25  # of the row's error, that may be left
_FEWEST_COLUMNS, _MOST_SEARCHED = 16, 1 << 24  # fewer fit by chance; elements of a cache that is searched


def _attend(q: Array, k: Array, v: Array) -> Array:
    scores = k.astype(np.float64) @ q
    p = np.exp(scores - scores.max(initial=-np.inf))
    return np.asarray(p @ v.astype(np.float64) / max(p.sum(), 1))


def _wrong_page(
    sequences: Sequences, index: int, q: Array, head: int, seen: int, actual: Array
) -> tuple[str, Array]:
    """The one page that comes nearest when another stands in for it."""
    page, table = sequences.case.page, sequences.table[index]
    k, v = (sequences.golden[file][:][:, :, head].astype(np.float64) for file in ("k.bin", "v.bin"))
    p = np.exp(np.nan_to_num((scores := k @ q) - np.nanmax(scores), nan=-np.inf))
    counts = [min(page, seen - first) for first in range(0, seen, page)]
    by_count = {
        n: (p[:, :n].sum(axis=1), np.einsum("ij,ijk->ik", p[:, :n], np.nan_to_num(v[:, :n])))
        for n in set(counts)
    }
    own = [(by_count[n][0][at], by_count[n][1][at]) for n, at in zip(counts, table, strict=False)]
    total, weighted, best = sum(one[0] for one in own), sum(one[1] for one in own), []
    for block, (count, (its_sum, its_values)) in enumerate(zip(counts, own, strict=True)):
        sums, values = by_count[count]
        rows = (weighted - its_values + values) / (total - its_sum + sums)[:, None]
        other = int(np.nan_to_num(np.square(rows - actual).sum(axis=1), nan=np.inf).argmin())
        best.append((f"it read page {other} in place of page {table[block]}, its block {block}", rows[other]))
    return min(best, key=lambda one: np.nan_to_num(np.square(one[1] - actual).sum(), nan=np.inf))


def _mistakes(
    sequences: Sequences, index: int, query: int, head: int, actual: Array
) -> Iterator[tuple[str, Array]]:
    case, q_len, kv_len = sequences.case, sequences.q_len[index], sequences.kv_len[index]
    q = sequences.queries(index)[query, head].astype(np.float64) / np.sqrt(case.head_size)
    (k, v), own = sequences.cache(index, more=case.s1 - kv_len), head // (case.heads // case.kv_heads)
    seen = int(keys_seen(case, np.array([query]), q_len, kv_len)[0])
    masks = {"it sees one key too few": seen - 1}
    masks["it sees one key too many" if seen < kv_len else "it sees one key past its length"] = seen + 1
    if case.causal:
        masks["its mask is aligned to the top left corner, not the bottom right"] = min(query + 1, kv_len)
        masks["it has no mask"] = kv_len
    masks["it sees the unused keys past its length"] = case.s1
    if case.causal:
        masks["its mask is aligned by s0 and s1, not by its own lengths"] = min(
            query + 1 + case.s1 - case.s0, kv_len
        )
    for what, count in masks.items():
        yield what, _attend(q, k[: max(0, count), own], v[: max(0, count), own])
    for other in range(case.kv_heads):
        yield f"it read key head {other} in place of {own}", _attend(q, k[:seen, other], v[:seen, other])
    if case.page and seen:
        in_order = index * pages_each(case) + np.arange(pages_each(case))
        k, v = (sequences.in_pages(file, in_order)[:seen, own] for file in ("k.bin", "v.bin"))
        yield f"it read the pages from {in_order[0]} on, and not those in block_table", _attend(q, k, v)
        if np.prod(sequences.golden["k.bin"].shape) <= _MOST_SEARCHED:
            yield _wrong_page(sequences, index, q, own, seen, actual)


def _of_log_sum_exp(actual: Array, expected: Array) -> str | None:
    finite = np.isfinite(expected)
    for base in (2, 10):
        if finite.any() and np.allclose(actual[finite] * np.log(base), expected[finite], rtol=1e-2):
            return f"the logarithm is to base {base}, not e"
    return None


def explain(
    case: Case, golden: Folder, output: Output, index: tuple[int, ...], actual: Array, expected: Array
) -> str | None:
    sequences = Sequences(case, golden)
    sequence, query, head = sequences.place(index)
    where = f"sequence {sequence}, query {query}, head {head}"
    if not keys_seen(case, np.array([query]), sequences.q_len[sequence], sequences.kv_len[sequence])[0]:
        due = "zero" if output.reference == "o" else "minus infinity"
        found = f"{where} sees no key, so it must be {due}"
    else:
        is_nan = case.padding == "nan" and np.isnan(actual[index[-1]])
        found = f"{where} is NaN, as the unused keys, values and pages are" if is_nan else ""
    if output.reference == "lse":
        return _of_log_sum_exp(actual, expected) or found or None
    error = np.linalg.norm(actual - expected)
    for what, row in (
        _mistakes(sequences, sequence, query, head, actual) if len(actual) >= _FEWEST_COLUMNS else ()
    ):
        if np.linalg.norm(actual - row) < _FITS * error < np.inf:
            return f"{where}: {what}"
    return found or None
