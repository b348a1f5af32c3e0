import torch
from torch import Tensor
from torch.nn import functional

from benchmarks.search.references import softmax


def softmax_pads_with_zeros(x: Tensor) -> Tensor:
    """The width is not a power of two."""
    width = x.shape[1]
    block = 1 << (width - 1).bit_length()
    return softmax(functional.pad(x, (0, block - width)))[:, :width].contiguous()


def softmax_normalises_each_buffer(x: Tensor) -> Tensor:
    """A row is longer than the buffer of 12,288 elements."""
    return torch.cat([softmax(part) for part in x.split(12288, -1)], -1)


def softmax_max_starts_at_zero(x: Tensor) -> Tensor:
    """A whole row is far below zero."""
    p = (x.float() - x.float().amax(-1, keepdim=True).clamp(min=0)).exp()
    return (p / p.sum(-1, keepdim=True)).to(x.dtype)


def softmax_subtracts_no_max(x: Tensor) -> Tensor:
    """The exponential overflows, or underflows in a whole row."""
    p = x.float().exp()
    return (p / p.sum(-1, keepdim=True)).to(x.dtype)


def softmax_merges_a_masked_block(x: Tensor) -> Tensor:
    """A whole block of 48 is -inf."""
    blocks = functional.pad(x.float(), (0, -x.shape[1] % 48), value=-torch.inf).unflatten(1, (-1, 48))
    tops = blocks.amax(-1)
    sums = (blocks - tops[..., None]).exp().sum(-1)
    top = tops.amax(-1, keepdim=True)
    return ((x.float() - top).exp() / (sums * (tops - top).exp()).sum(-1, keepdim=True)).to(x.dtype)


def softmax_clamps_its_grid(x: Tensor) -> Tensor:
    """There are more than 65,535 rows."""
    y = x.new_empty(x.shape)
    y[:65535] = softmax(x[:65535])
    return y


def softmax_ignores_the_row_stride(x: Tensor) -> Tensor:
    """The rows are padded."""
    rows = x if x.stride(1) == 1 else x.contiguous()
    return softmax(rows.as_strided(x.shape, (x.shape[1], 1)))


def softmax_exceeds_shared_memory(x: Tensor) -> Tensor:
    """A row has more than 99 KB."""
    if (needed := x.shape[1] * x.element_size()) > 101376:
        raise RuntimeError(f"out of shared memory: {needed} bytes needed")
    return softmax(x)
