"""What kernelgold takes from Snakemake beyond its manual. A failure here names what has changed."""

import json
import re

import pytest

from helpers import ROOT
from workspaces import Workspace

SNAKEFILE = """
import json
from dataclasses import asdict
from pathlib import Path
from kernelgold.pipeline.snakemake_internals import Internals

configfile: "named.yaml"
internals, seen = Internals(workflow, rules, checkpoints), {"is_built": []}

def ask(name, question):
    try:
        seen[name] = question()
    except Exception as error:
        seen[name] = repr(error)
    Path("seen.json").write_text(json.dumps(seen, default=sorted))

def look(wildcards):
    ask("is_built", lambda: [*seen["is_built"], internals.is_built("t")])
    ask("is_main_process", lambda: internals.is_main_process)
    ask("executes", lambda: internals.executes)
    ask("workdir", lambda: internals.workdir == str(Path.cwd()))
    ask("request", lambda: asdict(internals.request()))
    ask("config_files", lambda: [[file.name for file in files] for files in internals.config_files()])
    ask("config_words", internals.config_words)
    ask("jobs_of_this_process", lambda: internals.jobs_of_this_process("run"))
    ask("is_made_by_a_user_rule", lambda: [internals.is_made_by_a_user_rule(f) for f in ("mine", "run")])
    ask("forget_inputs", lambda: internals.forget_inputs(Path("nothing")))
    ask("forget_which_files_exist", internals.forget_which_files_exist)
    ask("limit_memory", lambda: internals.limit_memory(77))
    ask("lighten_scheduling", internals.lighten_scheduling)
    if workflow.scheduler:
        ask("scheduler", lambda: [workflow.scheduler.job_rate_limiter is None, workflow.scheduler.subsample])
    return ancient("build-t")

include: "ours/rules.smk"
ask("count_slots_of_runs", lambda: internals.count_slots_of_runs(lambda wildcards: 1))

rule mine:
    input: "run"
    output: "mine"
    params: changes=lambda wildcards, input: __import__("os").getpid()
    resources: mem_mb=1000
    shell: "echo {resources.mem_mb} >> ran; touch {output}"
"""
RULES = """
checkpoint build:
    output: update("build-{tree}")
    shell: "touch {output}"
rule run:
    input: look
    output: touch("run")
rule golden:
    output: "golden"
rule check:
    output: "check"
rule kernel_search:
    output: "search"
rule gate:
    output: "gate"
"""
EXPECTED = {
    "is_built": [False, True],
    "is_main_process": True,
    "executes": True,
    "workdir": True,
    "request": {
        "mode": "run",
        "targets": ["mine"],
        "forced_steps": ["build"],
        "forced_files": ["build"],
        "forces_targets": False,
        "stops_early": False,
        "wants_verdicts": True,
        "runs_here": True,
        "touches": False,
    },
    "config_files": [["named.yaml"], ["given.yaml"]],
    "config_words": {"word": 1},
    "jobs_of_this_process": [],
    "is_made_by_a_user_rule": [True, False],
    "forget_inputs": None,
    "forget_which_files_exist": None,
    "limit_memory": None,
    "count_slots_of_runs": None,
    "lighten_scheduling": None,
}


@pytest.fixture(scope="module")
def probed(tmp_path_factory):
    """A toy workflow, run twice with its checkpoint forced."""
    workspace = Workspace(tmp_path_factory.mktemp("internals") / "workspace", create=False)
    files = {"Snakefile": SNAKEFILE, "ours/rules.smk": RULES, "named.yaml": "a: 1", "given.yaml": "b: 1"}
    for name, text in files.items():
        workspace.write(name, text)
    for _ in range(2):
        workspace.snakemake("mine", "-j1", "-R", "build", "--configfile", "given.yaml", "--config", "word=1")
    return json.loads((workspace / "seen.json").read_text()), (workspace / "ran").read_text().split()


@pytest.mark.parametrize("member", EXPECTED)
def test_snakemake_still_answers(probed, member):
    assert probed[0][member] == EXPECTED[member], f"Snakemake has changed: mend Internals.{member}"


def test_snakemake_still_takes_a_memory_limit_from_a_rule(probed):
    assert probed[1][0] == "77", "Snakemake has changed: mend Internals.limit_memory"


def test_snakemake_still_takes_the_lighter_scheduling(probed):
    assert probed[0]["scheduler"] == [True, 32], "Snakemake has changed: mend Internals.lighten_scheduling"


def test_neither_an_ancient_checkpoint_nor_a_param_that_takes_input_reruns_a_job(probed):
    assert len(probed[1]) == 1, "Snakemake has changed: see CaseRule.build and CaseRule.reason in wiring.py"


def test_every_member_is_probed_and_no_other_module_reaches_into_the_workflow():
    source = (ROOT / "scripts/kernelgold/pipeline/snakemake_internals.py").read_text()
    assert set(re.findall(r"def ([a-z]\w+)", source)) == EXPECTED.keys()
    files = [*(ROOT / "scripts").rglob("*.py"), *(ROOT / "workflow").rglob("*.smk")]
    reaching = [file.name for file in files if re.search(r"workflow\.\w", file.read_text())]
    assert reaching == ["snakemake_internals.py"]
