"""What a kernel declares about its verdict, from the config to the reports."""

import shlex
import sys
from xml.etree import ElementTree

import pytest

from workspaces import COPY_DISPATCH, COPY_TFA, DISPATCH, Workspace, cases

LONG = "tfa/case_float_H_32_S0_32_S1_1024+lean"
KERNEL = """import os, sys, numpy as np
os.chdir(os.environ["KERNELGOLD_DATA"])
q, k, v = (np.fromfile(f"{stem}.bin", "f2").astype("f4").reshape(-1, 32) for stem in ("q", "kt", "v"))
scores = q @ k.T / np.float32(32**0.5)
p = np.exp(scores - scores.max(axis=1, keepdims=True))
cast = p.astype("f2").astype("f4")
if sys.argv[1] == "flushes":
    cast[cast < 2.0**-14] = 0
o = cast @ v / p.sum(axis=1, keepdims=True)
if sys.argv[1] == "varies":
    o *= 1 + np.float32(2e-7) * np.random.randn(*o.shape).astype("f4")
o.tofile("o_out.bin")
"""
DIRTY_PADDING = (
    "head -c 8 /dev/urandom | dd of=output/expand_x_$KERNELGOLD_RANK.bin bs=1 seek=504 conv=notrunc"
)


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    workspace = Workspace(tmp_path_factory.mktemp("judging") / "workspace")
    file = workspace.write("kernel.py", KERNEL)
    flushes, varies = (
        workspace.script(how, shlex.join([sys.executable, str(file), how])) for how in ("flushes", "varies")
    )
    copies, talks = workspace.script("copies", COPY_TFA), workspace.script("talks", "echo done")
    tfa = {
        "on_cpu": {"command": flushes},
        "declared": {"command": flushes, "arithmetic": {"subnormals": "flushed"}},
        "on_sim": {"command": flushes, "device": "sim"},
        "calibrated": {"command": flushes, "device": "sim", "arithmetic": {"subnormals": "ieee"}},
        "own_judge": {"command": flushes, "outputs": {"o_out": {"judge": {"atol": 0.01}}}},
        "wide": {"command": copies, "judge": {"atol": 100}},
        "varies": {"command": varies, "repeat": 3},
        "must_not_vary": {"command": varies, "deterministic": True},
        "steady": {"command": copies, "deterministic": True},
        "no_file": {"command": talks, "success": "done", "deterministic": True},
    }
    padded = {"command": workspace.script("padded", COPY_DISPATCH + DIRTY_PADDING)}
    dispatch = {"padded": padded | {"ignore_padding": True, "deterministic": True}}
    workspace.config = {"cases": cases(LONG, DISPATCH), "kernels": {"tfa": tfa, "dispatch": dispatch}}
    workspace.save()
    workspace.snakemake(status=1)
    return workspace


def test_the_statuses(workspace):
    assert {kernel: status for (_, kernel), status in workspace.statuses().items()} == {
        **dict.fromkeys(("declared", "on_sim", "own_judge", "varies", "steady", "padded"), "PASS"),
        **dict.fromkeys(("on_cpu", "calibrated", "must_not_vary"), "FAIL"),
        **dict.fromkeys(("wide", "no_file"), "INCONCLUSIVE"),
    }


@pytest.mark.parametrize(
    "line",
    [
        "`arithmetic: {subnormals: flushed}` would accept it",
        "allowed   subnormals: flushed, ties: away, overflow: clamps",
        "for o_out.bin: rtol 0, atol 0.01",
        "wide: INCONCLUSIVE on cpu",
        "o_out.bin: the output times 0.5 would also pass; rtol 0, atol 100 is too wide",
        "note      runs 1 and 2 are each right, but not the same: o_out.bin differs in",
        "must_not_vary: FAIL on cpu",
        "resolves  an error of scale of",
    ],
)
def test_the_report(workspace, line):
    assert line in workspace.report(LONG)


def test_only_a_pass_has_a_resolution_and_inconclusive_is_a_failure_in_junit(workspace):
    rows = {kernel: row for (case, kernel), row in workspace.table().items() if case == LONG}
    assert all(bool(row["resolution"]) == (row["status"] == "PASS") for row in rows.values())
    assert float(rows["steady"]["resolution"]) < float(rows["own_judge"]["resolution"]) < 0.1
    assert (rows["steady"]["runs"], workspace.verdict(LONG, "steady")["notes"]) == ("2", [])
    junit = ElementTree.parse(workspace / "results/junit.xml")
    assert junit.find("testsuite[@name='tfa.wide']/testcase/failure").get("type") == "INCONCLUSIVE"


def test_inconclusive_stands_and_fails_until_its_declaration_changes(tmp_path):
    workspace = Workspace(tmp_path / "workspace")
    kernel = {"command": workspace.script("copies", COPY_TFA), "judge": {"atol": 100}}
    workspace.config = {"cases": cases(LONG), "kernels": {"tfa": {"k": kernel}}}
    workspace.save()
    assert "1 of 1 runs did not pass" in workspace.snakemake(status=1).output
    assert workspace.snakemake(status=1).steps == set()
    workspace.call(workspace / f"results/{LONG}/runs/k/replay.sh", status=3)
    for change in ({"outputs": {"o_out.bin": {"judge": "kernelgold"}}}, {"arithmetic": {"ties": "away"}}):
        kernel |= change
        workspace.save()
        assert workspace.snakemake().steps == {f"check {LONG} on k"}
