"""The torch host program on the CPU. tests/npu has its NPU branch."""

import json
import os
import re
import socket
import subprocess
import sys
from importlib.util import find_spec

import numpy as np
import pytest

from helpers import ROOT, case_of, make_golden
from kernelgold.commands.cli import main as kernelgold
from kernelgold.commands.torch_host import main
from kernelgold.config.load import ConfigSources, load_config
from torch_support import Ranks, assert_one_line, broken_torch_npu, forker, npu_golden, passing, require_torch

DEFAULT_CASES = [str(case) for case in load_config(ConfigSources([ROOT / "config" / "config.yaml"])).cases]
IS_FOR_CUDA = find_spec("torch") and find_spec("nvidia")
SMALL_TFA = "tfa/case_float_H_16_S0_8_S1_24"


@pytest.fixture(scope="module")
def fork():
    require_torch()
    with forker() as run:
        yield run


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
    ("device", "install", "phrases"),
    [
        ("npu", lambda folder: {}, ["needs torch_npu", "install the CPU build"]),
        (
            "npu",
            broken_torch_npu,
            ["fails to load (libhccl.so", "CPU build" if IS_FOR_CUDA else "set_env.sh"],
        ),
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


@pytest.mark.parametrize(
    ("install", "phrase"),
    [
        (lambda folder: {"KERNELGOLD_NPU_CARDS": ""}, "needs an NPU, and there is none to lease"),
        (lambda folder: {"KERNELGOLD_NPU_CARDS": "a"}, "must list card numbers"),
        (lambda folder: {"KERNELGOLD_NPU_CARDS": "0"}, "needs torch_npu"),
    ],
)
def test_the_npu_baseline_without_an_npu_gives_one_line_and_no_file(install, phrase, fork, tmp_path):
    status, log = npu_golden(fork, tmp_path, install(tmp_path))
    assert status == 2
    assert_one_line(log, phrase)
    assert not list(tmp_path.glob("made/*"))
