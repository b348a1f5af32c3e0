"""The RMSNorm example, with a catalogue: as it is, and with its reference in closed form."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

import kernelgold as kg
from benchmarks.operators.kernels import variants
from kernelgold.families import Families
from kernelgold.numerics.arithmetic import assumed
from kernelgold.numerics.emulation import bits_within, keep_bits
from kernelgold.numerics.formats import round_to


def catalogue(case: kg.Case, golden: kg.Folder, rounding: Mapping[str, str]) -> kg.Catalogue:
    x, weight = (golden[file][:].astype(np.float32) for file in ("x.bin", "weight.bin"))

    def run(
        epsilon: float = 1e-6,
        squares: str = "float32",
        less: int = 0,
        bits: int = 24,
        rounds: Callable[[kg.Array], kg.Array] = np.rint,
        backwards: bool = False,
    ) -> dict[str, kg.Array]:
        terms = round_to(x * x, squares)[:, : case.width - less]
        total = terms[:, ::-1].cumsum(axis=1)[:, -1:] if backwards else terms.sum(axis=1, keepdims=True)
        return {
            "y.bin": x
            * keep_bits(1 / np.sqrt(total / case.width + np.float32(epsilon)), bits, rounds)
            * weight
        }

    right: dict[str, dict[str, object]] = {
        "a pairwise sum": {},
        "one column at a time, backwards": {"backwards": True},
    }
    if (bits := bits_within(assumed(), "rsqrt")) < 23:
        right[f"rsqrt rounded to {bits} bits"] = {"bits": bits}
        right[f"rsqrt cut to {bits + 1} bits"] = {"bits": bits + 1, "rounds": np.trunc}
    faulty: dict[str, dict[str, object]] = {
        "ε is 1e-5": {"epsilon": 1e-5},
        "squares in float16": {"squares": "float16"},
        "the last column left out of the mean": {"less": 1},
        "rsqrt of 6 bits": {"bits": 6},
    }
    return kg.Catalogue(variants(run, right), variants(run, faulty))


def reference(case: kg.Case, golden: kg.Folder, rounding: Mapping[str, str]) -> dict[str, kg.Estimate]:
    x, weight = kg.Estimate(golden["x.bin"][:]), golden["weight.bin"][:]
    inner = rounding["accumulate"]
    mean_square = kg.rounded(kg.row_sum(x * x, inner) / case.width + case.eps, inner)
    scale = kg.rounded(1 / kg.rounded(mean_square**0.5, inner), inner)
    return {"y": kg.rounded(kg.rounded(x * scale, inner) * weight, inner)}


_EXAMPLE = Path(__file__).parents[2] / "examples" / "rmsnorm" / "rmsnorm.py"
PLAIN = replace(Families([str(_EXAMPLE)])["rmsnorm"], catalogue=catalogue)  # type: ignore[call-arg]
FAMILY = replace(PLAIN, reference=reference)
