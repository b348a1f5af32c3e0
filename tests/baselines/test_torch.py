"""The torch host program: on the CPU for real, and its NPU branch on a pretend torch_npu."""

import fcntl
import json
import os
import re
import socket
import subprocess
import sys
from importlib.util import find_spec

import numpy as np
import pytest
import yaml

from helpers import ROOT, case_of, make_golden
from kernelgold.commands.cli import main as kernelgold
from kernelgold.commands.torch_host import main
from kernelgold.config.load import ConfigSources, load_config
from kernelgold.running.times import reported_time
from serving_cases import attention, grouped
from torch_support import FIRST_CARD, Ranks, broken_torch_npu, forker, pretend_npu, require_torch

DEFAULT_CASES = [str(case) for case in load_config(ConfigSources([ROOT / "config" / "config.yaml"])).cases]
IS_FOR_CUDA = find_spec("torch") and find_spec("nvidia")
SMALL_TFA = "tfa/case_float_H_16_S0_8_S1_24"
NPU_BASELINE = "matmul_allreduce_M_130_N_24_K_64_PE_2+baseline-npu+dtype-bfloat16"


@pytest.fixture(scope="module")
def fork():
    require_torch()
    with forker() as run:
        yield run


def passing(ranks, fork, rounding=(), **env):
    ended = ranks.run(fork, **env)
    assert not any(ended.statuses), ended.logs
    verdict = ranks.verdict(**dict(rounding))
    assert verdict["status"] == "PASS", verdict["reason"]
    assert os.listdir(ranks.cwd) == ["report.csv"]
    assert len((ranks.cwd / "report.csv").read_text().splitlines()) == 2
    assert reported_time(ranks.cwd).kernel_us


def assert_one_line(text, *phrases):
    assert len(text.splitlines()) == 1, text
    assert all(phrase in text for phrase in phrases), text


@pytest.mark.parametrize("target", DEFAULT_CASES)
def test_default_cases_pass_on_the_cpu(target, fork, tmp_path):
    ranks = Ranks(target, tmp_path)
    passing(ranks, fork)
    assert re.fullmatch(r"torch \S+ on cpu( over gloo)?: plain torch operators\n", ranks.note)


@pytest.mark.parametrize(
    "target",
    [
        "dispatch/shape_5_3_6_4_4+routing-dropped",
        "dispatch/shape_1_1_1_2_1+routing-dropped",
        "combine/shape_9_7_3_8_4+dtype-float16+routing-dropped",
        "combine/shape_4_5_2_2_2+routing-hot",
        "matmul/allgather_matmul_M_5_N_7_K_33_PE_4+inputs-distinct_b+trans_a+trans_b",
        "matmul/matmul_reduce_scatter_M_1_N_1_K_1_PE_1",
        "w4a8/w4a8_M_1_N_2_K_6_G_3",
        "tfa/case_float_H_8_S0_40_S1_9+causal",
        "tfa/case_float_H_8_S0_9_S1_40+align-bottom_right+causal",
        "tfa/case_float_H_4_S0_1100_S1_8192+causal+lean",
    ],
)
def test_edge_cases_pass_on_the_cpu(target, fork, tmp_path):
    passing(Ranks(target, tmp_path), fork)


