"""The gated delta rule. The reference goes token by token in float32, and the kernel in chunks.

The kernel rounds where the reference has no such step, so its config says `intermediates: bfloat16`.
"""

import torch
from torch import Tensor

import kernelgold as kg

CHUNK = 16


def unit(x: Tensor) -> Tensor:
    return x.float() * (x.float().square().sum(-1, keepdim=True) + 1e-6).rsqrt()


def gated_delta(q: Tensor, k: Tensor, v: Tensor, g: Tensor, beta: Tensor) -> tuple[Tensor, Tensor]:
    q, k = unit(q) * q.shape[-1] ** -0.5, unit(k)
    state, o = torch.zeros(*k.shape[:2], k.shape[-1], v.shape[-1]), []
    for t in range(q.shape[2]):
        state = state * g[:, :, t, None, None].exp()
        error = v[:, :, t].float() - torch.einsum("bhk,bhkv->bhv", k[:, :, t], state)
        state = state + torch.einsum("bhk,bhv->bhkv", k[:, :, t], error * beta[:, :, t, None])
        o.append(torch.einsum("bhk,bhkv->bhv", q[:, :, t], state))
    return torch.stack(o, 2).to(v.dtype), state


FAMILY = kg.family_of(
    gated_delta,
    inputs={
        **dict.fromkeys("qkv", "batch heads tokens size"),
        "g": "batch heads tokens: float32 in [-0.2, 0]",
        "beta": "batch heads tokens in [0.1, 1]",
    },
    outputs={"o": "batch heads tokens size", "state": "batch heads size size: float32"},
    arrays="torch",
)


def kernel(q: Tensor, k: Tensor, v: Tensor, g: Tensor, beta: Tensor) -> tuple[Tensor, Tensor]:
    """The WY form of Yang, Kautz and Hatamizadeh, "Gated Delta Networks"."""
    dtype = v.dtype

    def stored(x: Tensor) -> Tensor:
        return x.to(dtype).float()

    def dot(a: Tensor, b: Tensor) -> Tensor:
        return stored(a) @ stored(b)

    state, o = torch.zeros(*k.shape[:2], k.shape[-1], v.shape[-1]), []
    whole = stored(unit(q)), stored(unit(k)), v.float(), g[..., None], beta.float()[..., None]
    for q, k, v, g, beta in zip(*(x.split(CHUNK, dim=2) for x in whole), strict=True):
        g = g.cumsum(2)
        decay, last = (g - g.mT).exp().tril(), g[:, :, -1:]
        system = (beta * dot(k, k.mT) * decay).tril(-1)
        inverse = torch.linalg.inv(torch.eye(k.shape[2]) + system)
        new = stored(dot(inverse, beta * v)) - dot(dot(inverse, beta * g.exp() * k), state)
        o.append((dot(q, state) * g.exp() + dot(dot(q, k.mT) * decay, new)) * q.shape[-1] ** -0.5)
        state = state * last.exp() + dot(k.mT, new * (last - g).exp())
    return torch.cat(o, 2).to(dtype), state
