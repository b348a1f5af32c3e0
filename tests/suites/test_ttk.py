import numpy as np
import pytest

from tasks import Task, times, ttk_task, write

SQUARE = "def op(x, **kwargs): return x * x"


@pytest.fixture
def task(tmp_path):
    return lambda *arguments, **keys: Task(ttk_task(tmp_path / "op", *arguments), **keys)


def test_the_suite_s_rule_lets_one_element_in_a_hundred_be_off(task):
    made = task(SQUARE, {"input_shapes": "((400,),)", "output_shapes": "((400,),)"})
    assert made.statuses() == ("PASS", "PASS") and made.statuses(then=times(1.01)) == ("FAIL", "FAIL")
    assert made.statuses(lambda x: x * x + np.float32(0.009) * (np.arange(400) == 5)) == ("FAIL", "PASS")


def test_cells_are_read_as_the_kit_writes_them(task):
    row = {
        "input_shapes": "((500,), None, ((), (0, 3)), (500,))",
        "input_dtypes": "('fp16', None, 'double', 'int8')",
        "input_data_ranges": "((1, 3, nan, -inf, -0.0), None, (inf, inf), (None, None))",
        "output_shapes": "((500,),)",
        "output_dtypes": "('float',)",
    }
    made = task("def op(x, absent, xs, n, **kwargs): return x.astype('f4') * n + (absent is None)", row)
    x, scalar, empty, n = made.inputs().values()
    odd = x[~((x >= 1) & (x <= 3))]
    assert x.dtype == np.float16 and sorted(map(str, odd)) == ["-0.0", "-inf", "nan"]
    assert (scalar.dtype, scalar.item(), empty.shape, set(n)) == (
        np.float64,
        np.inf,
        (0, 3),
        {-2, -1, 0, 1, 2},
    )
    assert made.survey.cases[0].calling.arguments["xs"][0].shape == () and made.statuses() == ("PASS", "PASS")


def test_attributes_keywords_and_input_py_reach_the_golden(task, tmp_path):
    golden = """
        def op(x, axes, *, keep, **kwargs):
            assert (kwargs["testcase_name"], kwargs["input_formats"]) == ("t1", ("NHWC", "NHWC"))
            assert kwargs["input_ori_shapes"] == ((5, 8), (1,)) and "axes" not in kwargs
            return [np.sqrt(x).sum(tuple(axes), keepdims=keep, dtype="f8")]
        """
    rewrite = '__input__ = {"kernel": {"op": "valid"}}\ndef valid(x, axes, **kwargs): return [abs(x), axes]'
    write(tmp_path / "op/tests/assets/input.py", rewrite)
    row = {
        "input_shapes": "((5, 8), (1,))",
        "input_dtypes": "('float32', 'int64')",
        "input_formats": "('NHWC',)",
    }
    made = task(golden, row | {"attributes": "{'axes': [1], 'keep': True}", "output_shapes": "((5,),)"})
    assert made.inputs()["x"].min() >= 0 and made.inputs()["axes"].tolist() == [1]
    assert made.golden().outputs[0].tensor.dtype == "float32"
    assert made.statuses(lambda x, axes, keep: np.sqrt(x).sum(1)) == ("PASS", "PASS")


def test_the_golden_s_shape_counts_and_another_in_the_sheet_is_named(task):
    made = task(SQUARE, {"output_shapes": "((41,),)"}, {"output_shapes": "ELEWISE"})
    assert [made.verdict(at=at)["notes"] for at in (0, 1)] == [
        ["out has the golden's shape [40], and not the sheet's [41]"],
        [],
    ]


def test_a_golden_s_16_bit_arithmetic_may_be_followed_or_bettered(task):
    def halves(x):
        return (x * 0.3 + 1) * x * x

    row = {"input_shapes": "((4000,),)", "output_shapes": "((4000,),)"}
    made = task(
        "def op(x, **kwargs): return x * x * (x * 0.3 + 1)",
        row | dict.fromkeys(("input_dtypes", "output_dtypes"), "('fp16',)"),
    )
    for right in (halves, lambda x: halves(x.astype(np.float32))):
        assert made.verdict(right)["status"] == "PASS"
    assert made.verdict(halves, then=times(1.005))["status"] == "FAIL"


