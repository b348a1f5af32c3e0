import numpy as np
import pytest

from kernelgold.suites.cann_bench_rule import meets_rule
from tasks import Task, cann_task, times
from torch_support import require_torch

EXP = "def op(x: Tensor, scale: float = 1.0): return (x.float() * scale).exp().to(x.dtype)"
MATRIX = {"input_shape": [[20, 50]]}


@pytest.fixture
def task(tmp_path):
    require_torch()
    return lambda *arguments, at_most=0, **keys: Task(
        cann_task(tmp_path / "op", *arguments, **keys), at_most=at_most
    )


def test_an_error_of_scale_that_the_suite_passes_fails(task):
    made = task(EXP, [MATRIX | {"dtype": ["float16"], "attrs": {"scale": "5e-1", "unused": 1}}])
    assert (
        made.survey.cases[0].calling.arguments["scale"] == 0.5
        and "unused" not in made.survey.cases[0].calling.arguments
    )
    assert made.statuses() == ("PASS", "PASS")
    assert made.statuses(then=times(1.005)) == ("FAIL", "PASS")
    assert made.statuses(then=times(1.02)) == ("FAIL", "FAIL")


def test_inputs_are_drawn_in_their_ranges(task):
    golden = "def op(a: Tensor, b: Tensor, c: Tensor, d: Tensor): return a + b + c + d"
    shapes = {"input_shape": [[1000]] * 4}
    ranges = [[-3, -2], ["-inf", "inf"], [float("nan")] * 2, [2, 5]]
    cases = [
        shapes | {"dtype": ["float32"] * 3 + ["int32"], "value_range": ranges},
        shapes | {"dtype": ["float16", "int8"]},
        shapes | {"value_range": [7, 8]},
    ]
    made = task(golden, cases, inputs="abcd")
    a, b, c, d = made.inputs(0).values()
    assert -3 <= a.min() < -2.9 and -2.1 < a.max() <= -2 and set(d) == {2, 3, 4, 5}
    assert (b[:50] == -np.inf).all() and (b[-50:] == np.inf).all() and (np.abs(b[50:-50]) <= 1).all()
    assert 400 < np.isnan(c).sum() < 600
    a, *_, d = made.inputs(1).values()
    assert a.min() >= 0 and a.max() <= 1 and (d.dtype, d.min(), d.max()) == (np.int8, 0, 100)
    assert all(own.min() >= 7 for own in made.inputs(2).values())
    assert made.statuses() == ("PASS", "PASS")


def test_infinity_times_the_padding_may_be_computed_or_not(task):
    golden = "def op(x: Tensor, w: Tensor): return torch.conv2d(x, w, padding=1, groups=32)"
    case = {"input_shape": [[2, 32, 9, 9], [32, 1, 3, 3]], "value_range": [[1, 2], ["-inf", "inf"]]}
    made = task(golden, [case], inputs="xw")

    def not_bit_exact(results):
        results["y"].view(np.int32)[0, 16, 4, 4] += 1
        return results

    assert made.verdict(then=not_bit_exact)["status"] == "PASS"
    assert made.verdict(then=lambda results: {"y": np.nan_to_num(results["y"])})["status"] == "FAIL"


def test_optional_inputs_lists_and_several_outputs(task):
    golden = """
        def op(xs: list[Tensor], bias: Tensor = None, gain: Tensor = None):
            return [x * (2 if gain is None else gain) for x in xs], None, xs[0].sum()
        """
    cases = [{"input_shape": [[[5], [3, 4]], None, [1]]}, {"input_shape": [[7]]}]
    made = task(golden, cases, inputs=("xs", "bias", "gain"), outputs=("y", "none", "total"))
    assert list(made.inputs(0)) == ["xs_0", "xs_1", "gain"] and list(made.inputs(1)) == ["xs_0"]
    assert [own["file"] for own in made.verdict()["outputs"]] == ["y_0.bin", "y_1.bin", "total.bin"]
    assert made.statuses(at=1) == ("PASS", "PASS")
    assert made.statuses(then=lambda results: results | {"y_1": results["y_1"][::-1]}) == ("FAIL", "FAIL")


def test_get_input_makes_the_inputs_and_the_oracle_is_the_reference(task):
    golden = """
        def get_input(x, top, **others): return [x.sort().values[:top]]
        def op(x: Tensor): return x * 3.01
        def op_oracle(x: Tensor): return x * 3
        """
    made = task(golden, [{"input_shape": [[90]], "attrs": {"top": 30}}])
    assert made.inputs()["x"].shape == (30,) and (np.diff(made.inputs()["x"]) >= 0).all()
    assert made.verdict()["status"] == "FAIL" and made.verdict(lambda x: x + x + x)["status"] == "PASS"


