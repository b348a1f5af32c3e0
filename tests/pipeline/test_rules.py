"""The rules as a Snakemake user meets them: files as targets, rules of one's own, and flags."""

import os
import re
import shutil

import pytest

from small import DEVICE, STATUSES, steps_of
from workspaces import DISPATCH, TFA, Workspace, cases

pytestmark = pytest.mark.slow

ELSE = "tfa/case_float_H_2_S0_3_S1_4+lean"
VERDICT = f"results/{TFA}/runs/built/verdict.json"


def add_to_snakefile(workspace, text):
    workspace.write("Snakefile", (workspace / "Snakefile").read_text() + text)


def add_rules(workspace, **reads):
    """Each copies what it reads to results/mine/NAME. Returns a function that tells which of them ran."""
    for name, path in reads.items():
        shell = f"cp -r {{input}} {{output}} && echo {name} >> ran"
        add_to_snakefile(
            workspace,
            f'\nrule {name}:\n input: "{path}"\n output: "results/mine/{name}"\n shell: "{shell}"\n',
        )

    def ran(status=0):
        workspace.write("ran", "")
        workspace.snakemake(*(f"results/mine/{name}" for name in reads), status=status)
        return set((workspace / "ran").read_text().split())

    return ran


def test_each_file_is_a_target_whatever_the_verdict_and_the_config(small):
    assert small.snakemake(f"results/{ELSE}/golden/q.bin").steps == {f"golden {ELSE}"}
    assert small.snakemake(f"results/{ELSE}/golden", f"results/{ELSE}/runs/wrong/output").steps == {
        f"run {ELSE} on wrong"
    }
    assert small.snakemake(f"results/{ELSE}/runs/wrong/verdict.json").steps == {f"check {ELSE} on wrong"}
    assert small.verdict(ELSE, "wrong")["status"] == "FAIL"
    assert not (small / f"results/{ELSE}/runs/built").exists()
    assert "exit statuses: [0]" in (small / f"results/{ELSE}/runs/wrong/run.log").read_text()


def test_a_file_that_no_step_makes_is_refused(small):
    bad = (f"results/{TFA}/golden/qq.bin", f"results/{TFA}/runs/bilt/verdict.json")
    output = small.snakemake(*bad, status=1).output
    assert "did you mean 'q.bin'" in output and "did you mean 'built'" in output
    assert "was not written" in small.snakemake(f"results/{TFA}/runs/built/output/no.bin", status=1).output


def test_a_user_s_rule_reruns_exactly_when_what_it_reads_has_changed(small):
    del small.config["kernels"]["tfa"]["wrong"]
    small.save()
    ran = add_rules(
        small,
        of_golden=f"results/{TFA}/golden/q.bin",
        of_output=f"results/{TFA}/runs/built/output/o_out.bin",
        of_verdict=VERDICT,
        of_report=f"results/{TFA}/report.txt",
        of_another_case=f"results/{DISPATCH}/runs/built/verdict.json",
    )
    assert len(ran()) == 5
    assert ran() == set()
    small.edit(DEVICE, "}", "} /* a comment */")
    assert ran() == set()
    small.edit(DEVICE, "value * GAIN", "value * GAIN * 2")
    assert ran(status=1) == {"of_output", "of_verdict"}
    assert ran(status=1) == set()
    assert small.report(TFA).startswith("FAIL")
    small.edit(DEVICE, " * 2", "")
    shutil.rmtree(small / ".snakemake")
    assert ran() == {"of_output", "of_verdict", "of_report"}


def test_a_user_s_rule_may_ask_for_any_case_and_write_under_any_name(small):
    ran = add_rules(
        small, of_verdict=f"results/{ELSE}/runs/built/verdict.json", of_table="results/summary.csv"
    )
    add_to_snakefile(
        small, '\nrule theirs:\n output: "results/plots/{x}/report.txt"\n shell: "echo > {output}"\n'
    )
    assert ran(status=1) == {"of_verdict", "of_table"}
    assert ran(status=1) == set()
    small.snakemake("results/plots/a/report.txt")
    assert (small / "results/plots/a/report.txt").read_text() == "\n"


def test_the_graphs_and_the_summary_show_real_steps_and_files(small):
    assert small.rule_graph() >= {("golden", "run"), ("build", "run"), ("run", "check")}
    assert small.snakemake("--dag").output.count('label = "check') == len(STATUSES)
    # Snakemake may write this to stderr in the middle of a line of its table.
    summary = small.snakemake("--summary").output.replace("Updating checkpoint dependencies.", "")
    rows = [line.split("\t") for line in summary.splitlines() if "\t" in line]
    plans = {row[0]: row[-1] for row in rows if row[2] in ("golden", "build", "run", "check")}
    assert {VERDICT, f"results/{TFA}/golden", f"results/{TFA}/runs/wrong/output"} < plans.keys()
    assert set(plans.values()) == {"no update"}
    small.snakemake("--report", "all.html")
    assert "summary.csv" in (small / "all.html").read_text()


