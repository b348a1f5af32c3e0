"""summary.csv and junit.xml after real runs, and when the summaries are written."""

import csv
import json
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from statistics import median
from xml.etree import ElementTree

import pandas as pd
import pytest

from helpers import ROOT
from kernelgold.machine.hardware import chip_name
from kernelgold.reporting.summaries import write_summaries
from kernelgold.running.times import reported_time
from kernelgold.system.paths import SUMMARIES
from outcomes import FORMULA, MARKUP, STATUSES, every_outcome, row_from
from workspaces import COPY_DISPATCH, COPY_TFA, DISPATCH, TFA, Workspace, cases

CPU = " ".join(chip_name("cpu").split())


@pytest.fixture
def workspace(tmp_path_factory):
    return every_outcome(tmp_path_factory.getbasetemp())


def read_table(results):
    with (results / "summary.csv").open(newline="", encoding="utf-8") as file:
        return {(f"{row['family']}/{row['case']}", row["kernel"]): row for row in csv.DictReader(file)}


def read_tests(results):
    return {test.get("classname"): test for test in ElementTree.parse(results / "junit.xml").iter("testcase")}


def test_the_table_has_every_run_under_the_promised_columns(workspace):
    header = (workspace / "results/summary.csv").read_text().splitlines()[0]
    assert header == (
        "family,case,kernel,device,status,chip,judge,score,vendor,reason,last_status,"
        "kernel_us,kernel_spread_us,runs,wall_s,rate,rate_unit,shared,host,report,resolution,failures_share,reference_us"
    )
    table = read_table(workspace / "results")
    assert {key: row["status"] for key, row in table.items()} == STATUSES
    assert all((workspace / row["report"]).is_file() for row in table.values())
    manual = (ROOT / "docs/results.md").read_text()
    assert [column for column in header.split(",") if f"`{column}`" not in manual] == []


@pytest.mark.parametrize(
    ("kernel", "lines"),
    [
        (
            "wrong",
            ["pattern ", "worst ", "next      Fix the kernel", "replay ", "failed ", "(z is", "judge "],
        ),
        ("crashes", ["rank 0 died of signal 11", "log ", "next      Run it by hand", "replay "]),
        ("hangs", ["next      Run it by hand, with no time limit", "replay "]),
        ("unbuilt", ["log ", "next      Fix the build"]),
        ("narrow", ["next      It counts neither as a pass nor as a failure"]),
    ],
)
def test_a_report_gives_the_cause_then_the_next_step_then_the_figures(workspace, kernel, lines):
    section = workspace.report(TFA).split(f"\n\n{kernel}: ")[1].split("\n\n")[0]
    for text in (section, read_tests(workspace / "results")[f"tfa.{kernel}"][0].text):
        assert re.search(
            ".*".join(rf"^ *{re.escape(line)}" for line in lines), text, re.MULTILINE | re.DOTALL
        )


def test_the_table_says_who_judged_and_on_what(workspace):
    table = read_table(workspace / "results")
    right, wrong, own, narrow = (table[TFA, kernel] for kernel in ("right", "wrong", "own", "narrow"))
    assert (right["device"], right["chip"]) == ("cpu", CPU)
    assert (narrow["device"], narrow["chip"]) == ("npu", chip_name("npu"))
    assert (right["judge"], right["vendor"], right["reason"]) == ("kernelgold", "PASS", "")
    assert (wrong["vendor"], wrong["reason"]) == ("FAIL", "o_out.bin: 32 of 160 elements are wrong")
    assert float(right["score"]) < 1 < float(wrong["score"])
    assert (own["judge"], own["score"], own["vendor"]) == ("program", "", "")


