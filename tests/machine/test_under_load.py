"""Kernels that print without end, and kernels whose every keeper is killed."""

import fcntl
import os
import re
import subprocess
from contextlib import suppress

import psutil
import pytest

from kernelgold.machine.processes import Command, status_of
from workspaces import COPY_TFA, TFA, Workspace, cases, is_running, wait_for

pytestmark = pytest.mark.slow

FLOOD = "yes noise | head -c 40000000"


def test_a_log_keeps_its_head_its_tail_and_a_success_line_from_between_them(tmp_path):
    workspace = Workspace(tmp_path / "workspace")
    command = workspace.script(
        "kernel", f"echo first; {FLOOD}; echo; echo all right; echo other; {FLOOD}; echo; echo last"
    )
    kernels = {"loud": {"command": command, "success": "^all right$"}}
    workspace.config = {"cases": cases(TFA), "kernels": {"tfa": kernels}}
    workspace.save()
    workspace.snakemake()
    log = (workspace / f"results/{TFA}/runs/loud/logs/rank_0.log").read_bytes()
    assert log.startswith(b"first\n") and log.endswith(b"last\n") and b"other" not in log
    assert 16e6 < len(log) < 64e6
    left_out = re.search(r"rank 0 printed too much: ([\d.]+) MB is left out", workspace.report(TFA))
    assert float(left_out[1]) == pytest.approx(80 - len(log) / 1e6, abs=0.06)
    kernels["loud"]["success"] = "^other$"
    workspace.save()
    assert f"run {TFA} on loud" in workspace.snakemake().steps


def test_a_log_within_the_bound_is_whole(tmp_path):
    assert status_of(Command(["seq", "3000000"], os.environ, tmp_path), tmp_path / "log") == 0
    assert (tmp_path / "log").read_text().split() == list(map(str, range(1, 3000001)))


def test_a_kernel_dies_with_its_job_and_keeper_and_a_stray_holds_the_card_until_it_is_ended(tmp_path):
    workspace = Workspace(tmp_path / "workspace")
    children = f'setsid sleep 600 & stray=$!; sleep 600 & echo $$ $! $stray > "{tmp_path}/pids"; wait'
    hang = f'[ -z "$HANG" ] || {{ {children}; }}'
    kernel = {"command": workspace.script("kernel", f"{hang}\n{COPY_TFA}"), "device": "npu"}
    workspace.config = {"cases": cases(TFA), "kernels": {"tfa": {"mine": kernel}}, "devices": {"npu": [0]}}
    workspace.save()
    (tmp_path / "pids").touch()
    workspace.env["HANG"] = "1"
    process = workspace.start("snakemake", stdout=subprocess.DEVNULL)
    *group, stray = pids = list(map(int, wait_for((tmp_path / "pids").read_text).split()))
    job = psutil.Process(group[0]).parent()  # its server need not be below Snakemake
    roots = psutil.Process(process.pid), job.parent()
    assert "kernelgold" in roots[1].cmdline()
    ours = [member for root in roots for member in (root, *root.children(recursive=True))]
    for signal in ("suspend", "kill"):  # so that none of them can act on another's end
        for member in (member for member in ours if member.pid not in pids):
            with suppress(psutil.NoSuchProcess):
                getattr(member, signal)()
    process.wait()
    wait_for(lambda: not any(map(is_running, group)))
    assert is_running(stray)
    with (tmp_path / "cards/npu-0.lock").open() as card, pytest.raises(BlockingIOError):
        fcntl.flock(card, fcntl.LOCK_EX | fcntl.LOCK_NB)
    del workspace.env["HANG"]
    workspace.snakemake()
    assert not is_running(stray)
