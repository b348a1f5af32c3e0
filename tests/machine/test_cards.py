"""Leases of cards and ports. The cards are pretend ones: declared, or listed by a stand-in for npu-smi."""

import itertools
import os
import signal
import subprocess
import sys

import pytest

from kernelgold.machine import hardware, ports
from kernelgold.machine.cards import Card, card_pool, lease_cards, why_too_few
from workspaces import COPY_DISPATCH, Workspace, cases, wait_for

HOLDER = """
import time
from kernelgold.machine.cards import Card
from kernelgold.machine.cards import lease_cards
with lease_cards("npu", [Card(0, 0)], 1):
    print("held", flush=True)
    time.sleep(600)
"""


@pytest.fixture
def found(tmp_path, monkeypatch):
    def pretend(*cards):
        rows = "".join(f"| {card}     910B3  | OK  | 90 |\n| 0   | 0000:C1:00.0 | 0 |\n" for card in cards)
        (tmp_path / "npu-smi").write_text(f"#!/bin/sh\ncat <<END\n{rows}END\n")
        (tmp_path / "npu-smi").chmod(0o755)
        hardware.accelerators.cache_clear()

    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    yield pretend
    hardware.accelerators.cache_clear()


@pytest.mark.parametrize(
    ("present", "declared", "env", "ids_and_indices"),
    [
        ((), None, {}, []),
        ((), None, {"ASCEND_RT_VISIBLE_DEVICES": "0,1"}, []),
        ((), [3, 1], {}, [(1, 1), (3, 3)]),
        ((), [4, 5, 6], {"ASCEND_RT_VISIBLE_DEVICES": "2,5,6"}, [(5, 1), (6, 2)]),
        ((0, 1, 2, 3), None, {}, [(0, 0), (1, 1), (2, 2), (3, 3)]),
        ((0, 1, 2, 3), [2, 9], {}, [(2, 2)]),
        ((0, 1, 2, 3), None, {"ASCEND_RT_VISIBLE_DEVICES": "1, 3"}, [(1, 0), (3, 1)]),
        ((0, 1, 2, 3), None, {"ASCEND_RT_VISIBLE_DEVICES": "1,7,2"}, [(1, 0)]),
        ((0, 1, 2, 3), None, {"ASCEND_RT_VISIBLE_DEVICES": ""}, []),
        ((0, 1, 2, 3), None, {"SLURM_JOB_GPUS": "2,3"}, [(2, 2), (3, 3)]),
        ((4, 5), None, {}, [(4, 0), (5, 1)]),
    ],
)
def test_the_pool_respects_the_config_the_environment_and_the_scheduler(
    found, present, declared, env, ids_and_indices
):
    found(*present)
    assert card_pool("npu", declared, env) == [Card(*card) for card in ids_and_indices]


def test_consecutive_cards_are_given_where_they_are_needed(tmp_path, monkeypatch):
    monkeypatch.setenv("KERNELGOLD_LOCK_DIR", str(tmp_path))
    pool = [Card(card, card) for card in (0, 2, 3)]
    with lease_cards("npu", pool, 2, consecutive=True) as lease:
        assert [card.id for card in lease.cards] == [2, 3]
    assert "3 consecutive" in why_too_few("npu", pool, 3, consecutive=True)
    assert why_too_few("npu", pool, 3, consecutive=False) is None


def test_a_wait_holds_no_card_ends_with_the_holder_and_is_not_timed(tmp_path):
    workspace = Workspace(tmp_path / "workspace")
    target, command = "dispatch/shape_4_8_2_4_2", workspace.script("copy", COPY_DISPATCH)
    kernels = {"dispatch": {"npu": {"command": command, "device": "npu", "timeout": 3}}}
    workspace.config = {"cases": cases(target), "kernels": kernels, "devices": {"npu": [0, 1]}}
    workspace.save()
    with workspace.start(sys.executable, "-c", HOLDER) as holder:
        try:
            assert holder.stdout.readline() == b"held\n"
            waiting = workspace.start("snakemake")
            wait_for((workspace / f"results/{target}/runs/npu/replay.sh").exists)
            workspace.call(
                sys.executable, "-c", HOLDER.replace("(0, 0)", "(1, 1)").replace("600", "0"), status=0
            )
            with pytest.raises(subprocess.TimeoutExpired):
                waiting.communicate(timeout=4)
        finally:
            holder.send_signal(signal.SIGKILL)
    waiting.communicate(timeout=120)
    assert waiting.returncode == 0
    assert workspace.verdict(target, "npu")["timing"]["shared"] is False


def test_two_workspaces_never_share_a_card_or_a_port(tmp_path):
    record = (
        f'start=$(date +%s%N); sleep 0.3\n{COPY_DISPATCH}echo "$start $(date +%s%N) $PWD $KERNELGOLD_CARD '
        f'${{3##*:}} ${{SHMEM_UID_SESSION_ID##*:}}" >> "{tmp_path}/uses"'
    )
    workspaces = [Workspace(tmp_path / name) for name in "ab"]
    for workspace in workspaces:
        kernels = {name: {"command": workspace.script("copy", record), "device": "npu"} for name in "wxyz"}
        sweep = [{"bs": 2, "h": 2, "topk": 1, "experts": 6, "pes": [1, 2, 3]}]
        workspace.config = {"cases": {"dispatch": sweep}, "kernels": {"dispatch": kernels}}
        workspace.config["devices"] = {"npu": [0, 1, 2]}
        workspace.save()
    for process in [workspace.start("snakemake", "-j12", "all") for workspace in workspaces]:
        output = process.communicate(timeout=400)[0]
        assert process.returncode == 0, output.decode()

    uses = [line.split() for line in (tmp_path / "uses").read_text().splitlines()]
    assert len(uses) == 2 * 4 * (1 + 2 + 3)
    together = [
        (one, other)
        for one, other in itertools.combinations(uses, 2)
        if int(one[0]) < int(other[1]) and int(other[0]) < int(one[1])
    ]
    assert all(one[3] != other[3] for one, other in together)
    apart = [(one, other) for one, other in together if one[2] != other[2]]
    assert apart and all(not set(one[4:]) & set(other[4:]) for one, other in apart)


def test_a_leased_port_is_not_given_out_again(monkeypatch):
    monkeypatch.setattr(ports.random, "sample", lambda population, count: list(population)[:count])
    with ports.lease_ports(2) as first, ports.lease_ports(2) as second:
        assert len(first | second) == 4
