"""Sparse attention: each query has a list of the keys that it sees, and all heads share one latent cache.

The queries are the last tokens of the sequence. A list that is too short is filled with −1.
"""

import numpy as np
import torch
from torch import Tensor

import kernelgold as kg

TILE = 16


def sparse_attention(q: Tensor, kv: Tensor, indices: Tensor) -> Tensor:
    chosen = kv[indices.clamp(min=0).long()].float()
    scores = torch.einsum("thd,tkd->thk", q.float(), chosen) * q.shape[-1] ** -0.5
    p = scores.masked_fill(indices[:, None] < 0, -torch.inf).softmax(-1)
    return (p.to(q.dtype).float() @ chosen).to(q.dtype)


def generate(case: kg.Case) -> dict[str, kg.Array]:
    """No key is listed twice, and none that comes after its query."""
    random, indices = np.random.default_rng(case.seed), np.full((case.tokens, case.topk), -1)
    for token, seen in enumerate(range(case.keys - case.tokens + 1, case.keys + 1)):
        indices[token, : min(seen, case.topk)] = random.permutation(seen)[: case.topk]
    return {
        "q.bin": random.standard_normal((case.tokens, case.heads, case.size)),
        "kv.bin": random.standard_normal((case.keys, case.size)),
        "indices.bin": indices,
    }


FAMILY = kg.family_of(
    sparse_attention,
    inputs={"q": "tokens heads size", "kv": "keys size", "indices": "tokens topk: int32"},
    outputs={"o": "tokens heads size"},
    arrays="torch",
    generate=generate,
    constraints=lambda case: ["tokens must be at most keys"] if case.tokens > case.keys else [],
)


def kernel(q: Tensor, kv: Tensor, indices: Tensor) -> Tensor:
    """An online softmax over tiles of each list."""
    top = torch.full((*q.shape[:2], 1), -torch.inf)
    total, o = torch.zeros_like(top), torch.zeros(q.shape)
    for tile in indices.split(TILE, dim=1):
        chosen = kv[tile.clamp(min=0).long()].float()
        scores = (q.float() @ chosen.mT * q.shape[-1] ** -0.5).masked_fill(tile[:, None] < 0, -torch.inf)
        new_top = torch.maximum(top, scores.amax(-1, keepdim=True))
        p, fade, top = (scores - new_top).exp(), (top - new_top).exp(), new_top
        total, o = total * fade + p.sum(-1, keepdim=True), o * fade + p.to(q.dtype).float() @ chosen
    return (o / total).to(q.dtype)
