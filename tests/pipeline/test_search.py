"""The search as a step of a workspace."""

import json
import shutil

import pytest

from helpers import ROOT
from workspaces import COPY_TFA, TFA, Workspace, cases

pytestmark = pytest.mark.slow
FOUND, SEARCH = "rmsnorm/rmsnorm_T_1_W_17", "rmsnorm/search/cpu"
SOURCE = "examples/rmsnorm/kernel/rmsnorm.cpp"


def searches_in(invoked):
    return sorted({line.split(": ")[1] for line in invoked.log.splitlines() if ": search " in line})


def test_a_find_is_a_case_of_the_same_invocation_and_stays_one(tmp_path):
    kernel = {"source": "examples/rmsnorm/kernel", "target": "rmsnorm"}
    search = {"tokens": {"min": 0, "max": 5}, "width": {"max": 40}, "dtype": "float32", "trials": 12}
    config = {"operators": ["examples/rmsnorm/rmsnorm.py"], "search": {"rmsnorm": search}}
    workspace = Workspace(tmp_path / "workspace", config | {"kernels": {"rmsnorm": {"cpu": kernel}}})
    workspace.edit(SOURCE, "i < width; ++i) y", "i < width && i < 16; ++i) y")
    assert "width > 16" in workspace.snakemake(status=1).output
    assert workspace.statuses() == {(SEARCH, "cpu"): "FAIL", (FOUND, "cpu"): "FAIL"}
    assert f"- {FOUND[8:]}\n" in workspace.report(SEARCH) and "never written" in workspace.report(FOUND)
    workspace.call(f"results/{FOUND}/runs/cpu/replay.sh", status=1)

    assert "Nothing to remove" in workspace.call("kernelgold", "clean", status=0).output
    workspace.edit(SOURCE, "#include", "// the same program\n#include")
    again = workspace.snakemake(f"results/{SEARCH}/report.txt", status=1)
    assert again.steps == {"build"} and searches_in(again) == []

    workspace.edit(SOURCE, " && i < 16", "")
    workspace.snakemake(f"results/{FOUND}/report.txt")
    assert workspace.report(SEARCH).startswith("STALE")
    assert searches_in(workspace.snakemake()) == ["search rmsnorm on cpu"]
    assert workspace.statuses() == {(SEARCH, "cpu"): "PASS", (FOUND, "cpu"): "PASS"}
    assert "tokens 0 to 5" in workspace.report(SEARCH)
    assert "Nothing to be done" in workspace.snakemake("all", "--verbose").output


def test_it_reruns_for_what_it_read_and_for_nothing_else(tmp_path):
    shutil.copy(ROOT / "tests/projects/searched.py", (workspace := Workspace(tmp_path / "workspace")).path)
    workspace.write(
        "op.py", 'import kernelgold as kg\nF = kg.family_of("searched.py:reference", {"x": "rows width"})'
    )
    workspace.write("mine.py", "from helper import run\n")
    workspace.write("helper.py", "from searched import right as run\n")
    kernels = {
        "a": {"function": "mine.py:run", "arrays": "numpy"},
        "b": {"function": "searched.py:right", "arrays": "numpy"},
        "none": {"function": "searched.py:right", "arrays": "numpy", "only": {"rows": {"min": 9}}},
    }
    search = {"rows": {"max": 2}, "width": [100, 101], "dtype": "float32", "inputs": "normal"}
    workspace.config = {
        "operators": ["op.py"],
        "search": {"reference": search},
        "kernels": {"reference": kernels},
    }
    workspace.save()
    workspace.snakemake()
    assert list(workspace.statuses().values()) == ["PASS", "PASS", "UNSUPPORTED"]

    workspace.config["cases"] = {"reference": ["reference_rows_1_width_2"]}
    kernels["b"]["resolves"] = 0.01
    workspace.save()
    assert searches_in(workspace.snakemake()) == ["search reference on b"]

    workspace.edit("helper.py", "right", "one_block")
    invoked = workspace.snakemake("results/reference/search/a/report.txt", status=1)
    assert searches_in(invoked) == ["search reference on a"]
    assert "\nb: PASS" in workspace.report("reference/reference_rows_1_width_101")
    assert "a: FAIL" in workspace.report("reference/reference_rows_1_width_101")

    search["rows"] = {"mx": 2}
    workspace.save()
    assert "search.reference: unknown limit on rows 'mx'" in workspace.snakemake(status=1).output
    assert workspace.report("reference/search/b").startswith("STALE")


def test_under_build_per_case_it_varies_only_the_data_unless_asked(tmp_path):
    shutil.copytree(ROOT / "tests/projects", tmp_path / "projects")
    kernel = {"source": "../projects/copier", "target": "attention", "build_per_case": True}
    config = {"cases": cases(TFA), "search": {"tfa": {}}, "kernels": {"tfa": {"k": kernel}}}
    workspace = Workspace(tmp_path / "workspace", config)

    def covered():
        workspace.snakemake()
        assert len(list((workspace / "results/build").glob("*/programs.json"))) == 1
        return json.loads((workspace / "results/tfa/search/k/search.json").read_text())["covered"]

    assert covered()["ranges"] == {"head_size": [8, 8], "s0": [20, 20], "s1": [130, 130]}
    assert "normal, flat, peaked, positive, outliers" in workspace.report("tfa/search/k")
    config["search"]["tfa"] = {"s0": [20, 3], "inputs": "normal"}
    workspace.save()
    assert covered()["values"]["s0"] == [3, 20]


def test_a_sweep_s_failures_get_their_rule_in_the_table_and_the_summaries(tmp_path):
    workspace = Workspace(tmp_path / "workspace")
    lines = f'[ "$KERNELGOLD_S0" -gt 8 ] && kill -SEGV $$\n[ $((KERNELGOLD_S1 % 8)) = 0 ] && {COPY_TFA}exit 0'
    sweep = {"head_size": 4, "s0": [4, 8], "s1": [7, 8, 17, 24]}
    workspace.config = {
        "cases": {"tfa": [sweep, {"head_size": 4, "s0": [9, 30], "s1": 8}]},
        "kernels": {"tfa": {"k": {"command": workspace.script("k", lines)}}},
    }
    workspace.save()
    output = workspace.snakemake(status=1).output
    assert "tfa on k: the 4 failures with wrong values share: s1 is no multiple of 8" in output
    shared = {(row["status"], row["failures_share"]) for row in workspace.table().values()}
    assert shared == {("PASS", ""), ("FAIL", "s1 is no multiple of 8"), ("CRASH", "s0 > 8")}
    for name in ("junit.xml", "index.html"):
        assert "s1 is no multiple of 8" in (workspace / f"results/{name}").read_text()


def test_a_user_s_own_rule_and_key_named_search_keep_working(small):
    small.write("mine.yaml", "search: {depth: 3}\nresearch: 1\n")
    rule = '\nrule search:\n output: "found"\n shell: "echo {config[search][depth]} > found"\n'
    small.write("Snakefile", 'configfile: "mine.yaml"\n' + (small / "Snakefile").read_text() + rule)
    small.snakemake("found", f"results/{TFA}/golden")
    assert (small / "found").read_text() == "3\n"
