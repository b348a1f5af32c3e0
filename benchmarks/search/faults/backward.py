"""Kernels with a right forward pass and a faulty backward pass."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from benchmarks.search.references import EPS, embedding, rms_norm, softmax, swiglu


class _WithBackward(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(
        ctx: Any, forward: Callable[..., Tensor], backward: Callable[..., Any], *inputs: Tensor
    ) -> Tensor:
        ctx.gradients = backward
        ctx.save_for_backward(*inputs)
        return forward(*inputs)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        wide = [x.float() if x.is_floating_point() else x for x in ctx.saved_tensors]
        # Autograd casts each gradient to its input's dtype.
        return None, None, *ctx.gradients(grad.float(), *wide)


def softmax_backward_sums_one_block(x: Tensor) -> Tensor:
    """A row is longer than the block of 768."""

    def backward(grad: Tensor, x: Tensor) -> tuple[Tensor]:
        p = x.softmax(-1)
        return (p * (grad - (grad * p)[:, :768].sum(-1, keepdim=True)),)

    return _WithBackward.apply(softmax, backward, x)


def rms_norm_backward_has_few_partials(x: Tensor, weight: Tensor) -> Tensor:
    """There are more rows than the 132 partial sums of the weight's gradient."""

    def backward(grad: Tensor, x: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
        scale = torch.rsqrt(x.square().mean(-1, keepdim=True) + EPS)
        unit, weighted = x * scale, grad * weight
        return scale * (weighted - unit * (weighted * unit).mean(-1, keepdim=True)), (grad * unit)[-132:].sum(
            0
        )

    return _WithBackward.apply(rms_norm, backward, x, weight)


def swiglu_backward_divides_by_the_gate(gate: Tensor, up: Tensor) -> Tensor:
    """A gate is zero."""

    def backward(grad: Tensor, gate: Tensor, up: Tensor) -> tuple[Tensor, Tensor]:
        silu = gate * gate.sigmoid()
        sigmoid = silu / gate
        return grad * up * (sigmoid + silu * (1 - sigmoid)), grad * silu

    return _WithBackward.apply(swiglu, backward, gate, up)


def embedding_backward_overwrites(table: Tensor, ids: Tensor) -> Tensor:
    """An id occurs in more than one block of 56 rows."""

    def backward(grad: Tensor, table: Tensor, ids: Tensor) -> tuple[Tensor, None]:
        block = torch.arange(len(ids)) // 56
        last = ids.new_zeros(len(table)).scatter_reduce(0, ids, block, "amax")
        is_kept = block == last[ids]
        return torch.zeros_like(table).index_add(0, ids[is_kept], grad[is_kept]), None

    return _WithBackward.apply(embedding, backward, table, ids)
