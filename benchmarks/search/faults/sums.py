import torch
from torch import Tensor
from torch.nn import functional

from benchmarks.search.references import cumsum, row_sum


def row_sum_has_an_empty_tail(x: Tensor) -> Tensor:
    """The width is a multiple of the block of 192."""
    blocks, tail = -(-x.shape[1] // 192), x.shape[1] % 192
    return row_sum(x[:, : (blocks - 1) * 192 + tail])


def row_sum_counts_in_16_bits(x: Tensor) -> Tensor:
    """The width is 65,536 or more."""
    return row_sum(x[:, : x.shape[1] & 0xFFFF])


def row_sum_overlaps_the_last_core(x: Tensor) -> Tensor:
    """The last of up to 48 cores has fewer rows, so it moves back and adds some twice."""
    share, total = -(-len(x) // 48), torch.zeros(len(x))
    for start in range(0, len(x), share):
        first = min(start, len(x) - share)
        total[first : first + share] += x[first : first + share].float().sum(-1)
    return total.to(x.dtype)


def row_sum_carries_in_the_dtype(x: Tensor) -> Tensor:
    """A row of a 16-bit dtype has many blocks of 128."""
    total = x.new_zeros(len(x))
    for block in x.split(128, -1):
        total += row_sum(block)
    return total


def row_sum_starts_from_the_first(x: Tensor) -> Tensor:
    """The width is 0."""
    return (x[:, 0].float() + x[:, 1:].float().sum(-1)).to(x.dtype)


def cumsum_carries_one_block(x: Tensor) -> Tensor:
    """A row has more than two blocks of 160."""
    blocks = functional.pad(x.float(), (0, -x.shape[1] % 160)).unflatten(1, (-1, 160)).cumsum(-1)
    carried = functional.pad(blocks[:, :-1, -1], (1, 0))
    return (blocks + carried[..., None]).flatten(1)[:, : x.shape[1]].to(x.dtype).contiguous()


def cumsum_dispatches_too_wide(x: Tensor) -> Tensor:
    """The width is 1,001 to 1,024: the short path is chosen, and it holds 1,000."""
    if x.shape[1] > 1024:
        return cumsum(x)
    return torch.cat([cumsum(part) for part in x.split(1000, -1)], -1)
