"""What users stored with a release works, unedited, with today's code."""

import json
import sys
import tarfile
from dataclasses import replace

import pytest

from helpers import ROOT
from kernelgold import Family, Field, read_results
from workspaces import BIN, Workspace

TFA, DISPATCH = "tfa/case_float_H_4_S0_4_S1_6+lean", "dispatch/shape_2_4_2_2_2"
RMSNORM = "rmsnorm/rmsnorm_T_3_W_8"
STATUSES = {
    (TFA, "right"): "PASS",
    (TFA, "wrong"): "FAIL",
    (TFA, "narrow"): "UNSUPPORTED",
    (DISPATCH, "right"): "PASS",
    (RMSNORM, "right"): "PASS",
}


def unpacked(archive_name, tmp_path):
    with tarfile.open(ROOT / f"tests/released/{archive_name}.tar.xz") as archive:
        archive.extractall(tmp_path / "workspace", filter="tar")
    for file in (tmp_path / "workspace/results").rglob("*"):
        if file.is_file() and b"@PYTHON@" in (content := file.read_bytes()):
            file.write_bytes(content.replace(b"@PYTHON@", sys.executable.encode()))
    workspace = Workspace(tmp_path / "workspace", create=False)
    workspace.env["PATH"] = f"{BIN}:/usr/bin:/bin"
    # A float32 product's last bits go by BLAS's kernel, and the workspace was made with this one.
    workspace.env["OPENBLAS_CORETYPE"] = "Haswell"
    return workspace


@pytest.fixture
def released(tmp_path):
    return unpacked("format-1", tmp_path)


def goldens(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and not path.name.startswith("."))
    return {path.relative_to(folder): path.read_bytes() for path in files}


def test_it_runs_to_the_same_goldens_and_verdicts(released):
    def stored():
        folders = {case: goldens(released / f"results/{case}/golden") for case, _ in STATUSES}
        return folders, {run: released.verdict(*run) for run in STATUSES}

    old_goldens, old_verdicts = stored()
    old_columns = (released / "results/summary.csv").read_text().splitlines()[0]
    assert "rules.gate.output" in (released / "Snakefile").read_text()
    output = released.snakemake(status=1).output
    assert "1 of 5 runs did not pass" in output and "did not write" not in output
    assert released.statuses() == STATUSES
    assert (released / "results/summary.csv").read_text().startswith(old_columns)
    new_goldens, new_verdicts = stored()
    assert new_goldens == old_goldens and all(old_goldens.values())
    for run, old in old_verdicts.items():
        assert old.keys() <= new_verdicts[run].keys()
        assert [new_verdicts[run][key] for key in ("format", "status", "reason")] == [
            1,
            STATUSES[run],
            old["reason"],
        ]
    assert released.snakemake(status=1).steps == set()
    assert released.snakemake(f"results/{RMSNORM}/report.txt").steps == set()


def test_verdicts_that_were_not_asked_for_are_kept_and_read(released):
    verdict = (released / f"results/{TFA}/runs/wrong/verdict.json").read_bytes()
    released.snakemake(f"results/{DISPATCH}/report.txt")
    assert (released / f"results/{TFA}/runs/wrong/verdict.json").read_bytes() == verdict
    row = released.table()[TFA, "wrong"]
    assert "FAIL" in (row["status"], row["last_status"])


@pytest.mark.parametrize("run", [run for run, status in STATUSES.items() if status != "UNSUPPORTED"], ids=str)
def test_its_replay_scripts_run(released, run):
    case, kernel = run
    script = released / f"results/{case}/runs/{kernel}/replay.sh"
    assert f"{STATUSES[run]} {case}" in released.call(script, status=int(STATUSES[run] != "PASS")).output


def test_its_drop_in_scripts_run(released):
    def script(name, *words, status=0):
        return released.call("python", f"scripts/{name}.py", *words, status=status).output

    sizes = ("--pes", "2", "--bs", "2", "--h", "4", "--topk", "2", "--expert-per-pe", "1")
    script("gen_dispatch", *sizes)
    assert goldens(released / "golden/shape_2_4_2_2_2") == goldens(released / f"results/{DISPATCH}/golden")
    script("check_dispatch", *sizes, status=1)
    (released / "output").symlink_to(released / f"results/{DISPATCH}/runs/right/output")
    assert "check passed" in script("check_dispatch", *sizes)
    script("gen_matmul", "0", "1", "2", "4", "4", "4", "0", "0", "matmul")
    script("gen_w4a8", "4", "2", "4", "8")
    script("gen_tfa", "--cases", "4,128,128")
    made = ("matmul/golden.bin", "scripts/data/expected.dat", "build/case_float_H_4_S0_128_S1_128/o.bin")
    assert [(released / file).stat().st_size for file in made] == [64, 32, 2048]


def test_its_operator_file_and_its_files_serve_the_commands(released):
    folder = f"results/{RMSNORM}"
    files = ("--golden", f"{folder}/golden", "--output", f"{folder}/runs/right/output", "--json", "now.json")
    released.call("kernelgold", "check", *RMSNORM.split("/"), *files, status=0)
    (now,), (then,) = (
        json.loads((released / "now.json").read_text())["outputs"],
        released.verdict(RMSNORM, "right")["outputs"],
    )
    assert now["state"] == then["state"] == "right"


def test_its_results_are_read_as_a_table(released):
    table = read_results(released.path).set_index(["family", "kernel"])
    assert sorted(table.status) == sorted(STATUSES.values())
    assert (table.s1["tfa", "wrong"], table.width["rmsnorm", "right"]) == (6, 8)


def test_functions_and_programs_on_its_own_header_keep_their_verdicts(tmp_path):
    workspace, case = unpacked("format-1-guards", tmp_path), "twice/twice_rows_9_width_13"
    old, old_golden = read_results(workspace.path), goldens(workspace / f"results/{case}/golden")
    assert sorted(old.status) == ["FAIL"] * 3 + ["PASS"] * 4 and set(old.width) == {13}
    workspace.call(f"results/{case}/runs/numpy/replay.sh", status=0)
    workspace.snakemake(status=1)
    assert workspace.statuses() == {(case, run.kernel): run.status for run in old.itertuples()}
    assert goldens(workspace / f"results/{case}/golden") == old_golden
    assert workspace.verdict(case, "header_writes_past")["reason"].startswith("it writes past the end of y")
    assert workspace.snakemake(status=1).steps == set()

    workspace.edit("config/config.yaml", "warm_up: 1, calls: 3}", "layouts: all}")
    workspace.snakemake(status=1)
    verdict = workspace.verdict(case, "header")
    assert verdict["status"] == "CRASH" and "kernelgold.h is older than kernelgold" in " ".join(
        verdict["log"]
    )


def test_a_family_takes_gives_and_replaces_each_released_member():
    names = (
        "locate terms explain vendor_rule vendor_limits read_dumps catalogue golden_cards generate_on_card"
    )
    members = {name: object() for name in [*names.split(), "capture", "from_model", "smaller_on_disk"]}
    members |= {"probes": ["n"], "file_kinds": ["x_#.bin"]}
    needed = {"tensors": list, "generate": dict, "outputs": list, "fields": [Field("n")]}
    family = Family(name="own", pattern="own_{n}", **needed, **members)
    changed = replace(family, name="other", locate=print)
    assert {name: getattr(family, name) for name in members} == members
    assert {name: getattr(changed, name) for name in members} == members | {"locate": print}
