"""The examples that need torch, as a user runs them."""

import pytest
import yaml

from helpers import ROOT
from kernelgold.commands.audit import run_audit
from kernelgold.families import Families
from kernelgold.operator.family import make_case
from torch_support import require_torch
from workspaces import Workspace

CONFIG = "examples/llm/config.yaml"
CASES = yaml.safe_load((ROOT / CONFIG).read_text())["cases"]

pytestmark = pytest.mark.slow


def test_every_example_passes_through_snakemake(tmp_path):
    require_torch()
    workspace = Workspace(tmp_path)
    workspace.snakemake("-j2", "all", "--configfile", CONFIG)
    statuses = {case.partition("/")[0]: status for (case, _), status in workspace.statuses().items()}
    assert statuses == {file.stem: "PASS" for file in (ROOT / CONFIG).parent.glob("*.py")}


@pytest.mark.parametrize("name", ["cross_entropy", "w8a8_linear"])
def test_an_example_can_be_audited_without_a_catalogue(name, capsys):
    require_torch()
    family = Families([str(ROOT / f"examples/llm/{name}.py")])[name]
    assert run_audit(make_case(family, {**CASES[name][0], "dtype": "float32"}), {}) == 0
    assert "caught     the output scaled by 1.005" in capsys.readouterr().out
