"""The pipeline as users run it."""

import json
import shutil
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


def idle(workspace: Path) -> Row:
    empty = workspace.with_name("empty")
    empty.mkdir()
    (empty / "Snakefile").write_text("rule all:\n    input: []\n")
    ours, bare = median_costs(
        lambda: snakemake(workspace, "-j8", "all"), lambda: snakemake(empty, "-j8"), rounds=5
    )
    ratio = ours.seconds / bare.seconds
    measured = f"{ours.seconds:.2f} s, {ratio:.1f}× an empty Snakefile's {bare.seconds:.2f} s"
    return "the same with nothing stale", measured, "at most 2.5×", ratio <= 2.5


def edit(workspace: Path) -> Row:
    source, edits = workspace / "kernels/tfa/attention.cpp", count()

    def edit_and_ask() -> Cost:
        # A new symbol, so that the binary differs and the case has to run.
        source.write_text(f"{source.read_text()}int edit_{next(edits)} = 1;\n")
        return snakemake(workspace, REPORT)

    (cost,) = median_costs(edit_and_ask)
    return (
        "edit the tfa kernel, then its 512 × 2048 report",
        f"{cost.seconds:.1f} s",
        "10 s",
        cost.seconds <= 10,
    )


def thousand(workspace: Path) -> Row:
    sweep = {"head_size": 8, "s0": list(range(1, 41)), "s1": list(range(1, 26))}
    (workspace / "many.yaml").write_text(json.dumps({"cases": {"tfa": [sweep]}}))
    cost_of("benchmarks.finished_cases", workspace, "many.yaml")
    (cost,) = median_costs(lambda: snakemake(workspace, "-j8", "all", "--configfile", "many.yaml"))
    return "1,000 finished cases, nothing stale", f"{cost.seconds:.1f} s", "15 s", cost.seconds <= 15


def measure() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as name:
        workspace = Path(name) / "workspace"
        eight, two = median_costs(lambda: cold(workspace, "-j8"), lambda: cold(workspace, "-j2"))
        measured = f"{eight.seconds:.1f} s; with `-j2`, {two.seconds:.1f} s"
        met = eight.seconds <= min(60, 1.2 * two.seconds)
        yield "default config, cold, `snakemake -j8 all`", measured, "60 s, and 1.2× `-j2`", met
        yield idle(workspace)
        yield edit(workspace)
        yield thousand(workspace)
        cost = snakemake(workspace, f"results/tfa/{LONG}/report.txt")
        yield (
            f"`{LONG}` from golden to PASS, one run",
            str(cost),
            "no process above 1 GB",
            cost.peak_mb <= 1000,
        )
