"""`kernelgold selftest`, which must confirm nothing here."""

import json

from cards import pretend_npu_smi, table
from workspaces import Workspace


def test_it_runs_everything_and_claims_no_card(tmp_path):
    workspace = Workspace(tmp_path, create=False)
    assert "needs an NPU" in workspace.call("kernelgold", "selftest", status=2).output
    workspace.env["PATH"] = pretend_npu_smi(tmp_path / "bin", table("910B", [0, 1]))
    output = workspace.call("kernelgold", "selftest", status=0).output
    assert (
        "20 of 20 runs gave what they must" in output and "none of this counts as a run on a card" in output
    )
    record = json.loads((tmp_path / "kernelgold-selftest.json").read_text())
    assert (record["format"], record["has_card"], set(record["rows"].values())) == (1, False, {"not tried"})
    assert sum("the fused operator" in " ".join(verdict["notes"]) for verdict in record["verdicts"]) == 10
    assert "arithmetic: {" in record["calibrate"] and "torch_npu" in record["doctor"]
