"""Operators whose references are plain torch functions, with torch's own operators as their kernels."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

import kernelgold as kg

Tensor = Any  # torch is imported only where a case is judged


def softmax(x: Tensor) -> Tensor:
    p = (x.float() - x.float().amax(-1, keepdim=True)).exp()
    return (p / p.sum(-1, keepdim=True)).to(x.dtype)


def layer_norm(x: Tensor, weight: Tensor, bias: Tensor, eps: float = 1e-5) -> Tensor:
    centred = x.float() - x.float().mean(-1, keepdim=True)
    return (centred * (centred.square().mean(-1, keepdim=True) + eps).rsqrt() * weight + bias).to(x.dtype)


def rms_norm(x: Tensor, weight: Tensor, eps: float = 1e-6) -> Tensor:
    return (x.float() * (x.float().square().mean(-1, keepdim=True) + eps).rsqrt() * weight).to(x.dtype)


def gelu(x: Tensor) -> Tensor:
    return (0.5 * x.float() * (1 + (x.float() / 2**0.5).erf())).to(x.dtype)


def silu(x: Tensor) -> Tensor:
    return (x.float() / (1 + (-x.float()).exp())).to(x.dtype)


def cumsum(x: Tensor) -> Tensor:
    return x.float().cumsum(-1).to(x.dtype)


def rope(x: Tensor, angles: Tensor) -> Tensor:
    y, (a, b) = x.clone(), x.float().chunk(2, -1)
    half, cos, sin = a.shape[-1], angles.cos()[:, None], angles.sin()[:, None]
    y[..., :half], y[..., half:] = a * cos - b * sin, b * cos + a * sin
    return y


def matmul(a: Tensor, b: Tensor) -> Tensor:
    return a @ b


def _by_torch(name: str, inputs: list[Tensor], eps: float) -> Tensor:
    import torch
    from torch.nn import functional

    x, *others = inputs
    if name == "rope":
        turned = torch.complex(*x.float().chunk(2, -1)) * torch.polar(torch.ones(()), others[0])[:, None]
        return torch.cat([turned.real, turned.imag], -1).to(x.dtype)
    if name.endswith("norm"):
        return getattr(functional, name)(x, x.shape[-1:], *others, eps=eps)
    if name in ("softmax", "cumsum"):
        return getattr(torch, name)(x, -1)
    return torch.matmul(x, *others) if name == "matmul" else getattr(functional, name)(x)


def _catalogue(name: str, case: kg.Case, golden: kg.Folder, rounding: Mapping[str, str]) -> kg.Catalogue:
    import torch

    def run(is_wide: bool, eps_times: float = 1) -> dict[str, kg.Array]:
        inputs = [torch.from_numpy(file[:].astype(np.float32)) for file in golden.values()]
        if not is_wide:
            inputs = [
                x.to(getattr(torch, file.dtype.name)) for x, file in zip(inputs, golden.values(), strict=True)
            ]
        return {"y.bin": _by_torch(name, inputs, case.values.get("eps", 0) * eps_times).double().numpy()}  # type: ignore[operator]

    right = {f"torch's {name} in float32": partial(run, True), f"torch's {name}": partial(run, False)}
    return kg.Catalogue(
        right, {"ε is ten times too large": partial(run, True, 10)} if "eps" in case.values else {}
    )


def _family(function: Callable[..., Any], output: str = "rows width", **inputs: str) -> kg.Family:
    name = function.__name__
    return kg.family_of(
        function,
        inputs,
        {"y": output},
        arrays="torch",
        name=f"plain_{name}",
        catalogue=partial(_catalogue, name),
    )


FAMILIES = [
    *(_family(function, x="rows width") for function in (softmax, gelu, silu, cumsum)),
    _family(layer_norm, x="rows width", weight="width", bias="width"),
    _family(rms_norm, x="rows width", weight="width"),
    _family(rope, "tokens heads 2*half", x="tokens heads 2*half", angles="tokens half: float32"),
    _family(matmul, "m n", a="m k", b="k n"),
]
