"""The torch baselines on the real torch_npu. Each rank is a fork of a process that has imported it."""

import fcntl
import re

import numpy as np
import pytest
import yaml
from stand_in import fused

from helpers import ROOT, case_of, make_golden
from kernelgold.config.load import ConfigSources, load_config
from serving_cases import attention, grouped
from torch_support import FIRST_CARD, NPU_BASELINE, Ranks, npu_golden, passing

DEFAULT_CASES = [str(case) for case in load_config(ConfigSources([ROOT / "config" / "config.yaml"])).cases]
FUSED = {name for name in vars(fused) if name[0].isupper()}


def on_card(folder):
    return {"KERNELGOLD_DEVICE": "npu", "STAND_IN_LOG": str(folder / "npu.log")}


@pytest.mark.parametrize(
    ("target", "operator", "note"),
    [
        ("matmul/matmul_allreduce_M_9_N_16_K_40_PE_4+trans_b", "MatmulAllReduce", ""),
        ("matmul/matmul_allreduce_M_9_N_16_K_40_PE_1", "MatmulAllReduce", ""),
        ("matmul/matmul_reduce_scatter_M_8_N_16_K_256_PE_4+dtype-bfloat16", "MatmulReduceScatter", ""),
        ("matmul/allgather_matmul_M_5_N_16_K_256_PE_2+inputs-distinct_b", "AllGatherMatmul", ""),
        ("matmul/allgather_matmul_with_gather_result_M_5_N_8_K_300_PE_2", "AllGatherMatmul", ""),
        ("matmul/matmul_allreduce_M_9_N_16_K_40_PE_3", None, "takes 1, 2, 4 or 8 cards"),
        ("matmul/matmul_allreduce_M_9_N_16_K_40_PE_2+trans_a", None, "takes no transposed A"),
        ("matmul/allgather_matmul_M_5_N_16_K_256_PE_1", None, "takes 2, 4 or 8 cards"),
        ("matmul/matmul_reduce_scatter_M_8_N_16_K_255_PE_2", None, "takes k from 256 to 65534"),
        ("matmul/allgather_matmul_M_2_N_2_K_65535_PE_2", None, "takes k from 256 to 65534"),
        ("w4a8/w4a8_M_5_N_24_K_512_G_256+inputs-extreme", "QuantMatmulV5", ""),
        ("w4a8/w4a8_M_5_N_128_K_256_G_256+inputs-exact+layout-zn", "QuantMatmulV5", ""),
        ("w4a8/w4a8_M_5_N_24_K_512_G_128", None, "takes only group 256"),
        ("w4a8/w4a8_M_5_N_20_K_512_G_256", None, "takes n in multiples of 8"),
        ("tfa/case_float_H_520_S0_8_S1_24+causal", None, "up to head_size 512"),
        (attention(batch=2, causal=True, lse=True), "FusedInferAttentionScoreV2", ""),
        (attention(batch=2, layout="bnsd", lse=True), "FusedInferAttentionScoreV2", ""),
        (attention(s0=1, page=128, lengths="ragged", padding="nan"), "FusedInferAttentionScoreV2", ""),
        (attention(batch=1, scale=0.3), "FusedInferAttentionScoreV2", ""),
        (attention(batch=3, lengths="edges", lse=True, causal=True), None, "for full lengths"),
        (
            attention(batch=1, causal=True, window=9, softcap=30, sinks=True, latent=True),
            None,
            "without window",
        ),
        (attention(batch=1, s0=1, heads=65, kv_heads=1), None, "64 for each key head"),
        (attention(batch=1, s0=1, s1=2, heads=260, kv_heads=5), None, "takes up to 256 heads"),
        (attention(batch=1, s0=1, s1=262145, heads=1, kv_heads=1, head_size=16), None, "262,144 keys"),
        (
            grouped(quant="w4a8", group_list_type=1),
            "GroupedMatmulV5",
            "needs `rounding: {accumulate: float16}`",
        ),
        (grouped(quant="w4a8", group=128), None, "takes only group 256"),
        (grouped(quant="w8a8", groups="short"), None, "groups that cover all tokens"),
        *(
            (grouped(quant=quant, groups="empty"), "GroupedMatmulV5", "")
            for quant in ("none", "w8a8", "w4a8")
        ),
        (grouped(quant="mxfp8"), None, "only on 950, not on A2"),
        ("dispatch/shape_8_16_2_8_4+dtype-bfloat16+routing-dropped", None, ""),
        ("combine/shape_8_16_2_4_2+dtype-float16+routing-dropped", None, ""),
    ],
)
def test_the_npu_branch_fuses_within_the_limits_and_says_so(target, operator, note, fork, tmp_path):
    ranks = Ranks(target, tmp_path)
    passing(ranks, fork, **on_card(tmp_path))
    events = (tmp_path / "npu.log").read_text().splitlines()
    assert {event.split()[0] for event in events} & FUSED == ({operator} if operator else set())
    assert ("the fused operator npu_" if operator else "plain torch operators") in ranks.note
    assert note in ranks.note
    if ranks.case.family.ranks:
        assert {int(event.split()[-1]) - FIRST_CARD for event in events} == set(range(ranks.case.ranks))
        assert "on npu over hccl" in ranks.note


