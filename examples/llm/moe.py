"""A mixture-of-experts layer with its router. Where two experts nearly tie, a kernel may choose either."""

import torch
from torch import Tensor
from torch.nn import functional

import kernelgold as kg


def moe(x: Tensor, router: Tensor, gate_up: Tensor, down: Tensor, topk: int = 2) -> Tensor:
    weights, chosen = (x @ router.T).float().softmax(-1).topk(topk)
    weights = weights / weights.sum(-1, keepdim=True)
    y = torch.zeros_like(x)
    for expert in chosen.unique().tolist():
        token, slot = torch.where(chosen == expert)
        gate, up = (x[token] @ gate_up[expert].T).chunk(2, -1)
        result = (functional.silu(gate) * up) @ down[expert].T
        y.index_add_(0, token, (result * weights[token, slot, None]).to(x.dtype))
    return y


FAMILY = kg.family_of(
    moe,
    inputs={
        "x": "tokens hidden",
        "router": "experts hidden in [-0.2, 0.2]",
        "gate_up": "experts 2*inner hidden in [-0.2, 0.2]",
        "down": "experts hidden inner in [-0.2, 0.2]",
    },
    outputs={"y": "tokens hidden"},
    arrays="torch",
    constraints=lambda case: ["topk must be at most experts"] if case.topk > case.experts else [],
)


def route(x: Tensor, router: Tensor, topk: int) -> tuple[Tensor, Tensor]:
    logits, chosen = (x.float() @ router.float().T).topk(topk)
    return logits.softmax(-1), chosen


def run_experts(x: Tensor, gate_up: Tensor, down: Tensor, weights: Tensor, chosen: Tensor) -> Tensor:
    """Sort the tokens by expert, do two grouped matmuls, and combine."""
    order = chosen.flatten().argsort()
    groups = order.split(chosen.flatten().bincount(minlength=len(down)).tolist())
    results = x.new_zeros(len(order), x.shape[1])
    for expert, places in enumerate(groups):
        gate, up = (x[places // chosen.shape[1]].float() @ gate_up[expert].float().T).chunk(2, -1)
        inner = (gate * gate.sigmoid() * up).to(x.dtype)
        results[places] = (inner.float() @ down[expert].float().T).to(x.dtype)
    return (results.unflatten(0, chosen.shape) * weights[..., None]).sum(1).to(x.dtype)


def kernel(x: Tensor, router: Tensor, gate_up: Tensor, down: Tensor, topk: int) -> Tensor:
    return run_experts(x, gate_up, down, *route(x, router, topk))
