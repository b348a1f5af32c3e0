"""A step that is forked from a warm process behaves as one that started anew."""

import random
import subprocess

import numpy as np
import psutil
import pytest

from torch_support import require_torch
from workspaces import Workspace, is_running, wait_for

pytestmark = pytest.mark.slow

OPERATOR = """
import kernelgold as kg
{top}
def twice(x):
    return 2 * x
def generate(case):
    return {{"x.bin": [[{value}] * case.width] * case.rows}}
FAMILY = kg.family_of(twice, {{"x": "rows width"}}, {{"y": "rows width"}}, generate=generate)
"""
KERNELS = """
import os, subprocess, time, torch
def right(x):
    assert not hasattr(torch, "spoiled_by") or torch.spoiled_by == os.getpid()
    torch.spoiled_by = os.getpid()
    print("parent", os.getppid(), "drew", torch.rand(1).item())
    return 2 * x
def dies(x):
    os.kill(os.getpid(), 11)
def exits(x):
    os._exit(3)
def hangs(x):
    child = subprocess.Popen(["sleep", "600"], start_new_session=True)
    with open(os.environ["PIDS"], "w") as file:
        print(os.getpid(), child.pid, os.getppid(), file=file)
    time.sleep(600)
"""
CASES = [f"twice/twice_rows_{rows}_width_3" for rows in (1, 2, 3)]


def workspace_with(root, kernels, top="", value="1.5"):
    config = {"operators": ["twice.py"], "cases": {"twice": [{"rows": [1, 2, 3], "width": 3}]}}
    workspace = Workspace(root / "workspace", config | {"kernels": {"twice": kernels}})
    workspace.write("twice.py", OPERATOR.format(top=top, value=value))
    workspace.write("kernels.py", KERNELS)
    workspace.write("plain.py", "def right(x):\n    return 2 * x\n")
    return workspace


def first_values(workspace):
    return [np.fromfile(workspace / f"results/{case}/golden/x.bin", "f4")[0] for case in CASES]


@pytest.mark.parametrize(
    ("top", "value", "expected"),
    [
        ("import random; random.seed(5)", "random.random()", random.Random(5).random()),
        ("calls = []", "calls.append(1) or len(calls)", 1),
        ("numbers = open('numbers.txt', 'rb', buffering=0)", "int(numbers.read(1))", 7),
        (
            "import concurrent.futures as f; pool = f.ThreadPoolExecutor(1); pool.submit(int).result()",
            "pool.submit(int, 4).result(20)",
            4,
        ),
    ],
    ids=["a seed", "a list", "an open file", "a thread"],
)
def test_each_golden_meets_the_operator_as_it_was_loaded(tmp_path, top, value, expected):
    workspace = workspace_with(tmp_path, {"k": {"function": "plain.py:right", "arrays": "numpy"}}, top, value)
    workspace.write("numbers.txt", "789")
    workspace.snakemake()
    assert first_values(workspace) == [np.float32(expected)] * 3


def test_an_edit_of_what_the_operator_loaded_leaves_no_golden_of_the_old_one_fresh(tmp_path):
    kernel = {"function": "edits.py:run", "arrays": "numpy"}
    workspace = workspace_with(tmp_path, {"k": kernel}, "from helper import VALUE", "VALUE")
    workspace.write("helper.py", "VALUE = 1\n")
    edit = f"os.environ.get('EDIT') and open('{workspace / 'helper.py'}', 'w').write('VALUE = 2')"
    workspace.write("edits.py", f"import os\n{edit}\nfrom plain import right as run\n")
    workspace.env["EDIT"] = "1"
    workspace.snakemake("-j1", "all", status=1)
    del workspace.env["EDIT"]
    workspace.snakemake()
    assert first_values(workspace) == [2] * 3


def test_torch_is_imported_once_and_each_run_is_still_its_own_process(tmp_path):
    require_torch()
    kernels = {name: {"function": f"kernels.py:{name}"} for name in ("right", "dies", "exits")}
    kernels["fresh"] = kernels["right"] | {"wrapper": ["env"], "only": {"rows": [1, 2]}}
    workspace = workspace_with(tmp_path, kernels)
    workspace.snakemake(status=1)

    def said(kernel, cases):
        logs = (workspace / f"results/{case}/runs/{kernel}/logs/rank_0.log" for case in cases)
        return [
            len(set(words)) for words in zip(*(log.read_text().split()[1:4:2] for log in logs), strict=True)
        ]

    assert said("right", CASES) == [1, 3] and said("fresh", CASES[:2]) == [2, 2]
    for case in CASES:
        assert workspace.verdict(case, "right")["status"] == "PASS"
        assert "died of signal 11" in workspace.verdict(case, "dies")["reason"]
        assert "status 3" in workspace.verdict(case, "exits")["reason"]
    assert not any("right" in step for step in workspace.snakemake(status=1).steps)
    workspace.edit("kernels.py", "2 * x", "3 * x")
    workspace.call("kernelgold", "run", "--kernel", "right", status=1)
    assert {workspace.verdict(case, "right")["status"] for case in CASES} == {"FAIL"}


def test_a_run_depends_on_what_its_server_read(tmp_path):
    require_torch()
    env = {"PYTHONPATH": str(tmp_path / "workspace/site")}
    workspace = workspace_with(tmp_path, {"k": {"function": "gains.py:run", "env": env}})
    workspace.write("site/sitecustomize.py", "import builtins\nbuiltins.GAIN = 2\n")
    workspace.write("gains.py", "def run(x):\n    return GAIN * x\n")
    workspace.snakemake()
    workspace.edit("site/sitecustomize.py", "2", "3")
    workspace.snakemake(status=1)
    assert set(workspace.statuses().values()) == {"FAIL"}


@pytest.mark.parametrize("ending", ["timeout", "kill"])
def test_a_forked_rank_ends_with_its_children_and_so_does_the_server(tmp_path, ending):
    require_torch()
    kernel = {"function": "kernels.py:hangs", "env": {"PIDS": str(tmp_path / "pids")}, "only": {"rows": 1}}
    workspace = workspace_with(tmp_path, {"k": kernel | {"timeout": 20 if ending == "timeout" else 500}})
    (tmp_path / "pids").touch()
    process = workspace.start("snakemake", stdout=subprocess.DEVNULL)
    pids = list(map(int, wait_for((tmp_path / "pids").read_text).split()))
    assert psutil.Process(pids[0]).cmdline() == psutil.Process(pids[2]).cmdline()
    if ending == "kill":
        process.kill()
    assert process.wait() != 0
    wait_for(lambda: not any(map(is_running, pids)))
    assert ending == "kill" or workspace.verdict(CASES[0], "k")["status"] == "TIMEOUT"
