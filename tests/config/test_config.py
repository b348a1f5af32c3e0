"""Case names, configs and case sheets, as people write them."""

import json
import re
import tracemalloc
from pathlib import Path

import pytest

from helpers import case_of
from kernelgold.config.kernel import fill
from kernelgold.config.limits import Among, Limits
from kernelgold.config.load import ConfigSources, load_config
from kernelgold.system.errors import Refusal
from workspaces import TFA, Workspace


@pytest.fixture
def load(tmp_path, monkeypatch):
    """The names of the cases of a config, given as text."""
    monkeypatch.chdir(tmp_path)
    Path("config").mkdir()
    Path("project").mkdir()
    Path("project/CMakeLists.txt").touch()

    def names(text):
        Path("config/config.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return [case.name for case in load_config(ConfigSources()).cases]

    return names


def test_a_search_from_the_command_line_is_kept_if_a_pattern_names_its_family(load):
    load(f"cases: {{tfa: [{TFA.split('/')[1]}]}}\nkernels: {{'t*': {{k: {{command: [echo]}}}}}}")
    assert list(load_config(ConfigSources(overrides={"search": {"tfa": {}}})).settings.searches) == ["tfa"]


@pytest.mark.parametrize(
    ("target", "message"),
    [
        (
            "tfa/case_float_H_8_S0_8_S1_8+tile_s1-256+causal",
            "spelled case_float_H_8_S0_8_S1_8+causal+tile_s1-256",
        ),
        ("tfa/case_float_H_08_S0_8_S1_8", "spelled case_float_H_8_S0_8_S1_8"),
        ("tfa/case_float_h_8_s0_8_s1_8+seed-7+causal-1", "spelled case_float_H_8_S0_8_S1_8+causal"),
        ("tfa/case_float_H_8_S0_8_S1_8+align-bottom_right", "align has no effect without causal"),
        ("tfa/case_float_H_8_S0_8_S1_8+casual", "did you mean 'causal'"),
        ("tfa/case_float_H_8_S0_8_S1_8+seed-1+seed-2", "gives seed twice"),
        ("tfa/case_float_H_8_S0_0_S1_8", "s0 must be at least 1, not 0"),
        ("tfa/case_float_H_8_S0_8_S1_8+tile_s1-100", "multiple of 128, not 100"),
        ("tfa/shape_1", "names look like case_float_H_<head_size>_S0_<s0>_S1_<s1>"),
        ("dispatch/shape_8_16_2_4_2+dtype-bf16", "spelled shape_8_16_2_4_2+dtype-bfloat16"),
        ("dispatch/shape_8_16_2_5_2", "pes (2) must divide experts (5)"),
        ("dispatch/shape_8_16_2_2048_2048", "the limit is 1,024 ranks"),
        ("matmul/matmul_reduce_scatter_M_5_N_2_K_2_PE_2", "pes (2) must divide m (5)"),
        ("matmul/matmul_allreduce_M_5_N_2_K_2_PE_2+bf16_bytes-2", "no effect without dtype bfloat16"),
        ("matmul/matmul_alreduce_M_5_N_2_K_2_PE_2", "did you mean 'matmul_allreduce'"),
        ("w4a8/w4a8_M_1_N_3_K_8_G_4", "n must be a multiple of 2"),
        ("w4a8/w4a8_M_1_N_64_K_8_G_4+layout-zn", "k (8) to be a multiple of 16"),
    ],
)
def test_a_name_spelled_another_way_is_refused(target, message):
    with pytest.raises(Refusal, match=re.escape(message)):
        case_of(target)


def test_sweeps_names_and_spellings(load):
    assert load("""
        cases:
          dispatch:
            - &base {bs: 010, h: 4.0, topk: 1, expert_per_pe: 2, pes: 2, dtype: [int, half, BF16, float16_t]}
            - shape_10_4_1_4_2
            - {<<: *base, dtype: fp16, pes: 3}
          tfa:
            - {head_size: 8, s0: 8, s1: 8, causal: [no, TRUE], align: bottom_right}
    """) == [
        "shape_10_4_1_4_2",
        "shape_10_4_1_4_2+dtype-float16",
        "shape_10_4_1_4_2+dtype-bfloat16",
        "shape_10_4_1_6_3+dtype-float16",
        "case_float_H_8_S0_8_S1_8",
        "case_float_H_8_S0_8_S1_8+align-bottom_right+causal",
    ]


def test_kernel_values_keep_their_text_or_get_their_type(load):
    keys = "env: {A: 1.10, B: ON, C: 010}, judge: {rtol: 1e-3}, dumps: yes, timeout: 2.5, only: {causal: 1}"
    load(f"kernels: {{tfa: {{k: {{command: [sh], {keys}, rounding: {{p: bf16}}, tuning: {{a: 2, b: x}}}}}}}}")
    kernel = load_config(ConfigSources()).settings.kernel("tfa", "k")
    assert kernel.env == {"A": "1.10", "B": "ON", "C": "010"}
    assert (kernel.criteria.judge.rtol, kernel.criteria.dumps, kernel.timeout) == (0.001, True, 2.5)
    assert (kernel.only, kernel.criteria.rounding) == (Limits([Among("causal", [True])]), {"p": "bfloat16"})
    assert kernel.tuning == {"a": 2, "b": "x"}
    assert fill("{a}{{a}}${a}{flag}", {"a": 1, "flag": True}) == "1{a}${a}1"


def test_a_configfile_replaces_top_level_keys_whole(load):
    load("cases: {w4a8: [w4a8_M_1_N_2_K_2_G_2]}\nkernels: {tfa: {k: {command: [sh]}}}")
    Path("other.yaml").write_text("cases: {tfa: [case_float_H_1_S0_1_S1_1]}")
    config = load_config(ConfigSources([Path("other.yaml")]))
    assert [case.family.name for case in config.cases] == ["tfa"]
    assert config.settings.kernel("tfa", "k").command == ["sh"]


OWN_JUDGE = (
    "cases: {{tfa: [case_float_H_8_S0_8_S1_8]}}\nkernels: {{tfa: {{k: {{command: [sh], outputs: {}}}}}}}"
)
BAD_CONFIG = """\
cases:
  tfa:
    - {head_size: 0, s0: -4, s1: 10.5}
    - {head_size: 8, s0: [], s_1: 8}
    - {head_size: 8, s0: 8, s1: 8, align: bottom_right}
    - missing.csv
  w4a8:
    - {m: 1, n: 2, k: 10, group: 4, m: 2}
  matmull: []
kernels:
  tfa:
    a: {source: nowhere, target: t, timout: 3, device: nup}
    ../b: {command: [no-such-program], target: t}
    c: {source: project, target: "{s2}", repeat: 0, rounding: {q: float8}, only: {s0: []}}
    d: {command: sh, success: "(", judge: vender, watch: [gone], args: [{rank}]}
    e: {setup: gone.sh, success: ".*", deterministic: true, repeat: 1, arithmetic: {ties: even, exp: [1]}}
device: {}
"""


@pytest.mark.parametrize(
    "message",
    [
        "config/config.yaml:3: cases.tfa[0]: head_size must be at least 1, not 0",
        "s0 must be at least 1, not -4",
        "s1 must be a whole number in plain digits, not '10.5'",
        ":4: cases.tfa[1]: s0 is an empty sweep",
        "unknown field 's_1'; did you mean 's1'?",
        ":5: cases.tfa[2]: align has no effect without causal",
        "missing.csv does not exist",
        ":8: the key 'm' stands twice",
        "group (4) must divide k (10)",
        "unknown family 'matmull'; did you mean 'matmul'?",
        ":12: kernels.tfa.a.source: the folder nowhere does not exist",
        "unknown key 'timout'; did you mean 'timeout'?",
        "unknown value 'nup'; did you mean 'npu'?",
        "kernels.tfa.../b: a kernel's name is",
        "'no-such-program' is neither a file in the workspace nor a program on PATH",
        "target: belongs to a CMake project",
        "unknown placeholder 's2'",
        "repeat: 0 is less than the minimum of 1",
        "unknown rounding place of tfa 'q'",
        "unknown format 'float8'",
        "s0 is an empty list",
        "command: must be a list, not 'sh'",
        "not a regular expression",
        "did you mean 'vendor'?",
        "watch: gone does not exist",
        "args[0]: must be text, not a mapping; quote",
        "kernels.tfa.e: needs `source` and `target`, or `command`",
        "the script gone.sh does not exist",
        "every program would pass",
        "needs two runs to compare",
        "kernels.tfa.e.arithmetic: unknown value of ties 'even'",
        "exp's ulps must be a number",
        ":17: device: unknown key 'device'; did you mean 'devices'?",
    ],
)
def test_all_errors_are_listed_at_once(load, message):
    with pytest.raises(Refusal, match=re.escape(message)):
        load(BAD_CONFIG)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("cases:\n\ttfa: []", "config.yaml:2: not valid YAML"),
        ("- 1", "must be a mapping"),
        ("cases: [1]", "cases: must be a mapping, not a list"),
        ("cases: {tfa: {s0: 1}}", "cases.tfa: must be a list"),
        ("cases: {tfa: [[1]]}", "must be a mapping of fields"),
        ("cases: {tfa: [{head_size: , s0: {a: 1}, s1: 1}]}", "head_size must be one value"),
        ("kernels: {tfa: {k: 3}}", "kernels.tfa.k: must be a mapping"),
        ("devices: {npu: [0, 0]}", "non-unique"),
        ("cases: &a {tfa: [*a]}", "not valid YAML"),
        (OWN_JUDGE.format("{o_ot: {judge: vendor}}"), "unknown output 'o_ot'; did you mean 'o_out.bin'?"),
        (OWN_JUDGE.format("{o_out: {judge: vender}}"), "o_out: unknown judge 'vender'"),
        (OWN_JUDGE.format("{o_out: {rounding: {q: half}}}"), "o_out: unknown rounding place"),
        (OWN_JUDGE.format("{o_out: {atol: 1}}"), "unknown key 'atol'"),
        (OWN_JUDGE.format("{o_out: vendor}"), "must be a mapping"),
        ("operators: [gone.py]", "gone.py does not exist"),
        (
            "cases: {dispatch: [{bs: 1, h: 1, topk: 1, pes: 2, experts: 2, expert_per_pe: 2}]}",
            "experts (2) is not",
        ),
    ],
)
def test_a_config_of_the_wrong_shape_is_refused(load, text, message):
    with pytest.raises(Refusal, match=re.escape(message)):
        load(text)


