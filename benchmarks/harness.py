"""The harness's own cost, each figure beside what the same work costs without it."""

import json
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from importlib.util import find_spec
from pathlib import Path

from benchmarks.kernels import Row
from benchmarks.processes import Cost, cost_of, median_costs
from kernelgold.commands.init import create_workspace

_TRIVIAL = """
rule all:
    input: expand("results/{case}/verdict", case=range(%d))
rule golden:
    output: "results/{case}/golden"
    shell: "touch {output}"
rule run:
    input: "results/{case}/golden"
    output: "results/{case}/output"
    shell: "touch {output}"
rule check:
    input: "results/{case}/output"
    output: "results/{case}/verdict"
    shell: "touch {output}"
"""
_BUILT = {"source": "kernels", "target": "tfa"}
_TORCH = {"function": "kernelgold.baselines.tfa:run"}


def tiny_cases(count: int) -> list[dict[str, object]]:
    """`count` is a multiple of 50."""
    return [{"head_size": 8, "s0": list(range(2, 52)), "s1": list(range(2, 2 + count // 50))}]


def tiny_workspace(folder: Path, count: int, kernel: Mapping[str, object] = _BUILT) -> Path:
    list(create_workspace(folder))
    config = {"cases": {"tfa": tiny_cases(count)}, "kernels": {"tfa": {"mine": kernel}}}
    (folder / "config/config.yaml").write_text(json.dumps(config))
    return folder


def trivial_workspace(folder: Path, count: int) -> Path:
    """With the scheduler's settings that our profile has."""
    profile = folder / "profiles/default/config.yaml"
    list(create_workspace(folder))
    profile.write_text(profile.read_text().replace("logger: kernelgold\n", ""))
    (folder / "Snakefile").write_text(_TRIVIAL % count)
    return folder


def forget(workspace: Path) -> None:
    """All but the builds, which are not the harness's cost."""
    for folder in (workspace / ".snakemake", *workspace.glob("results/[!b.]*/")):
        shutil.rmtree(folder, ignore_errors=True)


def cold(workspace: Path) -> Cost:
    forget(workspace)
    return cost_of("snakemake", "all", cwd=workspace)


def many(root: Path, count: int, rounds: int) -> Row:
    ours, trivial = (
        tiny_workspace(root / f"tiny{count}", count),
        trivial_workspace(root / f"bare{count}", count),
    )
    cost_of("kernelgold", "run", "tfa/case_float_H_8_S0_2_S1_2", cwd=ours)
    own, bare = median_costs(lambda: cold(ours), lambda: cold(trivial), rounds=rounds)
    measured = (
        f"{own.seconds:.1f} s; {own.seconds / bare.seconds:.1f}× three trivial rules ({bare.seconds:.1f} s)"
    )
    return f"{count:,} tiny cases, cold", measured, "at most 3×", own.seconds <= 3 * bare.seconds


def finished(root: Path, count: int) -> Row:
    """After `many` of the same count."""
    (cost,) = median_costs(lambda: cost_of("snakemake", "all", cwd=root / f"tiny{count}"))
    return f"the same {count:,} with nothing stale", f"{cost.seconds:.1f} s", "15 s", cost.seconds <= 15


def torch_functions(root: Path) -> Row:
    forked = tiny_workspace(root / "forked", 100, _TORCH)
    fresh = tiny_workspace(root / "fresh", 100, _TORCH | {"wrapper": ["env"]})
    own, before = cold(forked), cold(fresh)
    ratio = before.seconds / own.seconds
    measured = (
        f"{own.seconds:.1f} s; {ratio:.1f}× as fast as with an import for each ({before.seconds:.0f} s)"
    )
    return "100 tiny cases of a torch function kernel", measured, "5×", ratio >= 5


def until_first_job(workspace: Path) -> Cost:
    for folder in ("results", ".snakemake"):
        shutil.rmtree(workspace / folder, ignore_errors=True)
    start, words = time.perf_counter(), [sys.executable, "-m", "snakemake", "all"]
    with subprocess.Popen(
        words, cwd=workspace, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as process:
        while not any(workspace.glob(".snakemake/incomplete/*")):  # where a job's outputs are noted
            if process.poll() is not None:
                raise RuntimeError(f"snakemake failed in {workspace}")
            time.sleep(0.002)
        seconds = time.perf_counter() - start
        status = Path(f"/proc/{process.pid}/status").read_text()
        process.kill()
    return Cost(seconds, int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6)


def start(root: Path, count: int, rounds: int) -> Row:
    ours, trivial = (
        tiny_workspace(root / f"tiny{count}", count),
        trivial_workspace(root / f"bare{count}", count),
    )
    own, bare = median_costs(lambda: until_first_job(ours), lambda: until_first_job(trivial), rounds=rounds)
    measured = f"{own}; {own.seconds / bare.seconds:.1f}× a trivial workflow ({bare})"
    return f"until the first job, {count:,} cases", measured, "at most 2×", own.seconds <= 2 * bare.seconds


def measure() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as name:
        yield many(Path(name), 150, 3)
        yield many(Path(name), 1500, 1)
        yield finished(Path(name), 1500)
        if find_spec("torch"):
            yield torch_functions(Path(name))
        yield start(Path(name), 8000, 3)
