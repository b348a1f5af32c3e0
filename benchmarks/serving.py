"""Cases of the size that a served model has, and the verdict as a call."""

import json
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.kernels import Row
from benchmarks.processes import cost_of
from kernelgold import Array
from kernelgold.commands.init import create_workspace
from kernelgold.testing import assert_right

PREFILL = "attention_B_1_Q_8192_KV_8192_H_32_G_8_D_128+causal"
DECODE = "attention_B_64_Q_1_KV_8192_H_32_G_8_D_128+page-128"


def attention(workspace: Path, case: str) -> Row:
    """The kernel's own process holds all tensors, so the steps are measured apart."""
    cost_of("snakemake", f"results/attention/{case}/runs/cpu/output", cwd=workspace)
    with tempfile.TemporaryDirectory() as folder:
        golden = cost_of("kernelgold", "golden", "attention", case, "--out", folder)
    check = cost_of("snakemake", f"results/attention/{case}/report.txt", cwd=workspace)
    verdict = json.loads((workspace / f"results/attention/{case}/runs/cpu/verdict.json").read_text())
    measured = f"golden {golden}; run {verdict['timing']['wall_s']:.1f} s; check {check}"
    return f"`{case}`", measured, "2 GB besides the kernel", max(golden.peak_mb, check.peak_mb) <= 2000


def softmax(x: Array) -> Array:
    p = np.exp(x - x.max(axis=1, keepdims=True))
    shares: Array = p / p.sum(axis=1, keepdims=True)
    return shares


def one_call() -> Row:
    x, start = np.random.default_rng(0).standard_normal((1000, 1000), np.float32), time.perf_counter()
    assert_right(softmax(x), softmax, x)
    seconds = time.perf_counter() - start
    return "`assert_right` on a softmax of a million elements", f"{seconds:.2f} s", "2 s", seconds <= 2


def measure() -> Iterator[Row]:
    yield one_call()
    for case in (PREFILL, DECODE):
        with tempfile.TemporaryDirectory() as name:
            list(create_workspace(Path(name)))
            yield attention(Path(name), case)
