"""The int4 product: the fused operator on an NPU, or each group's in float32, which holds it exactly."""

import numpy as np
import torch

from kernelgold.hosts.torch.call import Call
from kernelgold.hosts.torch.job import Job, plain_because
from kernelgold.machine.torch_device import Device
from kernelgold.numerics.tensors import Folder
from kernelgold.operator.case import Case

_FUSED = "npu_quant_matmul"


def _int4_values(packed: torch.Tensor) -> torch.Tensor:
    pairs = packed.short()
    nibbles = torch.stack([pairs % 16, pairs // 16], dim=-1).flatten(-2)
    return (nibbles + 8) % 16 - 8


def _fused_limit(case: Case, chip: str) -> str | None:
    if chip not in ("A2", "A3"):
        return f"takes weights packed in int32 only on A2 or A3, not on {chip}"
    if case.k >= 18432:
        return "takes only k below 18432"
    if case.group != 256:
        return "takes only group 256"
    return "takes n in multiples of 8" if case.n % 8 else None


def prepare(call: Call, device: Device, inputs: Folder) -> Job:
    case = call.case
    halves, packed = (torch.from_numpy(inputs[file][:]) for file in ("inputA.dat", "inputB.dat"))
    if case.layout == "zn":
        packed = torch.cat(packed.reshape(case.n // 64, case.k, 32).unbind(), dim=1)
    high, low = _int4_values(halves).reshape(case.m, 2, case.k).unbind(dim=1)
    scale_words = inputs["inputScale.dat"][:]
    bias = device.upload(inputs["inputBias.dat"][:])
    token_scales = device.upload(inputs["inputPerTokenScale.dat"][:][:, None])

    limit = _fused_limit(case, device.generation) if device.kind == "npu" else None
    if device.kind == "npu" and not limit:
        # The operator splits x itself, and so needs the bias too.
        x, w = device.place((16 * high + low + 8).to(torch.int8)), device.place(packed.view(torch.int32))
        operands = (x, w, device.upload(scale_words.view(np.int64)))
        return Job(lambda: _fused(operands, bias, token_scales), f"the fused operator {_FUSED}")

    x_less_8, weights = device.place(16 * high + low), device.place(_int4_values(packed))
    scales = device.upload(scale_words.view(np.float32)[:, ::2])

    def plain() -> list[torch.Tensor]:
        total = scales.new_zeros((case.m, case.n))
        groups = zip(x_less_8.split(case.group, dim=1), weights.split(case.group), scales, strict=True)
        for left, right, scale in groups:
            total += (left.float() @ right.float()) * scale
        return [((total + bias) * token_scales).bfloat16()]

    return Job(plain, plain_because(_FUSED, limit))


def _fused(operands: tuple[torch.Tensor, ...], bias: torch.Tensor, token: torch.Tensor) -> list[torch.Tensor]:
    y = torch.ops.npu.npu_quant_matmul(
        *operands, offset=bias, pertoken_scale=token, output_dtype=torch.bfloat16, group_sizes=[0, 0, 256]
    )
    return [y]
