"""torch's larger operators, as a kernel computes them: in float32, and rounded once at the end."""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import torch

from kernelgold.formulas.steps import unmodelled

Tensor: TypeAlias = torch.Tensor


def _wide(x: Tensor) -> Tensor:
    return x if x.dtype == torch.float64 else x.float()


def _shifted(x: Tensor, dim: Any) -> tuple[Tensor, Tensor]:
    top = _wide(x).amax(dim, keepdim=True)
    return _wide(x) - (top := top.masked_fill(top.isinf(), 0)), top


def _softmax(x: Tensor, dim: int, half_to_float: bool) -> Tensor:
    p = _shifted(x, dim)[0].exp()
    return (p / p.sum(dim, keepdim=True)).to(torch.float32 if half_to_float else x.dtype)


def _log_softmax(x: Tensor, dim: int, half_to_float: bool) -> Tensor:
    """A kernel may add the maximum to the logarithm first."""
    return (_wide(x) - _logsumexp(_wide(x), [dim], True)).to(torch.float32 if half_to_float else x.dtype)


def _logsumexp(x: Tensor, dim: Sequence[int], keepdim: bool = False) -> Tensor:
    shifted, top = _shifted(x, dim)
    result = (shifted.exp().sum(dim, keepdim=True).log() + top).to(x.dtype)
    return result if keepdim else result.squeeze(tuple(dim))


def _var(x: Tensor, dim: Any = None, *, correction: Any = None, keepdim: bool = False) -> Tensor:
    squares = (_wide(x) - _wide(x).mean(dim, keepdim=True)).square().sum(dim, keepdim=keepdim)
    return squares / max(0, x.numel() // squares.numel() - (1 if correction is None else correction))


def _normalised(x: Tensor, dims: Sequence[int], eps: float) -> tuple[Tensor, Tensor, Tensor]:
    """A kernel may scale x and its mean apart, which is the less exact way."""
    mean = _wide(x).mean(dims, keepdim=True)
    scale = (_var(x, dims, correction=0, keepdim=True) + eps).rsqrt()
    return _wide(x) * scale - mean * scale, mean, scale


def _passed_on(x: Tensor) -> Tensor:
    """A kernel in two stages would store it. The copy lets a diagnosis try a rounding there."""
    return x.clone()


def _affine(y: Tensor, weight: Tensor | None, bias: Tensor | None, shape: Sequence[int]) -> Tensor:
    y = y if weight is None else _passed_on(y) * weight.reshape(shape)
    return y if bias is None else y + bias.reshape(shape)


def _layer_norm(x: Tensor, shape: Sequence[int], weight: Any, bias: Any, eps: float) -> tuple[Tensor, ...]:
    y, mean, scale = _normalised(x, list(range(-len(shape), 0)), eps)
    return _affine(y, weight, bias, shape).to(x.dtype), mean, scale


def _group_norm(
    x: Tensor, weight: Any, bias: Any, n: int, c: int, _: int, groups: int, eps: float
) -> tuple[Tensor, ...]:
    y, mean, scale = _normalised(x.reshape(n, groups, -1), [-1], eps)
    y = _affine(y.reshape(n, c, -1), weight, bias, (c, 1))
    return y.reshape(x.shape).to(x.dtype), mean[..., 0], scale[..., 0]


def _rms_norm(x: Tensor, shape: Sequence[int], weight: Any, eps: float | None) -> tuple[Tensor, ...]:
    mean = _wide(x).square().mean(list(range(-len(shape), 0)), keepdim=True)
    scale = (mean + (torch.finfo(_wide(x).dtype).eps if eps is None else eps)).rsqrt()
    return _affine(_wide(x) * scale, weight, None, shape).to(x.dtype), scale


def _gelu(x: Tensor, *, approximate: str = "none") -> Tensor:
    if approximate == "tanh":
        return 0.5 * x * (1 + (math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)).tanh())
    return 0.5 * x * (1 + (x * math.sqrt(0.5)).erf())


def _norm(x: Tensor, ord: float = 2, dim: Any = None, keepdim: bool = False, *, dtype: Any = None) -> Tensor:
    size = _wide(x.to(dtype or x.dtype)).abs()
    if math.isinf(ord):
        result = (size.amax if ord > 0 else size.amin)(dim or (), keepdim)
    else:
        result = (size**ord).sum(dim, keepdim) ** (1 / ord) if ord else (size != 0).sum(dim, keepdim)
    return result.to(dtype or x.dtype)


def _add_product(bias: Tensor, a: Tensor, b: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    product = a @ _wide(b) if alpha == 1 else a @ _wide(b) * alpha
    return _passed_on(product) + (bias if beta == 1 else bias * beta) if beta else product


def _rounded_once(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def call(*args: Any, **options: Any) -> Tensor:
        wide = (_wide(arg) if torch.is_tensor(arg) else arg for arg in args)
        return function(*wide, **options).to(args[0].dtype)

    return call


_ONCE: dict[str, Callable[..., Tensor]] = {
    "var": _var,
    "std": lambda *args, **options: _var(*args, **options).sqrt(),
    "gelu": _gelu,
    "silu": lambda x: x * x.sigmoid(),
    "softplus": lambda x, beta=1, threshold=20: torch.where(
        x * beta > threshold, x, (x * beta).exp().log1p() / beta
    ),
    "leaky_relu": lambda x, slope=0.01: x.relu() + x.clamp(max=0) * slope,
    "glu": lambda x, dim=-1: x.chunk(2, dim)[0] * x.chunk(2, dim)[1].sigmoid(),
    "addcmul": lambda x, a, b, *, value=1: x + value * a * b,
    "addcdiv": lambda x, a, b, *, value=1: x + value * a / b,
    "lerp": lambda a, b, weight: a + weight * (b - a),
    **dict.fromkeys(("addmm", "addmv", "baddbmm"), _add_product),
}
COMPOSITES: dict[str, Callable[..., Any]] = {
    **{name: _rounded_once(function) for name, function in _ONCE.items()},
    "_softmax": _softmax,
    "_log_softmax": _log_softmax,
    "logsumexp": _logsumexp,
    "native_layer_norm": _layer_norm,
    "native_group_norm": _group_norm,
    "_fused_rms_norm": _rms_norm,
    "linalg_vector_norm": _norm,
}


def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """scaled_dot_product_attention. p is rounded to the inputs' dtype, as every fused kernel does."""
    if dropout_p:
        raise unmodelled("dropout")
    if enable_gqa:
        key, value = (x.repeat_interleave(query.shape[-3] // x.shape[-3], -3) for x in (key, value))
    scores = _wide(query) @ _wide(key).mT * (query.shape[-1] ** -0.5 if scale is None else scale)
    mask = torch.ones(scores.shape[-2:], dtype=torch.bool).tril() if is_causal else attn_mask
    if mask is not None:
        scores = scores.masked_fill(~mask, -math.inf) if mask.dtype == torch.bool else scores + mask
    p = _shifted(scores, -1)[0].exp()
    return (_wide(p.to(query.dtype)) @ _wide(value) / p.sum(-1, keepdim=True).clamp(min=0.5)).to(query.dtype)
