"""Each kind of change reruns what docs/reruns.md says, and nothing else."""

import os
import shutil

import pytest

from helpers import ROOT
from workspaces import COPY_TFA, DISPATCH, TFA, Snapshot, Workspace, cases

pytestmark = pytest.mark.slow

BUILT, READY, OTHER = f"{TFA} on built", f"{TFA} on ready", f"{DISPATCH} on built"
LONG_AGO = (1e9, 1e9)


def runs(*kernels):
    return {f"{step} {kernel}" for step in ("run", "check") for kernel in kernels}


def checks(*kernels):
    return {f"check {kernel}" for kernel in kernels}


def pretend_npu(workspace, chip="910B3", driver="24.1.0"):
    table = f"| npu-smi {driver}  Version: {driver} |\n| 0     {chip}   | OK   | 90.1 |"
    workspace.script("../tools/npu-smi", f"cat <<END\n{table}\nEND")


@pytest.fixture(scope="module")
def snapshot(tmp_path_factory):
    """With its own copy of the package, whose code the tests edit."""
    root = tmp_path_factory.mktemp("staleness")
    shutil.copytree(ROOT / "tests/projects", root / "projects")
    shutil.copytree(ROOT / "scripts/kernelgold", root / "package/scripts/kernelgold")
    shutil.copytree(ROOT / "workflow", root / "package/workflow")
    workspace = Workspace(root / "workspace")
    workspace.env |= {
        "PYTHONPATH": str(root / "package/scripts"),
        "PATH": f"{root}/tools:{os.environ['PATH']}",
    }
    workspace.env["PYTHONDONTWRITEBYTECODE"] = ""  # or every job would compile the touched copy
    workspace.script("../tools/cc", 'exec gcc "$@"')
    workspace.write("data/table.txt", "1")
    pretend_npu(workspace)
    source = "../projects/copier"
    workspace.config = {
        "cases": cases(TFA, DISPATCH),
        "kernels": {
            "tfa": {
                "built": {"source": source, "target": "attention"},
                "ready": {"command": workspace.script("ready.sh", COPY_TFA), "watch": ["data"]},
            },
            "dispatch": {"built": {"source": source, "target": "dispatch"}},
        },
    }
    workspace.save()
    assert workspace.snakemake().steps == {"build", f"golden {TFA}", f"golden {DISPATCH}"} | runs(
        BUILT, READY, OTHER
    )
    return Snapshot(workspace)


@pytest.fixture
def finished(snapshot):
    return snapshot.restored()


def result_times(workspace):
    files = (path for path in (workspace / "results").rglob("*") if path.is_file())
    return {path: path.stat().st_ctime_ns for path in files}


def rerun(workspace, status=0, dry_run=False):
    """The steps that the next invocation takes. A dry run must foresee them, and change nothing."""
    workspace.save()
    if dry_run:
        before = result_times(workspace)
        foreseen = workspace.snakemake("-n").steps
        assert result_times(workspace) == before
    steps = workspace.snakemake(status=status).steps
    assert not dry_run or steps <= foreseen
    return steps


def kernel(workspace, name):
    return workspace.config["kernels"]["tfa"][name]


def test_nothing_reruns_after_touch_or_a_reordered_config(finished):
    assert rerun(finished) == set()
    for path in finished.path.parent.rglob("*"):
        os.utime(path)
    finished.config["kernels"] = dict(reversed(finished.config["kernels"].items()))
    finished.save()
    finished.edit("config/config.yaml", "cases:", "# a comment\ncases:")
    assert finished.snakemake("-n").steps == finished.snakemake().steps == set()


def test_a_case_added_runs_alone_and_removed_leaves_the_summaries(finished):
    added = "dispatch/shape_3_5_1_2_2"
    finished.config["cases"] = cases(TFA, DISPATCH, added)
    assert rerun(finished, dry_run=True) == {f"golden {added}"} | runs(f"{added} on built")
    assert (added, "built") in finished.statuses()
    finished.config["cases"] = cases(TFA, DISPATCH)
    assert rerun(finished) == set()
    assert (added, "built") not in finished.statuses()


