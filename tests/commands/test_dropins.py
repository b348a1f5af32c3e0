"""The drop-ins for the vendor's scripts."""

import hashlib
import json
import shutil
import subprocess
import sys
import tomllib

import numpy as np
import pytest

from helpers import ROOT, VECTORS, case_of, make_golden
from kernelgold.commands.dropins import run
from kernelgold.commands.dropins import tfa as tfa_drop_in
from kernelgold.commands.init import create_workspace
from kernelgold.system.files import files_under

SCRIPTS = ("check_dispatch", "gen_dispatch", "gen_matmul", "gen_tfa", "gen_w4a8")
DISPATCH = "--pes 2 --bs 8 --h 16 --topk 2 --expert-per-pe 2"
SHAPE = "golden/shape_8_16_2_4_2"
LISTED = [
    {"name": "first", "head_size": 8, "s0": 16, "s1": 256, "cube_s0": 8, "tile_s1": 256, "qk_preload": 4},
    {"name": "second", "head_size": 8, "s0": 32, "s1": 128, "cube_s1": 128, "causal_mask": 1},
]


@pytest.fixture
def call(tmp_path, monkeypatch, capsys):
    """Runs a drop-in that lies in example/scripts/, from cwd/. Gives its status, stdout and stderr."""
    for folder in ("cwd", "example/scripts"):
        (tmp_path / folder).mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "cwd")

    def call(line):
        name, *words = line.split()
        try:
            status = run(name, "../example/scripts/gen_data.py", words)
        except SystemExit as exit:
            status = exit.code
        return status, *capsys.readouterr()

    return call


def contents(folder):
    return {file: hashlib.sha256((folder / file).read_bytes()).hexdigest() for file in files_under(folder)}


@pytest.fixture
def golden_of(tmp_path_factory):
    return lambda target: contents(make_golden(case_of(target), tmp_path_factory.mktemp("golden")).path)


def copy_right_output(cwd):
    (cwd / "output").mkdir()
    for file in (cwd / SHAPE).glob("rank_*/golden_*.bin"):
        rank = file.parent.name.removeprefix("rank_")
        shutil.copy(file, cwd / "output" / f"{file.stem.removeprefix('golden_')}_{rank}.bin")


def test_copies_from_init_work_under_the_vendors_names_from_any_folder(tmp_path):
    list(create_workspace(tmp_path / "workspace"))
    (example := tmp_path / "an example" / "scripts").mkdir(parents=True)
    (cwd := tmp_path / "cwd").mkdir()

    def script(name, words):
        copy = shutil.copy(tmp_path / "workspace" / "scripts" / f"{name}.py", example / "gen_data.py")
        return subprocess.run([sys.executable, copy, *words.split()], cwd=cwd, capture_output=True, text=True)

    assert script("gen_dispatch", DISPATCH).stdout == f"[Dispatch] generated data in {SHAPE}\n"
    assert script("check_dispatch", DISPATCH).returncode == 1
    for name, words, written in [
        ("gen_matmul", "0 1 2 4 4 4 0 0 data", cwd / "data/golden.bin"),
        ("gen_w4a8", "2 2 2 2", example / "data/expected.dat"),
        ("gen_tfa", "--cases 8,8,128", example.parent / "build/case_float_H_8_S0_8_S1_128/o.bin"),
    ]:
        assert script(name, words).returncode == 0
        assert written.is_file()


def test_a_python_without_kernelgold_gets_one_line(tmp_path):
    copy = shutil.copy(ROOT / "scripts" / "gen_tfa.py", tmp_path)
    done = subprocess.run([sys.executable, "-I", "-S", copy], capture_output=True, text=True)
    assert done.returncode == 1
    assert done.stderr.count("\n") == 1 and "has no module kernelgold" in done.stderr


def test_the_wheel_carries_every_script():
    wheel = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["hatch"]["build"]["targets"]["wheel"]
    assert sorted(path.stem for path in ROOT.glob("scripts/*.py")) == list(SCRIPTS)
    for name in SCRIPTS:
        assert wheel["force-include"][f"scripts/{name}.py"] == f"kernelgold/template/scripts/{name}.py"


