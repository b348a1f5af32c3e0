"""A team on CANN 8.1, as docs/cards.md tells them: Python 3.10 and torch_npu 2.5.1 for the kernel alone."""

import os
import re
import subprocess

from helpers import ROOT
from workspaces import Workspace

THEIRS = os.environ["CANN_8_1"]


def test_the_manual_takes_them_to_a_pass(tmp_path):
    asked = "import sys, importlib.util as u; print(sys.version_info[:2], u.find_spec('kernelgold'))"
    assert subprocess.check_output([f"{THEIRS}/bin/python", "-c", asked], text=True) == "(3, 10) None\n"
    section = (
        (ROOT / "docs/cards.md").read_text().partition("## With an older Python")[2].partition("\n## ")[0]
    )
    config = re.search(r"```yaml\n(.*?)```", section, re.DOTALL)[1]
    workspace = Workspace(tmp_path / "workspace")
    workspace.write("set_env.sh", f"source {THEIRS}/cann/set_env.sh")
    workspace.write(
        "config/config.yaml",
        config.replace("/usr/bin/python3.10", f"{THEIRS}/bin/python") + "devices: {npu: [0]}",
    )
    workspace.snakemake()
    assert set(workspace.statuses().values()) == {"PASS"}
    reports = "".join(file.read_text() for file in workspace.path.glob("results/*/*/report.txt"))
    assert "torch 2.5.1" in reports and "the fused operator npu_fused_infer_attention_score" in reports
    assert "since npu_quant_matmul needs a newer torch_npu" in reports
