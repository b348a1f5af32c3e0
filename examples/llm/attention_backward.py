"""Flash attention's backward pass. The reference is the forward formula, and autograd gives its gradients."""

import torch
from torch import Tensor

import kernelgold as kg

TILE = 32


def attention_backward(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    scores = q.float() @ k.float().mT * q.shape[-1] ** -0.5
    is_future = torch.ones(scores.shape[-2:], dtype=torch.bool).triu(1)
    return scores.masked_fill(is_future, -torch.inf).softmax(-1).to(v.dtype) @ v


FAMILY = kg.family_of(
    attention_backward,
    inputs=dict.fromkeys("qkv", "batch heads tokens size"),
    outputs={"o": "batch heads tokens size"},
    gradients=["q", "k", "v"],
    arrays="torch",
)


def dot(a: Tensor, b: Tensor) -> Tensor:
    """As a matrix unit does: operands in b's dtype, and sums in float32."""
    return a.to(b.dtype).float() @ b.float()


def scores_of(q: Tensor, k: Tensor, keys: slice) -> Tensor:
    places = torch.arange(q.shape[2])
    scores = dot(q, k[:, :, keys].mT) * q.shape[-1] ** -0.5
    return scores.masked_fill(places[keys] > places[:, None], -torch.inf)


def tiles(k: Tensor) -> list[slice]:
    return [slice(start, start + TILE) for start in range(0, k.shape[2], TILE)]


def forward(q: Tensor, k: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
    o, total = torch.zeros(q.shape), torch.zeros(*q.shape[:3], 1)
    top = torch.full_like(total, -torch.inf)
    for keys in tiles(k):
        scores = scores_of(q, k, keys)
        before, top = top, torch.maximum(top, scores.amax(-1, keepdim=True))
        p, rescale = (scores - top).exp(), (before - top).exp()
        o, total = o * rescale + dot(p, v[:, :, keys]), total * rescale + p.sum(-1, keepdim=True)
    return (o / total).to(q.dtype), top + total.log()


def backward(q: Tensor, k: Tensor, v: Tensor, o: Tensor, lse: Tensor, grad_o: Tensor) -> list[Tensor]:
    """Only o, in the inputs' dtype, and the log-sum-exp were saved."""
    dq, dk, dv = torch.zeros(3, *q.shape)
    delta, scale = (o.float() * grad_o.float()).sum(-1, keepdim=True), q.shape[-1] ** -0.5
    for keys in tiles(k):
        p = (scores_of(q, k, keys) - lse).exp()
        ds = p * (dot(grad_o, v[:, :, keys].mT) - delta)
        dq += dot(ds, k[:, :, keys])
        dk[:, :, keys], dv[:, :, keys] = dot(ds.mT, q), dot(p.mT, grad_o)
    return [gradient.to(q.dtype) for gradient in (dq * scale, dk * scale, dv)]


def kernel(q: Tensor, k: Tensor, v: Tensor, grad_o: Tensor) -> tuple[Tensor, ...]:
    o, lse = forward(q, k, v)
    return o, *backward(q, k, v, o, lse, grad_o)