@pytest.mark.parametrize(("options", "suffix"), [("", ""), ("--dtype float16_t", "+dtype-float16")])
def test_gen_dispatch_writes_the_vendors_bytes(options, suffix, call, tmp_path):
    assert call(f"gen_dispatch {DISPATCH} {options}") == (0, f"[Dispatch] generated data in {SHAPE}\n", "")
    vendors = json.loads((VECTORS / "dispatch.json").read_text())[f"shape_8_16_2_4_2{suffix}"]
    assert contents(tmp_path / "cwd" / SHAPE) == vendors


def test_gen_dispatch_takes_a_seed_and_keeps_the_dtype_as_typed(call, golden_of, tmp_path):
    call(f"gen_dispatch {DISPATCH} --dtype int --seed 5")
    made, wanted = contents(tmp_path / "cwd" / SHAPE), golden_of("dispatch/shape_8_16_2_4_2+seed-5")
    assert {file for file in made | wanted if made[file] != wanted[file]} == {"meta.json"}
    assert (tmp_path / "cwd" / SHAPE / "meta.json").read_text().endswith('4,\n  "dtype": "int"\n}')
    copy_right_output(tmp_path / "cwd")
    assert call(f"check_dispatch {DISPATCH}") == (0, "[Dispatch] check passed\n", "")


@pytest.mark.parametrize(
    ("stem", "element", "index"),
    [
        ("expand_x", 3 * 16 + 5, "(3, 5)"),
        ("assist_info", 7, "(2, 1)"),
        ("ep_recv_count", 2, "(2,)"),
        ("expert_token_nums", 1, "(1,)"),
    ],
)
def test_check_dispatch_names_the_first_mismatch(stem, element, index, call, tmp_path):
    call(f"gen_dispatch {DISPATCH}")
    copy_right_output(tmp_path / "cwd")
    values = np.fromfile(file := tmp_path / "cwd" / "output" / f"{stem}_1.bin", np.int32)
    right = values[element]
    values[-1] += 1000
    values[element] = 99
    values.tofile(file)
    status, out, _ = call(f"check_dispatch {DISPATCH}")
    assert status == 1
    assert out.splitlines()[0] == f"rank 1 {stem} mismatch at {index}: actual=99, golden={right}"
    assert f"{stem}_1.bin: " in out and "passed" not in out


def test_check_dispatch_fails_on_one_bit_a_short_file_and_a_missing_one(call, tmp_path):
    call(f"gen_dispatch {DISPATCH} --dtype float16_t")
    copy_right_output(tmp_path / "cwd")
    output = tmp_path / "cwd" / "output"
    bits = np.fromfile(output / "expand_x_0.bin", np.uint16)
    bits[0] ^= 1
    bits.tofile(output / "expand_x_0.bin")
    (output / "assist_info_0.bin").write_bytes(b"1234")
    (output / "expand_x_1.bin").unlink()
    status, out, _ = call(f"check_dispatch {DISPATCH} --dtype float16_t")
    assert status == 1
    assert "rank 0 expand_x mismatch at (0, 0)" in out
    assert "output/assist_info_0.bin: 4 bytes where" in out
    assert "output/expand_x_1.bin: missing" in out


def test_check_dispatch_refuses_data_of_another_dtype_or_with_damaged_meta(call, tmp_path):
    call(f"gen_dispatch {DISPATCH} --dtype float16_t")
    copy_right_output(tmp_path / "cwd")
    status, _, error = call(f"check_dispatch {DISPATCH} --dtype bfloat16_t")
    assert status == 2 and "holds float16_t data" in error
    (tmp_path / "cwd" / SHAPE / "meta.json").write_text("[")
    status, _, error = call(f"check_dispatch {DISPATCH} --dtype float16_t")
    assert status == 2 and "meta.json is damaged" in error


@pytest.mark.parametrize(
    ("words", "name"),
    [
        ("0 1 2 4 6 8 0 0", "matmul_allreduce_M_4_N_6_K_8_PE_2"),
        ("1 27 2 4 6 8 -1 0", "allgather_matmul_M_4_N_6_K_8_PE_2+dtype-bfloat16+trans_a"),
        ("2 1 2 4 6 8 0 7", "matmul_reduce_scatter_M_4_N_6_K_8_PE_2+trans_b"),
        ("--seed 9 3 1 3 9 5 7 0 0", "matmul_reduce_scatter_padding_M_9_N_5_K_7_PE_3+seed-9"),
        ("4 1 2 4 6 8 0 0", "allgather_matmul_with_gather_result_M_4_N_6_K_8_PE_2"),
        ("5 1 1 3 5 7 0 0", "allgather_matmul_padding_M_3_N_5_K_7_PE_1"),
    ],
)
def test_gen_matmul(words, name, call, golden_of, tmp_path):
    assert call(f"gen_matmul {words} out/data") == (0, f"generated {name} in out/data\n", "")
    assert contents(tmp_path / "cwd/out/data") == golden_of(f"matmul/{name}")


