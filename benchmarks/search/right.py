"""A right kernel for each reference, computed in another way."""

import torch
from torch import Tensor
from torch.nn import functional

from benchmarks.search.references import EPS, IGNORED, TOP


def _sum(x: Tensor, block: int) -> Tensor:
    padded = functional.pad(x, (0, -x.shape[-1] % block))
    return padded.unflatten(-1, (-1, block)).sum(-1).sum(-1, keepdim=True)


def _online_attention(q: Tensor, k: Tensor, v: Tensor, is_causal: bool) -> Tensor:
    top = torch.full((*q.shape[:-1], 1), -torch.inf)
    total, weighted = torch.zeros_like(top), torch.zeros(q.shape)
    for at in torch.arange(k.shape[-2]).split(176):
        scores = q.float() @ k[..., at, :].float().mT / q.shape[-1] ** 0.5
        if is_causal:
            scores = scores.masked_fill(at > torch.arange(q.shape[-2])[:, None], -torch.inf)
        old, top = top, torch.maximum(top, scores.amax(-1, keepdim=True))
        shift = top.masked_fill(top.isneginf(), 0)
        p, decay = (scores - shift).exp(), (old - shift).exp()
        total = total * decay + p.sum(-1, keepdim=True)
        weighted = weighted * decay + p @ v[..., at, :].float()
    return (weighted / total).to(q.dtype)


def softmax(x: Tensor) -> Tensor:
    wide = x.float()
    p = (wide - wide.detach().amax(-1, keepdim=True)).exp()
    return (p / _sum(p, 96)).to(x.dtype)


def rms_norm(x: Tensor, weight: Tensor) -> Tensor:
    wide = x.float()
    return (wide / (_sum(wide * wide, 80) / x.shape[-1] + EPS).sqrt() * weight.float()).to(x.dtype)


def layer_norm(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    centred = x.float() - _sum(x.float(), 144) / x.shape[-1]
    deviation = (_sum(centred * centred, 144) / x.shape[-1] + EPS).sqrt()
    return torch.addcmul(bias.float(), centred / deviation, weight.float()).to(x.dtype)


def row_sum(x: Tensor) -> Tensor:
    return _sum(x.float(), 56)[:, 0].to(x.dtype)


def cumsum(x: Tensor) -> Tensor:
    sums, step = x.float(), 1
    while step < x.shape[-1]:
        sums = sums + functional.pad(sums[:, :-step], (step, 0))
        step *= 2
    return sums.to(x.dtype, copy=True)


def add(a: Tensor, b: Tensor, out: Tensor) -> None:
    for left, right, target in zip(a.split(1000), b.split(1000), out.split(1000), strict=True):
        target.copy_(left.float() + right.float())


def swiglu(gate: Tensor, up: Tensor) -> Tensor:
    wide = gate.float()
    return (wide * wide.sigmoid() * up.float()).to(gate.dtype)


def matmul(a: Tensor, b: Tensor) -> Tensor:
    total = torch.zeros(len(a), b.shape[1])
    for left, right in zip(a.split(208, 1), b.split(208), strict=True):
        total += left.float() @ right.float()
    return total.to(a.dtype)


def attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    grouped = q.reshape(len(k), -1, q.shape[-1])
    return _online_attention(grouped, k, v, is_causal=False).reshape(q.shape)


def causal_attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return _online_attention(q, k, v, is_causal=True)


def embedding(table: Tensor, ids: Tensor) -> Tensor:
    return table.float().gather(0, ids[:, None].expand(-1, table.shape[1])).to(table.dtype)


def cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    shifted = logits.float() - logits.float().amax(-1, keepdim=True)
    loss = _sum(shifted.exp(), 120).log() - shifted.gather(1, labels.clamp(min=0)[:, None])
    return loss[:, 0].masked_fill(labels == IGNORED, 0)


def top_values(x: Tensor) -> Tensor:
    candidates = [block.sort(descending=True).values[:, :TOP] for block in x.split(360, -1)]
    return torch.cat(candidates, -1).sort(descending=True).values[:, :TOP].contiguous()
