"""`kernelgold test`, on real processes."""

import os
import pty
import shlex
import signal
from contextlib import suppress
from pathlib import Path

import pytest

from searching import Folder
from workspaces import Workspace, is_running, wait_for

pytestmark = pytest.mark.slow
PLAIN = ("--field", "dtype=float32", "--field", "inputs=normal")


@pytest.fixture
def folder(tmp_path):
    return Folder(tmp_path)


def sizes(named):
    return named["fields"]["rows"], named["fields"]["width"]


def test_a_pass_says_what_it_covered_in_one_warm_process_and_leaves_no_file(folder, tmp_path):
    calls = []
    for name in ("first", "second"):
        folder.env["CALLS"] = str(tmp_path / name)
        output, outcome = folder.test("right", "--trials", "40", "--field", "rows=0..64", status=0)
        calls.append([line.split(maxsplit=1) for line in (tmp_path / name).read_text().splitlines()])
    assert [shape for _, shape in calls[0]] == [shape for _, shape in calls[1]]
    assert len({pid for pid, _ in calls[0]}) == 1 and not is_running(calls[1][0][0])
    assert (outcome["status"], outcome["trials"], outcome["smallest"]) == ("PASS", 40, None)
    assert outcome["covered"]["ranges"] == {"rows": [0, 64], "width": [1, 65537]}
    assert 0 < outcome["covered"]["resolution"] < 0.01 and "rows 0 to 64" in output and "on cpu (" in output
    assert os.listdir(folder.path) == ["searched.py"] and os.listdir(folder.env["TMPDIR"]) == []


def test_a_failure_is_shrunk_explained_and_kept(folder):
    output, outcome = folder.test("half_tail", "--trials", "30", "--keep", "kept", status=1)
    assert outcome["smallest"]["fields"] == {
        "rows": 1,
        "width": 1,
        "dtype": "float16",
        "seed": 0,
        "inputs": "normal",
    }
    assert outcome["failures_share"] == ["width is no multiple of 8", "dtype is float16"]
    assert "width is no multiple of 8, and dtype is float16" in output and "all zeros" in output
    again = shlex.split(output.partition("again ")[2].partition("\n")[0])
    assert "1 drawn" in folder.call(*again, status=1).output
    kept = Workspace(folder / "kept", create=False)
    kept.snakemake(status=1)
    assert kept.statuses() == {(f"reference/{outcome['smallest']['case']}", "mine"): "FAIL"}


def test_it_goes_on_after_a_crash_and_keeps_kinds_apart(folder):
    _, outcome = folder.test("two_faults", *PLAIN, "--trials", "30", status=1)
    assert [(own["kind"], sizes(own["smallest"]), own["failures_share"]) for own in outcome["findings"]] == [
        ("a crash (signal 6 (Aborted))", (7, 1), ["rows > 6"]),
        ("wrong values", (1, 101), ["width > 100"]),
    ]


@pytest.mark.parametrize(
    ("kernel", "rule"),
    [("two_limits", ["rows > 128", "width > 1024"]), ("counts_to_32767", ["rows × width > 32767"])],
)
def test_limits_on_several_sizes_are_found_to_the_element(folder, kernel, rule):
    assert folder.test(kernel, *PLAIN, "--trials", "30", status=1)[1]["failures_share"] == rule


def test_a_single_row_meets_each_kind_of_special_value(folder):
    folder.test(
        "hot_at_ties",
        "--field",
        "rows=1",
        "--field",
        "inputs=special",
        "--field",
        "dtype=float32",
        "--trials",
        "30",
        against="hot",
        status=1,
    )


def test_both_calls_of_a_pair_shrink_together(folder):
    _, outcome = folder.test(
        "keyed_on_size", *PLAIN, "--field", "rows=1..9", "--field", "width=1..9", status=1
    )
    assert {sizes(outcome["findings"][0][own]) for own in ("after", "smallest")} == {(1, 2), (2, 1)}


