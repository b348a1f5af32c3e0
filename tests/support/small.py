"""A small finished workspace: a kernel that is built and one that is wrong, on two cases."""

import shutil
from functools import cache

from helpers import ROOT
from workspaces import DISPATCH, TFA, Snapshot, Workspace, cases

ZEROS = 'head -c "$(wc -c < "$KERNELGOLD_DATA/o.bin")" /dev/zero > "$KERNELGOLD_DATA/o_out.bin"'
STATUSES = {(TFA, "built"): "PASS", (TFA, "wrong"): "FAIL", (DISPATCH, "built"): "PASS"}
DEVICE = "../projects/copier/device.c"


@cache
def small_workspace(base):
    root = base / "small"
    shutil.copytree(ROOT / "tests/projects", root / "projects")
    workspace, project = Workspace(root / "workspace"), {"source": "../projects/copier"}
    tfa = {"built": project | {"target": "attention"}, "wrong": {"command": workspace.script("wrong", ZEROS)}}
    kernels = {"tfa": tfa, "dispatch": {"built": project | {"target": "dispatch"}}}
    workspace.config = {"cases": cases(TFA, DISPATCH), "kernels": kernels}
    workspace.save()
    workspace.snakemake(status=1)
    assert workspace.statuses() == STATUSES
    return Snapshot(workspace)


def steps_of(case, *kernels):
    return {f"{step} {case} on {kernel}" for step in ("run", "check") for kernel in kernels}
