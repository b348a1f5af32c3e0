"""Right and faulty matmul kernels, emulated for the audit."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

import numpy as np

from kernelgold import Array, Case, Catalogue, Folder
from kernelgold.emulation import (
    Cast,
    TensorCore,
    add_as_tree,
    add_in_turn,
    assumed,
    cast_of,
    format_of,
    round_to,
    spans,
    split,
    truncate,
    units_for,
)
from kernelgold.families.matmul.ops import differs_by_rank, gathers, keeps_gathered, scatters
from kernelgold.families.matmul.reference import operands

_MOST_SINGLE_STEPS = 1 << 28  # multiplications that are worth doing one k at a time


@dataclass(frozen=True)
class _Method:
    accumulate: str
    partials: str
    reduce: str
    tile: int = 64
    backwards: bool = False
    splits: int = 1
    order: Literal["ranks", "ring", "tree"] = "ranks"
    cast: Cast = round_to
    lost_k: int = 0  # the last ones, of the last rank
    lost_corner: bool = False  # those only in the result's last 16×16
    lost_rank: bool = False
    shared_b: bool = False
    unit: TensorCore | None = None
    operands: str = ""  # their format


def _product(a: Array, b: Array, method: _Method) -> Array:
    if method.unit:
        return method.unit.product(a, b, method.operands)

    def part(tiles: Sequence[slice]) -> Array:
        total = np.zeros((len(a), b.shape[1]), np.float32)
        for tile in tiles:
            total = round_to(total + a[:, tile] @ b[tile], method.accumulate)
        return total

    tiles = spans(len(b), method.tile)[:: -1 if method.backwards else 1]
    coarsest = max(method.accumulate, method.partials, key=lambda name: format_of(name).unit)
    return add_in_turn(map(part, split(tiles, method.splits)), coarsest)


def _reduce(products: list[Array], method: _Method) -> Array:
    if method.order == "tree":
        return add_as_tree(products, method.reduce)
    if method.order == "ranks":
        return add_in_turn(products, method.reduce, method.cast)
    chunks = spans(len(products[0]), -(-len(products[0]) // len(products)))
    return np.vstack(
        [
            add_in_turn((product[rows] for product in products[first:] + products[:first]), method.reduce)
            for first, rows in enumerate(chunks)
        ]
    )


def _run(case: Case, a: list[Array], b: list[Array], method: _Method) -> dict[str, Array]:
    def products(rights: list[Array]) -> list[Array]:
        last = a[-1] * np.float32(not method.lost_rank)
        made = [_product(left, right, method) for left, right in zip([*a[:-1], last], rights, strict=True)]
        if method.lost_k:
            rows, columns = (slice(-16 if method.lost_corner else 0, None),) * 2
            made[-1][rows, columns] -= last[rows, -method.lost_k :] @ rights[-1][-method.lost_k :, columns]
        return made

    b = [b[0]] * case.pes if method.shared_b else b
    if differs_by_rank(case):
        results = [np.vstack(products([own] * case.pes)) for own in b]
    elif gathers(case):
        results = [np.vstack(products(b))] * case.pes
    else:
        total = _reduce(products(b), method)
        results = np.split(total, case.pes) if scatters(case) else [total] * case.pes
    files = {f"aclshmem_output_{rank}.bin": result for rank, result in enumerate(results)}
    if keeps_gathered(case):
        files |= dict.fromkeys((f"aclshmem_gather_a_{rank}.bin" for rank in range(case.pes)), np.vstack(a))
    return files


def catalogue(case: Case, golden: Folder, rounding: Mapping[str, str]) -> Catalogue:
    a, b = ([rows[:].astype(np.float32) for rows in side] for side in operands(case, golden))
    plain = _Method(rounding["accumulate"], rounding["partials"], rounding["reduce"], operands=case.dtype)
    arithmetic = assumed()

    def kernel(**changes: Any) -> Callable[[], dict[str, Array]]:
        return partial(_run, case, a, b, replace(plain, **changes))

    right = {
        "k in tiles of 64": kernel(),
        "k in tiles of 16, backwards": kernel(tile=16, backwards=True),
        "split-k, four ways": kernel(tile=32, splits=4),
        "float32 throughout": kernel(accumulate="float32", partials="float32", reduce="float32", tile=512),
    }
    if case.m * case.n * case.k * case.pes <= _MOST_SINGLE_STEPS:
        right["one k at a time"] = kernel(tile=1)
    if plain.partials != "float32":
        right |= {f"split-k, {ways} ways": kernel(tile=16, splits=ways) for ways in (2, 8, 16)}
    for name, unit in units_for(arithmetic, case.m * case.n * case.k * case.pes).items():
        right[f"a model of the {name}'s tensor cores"] = kernel(unit=unit)
    if arithmetic.flushes or arithmetic.ties_away:
        left, right_side = ([cast_of(arithmetic)(x, case.dtype) for x in side] for side in (a, b))
        right["operands and sums cast as the hardware may"] = partial(
            _run, case, left, right_side, replace(plain, cast=cast_of(arithmetic))
        )
    faulty = {
        "one k dropped": kernel(lost_k=1),
        "one k dropped in one 16×16 tile": kernel(lost_k=1, lost_corner=True),
        "a tile of k dropped": kernel(lost_k=16),
        "a rank dropped": kernel(lost_rank=True),
        "every rank reads rank 0's B": kernel(shared_b=True),
    }
    if plain.accumulate == "float32":
        faulty[f"accumulation in {case.dtype}"] = kernel(accumulate=case.dtype, tile=16)
    if plain.accumulate == plain.partials == "float32":
        faulty[f"split-k, eight ways, added in {case.dtype}"] = kernel(tile=16, splits=8, partials=case.dtype)
    if not gathers(case):
        right |= {"ring reduction": kernel(order="ring"), "tree reduction": kernel(order="tree")}
        faulty["the reduction truncates"] = kernel(cast=truncate)
    return Catalogue(right, faulty)
