"""`kernelgold init` and `golden` never lose a user's file, and the public names stay as released."""

import os
import signal
import subprocess

import pytest

import kernelgold
from helpers import case_of
from kernelgold.commands.cli import main
from kernelgold.system.files import files_under
from kernelgold.system.scratch import scratch_in
from workspaces import BIN, wait_for


def test_init_keeps_what_exists(tmp_path, capsys):
    (tmp_path / "config").mkdir()
    (tmp_path / "config/config.yaml").write_text("mine")
    assert main(["init", str(tmp_path)]) == 0
    assert (tmp_path / "config/config.yaml").read_text() == "mine"
    assert f"kept {tmp_path}/config/config.yaml" in capsys.readouterr().out
    made = set(files_under(tmp_path))
    assert made >= {
        "Snakefile",
        "profiles/default/config.yaml",
        "kernels/CMakeLists.txt",
        "scripts/gen_tfa.py",
    }
    assert main(["init", str(tmp_path / "Snakefile")]) == 2


def test_golden_removes_only_files_of_its_own_kinds(tmp_path):
    mine = ["notes.txt", "o_out.bin", "o_part1_out.bin", "o_partial.bin", "rank_3/notes.txt"]
    (tmp_path / "rank_3").mkdir()
    for file in mine:
        (tmp_path / file).write_text("mine")
    for family, large, small in [
        ("tfa", "case_float_H_4_S0_4_S1_300", "case_float_H_4_S0_4_S1_4+lean"),
        ("dispatch", "shape_2_2_2_4_4", "shape_2_2_2_4_2"),
    ]:
        assert main(["golden", family, large, "--out", str(tmp_path)]) == 0
        assert main(["golden", family, small, "--out", str(tmp_path)]) == 0
        case = case_of(f"{family}/{small}")
        mine += [tensor.file for tensor in case.family.tensors(case)]
        assert files_under(tmp_path) == sorted(mine)
    assert not (tmp_path / "rank_2").exists()


def test_golden_refuses_what_it_cannot_do(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for words, message in [
        (["tfb", "x"], "did you mean 'tfa'"),
        (["tfa", "case_float_H_128_S0_9000000_S1_9000000"], "not enough disk"),
    ]:
        assert main(["golden", *words, "--out", "out"]) == 2
        assert message in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_no_released_name_has_gone():
    released = "Array Case Catalogue Estimate Family Field Folder Host Launch Output Rows Tensor Work dot"
    released += " in_parallel numpy_dtype paired rounded row_blocks row_sum rules_file summed zero_rows"
    assert set(released.split()) <= set(kernelgold.__all__) <= set(dir(kernelgold))


def test_a_killed_golden_leaves_no_hidden_folder(tmp_path):
    words = [
        BIN / "kernelgold",
        "golden",
        "tfa",
        "case_float_H_128_S0_65536_S1_65536+lean",
        "--out",
        tmp_path,
    ]
    with subprocess.Popen(words, start_new_session=True) as process:
        wait_for(lambda: list(tmp_path.glob(".*/q.bin")))
        os.killpg(process.pid, signal.SIGKILL)
    wait_for(lambda: not list(tmp_path.iterdir()))


def test_golden_sweeps_up_after_a_power_cut_but_not_after_one_that_is_at_work(tmp_path):
    for name in (".kernelgold-a1b2c3d4", ".kernelgold-mine"):
        (tmp_path / name).mkdir()
    with scratch_in(tmp_path) as busy:
        assert main(["golden", "w4a8", "w4a8_M_1_N_2_K_2_G_2", "--out", str(tmp_path)]) == 0
        assert set(tmp_path.glob(".*")) == {busy, tmp_path / ".kernelgold-mine"}


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("golden dispatch shape_1_1_1_4000000000_1 --out out", "experts (4000000000) must be at most"),
        ("golden combine shape_1_1_1_4000000000_1 --out out", "experts (4000000000) must be at most"),
        ("check w4a8 w4a8_M_1_N_2_K_2_G_2 --golden . --output . --json .", "--json takes a file"),
    ],
)
def test_a_wrong_call_exits_2_with_its_cause(tmp_path, capsys, monkeypatch, words, message):
    monkeypatch.chdir(tmp_path)
    assert main(words.split()) == 2
    assert message in capsys.readouterr().err
