"""`kernelgold compare`, on summaries that runs wrote and on made-up ones."""

import os
import shutil
import subprocess
import tarfile

import pytest

from helpers import ROOT
from kernelgold.commands.cli import main
from workspaces import BIN, COPY_TFA, TFA, Workspace, cases

USUAL = {
    "family": "tfa",
    "case": "a",
    "kernel": "k",
    "device": "cpu",
    "status": "PASS",
    "chip": "Z80",
    "kernel_us": 100,
    "kernel_spread_us": "",
    "shared": "false",
    "runs": 1,
    "wall_s": "",
}


def summary(rows):
    return "".join(
        ",".join(map(str, line)) + "\n" for line in [USUAL, *((USUAL | row).values() for row in rows)]
    )


@pytest.fixture
def compare(tmp_path, capsys):
    def compared(old, new, *flags):
        for name, rows in (("old", old), ("new", new)):
            (tmp_path / f"{name}.csv").write_text(rows if isinstance(rows, str) else summary(rows))
        status = main(["compare", str(tmp_path / "old.csv"), str(tmp_path / "new.csv"), *flags])
        return status, " ".join("".join(capsys.readouterr()).split())

    return compared


@pytest.mark.parametrize(
    ("old", "new", "flags", "status", "phrase"),
    [
        ({}, {"kernel_us": 110}, [], 0, "100.0 110.0 1.10"),
        ({}, {"kernel_us": 111}, [], 1, "SLOWER, with no spread measured"),
        ({}, {"kernel_us": 111}, ["--slower", "20"], 0, "0 of 1 time grew by more than 20%"),
        ({"kernel_spread_us": 60}, {"kernel_us": 150}, [], 0, "within the spread"),
        ({}, {"kernel_us": 150, "kernel_spread_us": 49}, [], 1, "SLOWER"),
        ({}, {"kernel_us": 10}, [], 0, "0.10"),
        ({}, {"kernel_us": 999, "chip": "6502"}, [], 0, "different chips: cpu (Z80) and cpu (6502)"),
        ({"shared": "true"}, {"kernel_us": 999}, [], 0, "not judged: other jobs shared the device"),
        ({"shared": "true"}, {"kernel_us": 150, "runs": 3}, [], 3, "INCONCLUSIVE: no time of a kernel with"),
        ({"runs": 3}, {"kernel_us": 150, "runs": 6, "shared": "true"}, [], 3, "a slowdown would not show"),
        ({"runs": 3}, {"kernel_us": 150, "runs": 6}, [], 1, "SLOWER"),
        ({"runs": 3}, {"kernel_us": "", "runs": 3}, [], 0, "No time was judged"),
        ({}, {"kernel_us": ""}, [], 0, "No time was judged"),
        ({"status": "FAIL"}, {"kernel_us": 999}, [], 0, "FAIL PASS"),
        ({"status": "FAIL"}, {"status": "CRASH"}, [], 0, "0 new failures"),
        ({}, {"status": "KNOWN_FAILURE"}, [], 0, "PASS KNOWN_FAILURE"),
        ({}, {"status": "FAIL", "kernel_us": 1}, [], 1, "PASS FAIL NEW FAILURE"),
        ({}, {"status": "INCONCLUSIVE"}, [], 1, "1 new failure"),
        ({}, {"status": "STALE"}, [], 1, "PASS STALE NEW FAILURE"),
        ({}, {"case": "b", "status": "TIMEOUT"}, [], 1, "absent TIMEOUT NEW FAILURE"),
    ],
)
def test_one_run(compare, old, new, flags, status, phrase):
    returned, text = compare([old], [new], *flags)
    assert (returned, phrase in text) == (status, True), text


def test_only_a_judged_time_of_a_repeated_kernel_stands_for_the_others(compare):
    old = [{"runs": 3}, {"case": "b"}]
    assert compare(old, [{"runs": 3, "shared": "true"}, {"case": "b"}])[0] == 3
    assert compare(old, [{"runs": 3, "shared": "true"}, {"case": "b", "runs": 3}])[0] == 0
    assert compare(old, [{"runs": 3, "shared": "true"}, {"case": "b", "status": "FAIL"}])[0] == 1


