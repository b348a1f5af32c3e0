"""An fp8 matmul with a scale for each 1×128 block of the input and each 128×128 block of the weight."""

import torch
from torch import Tensor

import kernelgold as kg

BLOCK, FP8, LARGEST = 128, torch.float8_e4m3fn, 448


def fp8_matmul(x: Tensor, weight: Tensor, weight_scale: Tensor) -> Tensor:
    blocks = x.float().unflatten(-1, (-1, BLOCK))
    scale = blocks.abs().amax(-1, keepdim=True).clamp(min=1e-10) / LARGEST
    a = ((blocks / scale).to(FP8).float() * scale).flatten(-2)
    b = weight.float() * weight_scale.repeat_interleave(BLOCK, 0).repeat_interleave(BLOCK, 1)
    return (a @ b.T).to(x.dtype)


FAMILY = kg.family_of(
    fp8_matmul,
    inputs={
        "x": "tokens 128*k_blocks",
        "weight": "128*n_blocks 128*k_blocks: float8_e4m3fn",
        "weight_scale": "n_blocks k_blocks: float32 in [0.01, 0.1]",
    },
    outputs={"y": "tokens 128*n_blocks"},
    arrays="torch",
)


def kernel(x: Tensor, weight: Tensor, weight_scale: Tensor) -> Tensor:
    """It multiplies the fp8 numbers, and scales each block's sums."""
    y = torch.zeros(len(x), len(weight))
    for tile, weights, scales in zip(x.split(BLOCK, 1), weight.split(BLOCK, 1), weight_scale.T, strict=True):
        scale = tile.abs().amax(1, keepdim=True).float().clamp(min=1e-10) / LARGEST
        sums = (tile.float() / scale).to(FP8).float() @ weights.float().T
        y += sums * (scale * scales.repeat_interleave(BLOCK))
    return y.to(x.dtype)
