"""The manual's configs load, its commands work, and its links lead somewhere."""

import json
import os
import re
import shutil
from pathlib import Path

import pytest
import yaml

from helpers import ROOT
from kernelgold.config.load import ConfigSources, load_config
from kernelgold.machine.hardware import cpu_name
from torch_support import require_torch
from workspaces import BIN, TFA, Snapshot, Workspace, cases

pytestmark = pytest.mark.slow

PAGES = {page.name: page for page in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])}
PAGES["kernels/README.md"] = ROOT / "kernels/README.md"

TUTORIALS = ("tutorial.md", "README.zh-CN.md")
SAVED = r"Save this as `([^`]+)`(?:(?!```).)*?"


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGES[page].read_text(), re.MULTILINE | re.DOTALL)


def steps(page):
    """Each block in turn: the file that the text saves it as, if any, its language and its text."""
    return re.findall(rf"(?:{SAVED})?^```(\w+)\n(.*?)^```", PAGES[page].read_text(), re.MULTILINE | re.DOTALL)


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
    workspace.write("my_kernel.py", "")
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
    for file, language, block in steps(page):
        if language == "yaml" and not file:
            assert load_config(ConfigSources([Path(workspace.write("shown.yaml", block))])).cases


@pytest.mark.parametrize(
    "page", sorted({p for p in PAGES if blocks(p, "sh")} - {"vendor-examples.md", *TUTORIALS})
)
def test_commands_work(workspace, page):
    """Those that install, test or measure kernelgold are CI's to run; here their make targets must exist."""
    for file, language, block in steps(page):
        if re.search("kernelgold-torch|import (torch|triton)", block):
            require_torch()
        if file:
            workspace.write(file, block)
        for line in block.splitlines() if language == "sh" else ():
            if line.startswith("make "):
                workspace.call("make", "-n", "-C", ROOT, line.split()[1], status=0)
            elif not re.match(r"pip |\S*python -m benchmarks", line):
                workspace.call("bash", "-c", line, status=int(line.endswith("# exits 1")))


def test_both_tutorials_have_the_same_steps():
    english, chinese = ([re.sub("# .*", "", block) for *_, block in steps(page)] for page in TUTORIALS)
    assert english == chinese[-len(english) :]


def test_the_tutorial_prints_what_it_shows(tmp_path):
    """From after the install, which `make test-install` does."""
    shell, output = Workspace(tmp_path, create=False), ""
    shell.env["PATH"] = f"{BIN}:{os.environ['PATH']}"
    for _, language, block in steps("tutorial.md"):
        if language == "python":
            shell.write("mine.py", block)
        elif language == "sh" and not re.search("^(make|pip) ", block, re.MULTILINE):
            fails = re.search(r"# .* 1$", block, re.MULTILINE)
            output = shell.call("bash", "-ec", block, status=int(bool(fails))).output
            shell.path = tmp_path / "my-tests" if block.startswith("cd ") else shell.path
        elif language == "text":
            assert block.replace("AMD EPYC", cpu_name()).rstrip() in output
    assert set(shell.statuses().values()) == {"PASS"}


def test_both_glossaries_have_the_same_words():
    english, chinese = (
        re.findall(r"^\| ([a-zσ][^|]*) \|", text, re.MULTILINE)
        for text in (
            PAGES["tutorial.md"].read_text(),
            PAGES["README.zh-CN.md"].read_text().split("## 术语表")[1],
        )
    )
    assert english[1:] == chinese


def test_an_operator_and_its_triton_kernel_s_config_take_under_35_lines():
    operator, kernel, config = (block for file, _, block in steps("functions.md") if file)
    assert (operator + kernel[kernel.index("def run") :] + config).count("\n") < 35


def test_the_schema_describes_every_kernel_key():
    schema = yaml.safe_load((ROOT / "workflow/schemas/config.schema.yaml").read_text())
    keys = schema["properties"]["kernels"]["additionalProperties"]["additionalProperties"]["properties"]
    assert keys and [key for key, own in keys.items() if not own.get("description")] == []


def test_the_pull_request_recipe_reports_a_kernel_that_broke(workspace):
    recipe = yaml.safe_load(blocks("speed.md", "yml")[0])["jobs"]["kernels"]["steps"]
    workspace.env["GITHUB_STEP_SUMMARY"] = str(workspace / "comment.md")
    workspace.edit("kernels/tfa/attention.h", "std::sqrt(", "2 * std::sqrt(")
    for step, status in zip((step for step in recipe if "run" in step), (0, 1, 1), strict=True):
        workspace.call("bash", "-ec", step["run"], status=status)
    assert re.search(r"PASS \| FAIL \| .*NEW FAILURE", (workspace / "comment.md").read_text())


def test_the_readme_leads_to_every_page():
    text = PAGES["README.md"].read_text()
    assert [page for page in PAGES if f"{page})" not in text] == ["README.md", "kernels/README.md"]


def test_the_first_kernel_of_one_s_own_passes_beside_the_built_in_one(workspace):
    workspace.write("own.yaml", blocks("programs.md", "yaml")[0])
    workspace.snakemake("all", "--configfile", "own.yaml")
    assert workspace.statuses() == {(TFA, "cpu"): "PASS", (TFA, "mine"): "PASS"}


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    prose = re.sub(r"^```.*?^```", "", PAGES[page].read_text(), flags=re.MULTILINE | re.DOTALL)
    links = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose)
    for file, anchor in links:
        target = PAGES[page].parent / file if file else PAGES[page]
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]


def test_the_worked_rule_gathers_the_scores(workspace):
    workspace.write("Snakefile", (workspace / "Snakefile").read_text() + blocks("results.md", "python")[0])
    workspace.snakemake("results/scores.txt")
    shown = [float(line.split()[1]) for line in (workspace / "results/scores.txt").read_text().splitlines()]
    verdicts = (workspace.verdict(f"tfa/case_float_H_64_S0_32_S1_{s1}", "cpu") for s1 in (128, 512))
    assert shown == [verdict["outputs"][0]["score"] for verdict in verdicts]


def test_the_rule_graph_is_that_of_the_rules(workspace):
    targets = ("all", f"results/{TFA}/report.txt")
    workspace.snakemake(*targets)
    shown = set(re.findall(r"(\w+) --> (\w+)", blocks("architecture.md", "mermaid")[0]))
    assert workspace.rule_graph(*targets) == shown
