"""The manual's `git bisect run`, on a history in which some commits do not build."""

import os
import re
import shutil

import pytest

from helpers import ROOT
from workspaces import BIN, TFA, Workspace, cases

pytestmark = pytest.mark.slow


def test_bisect_finds_the_commit_that_broke_the_kernel_and_skips_those_that_say_nothing(tmp_path):
    kernels = {"tfa": {"mine": {"source": "copier", "target": "attention"}}}
    workspace = Workspace(tmp_path / "workspace", {"cases": cases(TFA), "kernels": kernels})
    workspace.env["PATH"] = f"{BIN}:{os.environ['PATH']}"
    for name in ("copier", "include"):
        shutil.copytree(ROOT / "tests/projects" / name, workspace / name)
    workspace.write(".gitignore", "results\n.snakemake\n")

    def git(*words):
        return workspace.call("git", "-c", "user.name=t", "-c", "user.email=t@t", *words, status=0).output

    def commit(subject, *edits):
        for edit in edits:
            workspace.edit(*edit)
        git("add", ".")
        git("commit", "--allow-empty", "-m", subject)

    git("init")
    commit("first")
    git("tag", "v1.0")
    commit("still right")
    commit("broken", ("copier/device.c", "value * GAIN", "value * GAIN * 2"))
    commit("no build", ("copier/device.c", "return", "retrun"))
    commit("no config", ("copier/device.c", "retrun", "return"), ("config/config.yaml", "cases:", "csaes:"))
    commit("mended but wrong", ("config/config.yaml", "csaes:", "cases:"))
    commit("last")

    (recipe,) = re.findall(
        r"^git bisect start.*\ngit bisect run.*", (ROOT / "docs/speed.md").read_text(), re.M
    )
    output = workspace.call("bash", "-ec", recipe, status=0).output
    assert "is the first bad commit" in output and "BUILD_ERROR" in output
    assert git("log", "-1", "--format=%s", "refs/bisect/bad") == "broken\n"
    git("bisect", "reset")
    git("checkout", "HEAD~2")
    workspace.call("kernelgold", "run", "--bisect", status=125)
