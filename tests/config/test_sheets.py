"""Case lists as people keep them: the vendor's columns, `columns`, and workbooks."""

import json
import re

import openpyxl
import pytest

from kernelgold.config.load import ConfigSources, load_config
from kernelgold.system.encoding import read_text
from kernelgold.system.errors import Refusal

PLAIN = "matmul_allreduce_M_16_N_48_K_32_PE_2"
TUNER = "case_id,m,n,k,A,B,C\n1,16,48,32,{}\n"
NESTED = [
    {"case_name": "a", "input_desc": [{"shape": [16, 32], "data_type": "DT_BF16"}, {"shape": [32, 48]}]}
]
BY_PATH = {"m": "input_desc[0].shape[0]", "k": "input_desc.0.shape.-1", "n": "input_desc[1].shape[1]"}


@pytest.fixture
def names(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def load(file, content=None, **entry):
        if content is not None:
            (tmp_path / file).write_text(content if isinstance(content, str) else json.dumps(content))
        cases = {"matmul": [{"sheet": file, "op": "matmul_allreduce", "pes": 2} | entry]}
        return [case.name for case in load_config(ConfigSources(overrides={"cases": cases})).cases]

    return load


@pytest.mark.parametrize(
    ("sheet", "options"),
    [
        ("M,K,N,Transpose A,Transpose B\n16,32,48,0,1\n", "+trans_b"),
        (TUNER.format("bf16:row,bf16:column,bf16:row"), "+dtype-bfloat16+trans_b"),
        (TUNER.format("fp16:column,fp16:row,fp16:row"), "+trans_a"),
        ("m,n,k,A\n16,48,32,a remark\n", ""),
        ("Layer,m,n,k\nqkv,16,48,32\nTotal:,160,480,320\n合计,1,1,1\n", ""),
    ],
)
def test_the_vendors_lists_give_the_case_that_they_mean(names, sheet, options):
    assert names("s.csv", sheet) == [PLAIN + options]


@pytest.mark.parametrize(
    ("file", "content", "columns", "options"),
    [
        ("s.csv", "行数,Inner dim,cols,k\n16,32,48,7\n", {"m": "行数", "k": "inner_dim", "n": "cols"}, ""),
        (
            "s.csv",
            "m,n,k,B\n16,48,32,T\n",
            {"trans_b": {"from": "B", "values": {"t": True, "n": False}}},
            "+trans_b",
        ),
        (
            "s.csv",
            "m,n,k,dtype\n16,48,32,27.0\n",
            {"dtype": {"values": {"1": "half", "27": "bf16"}}},
            "+dtype-bfloat16",
        ),
        (
            "s.csv",
            'shapes\n"((16, 32), (32, 48))"\n',
            {"m": "shapes[0][0]", "k": "shapes[0][1]", "n": "shapes[1][1]"},
            "",
        ),
        ("s.json", NESTED, BY_PATH, ""),
        (
            "s.json",
            [NESTED[0] | {"op": "MatMul"}],
            BY_PATH | {"op": {"values": {"MatMul": "matmul_allreduce"}}},
            "",
        ),
        (
            "s.json",
            {"op": "MatMul", "cases": NESTED},
            BY_PATH | {"dtype": {"from": "input_desc[0].data_type", "values": {"DT_BF16": "bf16"}}},
            "+dtype-bfloat16",
        ),
    ],
)
def test_columns(names, file, content, columns, options):
    assert names(file, content, columns=columns) == [PLAIN + options]


@pytest.mark.parametrize(
    ("file", "content", "entry", "message"),
    [
        (
            "s.csv",
            TUNER.format("bf16:row,fp16:row,bf16:row"),
            {},
            "s.csv:2: B is 'fp16:row', but another column gives dtype",
        ),
        ("s.csv", TUNER.format("fp16:row,fp16:nZ,fp16:row"), {}, "can only be stored by row or column"),
        ("s.csv", TUNER.format("fp16:row,fp16:row,fp16:column"), {}, "C is 'fp16:column'"),
        ("s.csv", TUNER.format("int8:row,int8:row,int8:row"), {}, "unknown dtype 'int8'"),
        (
            "s.csv",
            "m,n,k,Type\n1,1,1,x\n",
            {"columns": {"dtype": "Typ"}},
            "unknown column for dtype 'Typ'; did you mean 'Type'?",
        ),
        ("s.csv", "m,n,k\n1,1,1\n", {"columns": {"mm": "m"}}, "unknown field 'mm'"),
        ("s.csv", "m,n,k\n1,1,1\n", {"columns": {"m": {"form": "m"}}}, "did you mean 'from'?"),
        ("s.csv", "m,n,k\n1,1,1\n", {"columns": ["m"]}, "must be a mapping of fields"),
        ("s.csv", "m,n,k\n1,1,1\n", {"worksheet": "a"}, "has no worksheet"),
        (
            "s.csv",
            "m,n,k,t\n1,1,1,X\n",
            {"columns": {"trans_a": {"from": "t", "values": {"T": True}}}},
            "s.csv:2: unknown value of t 'X'",
        ),
        ("s.csv", "r,r,n,k\n1,2,1,1\n", {"columns": {"m": "r"}}, "more than one column is named 'r'"),
        (
            "s.json",
            NESTED,
            {"columns": BY_PATH | {"n": "input_desc[2].shape[1]"}},
            "s.json[0]: input_desc[2].shape[1] leads nowhere",
        ),
        ("s.json", {"a": NESTED, "b": NESTED}, {}, "name one as `worksheet` (a, b)"),
        ("s.xlsx", "m,n,k\n1,1,1\n", {}, "is no xlsx workbook"),
    ],
)
def test_what_is_ambiguous_is_refused(names, file, content, entry, message):
    with pytest.raises(Refusal, match=re.escape(message)):
        names(file, content, **entry)


def workbook(**sheets):
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    return book


def test_a_workbook_with_a_title_and_merged_cells(names):
    book = workbook(
        shapes=[
            ["Our shapes"],
            [],
            ["M", "N", "K", "dtype", "trans_b"],
            [16, 48.0, "32", "BF16", True],
            [1, 1, 1],
        ]
    )
    for cells in ("A1:E1", "D4:D5"):
        book["shapes"].merge_cells(cells)
    book.save("s.xlsx")
    assert names("s.xlsx") == [
        f"{PLAIN}+dtype-bfloat16+trans_b",
        "matmul_allreduce_M_1_N_1_K_1_PE_2+dtype-bfloat16",
    ]


def test_a_choice_of_worksheet(names):
    workbook(
        small=[["m", "n", "k"], [16, 48, 32]], computed=[["m", "n", "k", "seed"], [1, 1, 1, "=A2*2"]]
    ).save("s.xlsx")
    assert names("s.xlsx", worksheet="small") == [PLAIN]
    for entry, message in (
        ({}, "name one as `worksheet` (small, computed)"),
        ({"worksheet": "smal"}, "did you mean 'small'?"),
        ({"worksheet": "computed"}, "the formula in D2 has no saved value"),
    ):
        with pytest.raises(Refusal, match=re.escape(message)):
            names("s.xlsx", **entry)


@pytest.mark.parametrize(
    ("rows", "merged", "sizes"),
    [
        ([["m", "n", "k"], [16, 48, 32], [8]], "A3:C3", ["16_N_48_K_32", "8_N_8_K_8"]),
        ([["m", "n", "k"], [16, 48], [8]], "B2:C3", ["16_N_48_K_48", "8_N_48_K_48"]),
        ([["m", None, "n", "k"], [16, None, 48, 32]], "A1:B1 A2:B2", ["16_N_48_K_32"]),
    ],
    ids=["across", "across and down", "a wide column"],
)
def test_a_merged_cell_counts_for_each_column_that_it_spans(names, rows, merged, sizes):
    book = workbook(shapes=rows)
    for cells in merged.split():
        book["shapes"].merge_cells(cells)
    book.save("s.xlsx")
    assert names("s.xlsx", n=5, k=7) == [f"matmul_allreduce_M_{one}_PE_2" for one in sizes]


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("9" * 5000, "a number has 5,000 digits"),
        ('{"a": ' * 600 + "1" + "}" * 600, "nested more than 50 deep"),
        ("[" * 100_000 + "]" * 100_000, "nested more than 50 deep"),
        ('1, "m": 2', "the key 'm' stands twice"),
        ('1, "shape": {"k": 1, "k": 2}', "the key 'k' stands twice"),
        ("NaN", "must be a whole number"),
        ("[1, 2]", "must be a whole number"),
        ("1,", "not valid JSON"),
    ],
    ids=lambda text: text[:12],
)
def test_malformed_json_is_refused_with_the_file_s_name(names, value, message):
    with pytest.raises(Refusal, match=rf"s\.json.*{message}"):
        names("s.json", f'[{{"n": 1, "k": 1, "m": {value}}}]')