def test_an_output_that_is_bit_exact_with_a_coarse_golden_is_right(task):
    golden = "def op(x, **kwargs): return x.sum(0)"  # along this axis, NumPy adds in float16
    row = {"input_shapes": "((3000, 40),)", "input_dtypes": "('fp16',)", "output_dtypes": "('fp16',)"}
    made = task(golden, row | {"input_data_ranges": "((0, 1),)"})
    assert made.verdict()["status"] == made.verdict(lambda x: x.sum(0, np.float32))["status"] == "PASS"
    assert made.verdict(then=times(1.002))["status"] == "FAIL"


def test_a_spec_names_the_golden_and_its_tolerance(task):
    golden = """
        __golden__, __spec__ = {}, {"op": "Spec"}
        class Spec:
            def golden(x, **kwargs): return x / np.float32(3)
            tolerance = {"float32": {"standard": "binary_equal"}}
        """
    made = task(golden)
    assert made.family.suite.solution == "Spec.golden"
    assert made.statuses(lambda x: x * np.float32(1 / 3)) == ("PASS", "FAIL")


def test_an_output_in_place_has_its_input_s_name(task):
    row = {"input_shapes": "((40,), (40,))", "output_inplace_indexes": "(1,)"}
    (planned,) = task("def op(x, total, **kwargs): return total + x", row).survey.cases
    assert [own.changes for own in planned.inputs] == [False, True] and planned.returned[0].name == "total"


def test_rows_are_chosen_and_each_gets_a_name_of_its_own(task):
    rows = [{"testcase_name": "a/b"}, {"testcase_name": "A b", "is_enabled": "TRUE"}, {"is_enabled": "0"}, {}]
    assert [case.name for case in task(SQUARE, *rows).cases] == ["case_a_b", "case_A_b_2", "case_t4"]
    assert len(set(task(SQUARE, {"testcase_name": "a"}, {"testcase_name": "a_t"}).cases)) == 2
    assert [case.name for case in task(SQUARE, *rows, cases="t*, a/b").cases] == ["case_a_b", "case_t4"]


def test_a_case_whose_code_never_ends_once_scaled_is_skipped(task, monkeypatch):
    monkeypatch.setattr("kernelgold.suites.scaling._PATIENCE_S", 0.2)
    (problem,) = task("def op(x, **kwargs):\n    while len(x) < 40: pass\n    return x", at_most=30).problems
    assert "takes too long" in problem


def test_a_shape_that_depends_on_the_data_has_one_seed(task):
    made = task("def op(x, **kwargs): return x[x > 0]", {"output_shape_unknown_indexes": "(0,)"})
    assert made.statuses() == ("PASS", "PASS")
    with pytest.raises(Exception, match="only seed 0"):
        made.cases[0].replace(seed=1)


@pytest.mark.parametrize(
    ("row", "named"),
    [
        ({"input_formats": "('FRACTAL_NZ',)"}, "layout FRACTAL_NZ"),
        ({"manual_input_binaries": "('x.bin',)"}, "column manual_input_binaries"),
        ({"input_dtypes": "('complex32',)"}, "dtype complex32"),
        ({"attributes": "{'a': open('x')}"}, "no Python literal"),
        ({"op_name": "other"}, "op_name other"),
        ({"is_enabled": "perhaps"}, "is_enabled is perhaps"),
    ],
)
def test_a_row_that_is_not_honoured_is_skipped_by_name_and_the_others_run(task, row, named):
    skipped, other = task(SQUARE, row, {}).problems
    assert named in skipped and not other


@pytest.mark.parametrize(("encoding", "ending"), [("utf-8-sig", "\r\n"), ("gbk", "\n"), ("utf-16", "\r\n")])
def test_a_sheet_as_a_spreadsheet_saves_it(task, tmp_path, encoding, ending):
    made, sheet = task(SQUARE, {"remark": "边界用例"}), tmp_path / "op/tests/st/arch35/ttk_kernel_op.csv"
    sheet.write_bytes((sheet.read_text() + ",,,,,,\n").replace("\n", ending).encode(encoding))
    assert Task(tmp_path / "op/tests/assets/golden.py").survey.cases == made.survey.cases
