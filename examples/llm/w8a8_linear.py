"""A linear layer with int8 weights, whose input is quantised to int8 with a scale for each token."""

import torch
from torch import Tensor

import kernelgold as kg

TILE = 64


def w8a8_linear(x: Tensor, weight: Tensor, weight_scale: Tensor, bias: Tensor) -> Tensor:
    scale = x.float().abs().amax(-1, keepdim=True).clamp(min=1e-10) / 127
    q = (x.float() / scale).round().clamp(-128, 127).to(torch.int8)
    return (q.float() @ weight.float().T * scale * weight_scale + bias).to(x.dtype)


FAMILY = kg.family_of(
    w8a8_linear,
    inputs={
        "x": "tokens k",
        "weight": "n k: int8",
        "weight_scale": "n: float32 in [0.0005, 0.002]",
        "bias": "n",
    },
    outputs={"y": "tokens n"},
    arrays="torch",
)


def kernel(x: Tensor, weight: Tensor, weight_scale: Tensor, bias: Tensor) -> Tensor:
    scale = x.abs().amax(1, keepdim=True).float().clamp(min=1e-10) / 127
    sums = torch.zeros(len(x), len(weight), dtype=torch.int32)
    for tile, weights in zip(x.split(TILE, dim=1), weight.split(TILE, dim=1), strict=True):
        sums += (tile.float() / scale).round().int() @ weights.int().T
    return (sums * (scale * weight_scale) + bias).to(x.dtype)