def test_a_listed_case_that_is_only_slow_is_no_hang(folder):
    output, _ = folder.test("slow_by_rows", *PLAIN, "--field", "rows=1,3000", "--field", "width=1", status=0)
    assert "larger cases were left out" in output


def test_a_hang_is_a_finding(folder):
    words = ("--field", "rows=1..4", "--field", "width=1", "--set", "timeout=3")
    _, outcome = folder.test("hangs", *PLAIN, *words, status=1)
    assert outcome["verdict"]["status"] == "TIMEOUT" and outcome["failures_share"] == ["rows > 2"]


def test_a_slow_kernel_passes_without_its_larger_cases(folder):
    output, outcome = folder.test("slow", *PLAIN, "--field", "rows=64", "--trials", "12", status=0)
    assert "larger cases were left out" in output and outcome["covered"]["ranges"]["width"][1] < 4000


def test_a_fault_that_needs_an_earlier_call_gives_the_pair_and_a_case_that_fails(folder):
    _, outcome = folder.test("keyed_on_width", *PLAIN, "--field", "width=1..3", "--keep", "kept", status=1)
    (found,) = outcome["findings"]
    assert (sizes(found["after"]), sizes(found["smallest"])) in [((1, w), (2, w)) for w in (1, 2, 3)]
    assert found["failures_share"] == ["an earlier call had another rows"]
    Workspace(folder / "kept", create=False).snakemake(status=1)


def test_a_failure_that_no_pair_repeats_still_fails(folder):
    output, outcome = folder.test("tires", *PLAIN, "--trials", "8", status=1)
    assert not outcome["findings"][0]["confirmed"] and "did not fail again in a fresh process" in output


def test_a_kernel_that_may_keep_its_shape_gets_a_process_for_each_trial(folder):
    folder.test("tires", *PLAIN, "--trials", "8", "--set", "guards={other_shape: false}", status=0)


def test_layouts_are_crossed_with_the_cases(folder):
    words = ("--field", "rows=1..3", "--field", "width=1..3", "--set", "layouts=[transposed]")
    _, outcome = folder.test("ignores_strides", *PLAIN, *words, status=1)
    assert outcome["findings"][0]["kind"] == "wrong values with transposed inputs"
    assert sizes(outcome["smallest"]) == (2, 2)


def test_cases_that_the_reference_does_not_take_are_no_failures(folder):
    _, outcome = folder.test("in_pairs", "--trials", "25", against="in_pairs", status=0)
    assert outcome["trials"] == 25 and outcome["covered"]["ranges"]["width"] == [2, 65536]


def test_a_parameter_of_the_reference_is_a_field(folder):
    _, outcome = folder.test("shifted", "--field", "by=0.5,2", "--trials", "25", against="shifted", status=0)
    assert outcome["covered"]["values"]["by"] == [0.5, 2]


def test_it_is_inconclusive_if_most_trials_are(folder):
    output, _ = folder.test("cancelled", *PLAIN, "--trials", "10", against="cancelled", status=3)
    assert "could not tell right from wrong" in output


def test_a_terminal_shows_progress_and_ctrl_c_prints_what_is_known(folder, tmp_path):
    folder.env["CALLS"], (ours, theirs) = str(calls := tmp_path / "calls"), pty.openpty()
    process = folder.start(*folder.words("right", "--trials", "1000000"), stdout=theirs, stderr=theirs)
    os.close(theirs)
    shown = b""
    while b"no failure so far; reference_rows_" not in shown:
        shown += os.read(ours, 4096)
    process.send_signal(signal.SIGINT)
    with suppress(OSError):
        while chunk := os.read(ours, 4096):
            shown += chunk
    assert process.wait() == 130
    assert b"INCONCLUSIVE" in shown and b"interrupted" in shown and b"covered" in shown
    wait_for(lambda: not is_running(calls.read_text().split()[0]))
    assert list(Path(folder.env["TMPDIR"]).iterdir()) == []
