"""Goldens and checks at production shapes, as whole processes."""

import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from statistics import median

import numpy as np

from benchmarks.kernels import Row, bare_products, on_all_cores
from benchmarks.processes import Cost, cost_of, median_costs
from kernelgold.families import Families
from kernelgold.operator.names import parse_case

# The vendor's scripts were timed on two cores that ran a float32 product at this rate.
VENDOR_GFLOPS = 157
DISPATCH = "shape_512_7168_8_256_8+dtype-bfloat16"
ATTENTION = "case_float_H_128_S0_8192_S1_8192"
W4A8 = "w4a8_M_1024_N_4096_K_7168_G_256"


def blas_gflops() -> float:
    size = 3072
    return (
        2e-9
        * size**3
        / min(median(timer() for _ in range(5)) for timer in bare_products(1, size, size, size))
    )


def golden(family: str, case: str, folder: Path) -> Cost:
    shutil.rmtree(folder, ignore_errors=True)
    return cost_of("kernelgold", "golden", family, case, "--out", folder)


def against_vendor(
    work: str, cost: Cost, vendor_s: float, faster: float, most_mb: float, gflops: float
) -> Row:
    ratio = vendor_s * VENDOR_GFLOPS / gflops / cost.seconds
    measured = f"{cost}; {ratio:.1f}× as fast as the vendor's script"
    return work, measured, f"{faster:g}×, {most_mb:g} MB", ratio >= faster and cost.peak_mb <= most_mb


def dispatch(folder: Path, gflops: float) -> Iterator[Row]:
    made, output = folder / "golden", folder / "output"
    (cost,) = median_costs(lambda: golden("dispatch", DISPATCH, made), rounds=9)
    yield against_vendor(f"golden `{DISPATCH}`", cost, 10.8, 10, 250, gflops)
    on_disk = sum(path.stat().st_blocks for path in made.rglob("*")) * 512 / 1e9
    yield "its size on disk", f"{on_disk:.2f} GB", "0.55 GB", on_disk <= 0.55

    output.mkdir()
    case = parse_case(Families()["dispatch"], DISPATCH)
    for file in case.family.outputs(case):
        with (made / str(file.golden)).open("rb") as source, (output / file.tensor.file).open("wb") as dense:
            shutil.copyfileobj(source, dense)
    words = ("check", "dispatch", DISPATCH, "--golden", made, "--output", output)
    (cost,) = median_costs(lambda: cost_of("kernelgold", *words), rounds=9)
    yield against_vendor("its check, against dense files", cost, 27, 10, 250, gflops)
    shutil.rmtree(output)


def matmul(folder: Path) -> Row:
    m, n, k, ranks = 5416, 1408, 6144, 2
    case = f"matmul_allreduce_M_{m}_N_{n}_K_{k}_PE_{ranks}"
    parts = 16
    draws = on_all_cores(
        lambda part: np.random.default_rng(part).standard_normal((ranks * m + n) * k // parts, np.float32),
        parts,
    )
    products = bare_products(ranks, m, n, k)
    ours, bare = median_costs(
        lambda: golden("matmul", case, folder),
        lambda: Cost(draws() + min(timer() for timer in products), 0),
        rounds=5,
    )
    ratio = ours.seconds / bare.seconds
    measured = f"{ours}; {ratio:.2f}× its bare products and draws on all cores ({bare.seconds:.2f} s)"
    return f"golden `{case}`", measured, "at most 1.5×", ratio <= 1.5


def growth(family: str, small: str, large: str, folder: Path) -> Row:
    """`large` has ten times the rows, and so ten times the arithmetic."""
    before, after = median_costs(lambda: golden(family, small, folder), lambda: golden(family, large, folder))
    time, memory = after.seconds / before.seconds, after.peak_mb / before.peak_mb
    measured = f"{after}: {time:.1f}× the time and {memory:.1f}× the memory of a tenth of it"
    return f"golden `{large}`", measured, "at most 10×", max(time, memory) <= 10


def measure() -> Iterator[Row]:
    gflops = blas_gflops()
    yield "float32 BLAS product, by which the vendor's times are scaled", f"{gflops:.0f} GFLOP/s", "", True
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name) / "golden"
        yield from dispatch(Path(name), gflops)
        full, lean, w4a8 = median_costs(
            lambda: golden("tfa", ATTENTION, folder),
            lambda: golden("tfa", f"{ATTENTION}+lean", folder),
            lambda: golden("w4a8", W4A8, folder),
        )
        yield against_vendor(f"golden `{ATTENTION}`", full, 4.9, 1.5, 300, gflops)
        yield against_vendor("the same with `+lean`", lean, 4.9, 4, 300, gflops)
        yield against_vendor(f"golden `{W4A8}`", w4a8, 7.6, 3, 300, gflops)
        yield matmul(folder)
        yield growth("tfa", f"{ATTENTION}+lean", "case_float_H_128_S0_81920_S1_8192+lean", folder)
        yield growth("w4a8", W4A8, "w4a8_M_10240_N_4096_K_7168_G_256", folder)
