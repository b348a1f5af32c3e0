"""Where each sequence's queries and keys lie in the tensors."""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from kernelgold import Array, Case, Folder, Tensor

_TILES = (128, 64, 16)


def _edges(case: Case) -> list[tuple[int, int]]:
    s0, s1 = case.s0, case.s1
    pairs = [(s0, max(1, min(s0, s1) // 2)), (1, 0), (0, s1), (1, 1)]
    steps = [step + off for step in (case.page, *_TILES) if step for off in (1, -1)]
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
    if case.page:  # with one to spare, so that there is always an unused one
        keys = {"page": case.batch * pages_each(case) + 1, "key": case.page} | head
    else:
        keys = _axes(case, "key", case.s1, int(lengths(case)[1].sum()) if case.layout == "tnd" else 0, head)
    yield Tensor("q.bin", case.dtype, query_axes(case) | column)
    yield from (Tensor(f"{name}.bin", case.dtype, keys | column) for name in "kv")
    yield from (Tensor(f"{name}_len.bin", "int32", {"sequence": case.batch}) for name in ("q", "kv"))
    if case.page:
        yield Tensor("block_table.bin", "int32", {"sequence": case.batch, "block": pages_each(case)})


def keys_seen(case: Case, queries: Array, q_len: int, kv_len: int) -> Array:
    """By each of these queries of a sequence. They are always its first keys."""
    return np.asarray(
        np.clip(queries + 1 + kv_len - q_len, 0, kv_len) if case.causal else np.full_like(queries, kv_len)
    )


class Sequences:
    """A golden's tensors, one sequence at a time, as [position, head, column]."""

    def __init__(self, case: Case, golden: Folder) -> None:
        self.case, self.golden = case, golden
        self.q_len, self.kv_len = (golden[f"{name}_len.bin"][:].tolist() for name in ("q", "kv"))
        self.table = golden["block_table.bin"][:] if case.page else np.empty((case.batch, 0), int)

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

    def in_pages(self, file: str, pages: Array) -> Array:
        stored = self.golden[file]
        return np.concatenate([stored[:0], *(stored[page : page + 1] for page in pages)]).reshape(
            -1, *stored.shape[2:]
        )

    def cache(self, index: int, more: int = 0) -> list[Array]:
        """Its keys and its values, with up to `more` of what follows them."""
        if not self.case.page:
            return [self._read(file, index, self.kv_len, more) for file in ("k.bin", "v.bin")]
        pages = self.table[index, : -(-(length := self.kv_len[index] + more) // self.case.page)]
        return [self.in_pages(file, pages)[:length] for file in ("k.bin", "v.bin")]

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
