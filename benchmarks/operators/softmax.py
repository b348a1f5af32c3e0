"""Softmax along each row. With `spread: 20` many float32 results are subnormal."""

from collections.abc import Mapping

import numpy as np

import kernelgold as kg
from benchmarks.operators.kernels import variants
from kernelgold.numerics.arithmetic import assumed
from kernelgold.numerics.emulation import bits_within, flush, keep_bits
from kernelgold.numerics.formats import round_to


def tensor(case: kg.Case, file: str) -> kg.Tensor:
    return kg.Tensor(file, case.dtype, {"row": case.rows, "column": case.width})


def generate(case: kg.Case) -> dict[str, kg.Array]:
    x = np.random.default_rng(case.seed).standard_normal((case.rows, case.width))
    return {"x.bin": kg.with_profile(x * case.spread, case.inputs)}


def softmax(x: kg.Estimate, format: str) -> kg.Estimate:
    shifted = kg.rounded(x - x.value.max(axis=-1, keepdims=True), format)
    p = kg.rounded(shifted.apply(np.exp, np.exp, ulps=2), format)
    return kg.rounded(p * kg.rounded(1 / kg.row_sum(p, format), format), format)


def catalogue(case: kg.Case, golden: kg.Folder, rounding: Mapping[str, str]) -> kg.Catalogue:
    x = golden["x.bin"][:].astype(np.float32)

    def run(
        flushes: bool = False, bits: int = 24, scale: float = 1, p_in: str = "float32", less: int = 0
    ) -> dict[str, kg.Array]:
        p = round_to(keep_bits(np.exp((x - x.max(axis=1, keepdims=True)) * np.float32(scale)), bits), p_in)
        y = p / p[:, : case.width - less].sum(axis=1, keepdims=True)
        return {"y.bin": flush(y, "float32") if flushes else y}

    right: dict[str, dict[str, object]] = {"plain": {}}
    if assumed().flushes:
        right["subnormals lost"] = {"flushes": True}
    if (bits := bits_within(assumed(), "exp")) < 23:
        right[f"exp of {bits} bits"] = {"bits": bits}
    faulty: dict[str, dict[str, object]] = {
        "a temperature of 1.003": {"scale": 1.003},
        "exp rounded to bfloat16": {"p_in": "bfloat16"},
        "the last column left out of the sum": {"less": 1},
    }
    return kg.Catalogue(variants(run, right), variants(run, faulty))


FAMILY = kg.Family(
    name="softmax",
    pattern="softmax_R_{rows}_W_{width}",
    fields=[
        kg.Field("rows"),
        kg.Field("width"),
        kg.Field("dtype", "float32", ("float32", "float16", "bfloat16")),
        kg.Field("spread", 1),
        kg.Field("seed", 0, minimum=0),
        kg.Field("inputs", "normal", kg.PROFILES),
    ],
    tensors=lambda case: [tensor(case, "x.bin")],
    generate=generate,
    outputs=lambda case: [kg.Output(tensor(case, "y.bin"), reference="y")],
    reference=lambda case, golden, rounding: {
        "y": softmax(kg.Estimate(golden["x.bin"][:]), rounding["inner"])
    },
    rounding={"inner": "float32", "output": "dtype"},
    catalogue=catalogue,
    probes=["inputs"],
)
