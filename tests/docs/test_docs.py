"""The manual's configs load, its commands work, and its links lead somewhere."""

import json
import os
import re
import shutil
from pathlib import Path

import pytest
from PIL import Image

from helpers import ROOT
from kernelgold.config.load import ConfigSources, load_config
from workspaces import BIN, TFA, Snapshot, Workspace, cases

pytestmark = pytest.mark.slow

PAGES = {page.name: page for page in (ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md")))}


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGES[page].read_text(), re.MULTILINE | re.DOTALL)


@pytest.fixture(scope="module")
def snapshot(tmp_path_factory):
    """With the files that the manual supposes its reader to have, and one small case as `all`."""
    root = tmp_path_factory.mktemp("manual")
    shutil.copytree(ROOT / "tests/projects/copier", root / "attention")
    shutil.copytree(ROOT / "tests/projects/include", root / "include")
    for project in ("collectives", "matmuls"):
        shutil.copytree(ROOT / "tests/projects/stand_ins" / project, root / project)
    workspace = Workspace(root / "workspace")
    (workspace / "lib").mkdir()
    workspace.env["PATH"] = f"{BIN}:{os.environ['PATH']}"
    workspace.write("config/attention.csv", "head_size,s0,s1\n64,128,256\n")
    workspace.write("config/shapes.csv", "M,K,N\n16,32,8\n")
    workspace.write(
        "config/ops.json", json.dumps([{"input_desc": [{"shape": [4, 8], "type": 1}, {"shape": [8, 2]}]}])
    )
    workspace.write("set_env.sh", "")
    for program in ("bin/dispatch", "bin/attention"):
        workspace.script(program, "")
    kernels = {family: {"cpu": {"source": "kernels", "target": family}} for family in ("tfa", "dispatch")}
    workspace.config = {"cases": cases(TFA), "kernels": kernels}
    workspace.save()
    workspace.snakemake()
    return Snapshot(workspace)


@pytest.fixture
def workspace(snapshot):
    return snapshot.restored()


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "yaml")])
def test_configs_load(workspace, monkeypatch, page):
    monkeypatch.chdir(workspace.path)
    for block in blocks(page, "yaml"):
        assert load_config(ConfigSources([Path(workspace.write("shown.yaml", block))])).cases


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "sh") and "vendor" not in page])
def test_commands_work(workspace, page):
    """Those that install, test or measure kernelgold are CI's to run; here their make targets must exist."""
    for block in blocks(page, "sh"):
        if "kernelgold-torch" in block and not os.environ.get("CI"):
            pytest.importorskip("torch")
        for line in block.splitlines():
            if line.startswith("make "):
                workspace.call("make", "-n", "-C", ROOT, line.split()[1], status=0)
            elif not re.match(r"pip |\S*python -m benchmarks", line):
                workspace.call("bash", "-c", line, status=0)


def test_the_first_kernel_of_one_s_own_passes_beside_the_built_in_one(workspace):
    workspace.write("own.yaml", blocks("own-kernels.md", "yaml")[0])
    workspace.snakemake("all", "--configfile", "own.yaml")
    assert workspace.statuses() == {(TFA, "cpu"): "PASS", (TFA, "mine"): "PASS"}


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", PAGES[page].read_text())
    for file, anchor in links:
        target = PAGES[page].parent / file if file else PAGES[page]
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]


def test_the_worked_rule_plots_the_verdicts(workspace):
    workspace.write("config/config.yaml", blocks("own-rules.md", "yaml")[0])
    rule, script = blocks("own-rules.md", "python")[:2]
    workspace.write("Snakefile", (workspace / "Snakefile").read_text() + rule)
    workspace.write("scripts/plot_scores.py", script)
    workspace.snakemake("results/plots/scores.png")
    with Image.open(workspace / "results/plots/scores.png") as picture:
        bars = [
            sum(picture.getpixel((x, y)) == (70, 130, 180) for x in range(picture.width))
            for y in (15, 45, 75)
        ]
    scores = [workspace.verdict(*run)["outputs"][0]["score"] for run in workspace.statuses()]
    assert sorted(bars) == pytest.approx(sorted(400 * score for score in scores), abs=2)


def test_the_rule_graph_is_that_of_the_rules(workspace):
    targets = ("all", f"results/{TFA}/report.txt")
    workspace.snakemake(*targets)
    shown = set(re.findall(r"(\w+) --> (\w+)", blocks("architecture.md", "mermaid")[0]))
    assert workspace.rule_graph(*targets) == shown