def rounding_in_the_manual(family):
    manual = (ROOT / "docs" / "operators.md").read_text()
    configs = [yaml.safe_load(text) for text in re.findall(r"```yaml\n(.*?)```", manual, re.DOTALL)]
    kernels = (kernel for config in configs for kernel in config.get("kernels", {}).get(family, {}).values())
    return next((kernel.get("rounding", {}) for kernel in kernels if kernel.get("device") == "npu"), {})


@pytest.mark.parametrize("target", [*DEFAULT_CASES, grouped(quant="w4a8")])
def test_default_cases_pass_on_the_npu_branch_as_the_manual_configures_it(target, fork, tmp_path):
    rounding = rounding_in_the_manual(target.split("/")[0])
    passing(Ranks(target, tmp_path), fork, rounding, **on_card(tmp_path))


@pytest.mark.parametrize(
    ("target", "chip", "note"),
    [
        ("matmul/matmul_allreduce_M_4_N_4_K_256_PE_1", "Ascend910_9382", "only on A2, not on A3"),
        ("matmul/allgather_matmul_M_4_N_4_K_256_PE_2", "Ascend910_9382", "the fused operator"),
        ("w4a8/w4a8_M_2_N_8_K_256_G_256", "Ascend950PR_9599", "only on A2 or A3, not on 950"),
        ("w4a8/w4a8_M_2_N_8_K_18432_G_256", "Ascend910B3", "k below 18432"),
        (grouped(quant="mxfp8", group_list_type=1), "Ascend950PR_9599", "the fused operator"),
        ("tfa/case_float_H_8_S0_4_S1_8", "Ascend310P3", "not on Ascend310P3"),
    ],
)
def test_fused_operators_respect_the_chip(target, chip, note, fork, tmp_path):
    ranks = Ranks(target, tmp_path)
    passing(ranks, fork, STAND_IN_CHIP=chip, **on_card(tmp_path))
    assert note in ranks.note


def test_fused_attention_needs_the_rounding_that_the_manual_and_its_note_give(fork, tmp_path):
    ranks = Ranks("tfa/case_float_H_128_S0_512_S1_1024+inputs-flat+lean", tmp_path)
    rounding = rounding_in_the_manual("tfa")
    passing(ranks, fork, rounding, **on_card(tmp_path))
    assert "FlashAttentionScore" in (tmp_path / "npu.log").read_text()
    assert "the fused operator npu_fusion_attention" in ranks.note
    assert yaml.safe_load(ranks.note.split("`")[1]) == {"rounding": rounding}
    assert ranks.verdict()["status"] == "FAIL"


def test_the_npu_baseline_multiplies_on_a_free_card_while_it_holds_the_lease(fork, tmp_path):
    (tmp_path / "locks").mkdir()
    with (tmp_path / "locks" / "npu-2.lock").open("w") as colleague:
        fcntl.flock(colleague, fcntl.LOCK_EX)
        env = on_card(tmp_path) | {"KERNELGOLD_NPU_CARDS": "2,5", "KERNELGOLD_THREADS": "2"}
        assert npu_golden(fork, tmp_path, env)[0] == 0
    assert set((tmp_path / "npu.log").read_text().splitlines()) == {"Matmul on leased card 5"}

    emulated = make_golden(case_of(f"matmul/{NPU_BASELINE}").replace(baseline="emulated"), tmp_path / "plain")
    for file in emulated.keys() - {"torch_output.bin"}:
        assert (tmp_path / "made" / file).read_bytes() == emulated[file].path.read_bytes()
    made = np.fromfile(tmp_path / "made" / "torch_output.bin", np.float32)
    assert not (made.view(np.uint32) & 0xFFFF).any()
    # Another order of summation moves a product across a rounding boundary only now and then.
    assert np.mean(made == emulated["torch_output.bin"][:].ravel()) > 0.99


@pytest.mark.parametrize(("cards", "phrase"), [("0", "finds none"), ("1", "no npu card 1")])
def test_a_card_that_is_not_there_is_named_and_gives_no_output(cards, phrase, fork, tmp_path):
    ranks = Ranks("tfa/case_float_H_16_S0_8_S1_24", tmp_path)
    ended = ranks.run(fork, STAND_IN_CARDS=cards, **on_card(tmp_path))
    assert ended.statuses == [2] and phrase in ended.logs[0] and not (ranks.homes[0] / "o_out.bin").exists()
