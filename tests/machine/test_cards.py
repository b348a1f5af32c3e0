"""Leases of cards and ports. The cards are pretend ones: declared, or listed by a stand-in for npu-smi."""

import itertools
import signal
import subprocess
import sys

import pytest

from cards import pretend_npu_smi, table
from kernelgold.machine import hardware, ports
from kernelgold.machine.cards import Card, card_pool, lease_cards, why_too_few
from kernelgold.machine.npu_smi import read_chips
from kernelgold.system.errors import Refusal
from workspaces import COPY_DISPATCH, COPY_TFA, Workspace, cases, wait_for

pytestmark = pytest.mark.slow

HOLDER = """
import time
from kernelgold.machine.cards import Card, lease_cards
with lease_cards("npu", [Card(0, 0)], 1):
    print("held", flush=True)
    time.sleep(600)
"""


@pytest.fixture
def found(tmp_path, monkeypatch):
    def pretend(*boards, model="910B"):
        monkeypatch.setenv("PATH", pretend_npu_smi(tmp_path, table(model, boards)))
        hardware.accelerators.cache_clear()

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
        ((0, 1, 2, 3), None, {"ASCEND_RT_VISIBLE_DEVICES": "1,3"}, [(1, 0), (3, 1)]),
        ((0, 1, 2, 3), None, {"ASCEND_RT_VISIBLE_DEVICES": "1, 3"}, [(1, 0)]),
        ((0, 1, 2, 3), None, {"ASCEND_RT_VISIBLE_DEVICES": "0,1-3"}, [(0, 0), (1, 1)]),
        ((0, 1, 2, 3), None, {"ASCEND_RT_VISIBLE_DEVICES": "all"}, []),
        ((0, 1, 2, 3), None, {"ASCEND_RT_VISIBLE_DEVICES": "1,7,8"}, [(1, 0)]),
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


@pytest.mark.parametrize("listed", ["3,1", "1,1"])
def test_a_list_of_visible_cards_that_the_runtime_refuses(found, listed):
    found(0, 1, 2, 3)
    with pytest.raises(Refusal, match="must ascend with no repeats"):
        card_pool("npu", None, {"ASCEND_RT_VISIBLE_DEVICES": listed})


@pytest.mark.parametrize(
    ("model", "boards", "cards", "chip"),
    [
        ("910B", [2, 3], [2, 3], "Ascend 910B3"),
        ("A3", [2, 3], [4, 5, 6, 7], "Ascend 910 (A3)"),
        ("310P", [1536, 1792], [0, 1, 2, 3], "Ascend 310P3"),
        ("950", [0, 1], [0, 1], "Ascend 950PR"),
    ],
)
def test_each_generations_table(found, model, boards, cards, chip):
    found(*boards, model=model)
    assert hardware.accelerators("npu") == hardware.Accelerators(cards, chip, "25.2.1")
    chips = read_chips(table(model, boards, {cards[-1]: "Alarm"}, {cards[0]: 100}))
    assert [(chip.health, chip.load) for chip in (chips[0], chips[-1])] == [("OK", 100), ("Alarm", 0)]


@pytest.mark.parametrize(
    ("trouble", "cards", "words"),
    [
        ({"health": {0: "Critical"}}, [0, 1], "its health is Critical"),
        ({"load": {0: 100}}, [0], "its cores are still 100% busy"),
        ({}, [0], None),
    ],
    ids=["unwell", "busy, and the only one", "well"],
)
def test_a_card_that_a_hang_left_unwell_is_set_aside_for_the_invocation(tmp_path, trouble, cards, words):
    workspace, smi = Workspace(tmp_path / "workspace"), tmp_path / "smi"
    workspace.env["PATH"] = pretend_npu_smi(smi, well := table("910B", cards))
    (smi / "after").write_text(table("910B", cards, **trouble))
    # The first run on card 0 hangs, and so does every later one while the card is unwell.
    hangs = f"""[ $KERNELGOLD_CARD = 0 ] &&
    {{ mkdir {smi}/hung || grep -q 'Critical\\| 100 ' {smi}/table; }} &&
    cp {smi}/after {smi}/table && exec sleep 60\n"""
    kernel = {"command": workspace.script("kernel", hangs + COPY_TFA), "device": "npu", "timeout": 2}
    workspace.config = {
        "cases": {"tfa": [{"head_size": 8, "s0": 4, "s1": [1, 2, 3]}]},
        "kernels": {"tfa": {"k": kernel}},
    }
    workspace.save()
    workspace.snakemake("-j1", "all", status=1)
    later = "UNSUPPORTED" if words and cards == [0] else "PASS"
    assert sorted(workspace.statuses().values(), key="TIMEOUT".__ne__) == ["TIMEOUT", later, later]
    reports = "".join(workspace.report(case) for case, _ in workspace.statuses())
    assert (f"card 0 is set aside for this invocation, since {words}" in reports) == bool(words)
    assert ("card 0 was set aside after a hang" in reports) == (later == "UNSUPPORTED")
    (smi / "table").write_text(well)
    workspace.snakemake()
    assert set(workspace.statuses().values()) == {"PASS"}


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
    monkeypatch.setattr(ports, "_PORTS", range(19000, 19008))
    with ports.lease_ports(4) as first, ports.lease_ports(4) as second:
        assert len(first | second) == 8
