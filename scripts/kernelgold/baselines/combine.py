"""Combine, as all-to-all exchanges."""

import torch

from kernelgold.baselines.dispatch import exchange, exchange_counts
from kernelgold.baselines.method import note
from kernelgold.system.errors import Refusal


def run(
    expand_x: torch.Tensor,
    assist_info: torch.Tensor,
    ep_recv_count: torch.Tensor,
    expert_scales: torch.Tensor,
    rank: int,
    ranks: int,
) -> torch.Tensor:
    note()
    (tokens, slots), held = expert_scales.shape, int(ep_recv_count[-1])
    rows, origins = expand_x[:held], assist_info[:held]
    if ((origins < 0) | (origins >= origins.new_tensor([ranks, tokens, slots]))).any():
        raise Refusal(f"rank {rank}'s assist_info.bin names a rank, token or slot that does not exist")
    homes, by_home = torch.sort(origins[:, 0], stable=True)
    sent, received = exchange_counts(homes, ranks, ranks)
    _, token, slot = exchange(origins[by_home], sent, received).long().T
    # No row comes back to a slot whose expert id is -1, so it stays zero.
    returned = rows.new_zeros((slots, tokens, rows.shape[1]))
    returned[slot, token] = exchange(rows[by_home], sent, received)
    total = expert_scales.new_zeros(returned.shape[1:])
    for index in range(slots):
        total += expert_scales[:, index, None] * returned[index].float()
    return total.to(rows.dtype)