@pytest.mark.parametrize(("options", "suffix"), [("", ""), ("--seed 3 --layout zn", "+layout-zn+seed-3")])
def test_gen_w4a8(options, suffix, call, golden_of, tmp_path):
    assert call(f"gen_w4a8 16 3 64 32 {options}")[0] == 0
    assert contents(tmp_path / "example/scripts/data") == golden_of(f"w4a8/w4a8_M_3_N_64_K_32_G_16{suffix}")


@pytest.mark.parametrize(
    ("earlier", "later", "folder", "result", "target"),
    [
        (
            "gen_matmul 4 1 4 8 8 8 0 0 data",
            "gen_matmul 0 1 2 4 4 4 0 0 data",
            "cwd/data",
            "aclshmem_output.bin",
            "matmul/matmul_allreduce_M_4_N_4_K_4_PE_2",
        ),
        (
            "gen_w4a8 4 4 4 4",
            "gen_w4a8 2 2 2 2",
            "example/scripts/data",
            "output.dat",
            "w4a8/w4a8_M_2_N_2_K_2_G_2",
        ),
        (
            "gen_tfa --cases 8,8,512",
            "gen_tfa --cases 8,8,512,8,256",
            "example/build/case_float_H_8_S0_8_S1_512",
            "o_out.bin",
            "tfa/case_float_H_8_S0_8_S1_512+tile_s1-256",
        ),
    ],
)
def test_an_earlier_runs_files_go_and_the_users_stay(
    earlier, later, folder, result, target, call, golden_of, tmp_path
):
    call(earlier)
    for file in (result, "mine.bin"):
        (tmp_path / folder / file).write_text("old")
    assert call(later)[0] == 0
    left = contents(tmp_path / folder)
    assert left.pop("mine.bin") and left == golden_of(target)


@pytest.mark.parametrize(
    ("words", "folders"),
    [
        ("", {"first": "8_S0_16_S1_256+tile_s1-256", "second": "8_S0_32_S1_128"}),
        ("--case first_precision_debug --causal-mask 2", {"first": "8_S0_16_S1_256+causal+tile_s1-256"}),
        ("--case 8,16,256", {"first": "8_S0_16_S1_256+tile_s1-256"}),
        ("--case 8,16,256,16,128", {"case_float_H_8_S0_16_S1_256": "8_S0_16_S1_256"}),
        ("--cases-json other.json", {"case_float_H_4_S0_5_S1_128": "4_S0_5_S1_128"}),
        (
            "--head-size 4 --s0 6 --s1 128 --cases-json other.json",
            {"case_float_H_4_S0_6_S1_128": "4_S0_6_S1_128"},
        ),
        (
            "--cases 4,8,128 --cases 4,8,256,4,256 --cases 4,8,128 --head-size 4 --s0 6 --s1 128",
            {
                "case_float_H_4_S0_8_S1_128": "4_S0_8_S1_128",
                "case_float_H_4_S0_8_S1_256": "4_S0_8_S1_256+tile_s1-256",
            },
        ),
    ],
)
def test_gen_tfa_takes_its_cases_from_the_first_source(words, folders, call, golden_of, tmp_path):
    (tmp_path / "example/generated_cases.json").write_text(json.dumps(LISTED))
    (tmp_path / "cwd/other.json").write_text('[{"head_size": 4, "s0": 5, "s1": 128}]')
    assert call(f"gen_tfa {words}")[0] == 0
    made = {folder.name: contents(folder) for folder in (tmp_path / "example/build").iterdir()}
    assert made == {name: golden_of(f"tfa/case_float_H_{rest}") for name, rest in folders.items()}