def test_a_source_edit_with_an_older_mtime_reruns_its_family(finished):
    finished.edit("../projects/copier/device.c", "value * GAIN", "value * GAIN * 2")
    os.utime(finished / "../projects/copier/device.c", LONG_AGO)
    shutil.rmtree(finished / ".snakemake")
    assert rerun(finished, status=1, dry_run=True) == {"build"} | runs(BUILT)
    assert finished.statuses()[TFA, "built"] == "FAIL"
    assert rerun(finished, status=1) == set()
    finished.edit("../projects/copier/device.c", "value * GAIN * 2", "value * GAIN")
    assert rerun(finished) == {"build"} | runs(BUILT)


def test_an_edit_that_gives_the_same_binary_reruns_only_the_build(finished):
    report = finished / f"results/{TFA}/report.txt"
    written = report.stat().st_mtime_ns
    finished.edit("../projects/copier/attention.c", "exits 0.", "exits with 0.")
    assert rerun(finished) == {"build"}
    assert report.stat().st_mtime_ns == written


def test_a_header_outside_the_source_is_watched_and_other_rows_are_marked_stale(finished):
    finished.edit("../projects/include/gain.h", "1.0f", "1.5f")
    assert finished.snakemake(f"results/{DISPATCH}/report.txt").steps == {"build"}
    assert finished.statuses() == {
        (TFA, "built"): "STALE",
        (TFA, "ready"): "PASS",
        (DISPATCH, "built"): "PASS",
    }
    assert finished.report(TFA).startswith("STALE")
    assert rerun(finished, status=1) == {"build"} | runs(BUILT)
    finished.edit("../projects/include/gain.h", "1.5f", "1.0f")
    assert rerun(finished) == {"build"} | runs(BUILT)


def test_cmake_args_and_the_compiler_rerun_the_build_and_what_it_changed(finished):
    kernel(finished, "built")["cmake_args"] = ["-DUNUSED=1"]
    assert rerun(finished) == {"build"}
    kernel(finished, "built")["cmake_args"] = ["-DDEVICE_DEFINITIONS=GAIN=1.0000001f"]
    assert rerun(finished) == {"build"} | runs(BUILT)
    del kernel(finished, "built")["cmake_args"]
    finished.script("../tools/cc", 'exec gcc -O1 "$@"')
    assert rerun(finished) == {"build"} | runs(BUILT, OTHER)


@pytest.mark.parametrize(
    "keys",
    [{"args": ["--fast"]}, {"env": {"MODE": "1"}}, {"repeat": 2}, {"only": {"s0": 20}}, {"device": "sim"}],
    ids=lambda keys: next(iter(keys)),
)
def test_a_run_key_reruns_that_kernel(finished, keys):
    kernel(finished, "ready").update(keys)
    assert rerun(finished) == runs(READY)


def test_a_command_file_and_a_watch_file_rerun_that_kernel(finished):
    finished.script("ready.sh", COPY_TFA + "echo done")
    assert rerun(finished) == runs(READY)
    os.utime(finished.write("data/table.txt", "2"), LONG_AGO)
    assert rerun(finished, dry_run=True) == runs(READY)


def test_timeout_reruns_nothing_and_rounding_or_judge_only_checks(finished):
    kernel(finished, "built")["timeout"] = 77
    assert rerun(finished) == set()
    kernel(finished, "built")["rounding"] = {"p": "bfloat16"}
    kernel(finished, "ready")["judge"] = "vendor"
    assert rerun(finished, dry_run=True) == checks(BUILT, READY)


def test_the_reference_is_computed_once_for_all_edits_of_a_kernel(finished):
    def references():
        return {
            path: path.stat().st_ctime_ns for path in (finished / f"results/{TFA}/reference").rglob("*.bin")
        }

    before = references()
    finished.script("ready.sh", COPY_TFA + "echo again")
    assert rerun(finished) == runs(READY)
    assert references() == before != {}


