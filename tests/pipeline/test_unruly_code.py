"""Operators and kernels that exit, raise, change folder or leave files open."""

import gzip
import shutil
import subprocess

import pytest

from helpers import ROOT
from torch_support import require_torch
from workspaces import Snapshot, Workspace

pytestmark = pytest.mark.slow

CASE = "twice/twice_rows_2_width_3"
OPERATOR = """import os, sys
import numpy as np
import kernelgold as kg
import helper
"top"
def twice(x):
    "reference"
    return 2 * x
def generate(case):
    "generate"
    return {"x.bin": np.random.default_rng(case.seed).random((case.rows, case.width))}
def constraints(case):
    "constraints"
    return []
AXES = "rows width"
FAMILY = kg.family_of(twice, {"x": AXES}, {"y": AXES}, generate=generate, constraints=constraints)
"""
LINES = {"top": 5, "reference": 7, "generate": 10, "constraints": 13}


@pytest.fixture(scope="module")
def snapshot(tmp_path_factory):
    kernels = {"twice": {"k": {"function": "k/kernel.py:run", "arrays": "numpy"}}}
    config = {"operators": ["twice.py"], "cases": {"twice": [CASE.split("/")[1]]}, "kernels": kernels}
    workspace = Workspace(tmp_path_factory.mktemp("unruly") / "workspace", config)
    workspace.write("twice.py", OPERATOR)
    workspace.write("helper.py", "def leave():\n    raise SystemExit\n")
    workspace.write("k/kernel.py", "def run(x):\n    return 2 * x\n")
    workspace.snakemake()
    return Snapshot(workspace)


@pytest.fixture
def workspace(snapshot):
    return snapshot.restored()


@pytest.mark.parametrize(
    ("place", "line"),
    [*((place, "sys.exit(0)") for place in LINES), ("top", "helper.leave()"), ("top", "os._exit(0)")],
)
def test_an_operator_that_exits_is_named_and_leaves_no_pass(workspace, place, line):
    workspace.edit("twice.py", f'"{place}"', line)
    assert f"twice.py:{LINES[place]}: the operator's code called exit" in workspace.snakemake(status=1).output
    assert workspace.report(CASE).startswith("STALE")
    folders = ("--golden", f"results/{CASE}/golden", "--output", f"results/{CASE}/runs/k/output")
    words = (
        ("golden", *CASE.split("/"), "--out", "g")
        if place == "generate"
        else ("check", *CASE.split("/"), *folders)
    )
    workspace.call("kernelgold", *words, status=2)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("1 / 0", "twice.py:7: ZeroDivisionError"),
        ("x = x + np.random.rand()", "the reference cannot be judged"),
        (
            "raise type('Skipped', (BaseException,), {})('no card')",
            "twice.py:7: RuntimeError: Skipped: no card",
        ),
        ("os._exit(0)", "check: could not be made: its process has crashed"),
    ],
)
def test_a_failure_inside_the_reference_reaches_the_report_and_goes_when_it_is_fixed(workspace, line, words):
    workspace.edit("twice.py", '"reference"', line)
    workspace.snakemake(status=1)
    assert words in workspace.report(CASE) and words in workspace.table()[CASE, "k"]["reason"]
    workspace.edit("twice.py", line, "pass")
    workspace.snakemake()
    assert not list(workspace.path.glob("results/**/*.error"))


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.suffix != ".pyc"}


def test_code_that_changes_its_working_folder_passes_and_the_files_there_stay(workspace):
    change = f"os.chdir({str(workspace / 'k')!r})"
    for place in LINES:
        workspace.edit("twice.py", f'"{place}"', change)
    workspace.write("k/kernel.py", f"import os\n{change}\ndef run(x):\n    return 2 * x\n")
    shutil.copytree(ROOT / "kernels/include", workspace / "include")
    program = f"""#include "include/kernelgold.h"
    int main() {{
      kernelgold::Host<> host;
      const float* x = host.input<float>("x");
      float* y = host.output<float>("y");
      return host.run([&] {{ for (int i = chdir("{workspace / "k"}"); i < 6; ++i) y[i] = 2 * x[i]; }});
    }}"""
    subprocess.run(
        ["c++", "-std=c++17", workspace.write("host.cpp", program), "-o", workspace / "host"], check=True
    )
    workspace.config["kernels"]["twice"]["cpp"] = {"command": ["host"]}
    workspace.save()
    for file in ("k/output/y.bin", "k/report.csv"):
        workspace.write(file, "mine")
    before = files_in(workspace / "k")
    workspace.snakemake()
    assert files_in(workspace / "k") == before
    assert all(row["kernel_us"] for row in workspace.table().values())


LEAVES_OPEN = """import gzip, os
HERE = os.path.dirname(__file__)
TEXT, PACKED = open(f"{HERE}/text", "a"), gzip.open(f"{HERE}/packed", "at")
print("kernel", file=TEXT)
print("kernel", file=PACKED)
def run(x):
    return 2 * x
"""


@pytest.mark.parametrize("has_ranks", [False, True])
def test_what_forked_code_leaves_in_a_buffer_is_written(workspace, has_ranks):
    require_torch()
    workspace.write("k/kernel.py", LEAVES_OPEN)
    workspace.edit("twice.py", '"reference"', 'helper.LOG = open("log", "w"); helper.LOG.write("reference")')
    if has_ranks:
        workspace.edit(
            "twice.py", "generate=generate", 'generate=generate, ranks="pes", fields=[kg.Field("pes", 1)]'
        )
    del workspace.config["kernels"]["twice"]["k"]["arrays"]
    workspace.save()
    workspace.snakemake()
    assert (
        (workspace / "k/text").read_bytes()
        == gzip.decompress((workspace / "k/packed").read_bytes())
        == b"kernel\n"
    )
    assert (workspace / "log").read_text() == "reference"


def test_so_is_what_a_compiled_extension_leaves(workspace):
    require_torch()
    source = f"""#include <cstdio>
    #include <fstream>
    static std::ofstream stream("{workspace / "stream"}");
    extern "C" void trace() {{ stream << "C++"; fputs("C", fopen("{workspace / "file"}", "w")); }}"""
    subprocess.run(
        ["c++", "-shared", "-fPIC", workspace.write("e.cpp", source), "-o", workspace / "e.so"], check=True
    )
    workspace.edit(
        "k/kernel.py", "def", f"import ctypes\nctypes.CDLL({str(workspace / 'e.so')!r}).trace()\ndef"
    )
    del workspace.config["kernels"]["twice"]["k"]["arrays"]
    workspace.save()
    workspace.snakemake()
    assert [(workspace / name).read_text() for name in ("stream", "file")] == ["C++", "C"]