def test_gen_tfa_has_six_default_cases(call, monkeypatch):
    made = {}
    monkeypatch.setattr(
        tfa_drop_in, "export_golden", lambda case, folder, _: made.update({folder.name: case.name})
    )
    assert call("gen_tfa")[0] == 0
    names = [f"case_float_H_128_S0_{s0}_S1_{s1}" for s0 in (128, 512) for s1 in (1024, 2048, 8192)]
    assert made == dict(zip(names, names, strict=True))


def test_gen_tfa_warns_of_what_it_passes_over_in_the_json(call, tmp_path):
    (file := tmp_path / "example/generated_cases.json").write_text(json.dumps(LISTED))
    warning = "second has causal_mask 1, but only --causal-mask counts, so its data is not masked"
    assert call("gen_tfa")[2] == f"kernelgold: warning: {warning}\n"
    assert call("gen_tfa --causal-mask 1")[2] == ""
    file.write_text(json.dumps([LISTED[0] | {"tiles_s1": 128}]))
    assert "unknown key 'tiles_s1'; did you mean 'tile_s1'?" in call("gen_tfa")[2]


@pytest.mark.parametrize(
    ("line", "phrase"),
    [
        (f"gen_dispatch {DISPATCH} --pes 0", "pes must be at least 1, not 0"),
        (f"check_dispatch {DISPATCH} --pes 0", "pes must be at least 1, not 0"),
        (f"gen_dispatch {DISPATCH} --expert-per-pe -1", "expert_per_pe must be at least 1"),
        (f"gen_dispatch {DISPATCH} --dtype double", "invalid choice"),
        (f"check_dispatch {DISPATCH}", f"{SHAPE} does not exist"),
        ("gen_matmul 6 1 2 4 4 4 0 0 data", "op_number must be one of 0 (matmul_allreduce)"),
        ("gen_matmul 0 2 2 4 4 4 0 0 data", "dtype_number must be one of 1 (float16), 27 (bfloat16), not 2"),
        ("gen_matmul 2 1 3 4 4 4 0 0 data", "pes (3) must divide m (4)"),
        ("gen_matmul 0 1 8 4000000000 4000000 4 0 0 data", "not enough disk"),
        ("gen_w4a8 3 2 2 8", "group (3) must divide k (8)"),
        ("gen_w4a8 2 2 3 8", "n must be a multiple of 2"),
        ("gen_tfa --s0 128", "missing: --head-size, --s1"),
        ("gen_tfa --cases 8,8,128 --cases 8,8", "--cases 8,8: a case is H,S0,S1"),
        ("gen_tfa --cases 8,8,128,8,128,1", "a case is H,S0,S1"),
        ("gen_tfa --cases 8,,128", "s0 must be a whole number"),
        ("gen_tfa --cases 8,8,128,3", "CUBE_S0 (3) must divide S0 (8)"),
        ("gen_tfa --cases 8,8,128,0", "CUBE_S0 must be at least 1"),
        ("gen_tfa --cases 8,8,384,8,256", "TILE_S1 (256) must divide S1 (384)"),
        ("gen_tfa --cases 8,8,200", "TILE_S1 (128) must divide S1 (200)"),
        ("gen_tfa --cases 8,8,256 --cases 8,8,256,8,256", "would both be written to build/"),
        ("gen_tfa --case case_float_H_128_S0_128_S1_512", "unknown --case"),
        ("gen_tfa --cases-json absent.json", "absent.json does not exist"),
    ],
)
def test_a_wrong_call_is_refused_before_anything_is_written(line, phrase, call, tmp_path):
    status, out, error = call(line)
    assert (status, out) == (2, "")
    assert phrase in error
    assert files_under(tmp_path) == []


@pytest.mark.parametrize(
    ("text", "phrase"),
    [
        ("[{", "not valid JSON"),
        ("[]", "must hold a list of objects"),
        ('{"s0": 1}', "must hold a list of objects"),
        ('[{"head_size": 8, "s0": 8}]', "[0]: s1 is missing"),
        (json.dumps([LISTED[0], LISTED[1] | {"name": "../up"}]), "[1]: name must be a plain folder name"),
    ],
)
def test_a_bad_json_file_is_refused(text, phrase, call, tmp_path):
    (tmp_path / "example/generated_cases.json").write_text(text)
    status, _, error = call("gen_tfa")
    assert status == 2 and phrase in error
    assert files_under(tmp_path) == ["example/generated_cases.json"]
