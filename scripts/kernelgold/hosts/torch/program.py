"""One rank's run: read its inputs, compute, and write its outputs, its time and its note."""

import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeAlias

import torch

from kernelgold.hosts.torch import matmul, moe, tfa, w4a8
from kernelgold.hosts.torch.call import Call
from kernelgold.hosts.torch.job import Job
from kernelgold.hosts.torch.ranks import BACKENDS, joined, wait_for_all
from kernelgold.machine.torch_device import Device, download
from kernelgold.numerics.formats import numpy_dtype
from kernelgold.numerics.tensors import Folder
from kernelgold.system.blocks import thread_count

Prepare: TypeAlias = Callable[[Call, Device, Folder], Job]
_OPERATORS: dict[str, Prepare] = {
    "dispatch": moe.dispatch,
    "combine": moe.combine,
    "matmul": matmul.prepare,
    "w4a8": w4a8.prepare,
    "tfa": tfa.prepare,
}


def run_rank(call: Call, device: Device) -> None:
    family = call.case.family
    torch.set_num_threads(thread_count())
    device.select()
    # Joining comes first, so that the others notice at once if this rank fails on its files.
    with joined(call), torch.no_grad():
        job = _OPERATORS[family.name](call, device, Folder(call.data, family.tensors(call.case)))
        results, duration_us = _timed(job, device)
        _write_outputs(call, results)
    if call.rank == 0:
        over = f" over {BACKENDS[device.kind]}" if family.ranks else ""
        (call.output / "notes.txt").write_text(
            f"torch {torch.__version__} on {device.kind}{over}: {job.method}\n"
        )
        with Path("report.csv").open("a") as report:
            report.write("duration_us\n" * (report.tell() == 0) + f"{duration_us:.1f}\n")


def _timed(job: Job, device: Device) -> tuple[Sequence[torch.Tensor], float]:
    if device.kind != "cpu":
        job.compute()  # a card's first call loads kernels and sets up links
    wait_for_all(device)
    start = time.perf_counter()
    results = job.compute()
    wait_for_all(device)
    return results, (time.perf_counter() - start) * 1e6


def _write_outputs(call: Call, results: Sequence[torch.Tensor]) -> None:
    outputs = list(call.case.family.outputs(call.case))
    own = [out.tensor for out in outputs if out.layout == outputs[0].layout and (out.rank or 0) == call.rank]
    call.output.mkdir(parents=True, exist_ok=True)
    for tensor, result in zip(own, results, strict=True):
        stored = download(result).astype(numpy_dtype(tensor.dtype), copy=False)
        with (call.output / tensor.file).open("wb") as file:
            file.write(stored.reshape(-1).view("u1").data)
            file.truncate(tensor.nbytes)  # dispatch's rows after the last one received are zeros
