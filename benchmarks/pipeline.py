"""The pipeline as users run it."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Iterator
from itertools import count
from pathlib import Path

from benchmarks.kernels import Row
from benchmarks.processes import Cost, cost_of, median_costs
from kernelgold.commands.init import create_workspace

REPORT = "results/tfa/case_float_H_128_S0_512_S1_2048/report.txt"
LONG = "case_float_H_128_S0_32768_S1_32768+lean"


def snakemake(workspace: Path, *words: str) -> Cost:
    return cost_of("snakemake", *words, cwd=workspace)


def cold(workspace: Path, jobs: str) -> Cost:
    shutil.rmtree(workspace, ignore_errors=True)
    list(create_workspace(workspace))
    return snakemake(workspace, jobs, "all")


def empty_snakefile(workspace: Path) -> Cost:
    (empty := workspace.with_name("empty")).mkdir(exist_ok=True)
    (empty / "Snakefile").write_text("rule all:\n    input: []\n")
    return snakemake(empty, "-j8")


def idle(workspace: Path) -> Row:
    ours, bare = median_costs(
        lambda: snakemake(workspace, "-j8", "all"), lambda: empty_snakefile(workspace), rounds=5
    )
    ratio = ours.seconds / bare.seconds
    measured = f"{ours.seconds:.2f} s, {ratio:.1f}× an empty Snakefile's {bare.seconds:.2f} s"
    return "the same with nothing stale", measured, "at most 2.5×", ratio <= 2.5


def edit(workspace: Path) -> Row:
    source, edits, tree = workspace / "kernels/tfa/attention.cpp", count(), workspace.with_name("bare")
    path = f"{sysconfig.get_path('scripts')}:{os.environ['PATH']}"
    subprocess.run(
        ["cmake", "-G", "Ninja", "-S", workspace / "kernels", "-B", tree],
        env=os.environ | {"PATH": path, "KERNELGOLD_PYTHON": sys.executable},
        capture_output=True,
        check=True,
    )
    cost_of("ninja", "-C", tree, "tfa")

    def edit_and_ask() -> Cost:
        # A new symbol, so that the binary differs and the case has to run.
        source.write_text(f"{source.read_text()}int edit_{next(edits)} = 1;\n")
        return snakemake(workspace, REPORT)

    ours, ninja, empty = median_costs(
        edit_and_ask,
        lambda: cost_of("ninja", "-C", tree, "tfa"),
        lambda: empty_snakefile(workspace),
        rounds=5,
    )
    ratio = ours.seconds / (ninja.seconds + empty.seconds)
    bare = f"Ninja's {ninja.seconds:.1f} s and an empty Snakefile's {empty.seconds:.1f} s"
    work = "edit the tfa kernel, then its 512 × 2048 report"
    return work, f"{ours.seconds:.1f} s; {ratio:.2f}× {bare}", "at most 1.3×", ratio <= 1.3


def long_attention(workspace: Path) -> Row:
    whole = snakemake(workspace, f"results/tfa/{LONG}/report.txt")
    golden = cost_of("kernelgold", "golden", "tfa", LONG, "--out", workspace.with_name("golden"))
    verdict = json.loads((workspace / f"results/tfa/{LONG}/runs/cpu/verdict.json").read_text())
    ratio = whole.seconds / (bare := golden.seconds + verdict["timing"]["wall_s"])
    measured = f"{whole}; {ratio:.1f}× its golden and kernel ({bare:.1f} s)"
    met = ratio <= 2.5 and whole.peak_mb <= 1000
    return f"`{LONG}` from golden to PASS, one run", measured, "at most 2.5×, and 1 GB", met


def measure() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as name:
        workspace = Path(name) / "workspace"
        eight, two = median_costs(lambda: cold(workspace, "-j8"), lambda: cold(workspace, "-j2"))
        measured = f"{eight.seconds:.1f} s; with `-j2`, {two.seconds:.1f} s"
        met = eight.seconds <= min(60, 1.2 * two.seconds)
        yield "default config, cold, `snakemake -j8 all`", measured, "60 s, and 1.2× `-j2`", met
        yield idle(workspace)
        yield edit(workspace)
        yield long_attention(workspace)
