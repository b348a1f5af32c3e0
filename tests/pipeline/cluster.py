"""A passing and a failing case through a real Slurm. `make test-cluster` starts one and runs this."""

import shutil

from helpers import ROOT
from tasks import ttk_task
from workspaces import DISPATCH, TFA, Workspace, cases

ON_SLURM = ("--workflow-profile", "profiles/slurm", "all")


def test_a_passing_and_a_failing_case_go_through_slurm(tmp_path):
    shutil.copytree(ROOT / "tests/projects", tmp_path / "projects")
    project = {"source": "../projects/copier", "cmake_args": ["-DDEVICE_DEFINITIONS=GAIN=2"]}
    kernels = {
        "tfa": {"wrong": project | {"target": "attention"}},
        "dispatch": {name: project | {"target": "dispatch", "device": name} for name in ("cpu", "npu")},
    }
    kernels["dispatch"]["npu"]["cmake_args"] = ["-DANOTHER_TREE=1"]
    config = {"cases": cases(TFA, DISPATCH), "kernels": kernels, "devices": {"npu": [0, 1]}}
    workspace = Workspace(tmp_path / "workspace", config)
    workspace.edit("profiles/slurm/config.yaml", "# slurm-", "slurm-")

    def jobs():
        listing = workspace.call("squeue", "--noheader", "--states=all", "--format=%T %b", status=0)
        return sorted(listing.output.splitlines())

    assert f"PASS {DISPATCH} on npu" in workspace.snakemake(*ON_SLURM, status=1).output
    assert workspace.statuses() == {
        (TFA, "wrong"): "FAIL",
        (DISPATCH, "cpu"): "PASS",
        (DISPATCH, "npu"): "PASS",
    }
    assert "a constant factor" in workspace.report(TFA)
    assert jobs() == ["COMPLETED N/A", "COMPLETED gres:npu:2"]

    workspace.snakemake(*ON_SLURM, status=1)
    assert len(jobs()) == 2

    kernels["tfa"]["wrong"]["cmake_args"] = []
    kernels["dispatch"]["npu"]["ignore_padding"] = True
    workspace.save()
    workspace.snakemake(*ON_SLURM)
    assert jobs() == ["COMPLETED N/A"] * 3 + ["COMPLETED gres:npu:2"]


def test_a_suite_s_task_and_its_search_go_through_slurm(tmp_path):
    kernels = {"*": {"mine": {"function": "{family}.py"}}}
    config = {"operators": ["square/tests/assets/golden.py"], "kernels": kernels}
    workspace = Workspace(tmp_path / "workspace", config | {"search": {"square": {"trials": 1}}})
    workspace.edit("profiles/slurm/config.yaml", "# slurm-", "slurm-")
    ttk_task(workspace / "square", "def op(x, **kwargs): return x * x")
    workspace.write("square.py", "def op(x): return x**2")
    workspace.snakemake(*ON_SLURM)
    assert workspace.statuses() == {(f"square/{case}", "mine"): "PASS" for case in ("case_t1", "search/mine")}