@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "gbk"]
)
@pytest.mark.parametrize("header", ["行数", "列", "×", "\x1b[32mrows\x1b[0m"])
def test_a_short_sheet_is_read_in_each_encoding(tmp_path, encoding, header):
    (tmp_path / "s.csv").write_bytes(f"{header}\n16\n".encode(encoding))
    assert read_text(tmp_path / "s.csv") == f"{header}\n16\n"


def test_other_tools_lists_are_read_through_columns_and_refused_without(names):
    workload = {"definition": "gemm", "workload": {"axes": {"M": 16, "N": 48, "K": 32}, "inputs": {}}}
    by_axes = {name: f"workload.axes.{name.upper()}" for name in "mnk"}
    for file in ("w.jsonl", "w.txt", "w.json"):
        assert names(file, f"{json.dumps(workload)}\r\n\r\n" * 2, columns=by_axes) == [PLAIN]
        with pytest.raises(Refusal, match=r"case list of flashinfer-bench.*columns"):
            names(file)
    atk = [{"name": "torch.mm", "api_type": "function", "inputs": [{"shape": [16, 32]}, {"shape": [32, 48]}]}]
    by_inputs = {"m": "inputs[0].shape[0]", "k": "inputs[0].shape[1]", "n": "inputs[1].shape[1]"}
    assert names("atk.json", atk, columns=by_inputs) == [PLAIN]
    with pytest.raises(Refusal, match=r"case list of ATK.*columns"):
        names("atk.json")
