"""SwiGLU with dynamic int8 quantisation: silu(gate) · up, with a scale for each token."""

import numpy as np

import kernelgold as kg


def swiglu(x: kg.Array) -> tuple[kg.Array, kg.Array]:
    """The reference of `q` is the real value. Its rule divides that by the scale that the kernel wrote."""
    gate, up = np.split(x, 2, axis=1)
    y = gate / (1 + np.exp(-gate)) * up
    return y, abs(y).max(axis=1) / 127


FAMILY = kg.family_of(
    swiglu,
    inputs={"x": "tokens 2*width"},
    outputs={"q": ("tokens width: int8", kg.Quantised(scale="scale.bin")), "scale": "tokens: float32"},
    rounding={"output": "float32"},
)


def kernel(x: kg.Array, q: kg.Array, scale: kg.Array, width: int) -> None:
    for token, row in enumerate(x.astype(np.float32)):
        with np.errstate(over="ignore"):
            y = row[:width] * row[width:] / (1 + np.exp(-row[:width]))
        scale[token] = np.abs(y).max() / 127
        q[token] = np.rint(y / scale[token]) if scale[token] else 0
