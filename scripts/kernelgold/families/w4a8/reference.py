"""W4A8 in float64, from the packed files."""

from collections.abc import Iterator, Mapping

import numpy as np

from kernelgold import Array, Case, Estimate, Folder, in_parallel, rounded, row_blocks, summed
from kernelgold.emulation import format_of, spans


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


def _whole(values: Array, w: Array, span: slice) -> Array:
    """A group's product, in a format that holds it exactly."""
    dtype = np.float32 if span.stop - span.start < 2**18 else np.float64
    return np.asarray(values[:, span].astype(dtype) @ w[span].astype(dtype))


def by_halves(
    high: Array, low: Array, w: Array, scale: Array, bias: Array, token: Array, accumulate: str
) -> Estimate:
    """Of activations that are 16·high + low + 8, with a scale for each group of k."""
    groups = spans(len(w), len(w) // len(scale))

    def half(values: Array) -> Estimate:
        pairs = zip(groups, scale.astype(np.float64), strict=True)
        return summed((_whole(values, w, span) * own for span, own in pairs), accumulate)

    return rounded(summed([half(high) * 16.0, half(low), bias], "float32") * token[:, None], "float32")


def reference(case: Case, golden: Folder, rounding: Mapping[str, str]) -> Iterator[dict[str, Estimate]]:
    a, w, scale, bias, token = read_inputs(case, golden)
    groups = spans(case.k, case.group)

    def is_exact(values: Array) -> Array:
        """Terms are whole multiples of the column's smallest scale; few enough of those are never rounded."""
        steps = np.abs(scale) / np.abs(scale).min(axis=0)
        sizes = sum(np.abs(_whole(values, w, span)) * step for span, step in zip(groups, steps, strict=True))
        return np.asarray(sizes <= 1 / format_of(rounding["accumulate"]).unit)

    def block(tokens: slice) -> dict[str, Estimate]:
        high, low = (a[2 * tokens.start + first : 2 * tokens.stop : 2] for first in (0, 1))
        result = by_halves(high, low, w, scale, bias, token[tokens], rounding["accumulate"])
        return {"y": result.exact_where(is_exact(high) & is_exact(low)) if case.inputs == "exact" else result}

    return in_parallel(block, row_blocks(case.m, case.n, block_size=1 << 18, multiple=32))
