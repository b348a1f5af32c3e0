"""Top-k gating: each token's most likely experts, and their probabilities."""

import numpy as np

import kernelgold as kg


def gating(logits: kg.Array) -> kg.Array:
    """All experts' probabilities. Where two are nearly equal, a kernel may choose either."""
    p = np.exp(logits - logits.max(axis=1, keepdims=True))
    probabilities: kg.Array = p / p.sum(axis=1, keepdims=True)
    return probabilities


FAMILY = kg.family_of(
    gating,
    inputs={"logits": "tokens experts"},
    outputs={
        "ids": ("tokens topk: int32", kg.TopK()),
        "weights": ("tokens topk: float32", kg.Chosen("ids.bin")),
    },
    rounding={"output": "float32"},
    constraints=lambda case: ["topk must be at most experts"] * (case.topk > case.experts),
)


def kernel(logits: kg.Array, topk: int) -> tuple[kg.Array, kg.Array]:
    wide = logits.astype(np.float32)
    ids = np.argsort(-wide, axis=1)[:, :topk]
    p = np.exp(wide - wide.max(axis=1, keepdims=True))
    return ids, np.take_along_axis(p, ids, axis=1) / p.sum(axis=1, keepdims=True)