def test_an_output_that_is_not_compared_is_named(task):
    made = task(
        "def op(x: Tensor): return x * x, x + 1", [MATRIX], outputs=("y", {"name": "z", "compare": False})
    )
    verdict = made.verdict(lambda x: (x * x, 0 * x))
    assert verdict["status"] == "PASS" and "does not compare z" in verdict["notes"][0]


@pytest.mark.parametrize("how", [{"value_reduce": "amax"}, {"value_output": "y"}])
def test_any_index_that_points_at_the_right_value_passes(task, how):
    index = {"name": "at", "compare": False, "index_gather": {"input": "x", "dim_attr": "dim", **how}}
    case = MATRIX | {"dtype": ["int32"], "value_range": [0, 5], "attrs": {"dim": 0}}
    made = task("def op(x: Tensor, dim: int): return tuple(x.max(dim))", [case], outputs=("y", index))
    assert made.statuses(lambda x, dim: (x.amax(0), 19 - x.flip(0).argmax(0))) == ("PASS", "PASS")
    for wrong in (lambda x: x.argmin(0), lambda x: x.argmax(0) + 20, lambda x: x.argmax(0) - 20):
        assert made.statuses(lambda x, dim, wrong=wrong: (x.amax(0), wrong(x))) == ("FAIL", "FAIL")


def test_a_threshold_widens_only_the_suite_s_rule(task):
    made = task(
        "def op(x: Tensor): return (x * 99).round().char()", [MATRIX], precision_thresholds={"int8": 1}
    )
    assert made.statuses(lambda x: (x * 99).char()) == ("FAIL", "PASS")
    assert made.statuses(lambda x: (x * 99).char() - 2) == ("FAIL", "FAIL")


def test_the_suite_forgives_twice_the_bad_elements_of_its_own_run():
    wide = np.ones(100)

    def with_bad(count):
        return np.where(np.arange(100) < count, 1.5, 1).astype(np.float32)

    assert [
        meets_rule(with_bad(own), wide, with_bad(native), None) for own, native in ((1, 0), (4, 2), (5, 2))
    ] == [False, True, False]
    assert not meets_rule(np.float32([-0.0]), np.zeros(1), np.zeros(1), 0)


@pytest.mark.parametrize(
    ("more", "case", "keys", "named"),
    [
        ("\ndef get_output(y): return y", {}, {}, "hook get_output"),
        ("", {}, {"input_layout": "NZ"}, "key input_layout"),
        ("", {}, {"outputs": [{"name": "y", "sort_first": True}]}, "key sort_first"),
        ("", {"distribution": "normal"}, {}, "key distribution"),
        ("", {"dtype": ["hifloat8"]}, {}, "dtype hifloat8"),
        ("", {"input_shape": [["n"]]}, {}, "is no shape"),
        ("", {}, {"schema": "other(Tensor x)"}, "has no function other"),
        ("\nimport not_installed", {}, {}, "No module named 'not_installed'"),
    ],
)
def test_what_is_not_honoured_is_refused_by_name(task, more, case, keys, named):
    (problem,) = task(EXP + more, [MATRIX | case], **keys).problems
    assert named in problem


def test_scaling_follows_attributes_indices_and_intermediates_or_skips(task):
    golden = """
        def op(x: Tensor, ids: Tensor, width: int):
            rows = x.reshape(-1, width)[ids.long()]
            return (rows @ rows.T).sum(1)
        """
    dtypes = {"dtype": ["float32", "int32"]}
    cases = [
        dtypes | {"input_shape": [[8, 16], [4]], "value_range": [[0, 1], [0, 7]], "attrs": {"width": 16}},
        dtypes
        | {"input_shape": [[4096, 512], [255]], "value_range": [[0, 1], [0, 4095]], "attrs": {"width": 512}},
        dtypes
        | {"input_shape": [[10007], [2]], "value_range": [[0, 1], [0, 0]], "attrs": {"width": "unscalable"}},
    ]
    made = task(
        golden.replace(
            "rows = x", "width = 10007 if isinstance(width, str) else width\n            rows = x"
        ),
        cases,
        inputs=("x", "ids"),
        at_most=1000,
    )
    assert [case.name for case in made.cases] == ["case_1", "case_2+at_most-1000", "case_3"]
    x, ids = made.inputs(1).values()
    assert x.size <= 1000 and ids.size**2 <= 1000 and ids.size % 2 and len(x) != x.shape[1]
    assert (
        made.statuses(at=1) == ("PASS", "PASS") and "scaled down: 4,096 to" in made.verdict(at=1)["notes"][0]
    )
    assert "cannot be scaled down to 1,000 elements" in made.problems[2]
