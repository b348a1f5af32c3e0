"""`kernelgold run` and `kernelgold clean`."""

import pytest

from kernelgold.system.files import files_under
from small import DEVICE, STATUSES, steps_of
from workspaces import COPY_TFA, DISPATCH, TFA, cases

pytestmark = pytest.mark.slow

ELSE = "tfa/case_float_H_2_S0_3_S1_4+lean"


def run(workspace, *words, status=0):
    return workspace.call("kernelgold", "run", *words, status=status)


def test_patterns_and_kernels_choose_runs_and_the_others_keep_their_results(small):
    assert run(small, "disp*", "--", "-R", "run").steps == steps_of(DISPATCH, "built")
    assert run(small, "tfa/*_S1_130", "--kernel", "built", "--", "-R", "run").steps == steps_of(TFA, "built")
    assert small.statuses() == STATUSES
    assert "1 of 1 runs did not pass" in run(small, "--kernel", "wrong", status=1).output
    run(small, status=1)
    assert run(small, ELSE, "--kernel=built", "--", "--config", "devices={}").steps == {
        f"golden {ELSE}"
    } | steps_of(ELSE, "built")


def test_a_kernel_that_is_left_out_is_not_built_and_keeps_no_stale_pass(small):
    small.edit(DEVICE, "value * GAIN", "value * GAIN * 2")
    small.script("wrong", COPY_TFA)
    assert run(small, "--kernel", "wrong").steps == steps_of(TFA, "wrong")
    assert small.statuses() == dict.fromkeys(STATUSES, "STALE") | {(TFA, "wrong"): "PASS"}
    assert small.verdict(TFA, "built")["status"] == "PASS"


def test_failed_takes_what_did_not_pass_and_everything_if_nothing_did(small):
    small.script("wrong", COPY_TFA)
    assert "1 of 1 runs passed" in run(small, "--failed").output
    small.edit(DEVICE, "value * GAIN", "value * GAIN * 2")
    output = run(small, "--failed", status=1).output
    assert "none of these runs failed" in output and "1 of 3 runs did not pass" in output


@pytest.mark.parametrize(
    ("words", "messages"),
    [
        (["tfb", "tfa/*_S1_7"], ["did you mean 'tfa'", "no case of the config matches"]),
        (["--kernel=bilt"], ["'built'"]),
    ],
)
def test_a_choice_of_nothing_is_refused(small, words, messages):
    output = run(small, *words, status=1).output
    assert all(message in output for message in messages), output


def test_more_runs_than_an_invocation_takes_are_refused_and_a_part_of_them_works(small):
    small.config["cases"]["tfa"] = [{"head_size": 2, "s0": list(range(1, 101)), "s1": list(range(1, 102))}]
    small.save()
    assert "one invocation takes at most 20,000" in small.snakemake(status=1).output
    part = "tfa/case_float_H_2_S0_3_S1_4"
    assert run(small, "tfa/*_S0_3_S1_4", "--kernel=built").steps == {f"golden {part}"} | steps_of(
        part, "built"
    )


def test_clean_removes_what_the_config_no_longer_names_and_nothing_else(small):
    mine = [f"{DISPATCH}/plot.png", f"{TFA}/runs/built/notes.txt", "plots/a/report.txt", "build/notes/a"]
    for file in mine:
        small.write(f"results/{file}", "mine")
    assert small.call("kernelgold", "clean", status=0).output == "Nothing to remove.\n"
    small.config["cases"] = cases(TFA)
    del small.config["kernels"]["tfa"]["built"]
    small.save()
    before = files_under(small / "results")
    listed = small.call("kernelgold", "clean", "--dry-run", status=0).output
    assert f"would remove results/{DISPATCH}\n" in listed and "results/build/copier-" in listed
    assert files_under(small / "results") == before

    small.call("kernelgold", "clean", status=0)
    gone = ("dispatch/", f"{TFA}/runs/built/", "build/", "plots/")
    left = [file for file in files_under(small / "results") if file.startswith(gone) and "/." not in file]
    assert left == sorted(mine)
    assert small.statuses() == {(TFA, "wrong"): "FAIL"} and "built:" not in small.report(TFA)
    assert small.snakemake(status=1).steps == set()


def test_clean_removes_nothing_under_a_config_that_is_refused(small):
    small.edit("config/config.yaml", "cases:", "csaes:")
    before = files_under(small / "results")
    assert "did you mean 'cases'" in small.call("kernelgold", "clean", status=2).output
    assert files_under(small / "results") == before
