"""Cases of the size that a served model has."""

import json
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.kernels import Row
from benchmarks.processes import cost_of
from kernelgold.commands.init import create_workspace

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
    is_met = max(golden.peak_mb, check.peak_mb) <= 2000 and check.seconds <= verdict["timing"]["wall_s"]
    return f"`{case}`", measured, "2 GB besides the kernel, and a check no longer than the run", is_met


def measure() -> Iterator[Row]:
    for case in (PREFILL, DECODE):
        with tempfile.TemporaryDirectory() as name:
            list(create_workspace(Path(name)))
            yield attention(Path(name), case)
