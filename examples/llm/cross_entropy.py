"""Fused cross entropy: the mean loss over the rows that have a label, and the gradient of the logits."""

import torch
from torch import Tensor
from torch.nn import functional

import kernelgold as kg

IGNORED, TILE = -100, 256


def cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    return functional.cross_entropy(logits.float(), labels, ignore_index=IGNORED)


FAMILY = kg.family_of(
    cross_entropy,
    inputs={"logits": "rows vocab", "labels": "rows: int64 in [0, vocab) or -100"},
    outputs={"loss": "1: float32"},
    gradients=["logits"],
    arrays="torch",
    rounding={"output": "float32"},
)


def kernel(logits: Tensor, labels: Tensor, grad_loss: Tensor) -> tuple[Tensor, Tensor]:
    """One pass for a running maximum and sum, and one for the gradient."""
    top, total = torch.full((len(logits), 1), -torch.inf), torch.zeros(len(logits), 1)
    for tile in logits.float().split(TILE, dim=1):
        before, top = top, torch.maximum(top, tile.amax(1, keepdim=True))
        total = total * (before - top).exp() + (tile - top).exp().sum(1, keepdim=True)

    is_label = torch.arange(logits.shape[1]) == labels[:, None]
    counts = (labels != IGNORED)[:, None]
    losses = top + total.log() - logits.float().where(is_label, 0).sum(1, keepdim=True)
    gradient = ((logits.float() - top).exp() / total - is_label.float()) * (grad_loss / counts.sum())
    return losses[counts].sum() / counts.sum(), gradient.where(counts, 0).to(logits.dtype)
