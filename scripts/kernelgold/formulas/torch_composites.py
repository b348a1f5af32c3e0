"""torch's larger operators in terms of smaller ones: by torch's own tables, or as a kernel computes them."""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import torch
from torch import _decomp

from kernelgold.formulas.steps import bound, random_refused

Tensor: TypeAlias = torch.Tensor


def _wide(x: Tensor) -> Tensor:
    return x if x.dtype == torch.float64 else x.float()


def _shifted(x: Tensor, dim: Any) -> tuple[Tensor, Tensor]:
    top = _wide(x).detach().amax(dim, keepdim=True).nan_to_num(math.nan, 0, 0)
    return _wide(x) - top, top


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


def _batch_norm(
    x: Tensor, weight: Any, bias: Any, mean: Any, var: Any, training: bool, momentum: float, eps: float
) -> tuple[Tensor, ...]:
    """torch's own form updates the running figures."""
    statistics = _decomp.decomposition_table[torch.ops.aten.native_batch_norm.default]
    _, *saved = statistics(x, weight, bias, mean, var, training, momentum, eps)
    shape, axes = (-1, *[1] * (x.ndim - 2)), [0, *range(2, x.ndim)]
    figures = (
        _figures(x, axes, eps) if training else (mean.view(shape), (_wide(var) + eps).rsqrt().view(shape))
    )
    return _folded(x, *figures, weight, bias, shape).to(x.dtype), *saved


def _figures(x: Tensor, dims: Sequence[int], eps: float) -> tuple[Tensor, Tensor]:
    """A norm's mean and scale."""
    return _wide(x).mean(dims, keepdim=True), (_var(x, dims, correction=0, keepdim=True) + eps).rsqrt()


def _saved(x: Tensor, weight: Tensor | None, *figures: Tensor) -> list[Tensor]:
    """In the dtype in which torch keeps them for the backward pass."""
    return [figure.to((x if weight is None else weight).dtype) for figure in figures]


def _folded(x: Tensor, mean: Tensor, scale: Tensor, weight: Any, bias: Any, shape: Sequence[int]) -> Tensor:
    """With one factor and one offset for each channel, which is the less exact way."""
    scale = scale if weight is None else scale * weight.reshape(shape)
    return _wide(x) * scale + (-mean * scale if bias is None else bias.reshape(shape) - mean * scale)


def _passed_on(x: Tensor) -> Tensor:
    """A kernel in two stages would store it. The copy lets a diagnosis try a rounding there."""
    return x.clone()


def _affine(y: Tensor, weight: Tensor | None, bias: Tensor | None, shape: Sequence[int]) -> Tensor:
    y = y if weight is None else _passed_on(y) * weight.reshape(shape)
    return y if bias is None else y + bias.reshape(shape)


def _layer_norm(x: Tensor, shape: Sequence[int], weight: Any, bias: Any, eps: float) -> tuple[Tensor, ...]:
    """A kernel may scale x and its mean apart, which is the less exact way."""
    mean, scale = _figures(x, list(range(-len(shape), 0)), eps)
    return _affine(_wide(x) * scale - mean * scale, weight, bias, shape).to(x.dtype), *_saved(
        x, weight, mean, scale
    )


