"""Attention's golden files: the online softmax, tile by tile, in float32."""

from collections.abc import Iterator, Mapping

import numpy as np

from kernelgold import Array, Case, Tensor, emulation, in_parallel, row_blocks, with_profile
from kernelgold.emulation import outlier_columns, round_to_half_in_place, to_half

WHOLE = ("qk", "p", "p_fp32", "pv")
PER_TILE = ("pv_tile_fifo", "o_part", "global_sum_part", "exp_max_part")
_STEP = 1 << 17  # scores worked on at once: several tiles, within the cache


def tile_count(case: Case) -> int:
    return int(-(-case.s1 // case.tile_s1))


def visible_keys(case: Case, rows: slice) -> Array:
    """How many keys each of these query rows sees; they are always the first ones."""
    queries = np.arange(rows.start, rows.stop)
    if not case.causal:
        return np.full_like(queries, case.s1)
    return np.asarray(np.clip(queries + 1 + (case.s1 - case.s0) * (case.align == "bottom_right"), 0, case.s1))


def tensors(case: Case) -> Iterator[Tensor]:
    queries, keys, head = {"query row": case.s0}, {"key": case.s1}, {"head column": case.head_size}
    yield Tensor("q.bin", "float16", queries | head)
    yield Tensor("k.bin", "float16", head | keys)
    yield Tensor("kt.bin", "float16", keys | head)
    yield Tensor("v.bin", "float16", keys | head)
    yield Tensor("vt.bin", "float16", head | keys)
    yield Tensor("o.bin", "float32", queries | head)
    if case.lean:
        return
    for stem, dtype, axes in zip(
        WHOLE, ("float32", "float16", "float32", "float32"), (keys, keys, keys, head), strict=True
    ):
        yield Tensor(f"{stem}.bin", dtype, queries | axes, staged=False)
    for tile in range(tile_count(case)):
        for stem, axes in zip(PER_TILE, (head, head, {}, {}), strict=True):
            yield Tensor(f"{stem}{tile}.bin", "float32", queries | axes, staged=False)


def _draw(case: Case) -> tuple[Array, Array, Array]:
    random, head = np.random.RandomState(case.seed), case.head_size
    q, k, v = (
        random.randn(*shape).astype(np.float16) * np.float16(scale)
        for shape, scale in (((case.s0, head), 1.5), ((head, case.s1), 1.5), ((case.s1, head), 1.2))
    )
    if case.inputs == "flat":
        q *= np.float16(0.1)
    if case.inputs == "peaked":
        # One head column lifts every scaled score past 100, where exp overflows, and by 3 more per tile.
        lift = np.minimum(100 + 3 * (np.arange(case.s1) // case.tile_s1), 4000)
        q[:, 0], k[0] = 64, lift * np.sqrt(head) / 64
    if case.inputs == "outliers":
        # The other side of each outlier's product is small, or every row would see one key alone.
        columns = outlier_columns(head)
        k[columns] /= 512
        q, v = with_profile(q, "outliers"), with_profile(v, "outliers")
    if case.inputs == "positive":
        q, k, v = (np.abs(x) / np.float16(2) for x in (q, k, v))
    return q, k, v


def _attend(case: Case, rows: slice, q: Array, k: Array, v: Array) -> dict[str, Array]:
    """These rows of every computed file. k and v come as tiles, [tiles, H, tile] and [tiles, tile, H]."""
    (tiles, _, width), count = k.shape, len(q)
    c = np.float32(1 / np.sqrt(case.head_size))
    last_seen = np.full(count, case.s1 - 1)
    if case.causal:
        shift = case.s1 - case.s0 if case.align == "bottom_right" else 0
        last_seen = np.minimum(last_seen, np.arange(rows.start, rows.stop) + shift)
    top = np.full((1, count), -np.inf, np.float32)
    total = np.zeros(count, np.float32)
    o, pv_sum = np.zeros((2, count, case.head_size), np.float32)
    made: dict[str, Array] = {}
    if not case.lean:
        dtypes = {"qk.bin": np.float32, "p_fp32.bin": np.float32, "p.bin": np.float16}
        made = {file: np.empty((count, tiles, width), dtype) for file, dtype in dtypes.items()}

    def keep(file: str, step: slice, values: Array) -> None:
        if file in made:
            made[file][:, step] = (to_half(values) if file == "p.bin" else values).swapaxes(0, 1)

    needed = max(0, last_seen.max()) // width + 1 if case.lean else tiles
    for step in row_blocks(needed, count * width, block_size=_STEP):
        p = emulation.product(q, k[step])  # the scores, which become p in place
        keep("qk.bin", step, p)
        if step.stop * width - 1 > last_seen.min():
            keys = np.arange(step.start * width, step.stop * width).reshape(-1, 1, width)
            np.copyto(p, -np.inf, where=keys > last_seen[:, None])
        top = np.maximum.accumulate(np.vstack([top[-1], p.max(axis=2)]), axis=0)
        shift_by = np.where(np.isinf(top[1:]), 0, top[1:])
        fades = np.where(np.isinf(top[:-1]), 1, np.exp((top[:-1] - shift_by) * c))
        p -= shift_by[:, :, None]
        p *= c
        np.exp(p, out=p)
        sums = p @ np.ones(width, np.float32)
        keep("p_fp32.bin", step, p)
        round_to_half_in_place(p, np.empty_like(p))
        keep("p.bin", step, p)
        for tile, fade, tile_sum, pv in zip(
            range(step.start, step.stop), fades, sums, emulation.product(p, v[step]), strict=True
        ):
            total = fade * total + tile_sum
            o = fade[:, None] * o
            o += pv
            if not case.lean:
                pv_sum += pv
                made |= {
                    f"{stem}{tile}.bin": x for stem, x in zip(PER_TILE, (pv, o, total, fade), strict=True)
                }
    o /= np.where(total > 0, total, 1)[:, None]  # in place: the last o_part is divided too
    if case.lean:
        return {"o.bin": o}
    side_by_side = {file: made[file].reshape(count, -1)[:, : case.s1] for file in dtypes}
    return made | side_by_side | {"o.bin": o, "pv.bin": pv_sum}


def generate(case: Case) -> Iterator[dict[str, Array]]:
    return _files(case, *_draw(case))


def captured_tensors(case: Case) -> Iterator[Tensor]:
    yield Tensor("q", "float16", {"query row": case.s0, "head column": case.head_size})
    for name in ("k", "v"):
        yield Tensor(name, "float16", {"key": case.s1, "head column": case.head_size})


def from_capture(case: Case, captured: Mapping[str, Array]) -> Iterator[dict[str, Array]]:
    return _files(case, captured["q"], captured["k"].T, captured["v"])


def _files(case: Case, q: Array, k: Array, v: Array) -> Iterator[dict[str, Array]]:
    yield {"q.bin": q, "k.bin": k, "kt.bin": k.T, "v.bin": v, "vt.bin": v.T}
    width = min(case.tile_s1, case.s1)

    def tiled(by_key: Array) -> Array:
        padded = np.pad(by_key.astype(np.float32), ((0, -case.s1 % width), (0, 0)))
        return padded.reshape(-1, width, case.head_size)

    k_tiles, v_tiles = np.ascontiguousarray(tiled(k.T).swapaxes(1, 2)), tiled(v)
    rows_each = min(256, max(64, (1 << 20) // case.s1))
    yield from in_parallel(
        lambda rows: _attend(case, rows, q[rows].astype(np.float32), k_tiles, v_tiles),
        row_blocks(case.s0, 1, block_size=rows_each),
    )
