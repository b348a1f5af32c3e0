"""Kernels on the real torch_npu and the real ACL headers, through Snakemake."""

import json
from itertools import product

import pytest

from cards import pretend_npu_smi, table
from guarded import CASE, SAYS, program, workspace_with
from workspaces import Workspace

EXTENSION = ("right", "writes_past", "leaves_rows")
# test_in_process.py and `selftest` have the others.
OF_FUNCTIONS = ("copies_past", "writes_before", "takes_a_maximum_past", "caches", "ignores_strides")


def on_npu(name, **keys):
    return {
        "function": f"functions/on_npu.py:{name}",
        "device": "npu",
        "padded_strides": "strides" in name,
    } | keys


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    root = tmp_path_factory.mktemp("npu")
    kernels = {f"torch-{name}": on_npu(name) for name in (*OF_FUNCTIONS, "right", "lacks_an_operator")}
    kernels |= {f"acl-{name}": program(name, "twice_on_acl", device="npu") for name in (*SAYS, "right")}
    kernels["acl-failing"] = program(
        "right", "twice_on_acl", device="npu", env={"STAND_IN_FAULT": "an aicore error"}
    )
    built = {"function": "on_npu.py:by_extension", "source": "functions", "build": ["python", "on_npu.py"]}
    kernels |= {
        f"extension-{name}": built | {"device": "npu", "tuning": {"fault": name}} for name in EXTENSION
    }
    workspace = workspace_with(root, kernels, devices={"npu": [3, 4]})
    workspace.snakemake(status=1)
    return workspace


@pytest.mark.parametrize(("host", "fault"), [*product(["torch"], OF_FUNCTIONS), *product(["acl"], SAYS)])
def test_each_fault_fails_and_the_report_says_which(workspace, host, fault):
    verdict = workspace.verdict(CASE, f"{host}-{fault}")
    assert verdict["status"] == "FAIL", verdict
    assert any(line.startswith(SAYS[fault]) for line in verdict["guards"]["tripped"]), verdict["guards"]


@pytest.mark.parametrize("fault", EXTENSION[1:])
def test_an_extension_that_allocates_its_output_is_guarded(workspace, fault):
    verdict = workspace.verdict(CASE, f"extension-{fault}")
    assert verdict["status"] == "FAIL" and verdict["reason"].startswith(SAYS[fault]), verdict


@pytest.mark.parametrize("host", ["torch", "acl", "extension"])
def test_right_kernels_pass_and_no_card_is_claimed(workspace, host):
    verdict = workspace.verdict(CASE, f"{host}-right")
    assert verdict["status"] == "PASS", verdict
    assert verdict["guards"]["on"] == ["unwritten", "bounds", "inputs", "second_call"]
    assert (verdict["device"]["chip"], verdict["environment"]["cann"]) == ("declared, none found", "stand-in")
    assert f"{host}-right: PASS on npu (declared, none found" in workspace.report(CASE)


@pytest.mark.parametrize(
    ("kernel", "phrase"),
    [
        ("acl-failing", "aclrtSynchronizeDevice failed with 500000: stand-in: an aicore error"),
        ("torch-lacks_an_operator", "it lacks the operator Sin"),
    ],
)
def test_an_error_of_the_device_is_a_crash(workspace, kernel, phrase):
    verdict = workspace.verdict(CASE, kernel)
    assert verdict["status"] == "CRASH" and phrase in "\n".join([verdict["reason"], *verdict["log"]]), verdict


def test_a_kernel_runs_on_its_leased_card_among_the_visible_ones(tmp_path):
    workspace = workspace_with(tmp_path, {"mine": on_npu("says_its_card")}, devices={"npu": [5]})
    workspace.env |= {"ASCEND_RT_VISIBLE_DEVICES": "2,5", "STAND_IN_LOG": str(tmp_path / "npu.log")}
    workspace.env["PATH"] = pretend_npu_smi(tmp_path / "bin", table("910B", range(8)))
    workspace.snakemake()
    assert {line.partition(" ")[2] for line in (tmp_path / "npu.log").read_text().splitlines()} == {
        "on leased card 5"
    }
    assert "logical card 1" in (workspace / f"results/{CASE}/runs/mine/logs/rank_0.log").read_text()


def test_doctor_loads_torch_npu_and_finds_no_card(tmp_path):
    output = Workspace(tmp_path).call("kernelgold", "doctor", status=0).output
    assert "npu cards that it sees: 16" in output and "absent  NPUs      none found" in output


def test_one_command_finds_the_smallest_failing_case(tmp_path):
    workspace = Workspace(tmp_path, create=False)
    workspace.write(
        "mine.py",
        "def reference(x):\n    return x + x\n\n\n"
        "def run(x):\n    y = x + x\n    y[:, 32:] = 0\n    return y\n",
    )
    workspace.env["PATH"] = pretend_npu_smi(tmp_path / "bin", table("910B", [0]))
    words = ["--against", "mine.py:reference", "x=rows width", "--set", "device=npu", "--json", "out.json"]
    workspace.call("kernelgold", "test", "mine.py:reference", *words, "--trials", "30", status=0)
    fixed = [
        "--field",
        "rows=2",
        "--field",
        "dtype=float16",
        "--field",
        "inputs=normal",
        "--field",
        "width=31..34",
    ]
    workspace.call("kernelgold", "test", "mine.py:run", *words, *fixed, status=1)
    assert json.loads((tmp_path / "out.json").read_text())["smallest"]["fields"]["width"] == 33
