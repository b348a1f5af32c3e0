import torch
from torch import Tensor

from benchmarks.search.references import matmul


def matmul_drops_the_split_remainder(a: Tensor, b: Tensor) -> Tensor:
    """From k = 1,400 it splits k in 7 parts, and k is not a multiple of 7."""
    parts = 7 if len(b) >= 1400 else 1
    done = len(b) // parts * parts
    return matmul(a[:, :done], b[:done])


def matmul_has_a_square_grid(a: Tensor, b: Tensor) -> Tensor:
    """n needs more tiles of 16 than m."""
    c = matmul(a, b)
    c[:, -(-len(a) // 16) * 16 :] = 0
    return c


def matmul_guesses_a_transpose(a: Tensor, b: Tensor) -> Tensor:
    """k equals n."""
    return matmul(a, b.T if b.shape[1] == a.shape[1] else b)


def matmul_reads_b_by_rows(a: Tensor, b: Tensor) -> Tensor:
    """b is transposed in memory."""
    return matmul(a, b if b.stride(1) == 1 else b.as_strided(b.shape, (b.shape[1], 1)))


def matmul_misorders_the_last_group(a: Tensor, b: Tensor) -> Tensor:
    """Tiles of 24 go in groups of 8 rows. The last of several groups is short, and n has several tiles."""
    down, across = -(-len(a) // 24), -(-b.shape[1] // 24)
    group, program = min(8, down), torch.arange(down * across)
    row = program // (group * across) * group + program % group
    column = program % (group * across) // group
    is_done = torch.zeros(down + group, across, dtype=torch.bool)
    is_done[row, column] = True
    return matmul(a, b).masked_fill(
        ~is_done[torch.arange(len(a)) // 24][:, torch.arange(b.shape[1]) // 24], 0
    )


def matmul_has_a_vector_path(a: Tensor, b: Tensor) -> Tensor:
    """m is 1, and k is above 40 and not a multiple of 8."""
    done = len(b) // 8 * 8 if len(a) == 1 and len(b) > 40 else len(b)
    return matmul(a[:, :done], b[:done])
