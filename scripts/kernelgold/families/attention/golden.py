"""Attention's inputs, generated or captured, a sequence or a few pages at a time."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TypeAlias

import numpy as np

from kernelgold import Array, Case, Refusal, Tensor, in_parallel, numpy_dtype, row_blocks, with_profile
from kernelgold.emulation import outlier_columns
from kernelgold.families.attention.emphasis import drawn_sinks, emphasised
from kernelgold.families.attention.layout import lengths, pages_drawn, pages_each, value_size

# From q, k or v, a block's number, and its places' sequences and positions: [places, heads, columns].
Values: TypeAlias = Callable[[str, tuple[int, int], Array, Array], Array]
_SIZES = {"q": 1.5, "k": 1.5, "v": 1.2}
_BLOCK = 1 << 20  # elements


def _names(case: Case) -> str:
    return "qk" if case.latent else "qkv"


def _heads(case: Case, name: str) -> int:
    return int(case.heads if name == "q" else case.kv_heads)


def _columns(case: Case, name: str) -> int:
    return value_size(case) if name == "v" else int(case.head_size)


def _drawn(case: Case, name: str, block: tuple[int, int], positions: Array) -> Array:
    """The profiles are those of tfa."""
    random = np.random.default_rng((case.seed, ord(name), *block))
    x = random.standard_normal((len(positions), _heads(case, name), _columns(case, name)), np.float32)
    x *= _SIZES[name] * (0.1 if (name, case.inputs) == ("q", "flat") else 1)
    if case.inputs == "peaked" and name != "v":
        lift = np.minimum(100 + 3 * (positions // 128), 4000) * np.sqrt(case.head_size) / 64
        x[..., 0] = 64 if name == "q" else lift[:, None]
    if case.inputs == "outliers" and name == "k":
        x[..., outlier_columns(case.head_size)] /= 512
        return x
    return np.abs(x) / 2 if case.inputs == "positive" else with_profile(x, case.inputs)


def _places(case: Case, name: str, own: Array, owners: Array) -> Iterator[tuple[Array, Array]]:
    """The sequence and position of each place, in the file's order and in whole rows of it."""
    if case.page and name != "q":
        for pages in row_blocks(len(owners), case.page * case.kv_heads * case.head_size, _BLOCK):
            sequences, blocks = np.divmod(owners[pages], pages_each(case))
            yield sequences.repeat(case.page), (blocks[:, None] * case.page + np.arange(case.page)).ravel()
        return
    for index, length in enumerate(own):
        if count := length if case.layout == "tnd" else case.s0 if name == "q" else case.s1:
            yield np.full(count, index), np.arange(count)


def _in_pool(case: Case, blocks: Iterable[Array]) -> Iterator[Array]:
    """Half of the pages lie at each end of the pool, with a hole of zeros between them."""
    before = pages_drawn(case) // 2
    for x in blocks:
        if 0 <= before < len(x):
            hole = np.broadcast_to(np.zeros((), x.dtype), (case.pool - pages_drawn(case), *x.shape[1:]))
            yield from (x[:before], hole, x[before:])
        else:
            yield x
        before -= len(x)


def _files(
    case: Case, values: Values, q_len: Array, kv_len: Array, sinks: Array | None
) -> Iterator[dict[str, Array]]:
    yield {"q_len.bin": q_len, "kv_len.bin": kv_len} | ({} if sinks is None else {"sinks.bin": sinks})
    owners = np.empty(0, int)
    if case.page:
        pages = np.random.default_rng((case.seed, 1)).permutation(drawn := pages_drawn(case))
        owners = np.argsort(pages)
        pages[pages >= drawn // 2] += (case.pool or drawn) - drawn
        yield {"block_table.bin": pages[:-1].reshape(case.batch, -1)}
    for name in _names(case):
        own = q_len if name == "q" else kv_len

        def block(work: tuple[int, tuple[Array, Array]], name: str = name, own: Array = own) -> Array:
            number, (sequences, positions) = work
            x = np.empty((len(positions), _heads(case, name), _columns(case, name)), numpy_dtype(case.dtype))
            for part in row_blocks(len(x), x[0].size, _BLOCK):
                x[part] = values(name, (number, part.start), sequences[part], positions[part])
            if case.padding == "nan" and name != "q":
                x[positions >= np.append(own, 0)[sequences]] = np.nan
            if case.page and name != "q":
                return x.reshape(-1, case.page, *x.shape[1:])
            return {"tnd": x, "bsnd": x[None], "bnsd": x.swapaxes(0, 1)[None]}[case.layout]

        blocks = in_parallel(block, enumerate(_places(case, name, own, owners)))
        yield from (
            {f"{name}.bin": x} for x in (_in_pool(case, blocks) if case.pool and name != "q" else blocks)
        )


def generate(case: Case) -> Iterator[dict[str, Array]]:
    q_len, kv_len = lengths(case)

    def values(name: str, block: tuple[int, int], sequences: Array, positions: Array) -> Array:
        x = _drawn(case, name, block, positions)
        return emphasised(case, name, x, positions, np.append(kv_len, 0)[sequences])

    return _files(case, values, q_len, kv_len, drawn_sinks(case) if case.sinks else None)


def captured_tensors(case: Case) -> Iterator[Tensor]:
    """Dense, whether or not the case is paged or packed."""
    for name in _names(case):
        places = {"query": case.s0} if name == "q" else {"key": case.s1}
        head = {"head" if name == "q" else "key head": _heads(case, name)}
        middle = head | places if case.layout == "bnsd" else places | head
        yield Tensor(name, case.dtype, {"sequence": case.batch, **middle, "column": _columns(case, name)})
    yield from (Tensor(name, "int32", {"sequence": case.batch}) for name in ("q_len", "kv_len"))
    if case.sinks:
        yield Tensor("sinks", "float32", {"head": case.heads})


def from_capture(case: Case, captured: Mapping[str, Array]) -> Iterator[dict[str, Array]]:
    def values(name: str, block: object, sequences: Array, positions: Array) -> Array:
        dense = captured[name].swapaxes(1, 2) if case.layout == "bnsd" else captured[name]
        return np.asarray(dense[sequences % case.batch, positions % dense.shape[1]])

    own = {
        name: captured.get(name, full) for name, full in zip(("q_len", "kv_len"), lengths(case), strict=True)
    }
    for (name, given), longest in zip(own.items(), (case.s0, case.s1), strict=True):
        least = longest if case.layout == "tnd" else 0
        if given.min() < least or given.max() > longest:
            raise Refusal(
                f"with layout {case.layout}, the captured {name} must lie from {least} to {longest}"
            )
    return _files(case, values, own["q_len"], own["kv_len"], captured["sinks"] if case.sinks else None)