def test_a_billion_combinations_are_counted_and_not_made(load):
    sizes = list(range(1, 1001))
    with pytest.raises(Refusal, match="1,000,000,000 cases in all; the limit is 100,000"):
        load(json.dumps({"cases": {"tfa": [{"head_size": sizes, "s0": sizes, "s1": sizes}]}}))


CLEAN = "head_size,s0,s1,causal\n128,128,1024,0\n64,512,2048,1\n"
CASES = ["case_float_H_128_S0_128_S1_1024", "case_float_H_64_S0_512_S1_2048+causal"]
WITH_NOTES = 'head_size,s0,s1,causal,备注\n128,128,1024,0,小\n64,512,2048,1,"长, 序列"\n'
SHEETS = {
    "clean": CLEAN.encode(),
    "bom and crlf": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "old mac": CLEAN.replace("\n", "\r").encode(),
    "utf-16 tsv": CLEAN.replace(",", "\t").encode("utf-16"),
    "utf-16 without a mark": CLEAN.encode("utf-16-be"),
    "gbk": WITH_NOTES.encode("gbk"),
    "full-width commas": CLEAN.replace(",", "\uff0c").encode(),
    "semicolons": b"sep=;\n" + CLEAN.replace(",", ";").replace("1024", "1024,0").encode(),
    "headers": CLEAN.replace("head_size,s0,s1,causal", ' Head Size , S0,"S1" ,CAUSAL').encode(),
    "letters of the name": CLEAN.replace("head_size", "H").encode(),
    "empty rows and a title": b"Shapes for s0, s1\n,,,\n\n" + CLEAN.replace("\n", ",\n\n,,,\n").encode(),
    "spreadsheet values": b"head_size,s0,s1,causal\n128.0,128,1024.0,FALSE\n64,512,2048,TRUE\n",
    "exponents and a comment": CLEAN.replace("1024,0", "1.024E+03,0\n# 8,8,8,0").encode(),
    "a blank option": CLEAN.replace("1024,0", "1024,").encode(),
    "names": "\n".join(["case", *CASES]).encode(),
}