def test_delete_all_output_and_until_golden(small):
    small.snakemake("--delete-all-output")
    left = {path.name for path in (small / "results").rglob("*")}
    assert not left & {"golden", "output", "verdict.json", "report.txt", "summary.csv", "index.html"}
    assert small.snakemake("--until", "golden").steps == {f"golden {TFA}", f"golden {DISPATCH}"}
    assert "PASS" not in small.statuses().values()
    small.snakemake(status=1)
    assert small.statuses() == STATUSES


def test_stopping_before_a_build_keeps_no_pass_for_its_old_sources(small):
    small.write("../projects/copier/read_by_nobody_so_far.txt", "")
    assert small.snakemake("--until", "golden").steps == set()
    assert small.statuses()[DISPATCH, "built"] == "STALE"


def test_a_forced_step_reaches_the_later_ones_whatever_the_mtimes(small):
    os.utime(small / VERDICT, (1e9, 1e9))
    os.utime(small / f"results/{TFA}/runs/wrong/verdict.json", (4e9, 4e9))
    every = {f"golden {TFA}"} | steps_of(TFA, "built", "wrong")
    assert small.snakemake(f"results/{TFA}/report.txt", "-R", "golden", status=1).steps == every
    assert small.snakemake(VERDICT, "-R", "build").steps == {"build"}
    assert small.snakemake(f"results/{TFA}/golden", "-f").steps == {f"golden {TFA}"}
    assert small.snakemake(status=1).steps == set()  # the same bytes again


def test_the_commands_of_a_dry_run_can_be_typed(small):
    small.edit(DEVICE, "value * GAIN", "value * GAIN * 2")
    shutil.rmtree(small / f"results/{TFA}/golden")
    printed = small.snakemake("-np", VERDICT).output
    commands = {step: line for line, step in re.findall(r"(KERNELGOLD_THREADS=.* step (\w+) .*)", printed)}
    assert "not up to date" in small.call("sh", "-c", commands["run"], status=2).output
    for step in ("golden", "build", "run", "check"):
        small.call("sh", "-c", commands[step], status=0)
    assert small.verdict(TFA, "built")["status"] == "FAIL"
    assert small.snakemake(VERDICT).steps == set()


def test_the_snakefile_may_name_its_config_and_keep_keys_of_its_own_there(small):
    small.write("mine.yaml", f"dpi: 100\ncases: {cases(DISPATCH)}\n")
    add_to_snakefile(small, '\nconfigfile: "mine.yaml"\n')
    small.snakemake()
    assert list(small.statuses()) == [(DISPATCH, "built")]
    assert f"would remove results/{TFA}" in small.call("kernelgold", "clean", "--dry-run", status=0).output
    small.write("given.yaml", f"cases: {cases(TFA)}\n")
    small.snakemake("all", "--configfile", "given.yaml", status=1)
    assert {case for case, _ in small.statuses()} == {TFA}
    small.write("mine.yaml", "dpi: 100\nkernles: {}\n")
    assert "mine.yaml:2: kernles: unknown key" in small.snakemake(status=1).output


@pytest.mark.parametrize("snakefile", ["kernelgold.rules_file()", '"../workspace/Snakefile"'])
def test_the_rules_work_as_a_module_with_no_profile_and_the_user_s_hooks(small, snakefile):
    config = {"cases": cases(TFA), "kernels": {"tfa": {"mine": {"command": ["../workspace/wrong"]}}}}
    other = Workspace(small / "../other", create=False)
    text = f"import kernelgold\nmodule kg:\n snakefile: {snakefile}\n config: {config}\n"
    text += "use rule * from kg as kg_*\nonsuccess: pass\n"
    other.write("Snakefile", text + "rule everything:\n input: rules.kg_gate.output\n")
    assert "1 of 1 runs did not pass" in other.snakemake("-j2", "everything", status=1).output
    assert other.statuses() == {(TFA, "mine"): "FAIL"}
    again = other.snakemake("-j2", "everything", "-R", "kg_run", "--omit-from", "kg_gate", status=1)
    assert again.steps == steps_of(TFA, "mine")


def test_a_module_with_a_prefix_is_refused(tmp_path):
    workspace = Workspace(tmp_path)
    text = 'import kernelgold\nmodule kg:\n snakefile: kernelgold.rules_file()\n prefix: "sub"\n'
    workspace.write("Snakefile", text + "use rule * from kg\n")
    assert "can have no prefix" in workspace.snakemake("gate", status=1).output


def test_another_directory_gets_its_results_and_its_exit_status(small):
    outside = Workspace(small / "../elsewhere", create=False)
    outside.path.mkdir()
    words = ("-s", small / "Snakefile", "-d", small.path)
    assert "1 of 1 runs passed" in outside.snakemake(f"results/{DISPATCH}/report.txt", *words).output
    assert "1 of 3 runs did not pass" in outside.snakemake("all", *words, status=1).output
    assert not (outside / "results").exists()
