"""Dispatch and combine, as all-to-all exchanges."""

import torch
import torch.distributed as dist

from kernelgold.hosts.torch.call import Call
from kernelgold.hosts.torch.job import Job
from kernelgold.machine.torch_device import Device
from kernelgold.numerics.tensors import Folder
from kernelgold.system.errors import Refusal


def _exchange_counts(keys: torch.Tensor, bins: int, ranks: int) -> tuple[torch.Tensor, torch.Tensor]:
    """How many rows go to and come from each rank, as [rank, bin]. The bins are shared out evenly."""
    sent = torch.bincount(keys, minlength=bins).int()
    received = torch.empty_like(sent)
    dist.all_to_all_single(received, sent)
    return sent.reshape(ranks, -1), received.reshape(ranks, -1)


def _exchange(rows: torch.Tensor, sent: torch.Tensor, received: torch.Tensor) -> torch.Tensor:
    """`rows` are in the order of their destinations, and those returned in the order of their sources."""
    outgoing, incoming = sent.sum(dim=1).tolist(), received.sum(dim=1).tolist()
    arrived = rows.new_empty((sum(incoming), *rows.shape[1:]))
    dist.all_to_all_single(arrived, rows.contiguous(), incoming, outgoing)
    return arrived


def dispatch(call: Call, device: Device, inputs: Folder) -> Job:
    case = call.case
    x, ids = (device.upload(inputs[f"rank_{call.rank}/{stem}.bin"][:]) for stem in ("x", "expert_ids"))
    if ids.min() < -1 or ids.max() >= case.experts:
        raise Refusal(f"rank {call.rank}'s expert_ids.bin has an id outside -1 to {case.experts - 1}")
    local_experts = device.place(torch.arange(case.experts // case.pes).repeat(case.pes))

    def compute() -> list[torch.Tensor]:
        token, slot = torch.nonzero(ids >= 0, as_tuple=True)
        experts, by_expert = torch.sort(ids[token, slot], stable=True)
        origins = torch.stack([torch.full_like(token, call.rank), token, slot], dim=1).int()
        sent, received = _exchange_counts(experts, case.experts, case.pes)
        rows = _exchange(x[token[by_expert]], sent, received)
        origins = _exchange(origins[by_expert], sent, received)
        order = torch.argsort(local_experts.repeat_interleave(received.flatten().long()), stable=True)
        return [rows[order], origins[order], received.T.flatten().cumsum(dim=0), received.sum(dim=0)]

    return Job(compute)


def combine(call: Call, device: Device, inputs: Folder) -> Job:
    case, folder = call.case, f"rank_{call.rank}"
    held = slice(int(inputs[f"{folder}/ep_recv_count.bin"][-1:][0]))
    rows, origins = (inputs[f"{folder}/{stem}.bin"][held] for stem in ("expand_x", "assist_info"))
    if ((origins < 0) | (origins >= (case.pes, case.bs, case.topk))).any():
        raise Refusal(f"rank {call.rank}'s assist_info.bin names a rank, token or slot that does not exist")
    expand_x, assist_info = device.upload(rows), device.upload(origins)
    scales = device.upload(inputs[f"{folder}/expert_scales.bin"][:])

    def compute() -> list[torch.Tensor]:
        homes, by_home = torch.sort(assist_info[:, 0], stable=True)
        sent, received = _exchange_counts(homes, case.pes, case.pes)
        _, token, slot = _exchange(assist_info[by_home], sent, received).long().T
        # No row comes back to a slot whose expert id is -1, so it stays zero.
        returned = expand_x.new_zeros((case.topk, case.bs, case.h))
        returned[slot, token] = _exchange(expand_x[by_home], sent, received)
        total = scales.new_zeros((case.bs, case.h))
        for index in range(case.topk):
            total += scales[:, index, None] * returned[index].float()
        return [total.to(expand_x.dtype)]

    return Job(compute)