@pytest.mark.parametrize("saved", SHEETS)
def test_a_sheet_gives_the_same_cases_however_it_is_saved(load, saved):
    Path("cases.csv").write_bytes(SHEETS[saved])
    assert load("cases: {tfa: [cases.csv]}") == CASES


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "gbk"])
def test_a_config_gives_the_same_cases_however_it_is_saved(load, encoding):
    assert load(f"# 用例\r\ncases:\r\n  tfa: [{', '.join(CASES)}]\r\n".encode(encoding)) == CASES


@pytest.mark.parametrize(
    ("sheet", "message"),
    [
        (CLEAN.replace("1024", '"1,024"'), "cases.csv:2: s1 '1,024' is ambiguous"),
        (CLEAN.replace("1024", "1,024"), "cases.csv:2: 5 cells under 4 headers"),
        (CLEAN.replace("1024", "1.02E+03"), "plain digits"),
        (CLEAN.replace("64", "#VALUE!"), "cases.csv:3: head_size must be a whole number"),
        (CLEAN.replace("2048", ""), "cases.csv:3: s1 is missing"),
        (CLEAN.replace("causal", "casual"), "did you mean 'causal'"),
        (CLEAN.replace("causal", "S1"), "more than one column gives s1"),
        (CLEAN.replace("head_size", "width"), "head_size is missing from both the sheet and the entry"),
        ("128,128,1024\n", "no header row"),
        ("8,8,8,0\n" + CLEAN, "stands above the header"),
        ('head_size,s0,s1,notes\n8,8,8,"open\n9,9,9,x\n', "quotation mark is left open"),
        ("head_size,s0,s1\n", "holds no case"),
        ("PK\x03\x04", "is a workbook"),
    ],
)
def test_an_ambiguous_sheet_is_refused_with_the_cause(load, sheet, message):
    Path("cases.csv").write_text(sheet)
    with pytest.raises(Refusal, match=re.escape(message)):
        load("cases: {tfa: [cases.csv]}")