def test_a_time_that_was_not_taken_again_does_not_stand_for_one_that_was(compare):
    kept = {"case": "b", "runs": 3, "wall_s": 0.0123}
    old, slower = [{"runs": 3}, kept], {"runs": 3, "shared": "true", "kernel_us": 150}
    assert compare(old, [slower, kept])[0] == 3
    assert compare(old, [slower, kept | {"wall_s": 0.0124}])[0] == 0
    assert compare([slower | {"wall_s": 1}, kept], [slower | {"wall_s": 1}, kept])[0] == 0


def test_the_mean_is_geometric_and_takes_only_judged_times(compare):
    old = [{"case": name} for name in "abc"]
    new = [
        {"kernel_us": 400},
        {"case": "b", "kernel_us": 25},
        {"case": "c", "kernel_us": 1, "shared": "true"},
    ]
    assert "new/old tfa k 2 1.00" in compare(old, new)[1]


def test_markdown_leads_with_the_outcome_and_keeps_names_as_text(compare):
    text = compare([{"kernel": "a|*b*"}], [{"kernel": "a|*b*", "kernel_us": 200}], "--markdown")[1]
    assert text.startswith("0 new failures. 1 of 1 time grew")
    assert r"| tfa/a | a\|\*b\* | 100.0 | 200.0 | 2.00 |" in text


@pytest.mark.parametrize(
    ("new", "flags", "phrase"),
    [
        ([{"case": "b"}], [], "nothing to compare"),
        ([], [], "nothing to compare"),
        ([{"status": "UNSUPPORTED"}], [], "nothing to compare"),
        ("a,b\n1,2\n", [], "new.csv:1: this is no summary.csv"),
        ([{}, {}], [], "new.csv:3: tfa/a on k stands twice"),
        ([{"kernel_us": "nan"}], [], "kernel_us is 'nan', which is no time"),
        ([{"status": "PAS"}], [], "did you mean 'PASS'"),
        ([{}], ["--slower=-1"], "0 or more"),
    ],
)
def test_refusals(compare, new, flags, phrase):
    status, text = compare([{}], new, *flags)
    assert (status, phrase in text) == (2, True), text


def test_a_summary_that_a_spreadsheet_saved(compare):
    saved = summary([{"kernel_us": 200.5, "shared": "FALSE"}]).replace(",", ";").replace(".", ",")
    status, text = compare([{}], "\ufeff" + saved.replace("\n", "\r\n"))
    assert (status, "200.5" in text) == (1, True)


def test_a_terminal_that_lacks_a_character_is_no_slowdown(tmp_path):
    (file := tmp_path / "s.csv").write_text(summary([{}]))
    words, env = [BIN / "kernelgold", "compare", file, file], os.environ | {"PYTHONIOENCODING": "ascii"}
    assert b"0 of 1 time" in subprocess.run(words, env=env, capture_output=True, check=True).stdout


def test_the_released_summary(compare):
    with tarfile.open(ROOT / "tests/released/format-1.tar.xz") as archive:
        (name,) = (name for name in archive.getnames() if name.endswith("results/summary.csv"))
        released = archive.extractfile(name).read().decode()
    assert compare(released, released)[0] == 0
    assert "PASS CRASH NEW FAILURE" in compare(released, released.replace(",PASS,", ",CRASH,", 1))[1]


def test_a_kernel_that_becomes_ten_times_slower(tmp_path):
    """It says its own time, on a pretend card, so that the machine's load plays no part."""
    workspace = Workspace(tmp_path / "workspace")
    command = workspace.script("kernel", f"printf 'duration_us\\n50\\n' > report.csv\n{COPY_TFA}")
    kernels = {"tfa": {"mine": {"command": command, "device": "npu"}}}
    workspace.config = {"cases": cases(TFA), "kernels": kernels, "devices": {"npu": [0]}}
    workspace.save()
    workspace.snakemake()
    shutil.copy(workspace / "results/summary.csv", workspace / "old.csv")
    workspace.edit("kernel", "50", "500")
    workspace.snakemake()
    output = workspace.call("kernelgold", "compare", "old.csv", "results/summary.csv", status=1).output
    assert "10.00" in output and "SLOWER" in output
