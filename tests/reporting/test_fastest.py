"""fastest.csv: who wins, and whose file it is."""

import csv
import shutil
from dataclasses import replace

import pytest

from helpers import ROOT
from kernelgold.reporting.summaries import write_summaries
from outcomes import every_outcome, row_from
from sweeps import TALL, TIMES_US, WIDE, swept_workspace
from workspaces import TFA

pytestmark = pytest.mark.slow

FASTEST = "results/fastest.csv"
COPYING_RULE = f'\nrule copy:\n input: "{FASTEST}"\n output: "copy.csv"\n shell: "cp {{input}} {{output}}"\n'
THEIR_RULE = f"""
rule fastest:
    input: "results/{TALL}/runs/plain/verdict.json"
    output: "{FASTEST}"
    shell: "echo theirs > {{output}}; echo >> ran"
"""


@pytest.fixture
def swept(tmp_path_factory):
    return swept_workspace(tmp_path_factory.getbasetemp()).restored()


@pytest.fixture
def timed(tmp_path_factory):
    """Makes a row from a real PASS."""
    workspace = every_outcome(tmp_path_factory.getbasetemp())
    real = workspace.verdict(TFA, "right")

    def timed(kernel, us, kind="cpu", chip="A", shared=False, **changes):
        timing = real["timing"] | {"kernel_us": us, "kernel_spread_us": None, "shared": shared}
        device = {"kind": kind, "chip": chip, "cards": []}
        return replace(row_from(workspace, "right", timing=timing, device=device, **changes), kernel=kernel)

    return timed


def read(results, *columns):
    with (results / "fastest.csv").open(newline="", encoding="utf-8") as file:
        return [tuple(row[column] for column in columns) for row in csv.DictReader(file)]


def winners(workspace):
    return {f"tfa/{case}": kernel for case, kernel in read(workspace / "results", "case", "kernel")}


def add_to_snakefile(workspace, text):
    workspace.write("Snakefile", (workspace / "Snakefile").read_text() + text)


def test_every_variant_is_checked_and_the_fastest_right_one_wins_each_case(swept):
    table = swept.table()
    assert {run: float(row["kernel_us"]) for run, row in table.items()} == {
        (case, kernel): us for case, times in TIMES_US.items() for kernel, us in times.items()
    }
    assert {kernel for (_, kernel), row in table.items() if row["status"] != "PASS"} == {"mine+block-64"}
    assert winners(swept) == {TALL: "mine+block-16", WIDE: "mine+block-32"}
    assert sorted(
        read(swept / "results", "kernel_us", "runner_up", "runner_up_us", "ranked", "unranked")
    ) == [
        ("100.0", "plain", "400.0", "3", "1"),
        ("50.0", "mine+block-32", "80.0", "3", "1"),
    ]


def test_the_manual_has_the_promised_columns(swept):
    header = (swept / FASTEST).read_text().splitlines()[0]
    assert header == (
        "family,case,device,chip,kernel,judge,kernel_us,kernel_spread_us,runs,rate,rate_unit,shared,"
        "runner_up,runner_up_us,ranked,unranked,others_shared"
    )
    manual = (ROOT / "docs/results.md").read_text()
    assert [column for column in header.split(",") if f"`{column}`" not in manual] == []


def test_only_a_current_pass_with_a_time_can_win(timed, tmp_path):
    losers = [timed(status, 1, status=status) for status in ("FAIL", "INCONCLUSIVE", "KNOWN_FAILURE")]
    losers += [timed("stale", 1, stale="run: it changed"), timed("untimed", None)]
    write_summaries([*losers, timed("slow", 900)], tmp_path)
    assert read(tmp_path, "kernel", "runner_up", "ranked", "unranked") == [("slow", "", "1", "5")]
    write_summaries(losers, tmp_path)
    assert read(tmp_path, "kernel") == []


def test_each_device_and_chip_has_its_own_winner(timed, tmp_path):
    rows = [timed("a", 30), timed("b", 20), timed("c", 2, "npu"), timed("d", 1, "npu", "B")]
    write_summaries([*rows, timed("wrong", 1, "npu", "B", status="FAIL")], tmp_path)
    assert read(tmp_path, "device", "chip", "kernel", "unranked") == [
        ("cpu", "A", "b", "0"),
        ("npu", "A", "c", "0"),
        ("npu", "B", "d", "1"),
    ]


