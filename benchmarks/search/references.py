"""The references. They compute in float32 and round once."""

import torch
from torch import Tensor
from torch.nn import functional

EPS = 1e-5
IGNORED = -100
TOP = 4


def softmax(x: Tensor) -> Tensor:
    return torch.softmax(x.float(), -1).to(x.dtype)


def rms_norm(x: Tensor, weight: Tensor) -> Tensor:
    wide = x.float()
    return (wide * torch.rsqrt(wide.square().mean(-1, keepdim=True) + EPS) * weight.float()).to(x.dtype)


def layer_norm(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    centred = x.float() - x.float().mean(-1, keepdim=True)
    scaled = centred * torch.rsqrt(centred.square().mean(-1, keepdim=True) + EPS)
    return (scaled * weight.float() + bias.float()).to(x.dtype)


def row_sum(x: Tensor) -> Tensor:
    return x.float().sum(-1).to(x.dtype)


def cumsum(x: Tensor) -> Tensor:
    return x.float().cumsum(-1).to(x.dtype)


def add(a: Tensor, b: Tensor) -> Tensor:
    return (a.float() + b.float()).to(a.dtype)


def swiglu(gate: Tensor, up: Tensor) -> Tensor:
    return (functional.silu(gate.float()) * up.float()).to(gate.dtype)


def matmul(a: Tensor, b: Tensor) -> Tensor:
    return (a.float() @ b.float()).to(a.dtype)


def attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    keys, values = (x.float().repeat_interleave(len(q) // len(k), 0) for x in (k, v))
    scores = q.float() @ keys.mT * q.shape[-1] ** -0.5
    return (scores.softmax(-1) @ values).to(q.dtype)


def causal_attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """Query i sees the keys 0 to i."""
    scores = q.float() @ k.float().mT * q.shape[-1] ** -0.5
    hidden = torch.ones(len(q), len(k), dtype=torch.bool).triu(1)
    return (scores.masked_fill(hidden, -torch.inf).softmax(-1) @ v.float()).to(q.dtype)


def embedding(table: Tensor, ids: Tensor) -> Tensor:
    return table.float()[ids].to(table.dtype)


def cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    return functional.cross_entropy(logits.float(), labels, ignore_index=IGNORED, reduction="none")


def top_values(x: Tensor) -> Tensor:
    return x.topk(min(TOP, x.shape[-1])).values
