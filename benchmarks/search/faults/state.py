"""Kernels whose result depends on earlier calls."""

from typing import Any

import torch
from torch import Tensor

from benchmarks.search.references import add, matmul, rms_norm

_grids: dict[Any, int] = {}
_depths: dict[Any, int] = {}
_packed: dict[Any, Tensor] = {}
_tuned: set[Any] = set()


def add_keeps_its_first_grid(a: Tensor, b: Tensor) -> Tensor:
    """An earlier call in this dtype needed fewer blocks of 384."""
    blocks = _grids.setdefault(a.dtype, -(-a.numel() // 384))
    sums = add(a, b).flatten()
    sums[blocks * 384 :] = 0
    return sums.view(a.shape)


def matmul_plans_without_k(a: Tensor, b: Tensor) -> Tensor:
    """An earlier call had the same m and n, and a smaller k."""
    depth = _depths.setdefault((len(a), b.shape[1]), len(b))
    return matmul(a[:, :depth], b[:depth])


def rms_norm_keeps_a_packed_weight(x: Tensor, weight: Tensor) -> Tensor:
    """An earlier call had another weight of the same size, of 896 or more."""
    if len(weight) >= 896:
        weight = _packed.setdefault((len(weight), weight.dtype), weight.clone())
    return rms_norm(x, weight)


def matmul_tunes_into_the_output(a: Tensor, b: Tensor, out: Tensor) -> None:
    """It is the first call for a shape with k above 448. Each candidate adds to the output."""
    key = (a.shape, b.shape, a.dtype)
    candidates = 2 if len(b) > 448 and key not in _tuned else 0
    _tuned.add(key)
    torch.zero_(out)
    for _ in range(candidates + 1):
        out += matmul(a, b)