def test_the_commented_config_lines_pass_in_snakemake_despite_a_broken_torch_npu(tmp_path):
    require_torch()
    workspace, env = tmp_path / "workspace", os.environ | broken_torch_npu(tmp_path)
    plain = subprocess.run([sys.executable, "-c", "import torch"], env=env, capture_output=True, text=True)
    assert "libhccl.so" in plain.stderr

    kernelgold(["init", str(workspace)])
    config = workspace / "config" / "config.yaml"
    config.write_text(re.sub(r"(?m)^ +cpu: .*\n( +)# torch:", r"\1torch:", config.read_text()))
    folder = "results/matmul/matmul_reduce_scatter_M_8_N_16_K_32_PE_2+trans_b"
    words = [sys.executable, "-m", "snakemake", f"{folder}/report.txt"]
    done = subprocess.run(words, cwd=workspace, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    report = (workspace / folder / "report.txt").read_text()
    assert "torch: PASS on cpu" in report
    assert "on cpu over gloo: plain torch operators" in report
    assert json.loads((workspace / folder / "runs/torch/verdict.json").read_text())["timing"]["kernel_us"]


@pytest.mark.parametrize(
    ("target", "operator", "note"),
    [
        ("matmul/matmul_allreduce_M_9_N_16_K_40_PE_4+trans_b", "npu_mm_all_reduce_base", ""),
        ("matmul/matmul_allreduce_M_9_N_16_K_40_PE_1", "npu_mm_all_reduce_base", ""),
        ("matmul/matmul_reduce_scatter_M_8_N_16_K_256_PE_4+dtype-bfloat16", "npu_mm_reduce_scatter_base", ""),
        ("matmul/allgather_matmul_M_5_N_16_K_256_PE_2+inputs-distinct_b", "npu_all_gather_base_mm", ""),
        ("matmul/allgather_matmul_with_gather_result_M_5_N_8_K_300_PE_2", "npu_all_gather_base_mm", ""),
        ("matmul/matmul_allreduce_M_9_N_16_K_40_PE_3", None, "takes 1, 2, 4 or 8 cards"),
        ("matmul/matmul_allreduce_M_9_N_16_K_40_PE_2+trans_a", None, "takes no transposed A"),
        ("matmul/allgather_matmul_M_5_N_16_K_256_PE_1", None, "takes 2, 4 or 8 cards"),
        ("matmul/matmul_reduce_scatter_M_8_N_16_K_255_PE_2", None, "takes k from 256 to 65534"),
        ("matmul/allgather_matmul_M_2_N_2_K_65535_PE_2", None, "takes k from 256 to 65534"),
        ("w4a8/w4a8_M_5_N_24_K_512_G_256+inputs-extreme", "npu_quant_matmul", ""),
        ("w4a8/w4a8_M_5_N_128_K_256_G_256+inputs-exact+layout-zn", "npu_quant_matmul", ""),
        ("w4a8/w4a8_M_5_N_24_K_512_G_128", None, "takes only group 256"),
        ("w4a8/w4a8_M_5_N_20_K_512_G_256", None, "takes n in multiples of 8"),
        ("tfa/case_float_H_520_S0_8_S1_24+causal", None, "up to head_size 512"),
        (attention(batch=2, causal=True, lse=True), "npu_fused_infer_attention_score", ""),
        (attention(batch=2, layout="bnsd", lse=True), "npu_fused_infer_attention_score", ""),
        (attention(s0=1, page=128, lengths="ragged", padding="nan"), "npu_fused_infer_attention_score", ""),
        (attention(lengths="edges", lse=True), None, "for full lengths"),
        *(
            (grouped(quant=quant, groups="short"), "npu_grouped_matmul", "")
            for quant in ("none", "w8a8", "w4a8")
        ),
        (grouped(quant="mxfp8"), None, "only on 950, not on A2"),
        ("dispatch/shape_8_16_2_8_4+dtype-bfloat16+routing-dropped", None, ""),
        ("combine/shape_8_16_2_4_2+dtype-float16+routing-dropped", None, ""),
    ],
)
def test_the_npu_branch_fuses_within_the_limits_and_says_so(target, operator, note, fork, tmp_path):
    ranks = Ranks(target, tmp_path)
    passing(ranks, fork, KERNELGOLD_DEVICE="npu", **pretend_npu(tmp_path))
    events = (tmp_path / "npu.log").read_text().splitlines()
    assert {event for event in events if event.startswith("npu_")} == ({operator} if operator else set())
    assert (f"the fused operator {operator}" if operator else "plain torch operators") in ranks.note
    assert note in ranks.note
    if ranks.case.family.ranks:
        joins = {f"rank {rank} joins on card {FIRST_CARD + rank}" for rank in range(ranks.case.ranks)}
        assert joins <= set(events)
        assert "on npu over hccl" in ranks.note


def rounding_in_the_manual(family):
    manual = (ROOT / "docs" / "torch.md").read_text()
    configs = [yaml.safe_load(text) for text in re.findall(r"```yaml\n(.*?)```", manual, re.DOTALL)]
    kernels = (kernel for config in configs for kernel in config.get("kernels", {}).get(family, {}).values())
    return next((kernel.get("rounding", {}) for kernel in kernels if kernel.get("device") == "npu"), {})


@pytest.mark.parametrize("target", DEFAULT_CASES)
def test_default_cases_pass_on_the_npu_branch_as_the_manual_configures_it(target, fork, tmp_path):
    rounding = rounding_in_the_manual(target.split("/")[0])
    passing(Ranks(target, tmp_path), fork, rounding, KERNELGOLD_DEVICE="npu", **pretend_npu(tmp_path))


@pytest.mark.parametrize(
    ("target", "chip", "note"),
    [
        ("matmul/matmul_allreduce_M_4_N_4_K_256_PE_1", "Ascend910_9392", "only on A2, not on A3"),
        ("matmul/allgather_matmul_M_4_N_4_K_256_PE_2", "Ascend910_9392", "the fused operator"),
        ("w4a8/w4a8_M_2_N_8_K_256_G_256", "Ascend950PR", "only on A2 or A3, not on 950"),
        ("w4a8/w4a8_M_2_N_8_K_18432_G_256", "Ascend910B3", "k below 18432"),
        (grouped(quant="mxfp8", group_list_type=1), "Ascend950PR", "the fused operator"),
        ("tfa/case_float_H_8_S0_4_S1_8", "Ascend310P3", "not on Ascend310P3"),
    ],
)
def test_fused_operators_respect_the_chip(target, chip, note, fork, tmp_path):
    ranks = Ranks(target, tmp_path)
    passing(ranks, fork, KERNELGOLD_DEVICE="npu", PRETEND_NPU_NAME=chip, **pretend_npu(tmp_path))
    assert note in ranks.note


def test_fused_attention_needs_the_rounding_that_the_manual_and_its_note_give(fork, tmp_path):
    ranks = Ranks("tfa/case_float_H_128_S0_512_S1_1024+inputs-flat+lean", tmp_path)
    rounding = rounding_in_the_manual("tfa")
    passing(ranks, fork, rounding, KERNELGOLD_DEVICE="npu", **pretend_npu(tmp_path))
    assert "npu_fusion_attention" in (tmp_path / "npu.log").read_text()
    assert "the fused operator npu_fusion_attention" in ranks.note
    assert yaml.safe_load(ranks.note.split("`")[1]) == {"rounding": rounding}
    assert ranks.verdict()["status"] == "FAIL"


@pytest.mark.parametrize(
    ("device", "install", "phrases"),
    [
        ("npu", lambda folder: {}, ["needs torch_npu", "install the CPU build"]),
        (
            "npu",
            broken_torch_npu,
            ["fails to load (libhccl.so", "CPU build" if IS_FOR_CUDA else "set_env.sh"],
        ),
        ("npu", lambda folder: pretend_npu(folder, cards=0), ["needs an NPU", "finds none"]),
        ("npu", lambda folder: pretend_npu(folder, cards=1), ["no npu card 1"]),
        ("cuda", lambda folder: {"CUDA_VISIBLE_DEVICES": ""}, ["needs a GPU", "finds none"]),
    ],
)
def test_a_card_that_is_not_there_gives_one_line_and_no_output(device, install, phrases, fork, tmp_path):
    ranks = Ranks(SMALL_TFA, tmp_path)
    ended = ranks.run(fork, KERNELGOLD_DEVICE=device, **install(tmp_path))
    assert ended.statuses == [2]
    assert_one_line(ended.logs[0], *phrases)
    assert sorted(os.listdir(ranks.homes[0])) == ["k.bin", "kt.bin", "q.bin", "v.bin", "vt.bin"]


def test_missing_torch_gives_one_line(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "torch", None)
    monkeypatch.setenv("TORCH_DEVICE_BACKEND_AUTOLOAD", "1")
    assert main(["w4a8", "2", "2", "2", "2", "0"]) == 2
    assert_one_line(capsys.readouterr().err, "needs torch,", "pip install 'kernelgold[torch]'")


@pytest.mark.parametrize(
    ("words", "env", "phrase"),
    [
        ("", {}, "name a family"),
        ("tfaa", {}, "did you mean 'tfa'"),
        ("w4a8 2 2", {}, "usage: kernelgold-torch w4a8 group m n k card"),
        ("w4a8 4 2 2 6 0", {}, "group (4) must divide k (6)"),
        ("w4a8 2 2 2 2 0", {"KERNELGOLD_DEVICE": "sim"}, "unknown device 'sim'"),
        ("w4a8 2 2 2 2 0", {"KERNELGOLD_LAYOUT": "nz"}, "unknown layout 'nz'"),
        ("tfa --npu=0 --cases=x", {}, "usage: kernelgold-torch tfa"),
        ("tfa --npu=0 --case=x", {}, "is no tfa case"),
        ("matmul 2 2 tcp://127.0.0.1:1 4 4 4 . 0,1", {}, "rank must be below pes (2)"),
        ("matmul 2 0 tcp://127.0.0.1:1 4 4 4 . 0", {}, "2 ranks need 2 cards"),
        ("matmul 2 0 127.0.0.1 4 4 4 . 0,1", {}, "must be tcp://127.0.0.1:PORT"),
        (
            "dispatch 2 0 tcp://127.0.0.1:1 2 0 0 int32_t 1 1 1 none",
            {},
            "expert_per_pe must be a whole number",
        ),
    ],
)
def test_a_wrong_call_is_refused(words, env, phrase, monkeypatch, capsys):
    for name, value in env.items():
        monkeypatch.setenv(name, value)
    assert main(words.split()) == 2
    assert_one_line(capsys.readouterr().err, phrase)


def test_a_rank_with_bad_input_names_it_and_the_others_end_too(fork, tmp_path):
    ranks = Ranks("dispatch/shape_4_4_2_4_2", tmp_path)
    np.full(8, 4, np.int32).tofile(ranks.homes[1] / "rank_1/expert_ids.bin")
    ended = ranks.run(fork)
    assert ended.statuses == [2, 2]
    assert_one_line(ended.logs[1], "expert_ids.bin has an id outside -1 to 3")
    assert "torch failed on rank 0" in ended.logs[0]
    assert "Traceback" not in ended.logs[0]


def test_a_short_input_is_refused(fork, tmp_path):
    ranks = Ranks(SMALL_TFA, tmp_path)
    os.truncate(ranks.homes[0] / "v.bin", 10)
    assert_one_line(ranks.run(fork).logs[0], "v.bin has 10 bytes")


def test_a_port_in_use_is_named(fork, tmp_path):
    ranks = Ranks("matmul/matmul_allreduce_M_2_N_2_K_2_PE_2", tmp_path)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        first, _ = ranks.commands(port := taken.getsockname()[1], {})
        assert fork(first) == [2]
    assert_one_line(first["log"].read_text(), f"cannot listen on port {port}")


def test_by_hand_it_finds_the_vendors_folders_without_any_variable(fork, tmp_path):
    name, folder = "w4a8_M_3_N_8_K_16_G_8", tmp_path / "examples/36_w4a8_matmul_msd/data"
    make_golden(case_of(f"w4a8/{name}"), folder)
    (cwd := tmp_path / "build/bin").mkdir(parents=True)
    words = ["kernelgold-torch", "w4a8", "8", "3", "8", "16", "0"]
    assert fork({"words": words, "env": {}, "cwd": cwd, "log": tmp_path / "log"}) == [0]
    assert kernelgold(["check", "w4a8", name, "--golden", str(folder), "--output", str(folder)]) == 0


def npu_golden(fork, folder, env):
    words = ["kernelgold", "golden", "matmul", NPU_BASELINE, "--out", "made"]
    env = env | {"KERNELGOLD_LOCK_DIR": str(folder / "locks")}
    (status,) = fork({"words": words, "env": env, "cwd": folder, "log": folder / "log"})
    return status, (folder / "log").read_text()


def test_the_npu_baseline_multiplies_on_a_free_card_while_it_holds_the_lease(fork, tmp_path):
    (tmp_path / "locks").mkdir()
    with (tmp_path / "locks" / "npu-2.lock").open("w") as colleague:
        fcntl.flock(colleague, fcntl.LOCK_EX)
        env = pretend_npu(tmp_path) | {"KERNELGOLD_NPU_CARDS": "2,5", "KERNELGOLD_THREADS": "2"}
        assert npu_golden(fork, tmp_path, env) == (0, "")
    assert set((tmp_path / "npu.log").read_text().splitlines()) == {"matmul torch.bfloat16 on leased card 5"}

    emulated = make_golden(case_of(f"matmul/{NPU_BASELINE}").replace(baseline="emulated"), tmp_path / "plain")
    for file in emulated.keys() - {"torch_output.bin"}:
        assert (tmp_path / "made" / file).read_bytes() == emulated[file].path.read_bytes()
    made = np.fromfile(tmp_path / "made" / "torch_output.bin", np.float32)
    assert not (made.view(np.uint32) & 0xFFFF).any()
    # Another order of summation moves a product across a rounding boundary only now and then.
    assert np.mean(made == emulated["torch_output.bin"][:].ravel()) > 0.99


@pytest.mark.parametrize(
    ("install", "phrase"),
    [
        (lambda folder: {"KERNELGOLD_NPU_CARDS": ""}, "needs an NPU, and there is none to lease"),
        (lambda folder: {"KERNELGOLD_NPU_CARDS": "a"}, "must list card numbers"),
        (lambda folder: {"KERNELGOLD_NPU_CARDS": "0"}, "needs torch_npu"),
        (lambda folder: {"KERNELGOLD_NPU_CARDS": "0"} | pretend_npu(folder, cards=0), "finds none"),
    ],
)
def test_the_npu_baseline_without_an_npu_gives_one_line_and_no_file(install, phrase, fork, tmp_path):
    status, log = npu_golden(fork, tmp_path, install(tmp_path))
    assert status == 2
    assert_one_line(log, phrase)
    assert not list(tmp_path.glob("made/*"))