def test_the_vendor_s_shape_list_is_completed_by_the_entry(load):
    Path("shapes.csv").write_text("M,K,N\n4,16,8\n")
    assert load("cases: {matmul: [{sheet: shapes.csv, op: matmul_allreduce, pes: [2, 4]}]}") == [
        f"matmul_allreduce_M_4_N_8_K_16_PE_{pes}" for pes in (2, 4)
    ]


def test_generated_cases_json_is_a_sheet(load):
    one = {"name": "mine", "head_size": 128, "s0": 128, "s1": 1024, "cube_s0": 128, "qk_preload": 4}
    other = {"name": "x", "head_size": 64, "s0": 512, "s1": 2048, "tile_s1": 128, "causal_mask": 1}
    Path("generated_cases.json").write_text(json.dumps([one, other]))
    assert load("cases: {tfa: [generated_cases.json]}") == CASES
    assert [re.search("'(.*)'", notice)[1] for notice in load_config(ConfigSources()).notices] == [
        "cube_s0",
        "qk_preload",
    ]


@pytest.mark.parametrize(
    ("config", "targets", "messages"),
    [
        ("cases: {}", ["all"], ["the config has nothing to run"]),
        (
            None,
            [f"results/{TFA}+seed-7/report.txt", "results/tfb/x/report.txt"],
            [f"is spelled {TFA[4:]}", "did you mean 'tfa'"],
        ),
        ("cases: {w4a8: [w4a8_M_1_N_2_K_2_G_2]}", ["all"], ["add one under kernels.w4a8"]),
        (
            None,
            ["results/tfa/case_float_H_128_S0_4000000_S1_4000000000/report.txt"],
            ["not enough disk", "S1_4000000000+lean takes far less"],
        ),
    ],
    ids=["nothing to run", "bad targets", "no kernel", "too large"],
)
def test_snakemake_refuses_before_any_work(tmp_path, config, targets, messages):
    workspace = Workspace(tmp_path)
    if config:
        workspace.write("config/config.yaml", config)
    output = workspace.snakemake(*targets, status=1).output
    assert all(message in output for message in messages), output
    assert not (workspace / "results").exists()


@pytest.mark.parametrize(
    "text",
    [
        "cases: {tfa: [~nouser/x.csv]}",
        "operators: [~nouser/x]",
        "operators: [{file: op.py, watch: [~nouser/x]}]",
        *(
            f"kernels: {{tfa: {{k: {{command: [sh], {key}}}}}}}"
            for key in ("watch: [~nouser/x]", "setup: ~nouser/x")
        ),
        "kernels: {tfa: {k: {source: ~nouser/x, target: k}}}",
    ],
)
def test_the_home_of_an_unknown_user_is_a_file_that_does_not_exist(load, text):
    with pytest.raises(Refusal, match=r"~nouser/x(\.csv)? does not exist"):
        load(text)


@pytest.mark.parametrize("entry", ["{watch: [a]}", "{file: a, wach: []}", "{file: a, watch: a}", "[a]"])
def test_an_operator_entry_of_the_wrong_shape_is_refused(load, entry):
    with pytest.raises(Refusal, match=r"operators\[0\]"):
        load(f"operators: [{entry}]")


def test_an_alias_bomb_is_refused_without_being_expanded(load):
    levels = [f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]" for n in range(1, 12)]
    tracemalloc.start()
    with pytest.raises(Refusal, match="holds more than"):
        load("\n".join(["a0: &a0 [x]", *levels]))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1_000_000
