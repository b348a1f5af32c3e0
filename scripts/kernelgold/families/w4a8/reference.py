"""W4A8 in float64, from the packed files."""

from collections.abc import Iterator, Mapping

import numpy as np

from kernelgold import Array, Case, Estimate, Folder, in_parallel, rounded, row_blocks, summed
from kernelgold.numerics.formats import accumulator


def _unpack(packed: Array) -> Array:
    signed = packed.view(np.int8)
    return np.stack([signed << 4 >> 4, signed >> 4], axis=-1).reshape(len(packed), -1)


def read_inputs(case: Case, golden: Folder) -> tuple[Array, Array, Array, Array, Array]:
    """The int4 values of A [2m, k] and w [k, n], the scales [groups, n], the bias and the token scales."""
    weights = golden["inputB.dat"][:]
    if case.layout == "zn":
        weights = weights.reshape(case.n // 64, case.k, 32).swapaxes(0, 1).reshape(case.k, case.n // 2)
    scale = golden["inputScale.dat"][:].astype(np.uint32).view(np.float32)
    bias, token = golden["inputBias.dat"][:], golden["inputPerTokenScale.dat"][:]
    return _unpack(golden["inputA.dat"][:]), _unpack(weights), scale, bias, token


def reference(case: Case, golden: Folder, rounding: Mapping[str, str]) -> Iterator[dict[str, Estimate]]:
    a, w, scale, bias, token = read_inputs(case, golden)
    groups = [slice(start, start + case.group) for start in range(0, case.k, case.group)]
    whole_in = np.float32 if case.group < 2**18 else np.float64

    def half(values: Array) -> Estimate:
        def terms() -> Iterator[Array]:
            for span, group_scale in zip(groups, scale.astype(np.float64), strict=True):
                yield (values[:, span].astype(whole_in) @ w[span].astype(whole_in)) * group_scale

        return summed(terms(), rounding["accumulate"])

    def is_exact(values: Array) -> Array:
        """Terms are whole multiples of the column's smallest scale; few enough of those are never rounded."""
        steps = np.abs(scale) / np.abs(scale).min(axis=0)
        sizes = sum(
            np.abs(values[:, span].astype(whole_in) @ w[span].astype(whole_in)) * step
            for span, step in zip(groups, steps, strict=True)
        )
        return np.asarray(sizes <= 1 / accumulator(rounding["accumulate"]).unit)

    def block(tokens: slice) -> dict[str, Estimate]:
        high, low = (a[2 * tokens.start + first : 2 * tokens.stop : 2] for first in (0, 1))
        total = summed([half(high) * 16.0, half(low), bias], "float32")
        result = rounded(total * token[tokens, None], "float32")
        return {"y": result.exact_where(is_exact(high) & is_exact(low)) if case.inputs == "exact" else result}

    return in_parallel(block, row_blocks(case.m, case.n, block_size=1 << 18, multiple=32))
