"""Right and faulty attention kernels, emulated for the audit."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from kernelgold import Array, Case, Catalogue, Folder, row_blocks
from kernelgold.emulation import (
    Cast,
    TensorCore,
    assumed,
    bits_within,
    cast_of,
    coarser,
    keep_bits,
    round_to,
    spans,
    split,
    truncate,
    units_for,
)
from kernelgold.families.tfa.golden import visible_keys

_LOWEST = np.float32(-1e30)  # a row's maximum while it has seen no key


@dataclass(frozen=True)
class Method:
    scores: str
    p: str
    accumulate: str
    tile: int
    backwards: bool = False
    splits: int = 1
    exp2: bool = False
    lazy: float = 0.0  # how far the maximum must rise before it is updated
    sums_rounded_p: bool = False
    normalises_p: bool = False  # only with a single tile
    cast: Cast = round_to
    scale: float = 1.0
    head_columns: slice | None = None  # those that enter the scores
    more_keys: int = 0  # that each row sees
    only_last_row: bool = False
    lost_keys: slice | None = None
    rescales: bool = True
    subtracts_maximum: bool = True
    unit: TensorCore | None = None
    exp_bits: int = 24
    softcap: float = 0.0
    masks_before_cap: bool = False


def _online(scores: Array, v: Array, tiles: Sequence[slice], method: Method) -> tuple[Array, Array, Array]:
    """Each row's maximum, sum and undivided output over these tiles of scaled scores."""

    def exp(x: Array) -> Array:
        return keep_bits((np.exp2 if method.exp2 else np.exp)(x), method.exp_bits)

    top = np.full((len(scores), 1), _LOWEST if method.subtracts_maximum else np.float32(0))
    total, o = np.zeros_like(top), np.zeros((len(scores), v.shape[1]), np.float32)
    for tile in tiles:
        highest = scores[:, tile].max(axis=1, keepdims=True)
        new_top = np.where((highest > top + method.lazy) & method.subtracts_maximum, highest, top)
        fade, p, top = exp(top - new_top), exp(scores[:, tile] - new_top), new_top
        if method.normalises_p:
            p /= np.maximum(p.sum(axis=1, keepdims=True), 1)
        rounded = method.cast(p, method.p)
        added = (rounded if method.sums_rounded_p else p).sum(axis=1, keepdims=True)
        total = round_to(total * fade + added, method.accumulate)
        o = o * fade if method.rescales else o
        o = method.unit.product(rounded, v[tile], method.p, o) if method.unit else o + rounded @ v[tile]
        o = round_to(o, method.accumulate)
    return top, total, o


def attend(
    q: Array, k: Array, v: Array, seen: Array, method: Method, dtype: str, first: Array | None = None
) -> tuple[Array, Array]:
    """The output and the log-sum-exp. k is [head size, keys], and query i sees keys first[i] to seen[i]."""
    head, keys, base = method.head_columns or slice(None), k.shape[1], np.log2(np.e) if method.exp2 else 1
    c = np.float32(method.scale * base / np.sqrt(len(k)))
    product = method.unit.product(q, k, dtype) if method.unit else q[:, head] @ k[head]
    scores = round_to(product, method.scores) * c
    if cap := np.float32(method.softcap * base):
        scores = cap * np.tanh(scores / cap)
    masked = -cap if method.masks_before_cap else -np.inf
    scores[np.arange(keys) >= seen[:, None]] = masked
    if first is not None:
        scores[np.arange(keys) < first[:, None]] = masked
    if method.lost_keys:
        scores[:, method.lost_keys] = -np.inf
    tiles = spans(keys, method.tile)[:: -1 if method.backwards else 1]
    parts = [_online(scores, v, run, method) for run in split(tiles, method.splits)]
    tops, totals, outputs = map(np.stack, zip(*parts, strict=True))
    fades = (np.exp2 if method.exp2 else np.exp)(tops - tops.max(axis=0))
    total = (totals * fades).sum(axis=0)
    lse = tops.max(axis=0) * np.float32(np.log(2) if method.exp2 else 1) + np.log(total)
    return (outputs * fades).sum(axis=0) / np.where(total == 0, 1, total), lse[:, 0]


def _run(case: Case, q: Array, k: Array, v: Array, method: Method) -> dict[str, Array]:
    shifted = np.arange(case.s0) >= (case.s0 - 1) * method.only_last_row
    seen = visible_keys(case, slice(0, case.s0)) + method.more_keys * shifted
    blocks = row_blocks(case.s0, case.s1, block_size=1 << 22)
    return {
        "o_out.bin": np.vstack([attend(q[rows], k, v, seen[rows], method, "float16")[0] for rows in blocks])
    }


def catalogue(case: Case, golden: Folder, rounding: Mapping[str, str]) -> Catalogue:
    q, k, v = (golden[f"{stem}.bin"][:].astype(np.float32) for stem in "qkv")
    plain = Method(rounding["scores"], rounding["p"], rounding["accumulate"], case.tile_s1)

    def kernel(**changes: Any) -> Callable[[], dict[str, Array]]:
        return partial(_run, case, q, k, v, replace(plain, **changes))

    right = {
        f"keys in tiles of {case.tile_s1}": kernel(),
        "keys in tiles of 48, backwards": kernel(tile=48, backwards=True),
        "keys split four ways": kernel(splits=4),
        "exp2": kernel(exp2=True),
        "lazy rescaling": kernel(lazy=5.5),
        "the sum taken from rounded p": kernel(sums_rounded_p=True),
        "p normalised before it is rounded": kernel(tile=case.s1, normalises_p=True),
        "float32 throughout": kernel(scores="float32", p="float32", accumulate="float32"),
    }
    if plain.accumulate != "float32":
        right["keys in tiles of 16"] = kernel(tile=16)
    arithmetic = assumed()
    if arithmetic.flushes or arithmetic.ties_away:
        right["p cast as the hardware may"] = kernel(cast=cast_of(arithmetic))
        right["the same, and the sum taken from it"] = kernel(cast=cast_of(arithmetic), sums_rounded_p=True)
    if (bits := bits_within(arithmetic, "exp")) < 23:
        right[f"exp of {bits} bits"] = kernel(exp_bits=bits)
    for name, unit in units_for(arithmetic, 2 * case.s0 * case.s1 * case.head_size).items():
        right[f"a model of the {name}'s tensor cores"] = kernel(unit=unit)
    faulty = {
        "one head column dropped from the scores": kernel(head_columns=slice(case.head_size - 1)),
        "a tile of keys dropped": kernel(lost_keys=slice(case.tile_s1)),
        "the mask hides one key too many": kernel(more_keys=-1),
        "the mask hides one key too many, in one row": kernel(more_keys=-1, only_last_row=True),
        "the output is not rescaled": kernel(rescales=False),
        "the maximum is not subtracted": kernel(subtracts_maximum=False),
        "the scores scaled by 1.005": kernel(scale=1.005),
        "the scores scaled by 0.997": kernel(scale=0.997),
    }
    if case.causal:
        faulty["the mask shows one key too many"] = kernel(more_keys=1)
    if plain.p != "float32":
        faulty["p truncated, not rounded"] = kernel(cast=truncate)
    for place, what in (("scores", "scores"), ("p", "p"), ("accumulate", "accumulation")):
        if lower := coarser(rounding[place]):
            faulty[f"{what} in {lower}"] = kernel(**{place: lower})
    return Catalogue(right, faulty)