@pytest.mark.parametrize("shared", ["first", "third"])
def test_it_says_whose_time_was_shared(timed, tmp_path, shared):
    names = enumerate(("first", "second", "third"), 1)
    write_summaries([timed(name, us, shared=name == shared) for us, name in names], tmp_path)
    expected = ("true", "false") if shared == "first" else ("false", "true")
    assert read(tmp_path, "shared", "others_shared") == [expected]


def test_a_tie_goes_by_name_and_no_cell_is_a_formula(timed, tmp_path):
    write_summaries([timed(name, 5, chip="=1+1", judge="program") for name in "ba"], tmp_path)
    assert read(tmp_path, "kernel", "chip", "judge") == [("a", "'=1+1", "program")]


def test_a_winner_for_older_sources_is_withdrawn(swept):
    swept.config["kernels"]["tfa"]["mine"]["env"] = {"CHANGED": "1"}
    swept.save()
    swept.snakemake(f"results/{TALL}/golden")
    assert winners(swept) == {TALL: "plain", WIDE: "plain"}
    swept.snakemake("--delete-all-output")
    assert not (swept / FASTEST).exists()


def test_it_is_a_target_and_an_input_that_is_kept_up_to_date(swept):
    add_to_snakefile(swept, COPYING_RULE)
    written = (swept / FASTEST).read_text()
    (swept / FASTEST).unlink()
    assert swept.snakemake(FASTEST, status=1).steps == set()
    assert (swept / FASTEST).read_text() == written
    swept.snakemake("copy.csv", FASTEST, "--force", status=1)
    assert (swept / "copy.csv").read_text() == written
    swept.config["kernels"]["tfa"]["mine"]["tuning"]["block"] = [8, 16]
    swept.save()
    swept.snakemake("copy.csv")
    assert winners(swept) == {TALL: "mine+block-8", WIDE: "mine+block-8"}
    assert (swept / "copy.csv").read_text() == (swept / FASTEST).read_text()
    copied_at = (swept / "copy.csv").stat().st_mtime_ns
    swept.snakemake("copy.csv")
    assert (swept / "copy.csv").stat().st_mtime_ns == copied_at


def test_a_rule_can_read_it_in_a_workspace_that_has_never_run(swept):
    add_to_snakefile(swept, COPYING_RULE)
    for folder in ("results", ".snakemake"):
        shutil.rmtree(swept / folder)
    swept.snakemake("copy.csv", "-j2", status=1)
    assert (swept / "copy.csv").read_text() == (swept / FASTEST).read_text()
    assert winners(swept) == {TALL: "mine+block-16", WIDE: "mine+block-32"}


def test_a_user_s_file_of_that_name_is_kept(swept):
    swept.write(FASTEST, "family,case,my own\n")
    shutil.rmtree(swept / "results/.state")
    assert "is kept as results/fastest.kept-1.csv" in swept.snakemake(status=1).output
    assert (swept / "results/fastest.kept-1.csv").read_text() == "family,case,my own\n"
    assert len(winners(swept)) == 2
    shutil.rmtree(swept / "results/.state")
    assert "is kept" not in swept.snakemake(status=1).output


def test_a_user_s_rule_for_that_name_has_it_for_as_long_as_the_rule_is_there(swept):
    snakefile = (swept / "Snakefile").read_text()
    add_to_snakefile(swept, THEIR_RULE)
    swept.snakemake(FASTEST)
    assert (swept / FASTEST).read_text() == "theirs\n"
    del swept.config["kernels"]["tfa"]["mine"]
    swept.save()
    swept.call("kernelgold", "clean", status=0)
    swept.snakemake("all", FASTEST)
    assert ((swept / FASTEST).read_text(), (swept / "ran").read_text()) == ("theirs\n", "\n")
    assert not list(swept.path.glob("results/*.kept-*"))
    swept.write("Snakefile", snakefile)
    swept.snakemake()
    assert winners(swept) == {TALL: "plain", WIDE: "plain"}
    assert (swept / "results/fastest.kept-1.csv").read_text() == "theirs\n"


def test_what_a_user_s_rule_made_before_stays_when_none_of_our_rules_is_asked_for(swept):
    swept.write(FASTEST, "theirs\n")
    add_to_snakefile(swept, THEIR_RULE + '\nrule other:\n output: touch("other")\n')
    swept.snakemake("other")
    assert (swept / FASTEST).read_text() == "theirs\n"
