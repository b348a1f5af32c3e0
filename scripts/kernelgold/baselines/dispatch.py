"""Dispatch, as all-to-all exchanges."""

from typing import Any

import torch
import torch.distributed as dist

from kernelgold.baselines.method import device, note
from kernelgold.system.errors import Refusal


def exchange_counts(keys: torch.Tensor, bins: int, ranks: int) -> tuple[torch.Tensor, torch.Tensor]:
    """How many rows go to and come from each rank, as [rank, bin]. The bins are shared out evenly."""
    sent = torch.bincount(keys, minlength=bins).int()
    received = torch.empty_like(sent)
    dist.all_to_all_single(received, sent)
    return sent.reshape(ranks, -1), received.reshape(ranks, -1)


def exchange(rows: torch.Tensor, sent: torch.Tensor, received: torch.Tensor) -> torch.Tensor:
    """`rows` are in the order of their destinations, and those returned in the order of their sources."""
    outgoing, incoming = sent.sum(dim=1).tolist(), received.sum(dim=1).tolist()
    arrived = rows.new_empty((sum(incoming), *rows.shape[1:]))
    dist.all_to_all_single(arrived, rows.contiguous(), incoming, outgoing)
    return arrived


def run(
    x: torch.Tensor,
    expert_ids: torch.Tensor,
    experts: int,
    rank: int,
    ranks: int,
    x_scales: Any = None,
    token_count: Any = None,
) -> dict[str, torch.Tensor]:
    note()
    expert_ids = expert_ids if token_count is None else expert_ids[: int(token_count[0])]
    if ((expert_ids < -1) | (expert_ids >= experts)).any():
        raise Refusal(f"rank {rank}'s expert_ids.bin has an id outside -1 to {experts - 1}")
    token, slot = torch.nonzero(expert_ids >= 0, as_tuple=True)
    targets, by_expert = torch.sort(expert_ids[token, slot], stable=True)
    origins = torch.stack([torch.full_like(token, rank), token, slot], dim=1).int()
    sent, received = exchange_counts(targets, experts, ranks)
    local_experts = device().place(torch.arange(experts // ranks).repeat(ranks))
    order = torch.argsort(local_experts.repeat_interleave(received.flatten().long()), stable=True)
    rows = {"expand_x": x} | ({} if x_scales is None else {"expand_scales": x_scales})
    return {name: exchange(own[token[by_expert]], sent, received)[order] for name, own in rows.items()} | {
        "assist_info": exchange(origins[by_expert], sent, received)[order],
        "ep_recv_count": received.T.flatten().cumsum(dim=0),
        "expert_token_nums": received.sum(dim=0),
    }
