"""Right and faulty W4A8 kernels, emulated for the audit."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from kernelgold import Array, Case, Catalogue, Folder
from kernelgold.emulation import (
    Cast,
    add_in_turn,
    assumed,
    cast_of,
    coarser,
    round_to,
    spans,
    split,
    truncate,
)
from kernelgold.families.w4a8.reference import read_inputs


@dataclass(frozen=True)
class _Method:
    a: Array
    w: Array
    scale: Array
    bias: Array
    token: Array
    accumulate: str
    backwards: bool = False
    splits: int = 1
    cast: Cast = round_to


def _run(case: Case, method: _Method) -> dict[str, Array]:
    a, w = method.a.astype(np.float32), method.w.astype(np.float32)

    def part(groups: Sequence[slice]) -> Array:
        terms = (a[:, group] @ w[group] * method.scale[group.start // case.group] for group in groups)
        return add_in_turn(terms, method.accumulate, method.cast)

    groups = spans(case.k, case.group)[:: -1 if method.backwards else 1]
    total = add_in_turn(map(part, split(groups, method.splits)), method.accumulate)
    return {"output.dat": (total[0::2] * 16 + total[1::2] + method.bias) * method.token[:, None]}


def _without_last(w: Array, count: int) -> Array:
    return np.vstack([w[:-count], np.zeros_like(w[-count:])])


def _swap_nibbles(values: Array) -> Array:
    return values.reshape(-1, 2)[:, ::-1].reshape(values.shape)


def _swap_one_byte(w: Array) -> Array:
    """The last byte whose nibbles differ."""
    pairs = w.reshape(-1, 2).copy()
    last = np.flatnonzero(pairs[:, 0] != pairs[:, 1])[-1:]
    pairs[last] = pairs[last, ::-1]
    return pairs.reshape(w.shape)


def catalogue(case: Case, golden: Folder, rounding: Mapping[str, str]) -> Catalogue:
    a, w, scale, bias, token = read_inputs(case, golden)
    plain = _Method(a, w, scale, bias, token, rounding["accumulate"])

    def kernel(**changes: Any) -> Callable[[], dict[str, Array]]:
        return partial(_run, case, replace(plain, **changes))

    right = {
        "groups in order": kernel(),
        "groups backwards": kernel(backwards=True),
        "split-k, two ways": kernel(splits=2),
        "split-k, eight ways": kernel(splits=8),
        "a float32 accumulator": kernel(accumulate="float32"),
    }
    if assumed().flushes or assumed().ties_away:
        right["sums cast as the hardware may"] = kernel(cast=cast_of(assumed()))
    high_minus_8 = (a == -8) & (np.arange(len(a)) % 2 == 0)[:, None]
    faulty = {
        "one k dropped": kernel(w=_without_last(w, 1)),
        "a group dropped": kernel(w=_without_last(w, case.group)),
        "the weights' nibbles swapped": kernel(w=_swap_nibbles(w)),
        "the activations' nibbles swapped": kernel(a=_swap_nibbles(a)),
        "the nibbles of one weight byte swapped": kernel(w=_swap_one_byte(w)),
        "a weight of −8 read as 8": kernel(w=np.where(w == -8, 8, w)),
        "x clamped at −112": kernel(a=np.where(high_minus_8, -7, a)),
        "the last group has stale scales": kernel(scale=np.vstack([scale[:-1], scale[-2:][:1]])),
        "the bias left out": kernel(bias=np.zeros_like(bias)),
    }
    if plain.accumulate != "float32":
        faulty["the accumulator truncates"] = kernel(cast=truncate)
    if lower := coarser(plain.accumulate):
        faulty[f"accumulation in {lower}"] = kernel(accumulate=lower)
    return Catalogue(right, faulty)
