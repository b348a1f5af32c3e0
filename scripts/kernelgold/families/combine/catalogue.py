"""Right and faulty combine kernels, emulated for the audit."""

from collections.abc import Callable, Mapping
from functools import partial

import numpy as np

from kernelgold import Array, Case, Catalogue, Folder
from kernelgold.emulation import add_as_tree, add_in_turn, assumed, cast_of
from kernelgold.families.combine.reference import returned_rows


def catalogue(case: Case, golden: Folder, rounding: Mapping[str, str]) -> Catalogue:
    accumulate = rounding["accumulate"] if case.dtype != "int32" else "float32"

    def kernel(
        add: Callable[[list[Array], str], Array] = add_in_turn,
        scale: Callable[[Array, Array], Array] = lambda scales, holders: scales,
        format: str = accumulate,
        slots: slice = slice(None),
    ) -> Callable[[], dict[str, Array]]:
        """`scale` gives each slot's factor from the scales and the experts' ranks, −1 if dropped."""

        def on_rank(rank: int) -> Array:
            holders = golden[f"rank_{rank}/expert_ids.bin"][:] // (case.experts // case.pes)
            factors = scale(golden[f"rank_{rank}/expert_scales.bin"][:], holders).astype(np.float32)
            terms = returned_rows(case, golden, rank)[:, slots].astype(np.float32) * factors[:, :, None]
            return add(list(terms.swapaxes(0, 1)), format)

        return lambda: {f"x_out_{rank}.bin": on_rank(rank) for rank in range(case.pes)}

    def rotated(terms: list[Array], format: str, by: int) -> Array:
        return add_in_turn(terms[by:] + terms[:by], format)

    right = {
        "slots in order": kernel(),
        "slots backwards": kernel(lambda terms, format: add_in_turn(terms[::-1], format)),
        "slots as a ring": kernel(partial(rotated, by=case.topk // 2)),
        "slots as a tree": kernel(add_as_tree),
        "a float64 sum": kernel(lambda terms, format: np.stack(terms).astype(np.float64).sum(axis=0)),
    }
    if assumed().flushes or assumed().ties_away:
        right["sums cast as the hardware may"] = kernel(partial(add_in_turn, cast=cast_of(assumed())))
    all_but_last = np.arange(case.topk) < case.topk - 1
    faulty = {
        "a slot dropped": kernel(scale=lambda scales, holders: scales * all_but_last),
        "a rank dropped": kernel(scale=lambda scales, holders: scales * (holders != case.pes - 1)),
        "every slot fetches the first one's row": kernel(slots=slice(1)),
        "the scales left out": kernel(scale=lambda scales, holders: np.ones_like(scales)),
        "each slot has the next one's scale": kernel(
            scale=lambda scales, holders: np.roll(scales, -1, axis=1)
        ),
        "each token has the next one's scales": kernel(
            scale=lambda scales, holders: np.roll(scales, -1, axis=0)
        ),
    }
    if case.dtype != "int32" and accumulate == "float32":
        faulty[f"accumulation in {case.dtype}"] = kernel(format=case.dtype)
    return Catalogue(right, faulty)
