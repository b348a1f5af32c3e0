import torch
from torch import Tensor
from torch.nn import functional

from benchmarks.search.references import attention


def _scores(q: Tensor, k: Tensor) -> Tensor:
    return q.float() @ k.float().mT * q.shape[-1] ** -0.5


def attention_cycles_the_heads(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """There are several key heads, and each serves several query heads."""
    head = torch.arange(len(q)) % len(k)
    return attention(q, k[head], v[head])


def attention_shifts_for_the_group(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """There are several key heads, and the group is not a power of two."""
    shift = (len(q) // len(k)).bit_length() - 1
    head = (torch.arange(len(q)) >> shift).clamp(max=len(k) - 1)
    return attention(q, k[head], v[head])


def attention_scales_by_the_padded_size(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """The head size is above 64 and not a multiple of 64."""
    dim = q.shape[-1]
    padding = (0, -dim % 64 if dim > 64 else 0)
    return attention(functional.pad(q, padding), functional.pad(k, padding), v)


def attention_forgets_to_rescale(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """The largest score is not in the first block of 112 keys."""
    grouped = q.reshape(len(k), -1, q.shape[-1])
    top = torch.full((*grouped.shape[:-1], 1), -torch.inf)
    total, weighted = torch.zeros_like(top), torch.zeros(grouped.shape)
    for keys, values in zip(k.split(112, 1), v.split(112, 1), strict=True):
        scores = _scores(grouped, keys)
        old, top = top, torch.maximum(top, scores.amax(-1, keepdim=True))
        p = (scores - top).exp()
        total = total * (old - top).exp() + p.sum(-1, keepdim=True)
        weighted += p @ values.float()
    return (weighted / total).to(q.dtype).reshape(q.shape)


def causal_mask_is_aligned_to_the_end(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """There are more keys than queries."""
    hidden = torch.ones(len(q), len(k), dtype=torch.bool).triu(1 + max(len(k) - len(q), 0))
    return (_scores(q, k).masked_fill(hidden, -torch.inf).softmax(-1) @ v.float()).to(q.dtype)


def causal_mask_is_finite(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """A hidden score exceeds the visible ones by 10,000."""
    mask = torch.full((len(q), len(k)), -10000.0).triu(1)
    return ((_scores(q, k) + mask).softmax(-1) @ v.float()).to(q.dtype)
