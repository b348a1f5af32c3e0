"""What plain `snakemake` prints."""

import os
import pty
import re
from contextlib import suppress

from small import ZEROS
from workspaces import COPY_TFA, Workspace, cases

TARGETS = [f"tfa/case_float_H_8_S0_{rows}_S1_16+lean" for rows in (3, 20)]


def four_runs(tmp_path):
    workspace = Workspace(tmp_path / "workspace")
    kernels = {
        name: {"command": workspace.script(name, text)} for name, text in (("a", COPY_TFA), ("b", ZEROS))
    }
    workspace.config = {"cases": cases(*TARGETS), "kernels": {"tfa": kernels}}
    workspace.save()
    return workspace


def test_four_runs_give_a_line_each_and_a_table_with_like_failures_grouped(tmp_path):
    invoked = four_runs(tmp_path).snakemake(status=1)
    lines = invoked.output.splitlines()
    assert len(lines) < 20, invoked.output
    finished = sorted(line.split("  ")[0] for line in lines if re.match(r"(PASS|FAIL) tfa/", line))
    assert finished == [
        f"{status} {case} on {name}"
        for status, name in (("FAIL", "b"), ("PASS", "a"))
        for case in sorted(TARGETS)
    ]
    assert lines[-6:] == [
        f"FAIL results/{TARGETS[0]}/report.txt (b)",
        "  o_out.bin: 24 of 24 elements are wrong",
        "  all zeros: it was never written, or only with zeros",
        f"  and 1 more like it: {TARGETS[1][4:]}",
        "",
        "2 of 4 runs did not pass. See results/index.html",
    ]
    assert not re.search(r"Exception|Error|site-packages|\x1b", invoked.output)
    assert len(invoked.steps) == 10 and "Error in rule gate" in invoked.log


def test_a_report_as_target_fails_as_quietly(tmp_path):
    output = four_runs(tmp_path).snakemake(f"results/{TARGETS[0]}/report.txt", status=1).output
    assert not re.search("Exception|Error|Warning|Restored", output) and len(output.splitlines()) < 15, output


def test_a_terminal_gets_a_progress_bar_that_goes_before_the_table(tmp_path):
    ours, theirs = pty.openpty()
    process = four_runs(tmp_path).start("snakemake", stdout=theirs, stderr=theirs)
    os.close(theirs)
    shown = b""
    with suppress(OSError):
        while chunk := os.read(ours, 4096):
            shown += chunk
    assert process.wait() == 1
    assert re.search(rb"\[#+ +\] 5 of 13 steps", shown)
    left = [line.rpartition(b"\r\x1b[K")[2] for line in shown.split(b"\r\n")]
    assert not any(b" steps" in line for line in left)


def test_a_user_s_failing_rule_is_shown_in_full(small):
    rule = '\nrule mine:\n output: "mine"\n shell: "no-such-program"\n'
    small.write("Snakefile", (small / "Snakefile").read_text() + rule)
    output = small.snakemake("mine", status=1).output
    assert "Error in rule mine" in output and "no-such-program" in output