def test_the_kernels_time_is_apart_from_the_wall_time(workspace):
    table = read_table(workspace / "results")
    timed, untimed = table[TFA, "right"], table[TFA, "own"]
    repeats = json.loads((workspace / f"results/{TFA}/runs/right/run.receipt").read_text())["facts"][
        "repeats"
    ]
    times = [10 * (index + 1) ** 2 for index in range(len(repeats))]
    times = [time for time, repeat in zip(times, repeats, strict=True) if not repeat["shared"]] or times
    assert (float(timed["kernel_us"]), int(timed["runs"])) == (median(times), len(repeats))
    assert float(timed["kernel_spread_us"] or 0) == times[-1] - times[0]
    assert float(timed["rate"]) == pytest.approx(4 * 8 * 20 * 130 / median(times) / 1e6)
    assert timed["rate_unit"] == "TFLOP/s"
    assert (untimed["kernel_us"], untimed["rate"]) == ("", "")
    assert float(untimed["wall_s"]) > 0
    assert table[TFA, "crashes"]["wall_s"] == ""


def test_pandas_reads_numbers_and_flags_as_such(workspace, tmp_path):
    timing = workspace.verdict(TFA, "right")["timing"]
    write_summaries(
        [row_from(workspace, "right", timing=timing | {"shared": s}) for s in (True, False)], tmp_path
    )
    table = pd.read_csv(tmp_path / "summary.csv")
    assert table["shared"].tolist() == [True, False]
    assert table["kernel_us"].tolist() == [timing["kernel_us"]] * 2


def test_a_file_that_fails_without_a_score_hides_the_others_scores(workspace, tmp_path):
    (right,) = workspace.verdict(TFA, "right")["outputs"]
    missing = right | {"state": "missing", "score": None, "tests": []}
    write_summaries([row_from(workspace, "wrong", outputs=[right, missing])], tmp_path)
    assert read_table(tmp_path)[TFA, "wrong"]["score"] == ""


def test_junit_tells_failures_errors_and_skips_apart(workspace):
    tests = read_tests(workspace / "results")
    assert {name: [(child.tag, child.get("type")) for child in test] for name, test in tests.items()} == {
        "tfa.right": [("system-out", None)],
        "tfa.own": [("system-out", None)],
        "dispatch.right": [("system-out", None)],
        "tfa.wrong": [("failure", "FAIL")],
        "tfa.mute": [("failure", "FAIL")],
        "tfa.crashes": [("error", "CRASH")],
        "tfa.hangs": [("error", "TIMEOUT")],
        "tfa.unbuilt": [("error", "BUILD_ERROR")],
        "tfa.narrow": [("skipped", None)],
    }
    root = ElementTree.parse(workspace / "results/junit.xml").getroot()
    for key, total in {"tests": 9, "failures": 2, "errors": 3, "skipped": 1}.items():
        assert int(root.get(key)) == sum(int(suite.get(key)) for suite in root) == total
    assert "query rows 16–19" in tests["tfa.wrong"][0].text


def test_a_junit_name_says_what_its_pass_is_worth(workspace):
    tests, name = read_tests(workspace / "results"), f"{TFA.split('/')[1]} on cpu ({chip_name('cpu')})"
    assert tests["tfa.right"].get("name") == name
    assert tests["tfa.own"].get("name") == f"{name}, by the program's own verdict"


def test_logs_and_configs_stay_text(workspace):
    for name in SUMMARIES:
        text = (workspace / f"results/{name}").read_bytes().decode("utf-8")
        assert not re.search(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]|\\u00[01]", text), name
    tests = read_tests(workspace / "results")
    for part in (MARKUP, FORMULA, "a red word", r"bytes \xff\xff end"):
        assert part in tests["tfa.crashes"][0].text
    assert tests["tfa.mute"][0].get("message") == f"rank 0 did not print /<b>done;{FORMULA}/"
    assert read_table(workspace / "results")[TFA, "mute"]["reason"].endswith(f"/<b>done;'{FORMULA}/")


@pytest.mark.parametrize(
    ("reason", "cell"),
    [
        ("=1+1", "'=1+1"),
        ("+1", "'+1"),
        ("-1", "'-1"),
        ("@SUM(A1)", "'@SUM(A1)"),
        ("\t\r\n =1", "'=1"),
        ("\x1b[0m\x00=1", "'=1"),
        ('a, "b"\n=c \udcff错误', 'a, "b" =c 错误'),
        ("rank 0 failed; rank 1 hung", "rank 0 failed; rank 1 hung"),
    ],
)
def test_no_cell_is_a_formula(workspace, tmp_path, reason, cell):
    write_summaries([row_from(workspace, "crashes", reason=reason)], tmp_path)
    assert read_table(tmp_path)[TFA, "crashes"]["reason"] == cell
    assert read_tests(tmp_path)["tfa.crashes"][0].tag == "error"


