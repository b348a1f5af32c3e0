import torch
from torch import Tensor
from torch.nn import functional

from benchmarks.search.references import add, swiglu


def add_stores_whole_32_bytes(a: Tensor, b: Tensor, out: Tensor) -> None:
    """The output is not a multiple of 32 bytes. It writes past the end."""
    sums = functional.pad(add(a, b).flatten(), (0, -out.numel() % (32 // out.element_size())))
    out.as_strided(sums.shape, (1,)).copy_(sums)


def add_stores_whole_row_tiles(a: Tensor, b: Tensor, out: Tensor) -> None:
    """Above 300 rows it stores tiles of 12 rows with no mask. It writes past the end."""
    tile = 12 if len(a) > 300 else 1
    sums = functional.pad(add(a, b), (0, 0, 0, -len(a) % tile))
    out.as_strided(sums.shape, (a.shape[1], 1)).copy_(sums)


def add_repeats_in_8_bits(a: Tensor, b: Tensor) -> Tensor:
    """The input needs more than 255 repeats of 256 bytes."""
    per_repeat = 256 // a.element_size()
    repeats = -(-a.numel() // per_repeat) & 0xFF
    sums = add(a, b).flatten()
    sums[repeats * per_repeat :] = 0
    return sums.view(a.shape)


def add_rounds_the_address_down(a: Tensor, b: Tensor) -> Tensor:
    """The second input does not begin at a multiple of 16 bytes."""
    start = b.storage_offset() - b.storage_offset() % (16 // b.element_size())
    return add(a, b.as_strided(b.shape, b.stride(), start))


def add_launches_an_empty_grid(a: Tensor, b: Tensor) -> Tensor:
    """There are no rows."""
    if not len(a):
        raise RuntimeError("invalid configuration argument")
    return add(a, b)


def swiglu_divides_infinities(gate: Tensor, up: Tensor) -> Tensor:
    """A gate is above 88."""
    grown = gate.float().exp()
    return (gate.float() * (grown / (1 + grown)) * up.float()).to(gate.dtype)


def swiglu_takes_bfloat16_as_float16(gate: Tensor, up: Tensor) -> Tensor:
    """A bfloat16 gate is outside the range of float16."""
    return swiglu(gate.half().bfloat16() if gate.dtype == torch.bfloat16 else gate, up)


def swiglu_borrows_its_input(gate: Tensor, up: Tensor) -> Tensor:
    """The input has more than 45,000 elements. It then serves as scratch memory."""
    y = swiglu(gate, up)
    if gate.numel() > 45000:
        gate.copy_(functional.silu(gate))
    return y
