"""Where each sequence's queries and keys lie in the tensors."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import lru_cache

import numpy as np

from kernelgold import Array, Case, Folder, Tensor

WRAP = 2**31  # elements of 16 bits, at which an int32 offset overflows, or a uint32 one in bytes
_TILES = (128, 64, 16)


def _edges(case: Case) -> list[tuple[int, int]]:
    s0, s1 = case.s0, case.s1
    pairs = [(s0, max(1, min(s0, s1) // 2)), (1, 0), (0, s1), (1, 1)]
    steps = [step + off for step in (case.window, case.page, *_TILES) if step for off in (1, -1)]
    pairs += [(min(s0, length), length) for length in steps if length < s1]
    return list(dict.fromkeys([*pairs, (max(1, s0 - 1), s1 - 1), (0, 0)]))


@lru_cache(64)
def lengths(case: Case) -> tuple[Array, Array]:
    """Each sequence's queries and keys. One sequence always has the most of both, if there are several."""
    random = np.random.default_rng((case.seed, 0))
    both = np.tile([case.s0, case.s1], (case.batch, 1))
    if case.lengths == "ragged":
        others = both[case.batch > 1 :]
        others[:, 0] = random.integers(1, case.s0 + 1, len(others))
        others[:, 1] = random.integers(np.minimum(others[:, 0], case.s1), case.s1 + 1)
    if case.lengths == "edges":
        edges, start = _edges(case), (case.seed - 7) * (case.batch - 1)
        both[1:] = np.take(edges, np.arange(start, start + case.batch - 1), axis=0, mode="wrap")
        both[0] = edges[0] if case.batch == 1 else both[0]
    both = random.permutation(both)
    return both[:, 0], both[:, 1]


def pages_each(case: Case) -> int:
    return int(-(-case.s1 // case.page))


def pages_drawn(case: Case) -> int:
    """With one to spare, so that there is always an unused one."""
    return int(case.batch * pages_each(case) + 1)


def scale_of(case: Case) -> float:
    return float(case.scale or case.head_size**-0.5)


def value_size(case: Case) -> int:
    return int(case.head_size_v or case.head_size)


def _axes(case: Case, position: str, longest: int, total: int, head: dict[str, int]) -> dict[str, int]:
    sequence, places = {"sequence": case.batch}, {position: longest}
    by_layout = {"bsnd": sequence | places | head, "bnsd": sequence | head | places}
    return by_layout.get(case.layout, {"token": total} | head)


def query_axes(case: Case) -> dict[str, int]:
    """Without the last axis."""
    total = int(lengths(case)[0].sum()) if case.layout == "tnd" else 0
    return _axes(case, "query", case.s0, total, {"head": case.heads})


def tensors(case: Case) -> Iterator[Tensor]:
    column, head = {"column": case.head_size}, {"key head": case.kv_heads}
    filled = pages_drawn(case) / case.pool if case.pool else 1
    if case.page:
        keys = {"page": case.pool or pages_drawn(case), "key": case.page} | head
    else:
        keys = _axes(case, "key", case.s1, int(lengths(case)[1].sum()) if case.layout == "tnd" else 0, head)
    yield Tensor("q.bin", case.dtype, query_axes(case) | column)
    yield Tensor("k.bin", case.dtype, keys | column, filled=filled)
    if not case.latent:
        yield Tensor("v.bin", case.dtype, keys | {"column": value_size(case)}, filled=filled)
    yield from (Tensor(f"{name}_len.bin", "int32", {"sequence": case.batch}) for name in ("q", "kv"))
    if case.page:
        yield Tensor("block_table.bin", "int32", {"sequence": case.batch, "block": pages_each(case)})
    if case.sinks:
        yield Tensor("sinks.bin", "float32", {"head": case.heads})


def keys_seen(case: Case, queries: Array, q_len: int, kv_len: int) -> Array:
    """Each of these queries of a sequence sees the keys before this one."""
    return np.asarray(
        np.clip(queries + 1 + kv_len - q_len, 0, kv_len) if case.causal else np.full_like(queries, kv_len)
    )


def first_seen(window: int, seen: Array) -> Array:
    return np.maximum(seen - window, 0) if window else np.zeros_like(seen)


class Sequences:
    """A golden's tensors, one sequence at a time, as [position, head, column]."""

    def __init__(self, case: Case, golden: Folder) -> None:
        self.case, self.golden = case, golden
        self.q_len, self.kv_len = (golden[f"{name}_len.bin"][:].tolist() for name in ("q", "kv"))
        self.table = golden["block_table.bin"][:] if case.page else np.empty((case.batch, 0), int)
        self.sinks = golden["sinks.bin"][:] if case.sinks else None
        self.wraps = False  # a page's offset in bytes is taken modulo 2³², as a faulty kernel would

    def _read(self, file: str, index: int, lengths: list[int], more: int) -> Array:
        if self.case.layout == "tnd":
            first = sum(lengths[:index])
            return self.golden[file][first : first + lengths[index] + more]
        whole = self.golden[file][index : index + 1][0]
        return np.asarray(
            (whole.swapaxes(0, 1) if self.case.layout == "bnsd" else whole)[: lengths[index] + more]
        )

    def queries(self, index: int) -> Array:
        return self._read("q.bin", index, self.q_len, 0)

    def _in_pages(self, file: str, pages: Array) -> Array:
        stored = self.golden[file]
        starts = pages.astype(np.int64) * math.prod(stored.shape[1:])
        parts = (replace(stored, first=int(at))[:1] for at in (starts % WRAP if self.wraps else starts))
        return np.concatenate([stored[:0], *parts]).reshape(-1, *stored.shape[2:])

    def keys_and_values(self, read: Callable[[str], Array]) -> tuple[Array, Array]:
        k = read("k.bin")
        return k, k[..., : value_size(self.case)] if self.case.latent else read("v.bin")

    def cache(self, index: int, more: int = 0) -> tuple[Array, Array]:
        """Its keys and its values, with up to `more` of what follows them."""
        if not self.case.page:
            return self.keys_and_values(lambda file: self._read(file, index, self.kv_len, more))
        pages = self.table[index, : -(-(length := self.kv_len[index] + more) // self.case.page)]
        return self.keys_and_values(lambda file: self._in_pages(file, pages)[:length])

    def place(self, index: tuple[int, ...]) -> tuple[int, int, int]:
        """The sequence, query and head of an output's element."""
        if self.case.layout != "tnd":
            return (
                (index[0], index[2], index[1])
                if self.case.layout == "bnsd"
                else (index[0], index[1], index[2])
            )
        sequence = int(np.searchsorted(np.cumsum(self.q_len), index[0], side="right"))
        return sequence, index[0] - sum(self.q_len[:sequence]), index[1]