def test_generator_code_reruns_its_family_and_checker_code_only_checks(finished):
    package = "../package/scripts/kernelgold"
    finished.edit(f"{package}/families/dispatch/golden.py", "\nRESULTS = ", "\nEDITED = 1\nRESULTS = ")
    assert rerun(finished) == {f"golden {DISPATCH}"} | runs(OTHER)
    finished.edit(f"{package}/families/tfa/reference.py", "\ndef reference(", "\nEDITED = 1\ndef reference(")
    assert rerun(finished) == checks(BUILT, READY)
    finished.edit(
        f"{package}/checking/deciding/statistics.py", "\ndef measure(", "\nEDITED = 1\ndef measure("
    )
    assert rerun(finished) == checks(BUILT, READY, OTHER)


def rewrite(path):
    """Other content of the same size, with the same mtime."""
    stat = path.stat()
    path.write_bytes(path.read_bytes()[::-1])
    os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))


@pytest.mark.parametrize(
    "damage", [os.remove, lambda path: os.truncate(path, 3), rewrite], ids=["rm", "cut", "edit"]
)
def test_a_damaged_result_reruns_the_step_that_made_it(finished, damage):
    damage(finished / f"results/{DISPATCH}/golden/rank_1/x.bin")
    damage(finished / f"results/{TFA}/runs/built/output/o_out.bin")
    damage(finished / f"results/{TFA}/runs/ready/verdict.json")
    damage(next((finished / "results/build").glob("*/tree/build.ninja")))
    damage(next((finished / "results/build").glob("*/tree/bin/dispatch")))
    for reference in (finished / f"results/{TFA}/reference").rglob("*.bin"):
        damage(reference)
    shutil.rmtree(finished / ".snakemake")
    assert rerun(finished) == {"build", f"golden {DISPATCH}"} | runs(OTHER, BUILT) | checks(READY)


def test_a_refused_config_leaves_no_pass_and_loses_nothing(finished):
    finished.edit("config/config.yaml", "kernels:", "kernles:")
    finished.snakemake(status=1)
    assert finished.report(TFA).startswith("STALE") and not (finished / "results/junit.xml").exists()
    assert rerun(finished) == set()
    assert finished.report(TFA).startswith("PASS")


def test_snakemake_s_force_flags_work(finished):
    assert finished.snakemake("all", "-R", "check").steps == checks(BUILT, READY, OTHER)
    assert finished.snakemake("-f", f"results/{DISPATCH}/report.txt").steps == runs(OTHER)


def test_setup_cann_the_driver_and_the_chip_rerun_the_kernels_that_use_them(finished):
    shutil.copytree(finished / "../projects/copier", finished / "../projects/on_card")
    finished.write("cann/compiler/version.info", "Version=8.0.0\n")
    finished.write("set_env.sh", 'export ASCEND_HOME_PATH="$PWD/cann"\n')
    card = {"source": "../projects/on_card", "target": "attention", "device": "npu", "setup": "set_env.sh"}
    finished.config["kernels"]["tfa"]["card"] = card
    on_card = {"build"} | runs(f"{TFA} on card")
    assert rerun(finished) == on_card
    for change in (
        lambda: finished.edit("set_env.sh", "export", "export LEVEL=1"),
        lambda: finished.write("cann/compiler/version.info", "Version=8.1.0\n"),
        lambda: pretend_npu(finished, driver="25.0.0"),
        lambda: pretend_npu(finished, driver="25.0.0", chip="910B4"),
    ):
        change()
        assert rerun(finished) == on_card
    verdict = finished.verdict(TFA, "card")
    assert verdict["device"] == {"kind": "npu", "chip": "Ascend 910B4", "cards": [0]}
    assert (verdict["environment"]["cann"], verdict["environment"]["driver"]) == ("8.1.0", "25.0.0")


def test_a_moved_workspace_keeps_its_goldens(finished):
    moved = finished.path.with_name("""it's a "新" place: $x""")
    shutil.copytree(finished.path, moved)
    shutil.rmtree(finished.path)
    finished.path = moved
    assert not {step for step in rerun(finished) if step.startswith("golden")}
    assert rerun(finished) == set()
