"""The examples' kernels, each with one wrong index."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from torch import Tensor


def _misread(x: Tensor, *index: int) -> Tensor:
    """With that entry read from the one before it."""
    changed = x.clone()
    changed[index] = x[(*index[:-1], index[-1] - 1)]
    return changed


def wrong_key(example: SimpleNamespace, q: Tensor, k: Tensor, v: Tensor, grad_o: Tensor) -> Any:
    o, lse = example.forward(q, k, v)
    return o, *example.backward(q, _misread(k, 0, 0, example.TILE), v, o, lse, grad_o)


def wrong_label(example: SimpleNamespace, logits: Tensor, labels: Tensor, grad_loss: Tensor) -> Any:
    changed = labels.clone()
    changed[labels.argmax()] -= 1
    return example.kernel(logits, changed, grad_loss)


def wrong_channel(
    example: SimpleNamespace, x: Tensor, weight: Tensor, weight_scale: Tensor, bias: Tensor
) -> Any:
    return example.kernel(x, weight, _misread(weight_scale, -1), bias)


def wrong_block(example: SimpleNamespace, x: Tensor, weight: Tensor, weight_scale: Tensor) -> Any:
    return example.kernel(x, weight, _misread(weight_scale, -1, -1))


def wrong_expert(
    example: SimpleNamespace, x: Tensor, router: Tensor, gate_up: Tensor, down: Tensor, topk: int
) -> Any:
    """The runner-up, for the token whose choice is of median clarity."""
    weights, chosen = example.route(x, router, topk)
    more_weights, more = example.route(x, router, topk + 1)
    token = (more_weights[:, -2] / more_weights[:, -1]).median(0).indices
    chosen[token, -1] = more[token, -1]
    return example.run_experts(x, gate_up, down, weights, chosen)


def wrong_token(example: SimpleNamespace, q: Tensor, k: Tensor, v: Tensor, g: Tensor, beta: Tensor) -> Any:
    return example.kernel(q, k, _misread(v, 0, 0, example.CHUNK), g, beta)


WRONG_INDICES: dict[str, dict[str, Callable[..., Any]]] = {
    "attention_backward": {"one wrong key, in the backward pass": wrong_key},
    "cross_entropy": {"one wrong label": wrong_label},
    "w8a8_linear": {"one wrong channel's scale": wrong_channel},
    "fp8_matmul": {"one wrong block's scale": wrong_block},
    "moe": {"one wrong expert, for one token": wrong_expert},
    "gated_delta": {"one wrong token's value": wrong_token},
}
