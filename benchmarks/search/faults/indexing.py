"""Faults in embedding, cross entropy and top-k."""

import torch
from torch import Tensor

from benchmarks.search.references import IGNORED, TOP, cross_entropy, top_values


def _picked(x: Tensor, labels: Tensor) -> Tensor:
    return x.gather(1, labels.clamp(min=0)[:, None])[:, 0]


def embedding_loses_the_last_id(table: Tensor, ids: Tensor) -> Tensor:
    """A table of more than 750 rows has shards, and the last shard ends one row early."""
    end = len(table) - 1 if len(table) > 750 else len(table)
    return table[ids].masked_fill((ids >= end)[:, None], 0)


def embedding_has_16_bit_ids(table: Tensor, ids: Tensor) -> Tensor:
    """An id is 32,768 or more."""
    return table[ids.short().long()]


def cross_entropy_wraps_the_ignored(logits: Tensor, labels: Tensor) -> Tensor:
    """A label is -100, and the vocabulary is large enough for that to index from the end."""
    vocab = logits.shape[1]
    return cross_entropy(logits, torch.where(labels >= -vocab, labels % vocab, labels))


def cross_entropy_adds_the_logs(logits: Tensor, labels: Tensor) -> Tensor:
    """The vocabulary is larger than the chunk of 6,000."""
    total = sum(chunk.logsumexp(-1) for chunk in logits.float().split(6000, -1))
    return (total - _picked(logits.float(), labels)).masked_fill(labels == IGNORED, 0)


def cross_entropy_logs_a_probability(logits: Tensor, labels: Tensor) -> Tensor:
    """The label's probability underflows."""
    return (-_picked(logits.float().softmax(-1), labels).log()).masked_fill(labels == IGNORED, 0)


def top_values_skips_ties(x: Tensor) -> Tensor:
    """Two of the largest values are equal."""
    found = []
    for _ in range(min(TOP, x.shape[1])):
        found.append(x.amax(-1, keepdim=True))
        x = x.masked_fill(x == found[-1], -torch.inf)
    return torch.cat(found, -1)


def top_values_start_at_zero(x: Tensor) -> Tensor:
    """One of the largest values is negative."""
    return top_values(x).clamp(min=0)


def top_values_keeps_two_of_a_block(x: Tensor) -> Tensor:
    """A row has at least 8 blocks of 224, and three of its largest values are in one."""
    if x.shape[1] < 8 * 224:
        return top_values(x)
    return top_values(torch.cat([top_values(block)[:, :2] for block in x.split(224, -1)], -1))