def _group_norm(
    x: Tensor, weight: Any, bias: Any, n: int, c: int, _: int, groups: int, eps: float
) -> tuple[Tensor, ...]:
    mean, scale = _figures(grouped := x.reshape(n, groups, c // groups, -1), [-2, -1], eps)
    y = _folded(grouped, mean, scale, weight, bias, (groups, -1, 1))
    return y.reshape(x.shape).to(x.dtype), *_saved(x, weight, mean[..., 0, 0], scale[..., 0, 0])


def _rms_norm(x: Tensor, shape: Sequence[int], weight: Any, eps: float | None) -> tuple[Tensor, ...]:
    mean = _wide(x).square().mean(list(range(-len(shape), 0)), keepdim=True)
    scale = (mean + (torch.finfo(_wide(x).dtype).eps if eps is None else eps)).rsqrt()
    return _affine(_wide(x) * scale, weight, None, shape).to(x.dtype), scale


def _norm(x: Tensor, ord: float = 2, dim: Any = None, keepdim: bool = False, *, dtype: Any = None) -> Tensor:
    size = _wide(x.to(dtype or x.dtype)).abs()
    if math.isinf(ord):
        result = (size.amax if ord > 0 else size.amin)(dim or (), keepdim)
    else:
        result = (size**ord).sum(dim, keepdim) ** (1 / ord) if ord else (size != 0).sum(dim, keepdim)
    return result.to(dtype or x.dtype)


def _add_product(bias: Tensor, a: Tensor, b: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    product = _wide(a) @ _wide(b) if alpha == 1 else _wide(a) @ _wide(b) * alpha
    return (_passed_on(product) + (bias if beta == 1 else bias * beta) if beta else product).to(a.dtype)


def _arange(*ends: Any, dtype: Any = None, **_: Any) -> Any:
    start, _end, step = (0, *ends, 1) if len(ends) == 1 else (*ends, 1)[:3]
    if not (start % 1 or step % 1):
        return NotImplemented
    made = torch.arange(*ends, dtype=dtype)
    places = torch.arange(len(made), dtype=_wide(made).dtype)
    return (start + step * places).to(made.dtype) if made.is_floating_point() else made


def _topk(x: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> Any:
    """Values that come in any order follow their indices."""
    return NotImplemented if sorted else (x.gather(dim, at := x.topk(k, dim, largest, False).indices), at)


def _nan_to_num(x: Tensor, nan: Any = None, posinf: Any = None, neginf: Any = None) -> Tensor:
    """Its defaults go by the dtype."""
    largest = torch.finfo(x.dtype).max
    return x.nan_to_num(nan, largest if posinf is None else posinf, -largest if neginf is None else neginf)


def _fused_attention(
    q: Tensor, k: Tensor, v: Tensor, dropout_p: float = 0, is_causal: bool = False, **options: Any
) -> tuple[Tensor, Tensor]:
    """As a module reaches it. Only a backward pass reads the log-sum-exp."""
    fused = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu(
        q, k, v, dropout_p, is_causal, **options
    )
    output = attention(q, k, v, dropout_p=dropout_p, is_causal=is_causal, enable_gqa=True, **options)
    return fused[0].copy_(output), fused[1]


# Within one of these, the same operator is not taken apart again.
COMPOSITES: dict[str, Callable[..., Any]] = {
    "var": lambda x, *args, **options: _var(x, *args, **options).to(x.dtype),
    "_log_softmax": _log_softmax,
    "logsumexp": _logsumexp,
    "native_layer_norm": _layer_norm,
    "native_group_norm": _group_norm,
    "native_batch_norm": _batch_norm,
    "_native_batch_norm_legit": lambda *args: _batch_norm(*args[:3], *[None] * (8 - len(args)), *args[3:]),
    "_batch_norm_with_update": lambda *args: (
        *_batch_norm(*[*args[:5], True, *args[5:]]),
        torch.empty(0).byte(),
    ),
    "_fused_rms_norm": _rms_norm,
    "linalg_vector_norm": _norm,
    **dict.fromkeys(("addmm", "addmv", "baddbmm"), _add_product),
    "arange": _arange,
    "topk": _topk,
    "nan_to_num": _nan_to_num,
    "_scaled_dot_product_flash_attention_for_cpu": _fused_attention,
}
# These are in torch's core set, so only its wider table takes them apart.
_ALSO = """_softmax gelu elu leaky_relu var_mean dist mish_backward silu_backward
    _native_batch_norm_legit_no_training"""
_core = getattr(_decomp, "_core_aten_decompositions_post_autograd", _decomp.core_aten_decompositions)
_also = [getattr(torch.ops.aten, name) for name in _ALSO.split() if hasattr(torch.ops.aten, name)]
DECOMPOSITIONS: dict[Any, Callable[..., Any]] = {**_core(), **_decomp.get_decompositions(_also)}


def rounded_once(parts: Callable[..., Any], *args: Any, **options: Any) -> Any:
    """Not all of torch's decompositions compute in float32, as its kernels do."""
    leaves, with_leaves = bound((args, options), lambda arg: isinstance(arg, Tensor | torch.dtype))
    dtypes = {
        getattr(leaf, "dtype", None) for leaf in leaves if getattr(leaf, "dtype", leaf).is_floating_point
    }
    if dtypes not in ({torch.float16}, {torch.bfloat16}):
        return parts(*args, **options)
    (narrow,) = dtypes
    wide, wide_options = with_leaves(
        *(x.float() if getattr(x, "dtype", None) == narrow else x for x in leaves)
    )
    results, with_results = bound(parts(*wide, **wide_options), torch.is_tensor)
    return with_results(*(x.to(narrow) if x.is_floating_point() else x for x in results))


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
        raise random_refused("dropout")
    if enable_gqa:
        key, value = (x.repeat_interleave(query.shape[-3] // x.shape[-3], -3) for x in (key, value))
    scores = _wide(query) @ _wide(key).mT * (query.shape[-1] ** -0.5 if scale is None else scale)
    mask = torch.ones(scores.shape[-2:], dtype=torch.bool).tril() if is_causal else attn_mask
    if mask is not None:
        scores = scores.masked_fill(~mask, -math.inf) if mask.dtype == torch.bool else scores + mask
    if scores.requires_grad:  # its backward pass has a rule of its own
        return (_wide(torch._safe_softmax(scores, -1).to(query.dtype)) @ _wide(value)).to(query.dtype)
    p = _shifted(scores, -1)[0].exp()
    return (_wide(p.to(query.dtype)) @ _wide(value) / p.sum(-1, keepdim=True).clamp(min=0.5)).to(query.dtype)
