"""Kills, a second invocation and a full disk. KERNELGOLD_TEST_KILLS=50 makes the random test longer."""

import hashlib
import os
import random
import shutil
import signal
import subprocess
import time
from contextlib import suppress

import psutil
import pytest

from helpers import ROOT
from workspaces import BIN, COPY_TFA, DISPATCH, TFA, Snapshot, Workspace, cases, is_running, wait_for

pytestmark = pytest.mark.slow

KILLS = int(os.environ.get("KERNELGOLD_TEST_KILLS", "3"))


def kill(process, how):
    if how == "snakemake":
        process.kill()
    elif how == "ctrl-c":
        os.killpg(process.pid, signal.SIGINT)
    elif how == "group":
        os.killpg(process.pid, signal.SIGKILL)
    else:
        for member in [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                member.kill()
    process.wait(120)


def start(workspace):
    def as_from_a_terminal():
        os.setsid()
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # a shell's background jobs ignore it

    return workspace.start(
        "snakemake", "-j4", "all", stdout=subprocess.DEVNULL, preexec_fn=as_from_a_terminal
    )


@pytest.fixture(scope="module")
def snapshot(tmp_path_factory):
    """Its kernel, on the only card, hangs for as long as the file `pause` exists."""
    workspace = Workspace(tmp_path_factory.mktemp("pausing") / "workspace")
    lines = f'while [ -e "{workspace.path}/pause" ]; do echo $$ > "{workspace.path}/pid"; sleep 600; done\n'
    kernel = {"command": workspace.script("kernel", lines + COPY_TFA), "device": "npu"}
    workspace.config = {"cases": cases(TFA), "kernels": {"tfa": {"mine": kernel}}, "devices": {"npu": [0]}}
    workspace.save()
    workspace.snakemake()
    return Snapshot(workspace)


@pytest.fixture
def pausing(snapshot):
    return snapshot.restored()


@pytest.mark.parametrize("how", ["snakemake", "group", "ctrl-c"])
def test_a_kill_leaves_no_old_pass_no_orphan_and_no_lock(pausing, how):
    pausing.write("pause", "")
    pid_file = pausing.write("pid", "")
    pausing.edit("kernel", "#!/bin/sh\n", f"#!/bin/sh\n# edited before {how}\n")
    process = start(pausing)
    pid = wait_for(pid_file.read_text).strip()
    if how == "snakemake":
        refused = pausing.snakemake(status=1).output
        assert refused.splitlines()[-1].startswith(
            "kernelgold: this workspace is busy with another invocation"
        )
        assert is_running(pid)
    kill(process, how)
    assert pausing.report(TFA).startswith("STALE")
    assert not (pausing / "results/summary.csv").exists() or "PASS" not in pausing.statuses().values()
    wait_for(lambda: not is_running(pid))
    (pausing / "pause").unlink()
    assert pausing.snakemake().steps == {f"run {TFA} on mine", f"check {TFA} on mine"}
    assert pausing.report(TFA).startswith("PASS")


def outcome(workspace):
    files = sorted(path for path in workspace.path.glob("results/*/*/golden/**/*") if path.is_file())
    goldens = {
        path.relative_to(workspace.path): hashlib.sha256(path.read_bytes()).hexdigest() for path in files
    }
    verdicts = {row: workspace.verdict(*row)["outputs"] for row in workspace.statuses()}
    return goldens, workspace.statuses(), verdicts


def test_kills_at_random_moments_recover_to_the_results_of_a_clean_run(tmp_path):
    shutil.copytree(ROOT / "tests/projects", tmp_path / "projects")
    project = {"source": "../projects/copier", "target": "attention"}
    kernels = {
        "tfa": {"right": project, "wrong": project | {"cmake_args": ["-DDEVICE_DEFINITIONS=GAIN=2"]}},
        "dispatch": {"right": project | {"target": "dispatch", "device": "npu"}},
    }
    targets = cases("tfa/case_float_H_64_S0_512_S1_4096", DISPATCH)
    workspace = Workspace(
        tmp_path / "workspace", {"cases": targets, "kernels": kernels, "devices": {"npu": [0, 1]}}
    )
    begun = time.monotonic()
    workspace.snakemake(status=1)
    duration, clean = time.monotonic() - begun, outcome(workspace)
    assert sorted(clean[1].values()) == ["FAIL", "PASS", "PASS"]
    for seed in range(KILLS):
        shutil.rmtree(workspace / "results")
        process, chance = start(workspace), random.Random(seed)
        time.sleep(chance.uniform(0.1, 1) * duration)
        with suppress(ProcessLookupError, psutil.NoSuchProcess):
            kill(process, ["snakemake", "everything", "ctrl-c", "group"][seed % 4])
        workspace.snakemake(status=1)
        assert outcome(workspace) == clean, seed


def on_a_small_disk(workspace, script):
    """With results/ on a small file system, in a mount namespace of the test's own."""
    unshare = ("unshare", "--mount", "--map-root-user")
    if subprocess.run([*unshare, "true"], capture_output=True).returncode and not os.environ.get("CI"):
        pytest.skip("this user cannot make a mount namespace")
    mount = "mkdir results && mount -t tmpfs -o size=16m none results || exit 9"
    return workspace.call(*unshare, "sh", "-c", f"{mount}\n{script}\nexit 0", status=0).output


def test_a_full_disk_is_named_and_the_next_run_recovers(tmp_path):
    workspace = Workspace(tmp_path / "workspace")
    fill = f'mkdir "{tmp_path}/once" && cat /dev/zero > "{workspace.path}/results/x"'
    kernel = {"command": workspace.script("kernel", f"{fill}\n{COPY_TFA}exit 0")}
    target = "tfa/case_float_H_128_S0_64_S1_4096+lean"  # its staged inputs free megabytes when they go
    workspace.config = {"cases": cases(target), "kernels": {"tfa": {"mine": kernel}}}
    workspace.save()
    script = f""""{BIN}/snakemake"; echo "first: $?"; rm results/x
        "{BIN}/snakemake"; echo "second: $?"; head -c 4 results/{target}/report.txt"""
    first, second = on_a_small_disk(workspace, script).split("first: 1")
    assert "the disk is full" in first
    assert second.endswith("second: 0\nPASS")


def test_a_disk_that_is_full_from_the_start_leaves_no_pass_for_older_sources(tmp_path):
    workspace, targets = Workspace(tmp_path / "workspace"), (TFA, f"{TFA}+lean")
    kernel = {"command": workspace.script("kernel", COPY_TFA)}
    workspace.config = {"cases": cases(*targets), "kernels": {"tfa": {"mine": kernel}}}
    workspace.save()
    script = f""""{BIN}/snakemake" || exit 9
        echo 'exit 1' >> kernel; cat /dev/zero > results/x
        "{BIN}/snakemake"; echo "second: $?"
        grep -s -e ^PASS -e cpu,PASS results/*.csv results/tfa/*/*.txt"""
    output, claims = on_a_small_disk(workspace, script).split("second: 1\n")
    assert "the disk is full" in output and not claims
