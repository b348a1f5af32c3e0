import torch
from torch import Tensor

from benchmarks.search.references import EPS, layer_norm, rms_norm


def _affine(centred: Tensor, variance: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return (centred * torch.rsqrt(variance + EPS) * weight.float() + bias.float()).to(weight.dtype)


def rms_norm_squares_overflow(x: Tensor, weight: Tensor) -> Tensor:
    """A float16 value is 256 or more in size."""
    # Only the overflow is kept, so that the rounding of the squares is no second fault.
    squares = x.float().square().masked_fill((x * x).isinf(), torch.inf)
    return (x.float() * torch.rsqrt(squares.mean(-1, keepdim=True) + EPS) * weight.float()).to(x.dtype)


def rms_norm_prescales_without_eps(x: Tensor, weight: Tensor) -> Tensor:
    """A row is all zeros."""
    largest = x.double().abs().amax(-1, keepdim=True)
    unit = x.double() / largest
    scale = torch.rsqrt(unit.square().mean(-1, keepdim=True) + EPS / largest**2)
    return (unit * scale * weight.double()).to(x.dtype)


def rms_norm_drops_spare_rows(x: Tensor, weight: Tensor) -> Tensor:
    """There are more rows than the 40 cores, and they do not divide evenly."""
    cores = min(len(x), 40)
    done = len(x) // cores * cores
    y = x.new_zeros(x.shape)
    y[:done] = rms_norm(x[:done], weight)
    return y


def rms_norm_loads_one_weight_tile(x: Tensor, weight: Tensor) -> Tensor:
    """A row is longer than the tile of 2,560."""
    return rms_norm(x, weight[torch.arange(len(weight)) % 2560])


def layer_norm_counts_the_padding(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """A row is not a multiple of 32 bytes."""
    width = x.shape[1]
    padding = -width % (32 // x.element_size())
    mean = x.float().mean(-1, keepdim=True)
    centred = x.float() - mean
    variance = (centred.square().sum(-1, keepdim=True) + padding * mean**2) / width
    return _affine(centred, variance, weight, bias)


def layer_norm_averages_the_means(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """A row has several blocks of 640, and the last is short."""
    means = torch.stack([block.mean(-1) for block in x.float().split(640, -1)], -1)
    centred = x.float() - means.mean(-1, keepdim=True)
    return _affine(centred, centred.square().mean(-1, keepdim=True), weight, bias)


def layer_norm_guesses_the_axis(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """The input is square."""
    if x.shape.index(len(weight)) == 0:
        return layer_norm(x.T, weight, bias).T.contiguous()
    return layer_norm(x, weight, bias)