def test_a_pass_for_older_sources_is_no_pass(tmp_path):
    workspace = Workspace(tmp_path / "workspace")
    kernels = {
        family: {"mine": {"command": workspace.script(family, lines)}}
        for family, lines in (("tfa", COPY_TFA), ("dispatch", COPY_DISPATCH))
    }
    workspace.config = {"cases": cases(TFA, DISPATCH), "kernels": kernels}
    workspace.save()
    workspace.snakemake()
    kernels["tfa"]["mine"]["device"] = "npu"
    workspace.save()
    workspace.snakemake(f"results/{DISPATCH}/report.txt")

    row = read_table(workspace / "results")[TFA, "mine"]
    assert (row["status"], row["device"], row["last_status"]) == ("STALE", "npu", "PASS")
    assert "`device`" in row["reason"] and row["reason"].endswith(f"was PASS, on cpu ({CPU})")
    assert [row[column] for column in ("chip", "judge", "score", "vendor", "wall_s")] == [""] * 5
    (outcome,) = read_tests(workspace / "results")["tfa.mine"]
    assert (outcome.tag, outcome.get("type")) == ("error", "STALE")


def test_no_rows_give_summaries_too(tmp_path):
    write_summaries([], tmp_path)
    assert read_table(tmp_path) == read_tests(tmp_path) == {}
    assert (tmp_path / "index.html").is_file()


@pytest.mark.parametrize("name", SUMMARIES)
def test_a_summary_that_was_edited_or_deleted_comes_back(workspace, tmp_path, name):
    rows = [row_from(workspace, "wrong")]
    write_summaries(rows, tmp_path)
    written = (tmp_path / name).read_bytes()
    (tmp_path / name).write_bytes(written.replace(b"FAIL", b"PASS"))
    write_summaries(rows, tmp_path)
    assert (tmp_path / name).read_bytes() == written
    (tmp_path / name).unlink()
    write_summaries(rows, tmp_path)
    assert (tmp_path / name).read_bytes() == written


def test_any_change_to_a_row_is_written(workspace, tmp_path):
    row, seen = row_from(workspace, "right"), set()
    versions = [row, replace(row, stale="run: it changed"), replace(row, kernel="other")]
    versions += [replace(row, device="sim"), row_from(workspace, "right", status="FAIL")]
    for version in versions:
        write_summaries([row], tmp_path)
        write_summaries([version], tmp_path)
        seen.add((tmp_path / "summary.csv").read_text())
    assert len(seen) == len(versions)


def test_with_nothing_changed_nothing_is_written_and_pandas_is_not_imported(tmp_path):
    write_summaries([], tmp_path)
    before = [(tmp_path / name).stat().st_ctime_ns for name in SUMMARIES]
    program = (
        "import pathlib, sys; from kernelgold.reporting.summaries import write_summaries;"
        "write_summaries([], pathlib.Path(sys.argv[1])); sys.exit('pandas' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program, tmp_path], check=True)
    assert [(tmp_path / name).stat().st_ctime_ns for name in SUMMARIES] == before


def test_a_summary_that_is_not_ours_is_kept_and_named(small):
    (small / "results/summary.csv").write_text("my own table")
    (small / "results/passed.txt").write_text("my own list")
    assert "is kept as results/summary.kept-1.csv" in small.snakemake(status=1).output
    assert (small / "results/summary.kept-1.csv").read_text() == "my own table"
    assert (small / "results/passed.kept-1.txt").read_text() == "my own list"
    shutil.rmtree(small / "results/.state")
    assert "is kept" not in small.snakemake(status=1).output


@pytest.mark.parametrize(
    ("written", "time"), [("1e-320", None), ("1.7e308", None), ("nan", None), ("0.5", 0.5)]
)
def test_a_time_that_no_kernel_can_take_is_no_time(tmp_path, written, time):
    (tmp_path / "report.csv").write_text(f"duration_us\n{written}\n")
    assert reported_time(tmp_path).kernel_us == time
