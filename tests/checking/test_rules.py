"""Quantised outputs, top-k, an operator's own rule, and elements that are not judged."""

import numpy as np
import pytest

import kernelgold as kg
from helpers import bench_with, case_of, patterns_of, verdict_of
from kernelgold.checking.criteria import Tolerance
from kernelgold.commands.audit.emulator import emulator_of
from kernelgold.numerics.emulation import truncate
from kernelgold.numerics.formats import round_to
from kernelgold.system.errors import Refusal
from kernelgold.trial.text import verdict_lines
from torch_support import require_torch

X = np.random.default_rng(0).standard_normal((32, 64))
AXES = {"token": 32, "column": 64}
LOGITS = (4 * X).round().astype(kg.numpy_dtype("bfloat16"))  # full of ties


def output(dtype="float32", axes=AXES, file="y.bin", **members):
    return kg.Output(kg.Tensor(file, dtype, axes), **{"reference": "y"} | members)


def wrong_in(bench, values, dtype):
    return bench.check({"y.bin": np.array(values).astype(kg.numpy_dtype(dtype))})["outputs"][0]["wrong"]


@pytest.mark.parametrize(
    ("dtype", "value", "right", "wrong"),
    [
        ("int8", 2.5, [2, 3], [1, 4]),
        ("int8", 2.5000001, [2, 3], [4]),
        ("int8", 2.501, [3], [2]),
        ("int8", -0.499, [0], [-1]),
        ("int8", 127, [127], [126]),
        ("int8", 300, [127], [44, 126]),
        ("int8", -128.4, [-128], [-127]),
        ("uint8", -3, [0], [253]),
        ("int32", 1e6 + 0.1, [1e6], [1e6 + 2]),
        ("float8_e4m3fn", 1.0, [1], [0.9375, 1.125]),
        ("float8_e4m3fn", 0.96875, [0.9375, 1], [0.875, 1.125]),
        ("float8_e4m3fn", 0.003, [2**-8], [2**-9, 0]),
        ("float8_e4m3fn", 440, [448], [416, np.nan]),
        ("float8_e4m3fn", 1000, [448, np.nan], [416]),
        ("float8_e5m2", 1e5, [57344, np.inf], [np.nan, -np.inf]),
        ("float8_e8m0fnu", 3.9, [2], [4, 1]),
        ("float8_e8m0fnu", 3.9999999, [2, 4], [8]),
    ],
)
def test_either_neighbour_passes_near_a_tie_and_nowhere_else(tmp_path, dtype, value, right, wrong):
    bench = bench_with(tmp_path, [output(dtype, {"row": 1})], {"y": kg.rounded(np.array([value]), "float32")})
    assert [wrong_in(bench, [got], dtype) for got in (*right, *wrong)] == [0] * len(right) + [1] * len(wrong)


def test_limits_and_numbers_kept_in_a_wider_file(tmp_path):
    rule = kg.Quantised(format="int8", limits=(-127, 127))
    bench = bench_with(
        tmp_path, [output(axes={"row": 2}, rule=rule)], {"y": kg.Estimate(np.array([-200, 1.2]))}
    )
    assert [wrong_in(bench, got, "float32") for got in ([-127, 1], [-128, 1], [-127, 1.2])] == [0, 1, 1]


@pytest.mark.parametrize("to", ["int8", "int4", "e4m3", "e5m2", "mxfp8", "mxfp4"])
@pytest.mark.parametrize("product", ["float32", "bfloat16"])
def test_a_quantiser(to, product):
    with emulator_of(case_of(f"quantiser/quantiser_T_64_W_500_{to}"), {"product": product}) as emulator:
        assert [name for name in emulator.right if not emulator.run(name).passed] == []
        outcomes = {
            name: emulator.run(name)
            for name in emulator.faulty
            if "1.005" not in name or product == "float32"
        }
        passing = [name for name, outcome in outcomes.items() if outcome.passed]
        assert [name for name in passing if not emulator.is_unchanged(emulator.emulate(name))] == []
        if product == "float32":
            assert patterns_of(verdict_of(emulator, "the output truncated, not rounded"))[0].startswith(
                "rounded toward zero"
            )


def test_an_mx_element_must_be_clamped_and_follows_the_kernels_own_scale(tmp_path):
    x = np.array([[1.99, 0.3], [2 - 1e-9, 0.3]])
    scales = output("float8_e8m0fnu", {"row": 2}, "scale.bin", reference="scale")
    elements = output("float8_e4m3fn", {"row": 2, "column": 2}, rule=kg.Quantised(scale="scale.bin"))
    y = kg.rounded(x, "float32")
    bench = bench_with(tmp_path, [elements, scales], {"y": y, "scale": kg.abs_max(y) / 256})

    def states(scale, clamp=448):
        q = np.minimum(x / np.array(scale)[:, None], clamp).astype(kg.numpy_dtype("float8_e4m3fn"))
        arrays = {"y.bin": q, "scale.bin": np.array(scale).astype(kg.numpy_dtype("float8_e8m0fnu"))}
        return [file["state"] for file in bench.check(arrays)["outputs"]]

    assert states([2**-8, 2**-8]) == states([2**-8, 2**-7]) == ["right", "right"]
    assert states([2**-7, 2**-8]) == ["right", "wrong"]
    assert states([2**-8, 2**-8], clamp=np.inf) == ["wrong", "right"]
    assert "cannot be judged without scale.bin" in bench.check({"y.bin": np.zeros(4, "u1")})["reason"]


def test_a_quantised_output_format_is_not_that_of_the_scale_beside_it(tmp_path):
    outputs = [output("int8"), output(axes={"row": 64}, file="scale.bin", reference="scale")]
    results = {"y": kg.Estimate(30 * X), "scale": kg.rounded(X[0] / 100, "float32")}
    bench = bench_with(tmp_path, outputs, results, rounding={"output": "int8"})
    for scale, due in ((X[0] / 100, "PASS"), (0 * X[0], "FAIL")):
        assert (
            bench.check({"y.bin": np.rint(30 * X).astype("i1"), "scale.bin": scale.astype("f4")})["status"]
            == due
        )


@pytest.mark.parametrize(
    "format", ["int8", "int4", "float8_e4m3fn", "float8_e5m2", "float4_e2m1fn", "mxfp8", "mxfp4"]
)
def test_quantised_formats_as_roundings_inside_a_kernel(tmp_path, format):
    x, b = (
        X * (3 if "4_" in format or format == "int4" else 40),
        np.random.default_rng(1).standard_normal((64, 64)),
    )
    bench = bench_with(
        tmp_path,
        [output()],
        lambda golden, rounding: {"y": kg.dot(kg.rounded(x, rounding["a"]), b, "float32")},
        rounding={"a": "float32", "output": "float32"},
    )
    y = (round_to(x, format) @ b).astype("f4")
    assert bench.check({"y.bin": y})["status"] == "FAIL"
    assert bench.check({"y.bin": y}, rounding={"a": format})["status"] == "PASS"
    assert bench.check({"y.bin": y * np.float32(0.6)}, rounding={"a": format})["status"] == "FAIL"


def test_a_quantised_format_as_a_kernels_output_rounding(tmp_path):
    bench = bench_with(tmp_path, [output()], {"y": kg.rounded(X, "float32")})
    for y, due in (
        (round_to(X, "float8_e4m3fn"), "PASS"),
        (X, "PASS"),
        (truncate(X, "float8_e4m3fn"), "FAIL"),
    ):
        assert bench.check({"y.bin": y.astype("f4")}, rounding={"output": "float8_e4m3fn"})["status"] == due


def top_k(folder, scores, **rule):
    slots = {"token": 32, "slot": 4}
    outputs = [
        output("int64", slots, "ids.bin", rule=kg.TopK(**rule)),
        output(axes=slots, rule=kg.Chosen("ids.bin")),
    ]
    bench = bench_with(folder, outputs, {"y": scores})

    def check(ids, values=None):
        values = np.take_along_axis(scores.value, np.clip(ids, 0, 63), 1) if values is None else values
        return bench.check({"ids.bin": ids, "y.bin": values.astype("f4")})

    return check, np.argsort(-scores.value, axis=1, kind="stable")


def test_torchs_topk_on_bfloat16_logits(tmp_path):
    require_torch()
    import torch

    check, order = top_k(tmp_path, kg.Estimate(LOGITS))
    values, ids = torch.topk(torch.from_numpy(LOGITS.astype("f4")).bfloat16(), 4)
    assert (ids.numpy() != order[:, :4]).any()
    verdict = check(ids.numpy(), values.float().numpy())
    assert verdict["status"] == "PASS"
    assert "by the operator's rule" in next(verdict_lines(verdict, ""))


@pytest.mark.parametrize(
    ("slots", "is_sorted", "wrong"),
    [
        ([0, 1, 2, 4], True, 1),
        ([0, 1, 2, 2], True, 1),
        ([1, 0, 2, 3], True, 1),
        ([3, 0, 2, 1], False, 0),
        ([4, 0, 2, 1], False, 1),
    ],
)
def test_one_rows_choice(tmp_path, slots, is_sorted, wrong):
    check, order = top_k(tmp_path, kg.Estimate(X), sorted=is_sorted)
    ids = order[:, :4].copy()
    ids[7] = order[7, slots]
    assert [file["wrong"] for file in check(ids)["outputs"]] == [wrong, 0]


@pytest.mark.parametrize("index", [-1, 64, 2**40])
def test_an_index_out_of_range(tmp_path, index):
    check, order = top_k(tmp_path, kg.Estimate(X))
    ids = order[:, :4].copy()
    ids[7, 1] = index
    ids_file = check(ids)["outputs"][0]
    assert (ids_file["wrong"], ids_file["worst"]["where"]) == (1, "token 7, slot 1")


@pytest.mark.parametrize(("gap", "due"), [(0.004, "PASS"), (0.03, "FAIL")])
def test_near_ties_go_either_way_and_the_values_follow(tmp_path, gap, due):
    scores = np.minimum(X, 0.5)
    scores[:, :5] = 4, 3, 2, 1 + gap, 1
    check, _ = top_k(tmp_path, kg.rounded(scores, "bfloat16"))
    ids = np.tile([0, 1, 2, 4], (32, 1))
    assert check(ids)["status"] == due
    assert check(ids, scores[:, [0, 1, 2, 5]])["outputs"][1]["state"] == "wrong"


def test_scores_that_no_allowance_tells_apart_are_inconclusive(tmp_path):
    check, order = top_k(tmp_path, kg.rounded(1000 + X / 100, "bfloat16"))
    assert "any other choice would also pass" in check(order[:, -4:].copy())["reason"]


def test_an_operators_own_rule(tmp_path):
    def is_a_root(y, golden, written):
        assert list(written) == ["y.bin"]
        return np.isclose(y * y, golden["x.bin"][:], rtol=1e-4, atol=0)

    inputs = {"x.bin": (X * X).astype("f4")}
    bench = bench_with(tmp_path, [output(reference=None, rule=is_a_root)], {}, inputs)
    y = X.astype("f4")
    (right,) = bench.check({"y.bin": y})["outputs"]
    assert (right["state"], right["resolution"]) == ("right", pytest.approx(1e-4, rel=0.6))
    y[16:] *= 1.01
    (file,) = bench.check({"y.bin": y})["outputs"]
    assert (file["wrong"], file["patterns"]) == (1024, ["only the last rows: tokens 16–31"])


def test_an_own_rule_that_accepts_anything_is_inconclusive(tmp_path):
    bench = bench_with(tmp_path, [output(reference=None, rule=lambda *_: True)], {})
    assert {bench.check({"y.bin": (X * by).astype("f4")})["status"] for by in (1, 0, np.nan)} == {
        "INCONCLUSIVE"
    }


def test_exact_ignores_the_references_variance(tmp_path):
    bench = bench_with(tmp_path, [output(rule=kg.Exact())], {"y": kg.rounded(X, "bfloat16")})
    assert [bench.check({"y.bin": y.astype("f4")})["status"] for y in (X, round_to(X, "float16"))] == [
        "PASS",
        "FAIL",
    ]


def test_an_output_can_be_rounded_apart_from_the_others(tmp_path):
    bench = bench_with(
        tmp_path,
        [output(rule=kg.Rounded(place=None))],
        {"y": kg.Estimate(X)},
        rounding={"output": "bfloat16"},
    )
    assert [bench.check({"y.bin": y.astype("f4")})["status"] for y in (X, round_to(X, "bfloat16"))] == [
        "PASS",
        "FAIL",
    ]


@pytest.mark.parametrize("judge", ["kernelgold", "vendor"])
@pytest.mark.parametrize("members", [{}, {"reference": None, "golden": "x.bin"}], ids=["computed", "copied"])
def test_unjudged_elements_may_hold_anything(tmp_path, members, judge):
    beyond = (np.arange(32) >= 20)[:, None]
    y = X.astype("f4")
    bench = bench_with(
        tmp_path,
        [output(unjudged=lambda golden: beyond, **members)],
        {"y": kg.rounded(X, "float32")},
        {"x.bin": y.copy()},
    )
    y[20:] = np.nan
    assert bench.check({"y.bin": y}, judge=judge)["status"] == "PASS"
    y[19, 63] += 1
    assert bench.check({"y.bin": y}, judge=judge)["outputs"][0]["wrong"] == 1


def test_nothing_judged_is_no_pass(tmp_path):
    bench = bench_with(tmp_path, [output(unjudged=lambda golden: np.True_)], {"y": kg.Estimate(X)})
    assert bench.check({"y.bin": X.astype("f4")})["status"] == "INCONCLUSIVE"


@pytest.mark.parametrize(
    ("members", "results", "message"),
    [
        ({"rule": lambda *_: None}, X, "gave object .., not booleans"),
        (
            {"rule": lambda y, *_: y[:3] > 0},
            X,
            r"gave bool \[3, 64\], not booleans that broadcast to \[32, 64\]",
        ),
        ({"unjudged": lambda golden: np.arange(3)}, X, "`unjudged` of y.bin gave int64"),
        ({"unjudged": X > 0}, X, "must be a function of the golden folder"),
        ({"dtype": "float8_e4m3fnuz"}, X, "unknown format 'float8_e4m3fnuz'"),
        ({"rule": "top"}, X, "no rule of kernelgold's"),
        ({"rule": kg.TopK}, X, r"lacks its brackets: TopK\(\)"),
        ({"rule": kg.Chosen("idz.bin")}, X, "unknown output 'idz.bin'"),
        ({"rule": kg.Quantised()}, X, "needs a quantised `format`"),
        ({"rule": kg.Quantised(format="int9")}, X, "unknown format 'int9'"),
        ({"rule": kg.Rounded(place="last")}, X, "unknown place 'last'"),
        ({"rule": kg.TopK(), "reference": None}, X, "needs a `reference`"),
        ({}, lambda: kg.rounded(X, "fp17"), "unknown format 'fp17'"),
        ({}, lambda: kg.row_sum(X, "float80"), "unknown format 'float80'"),
        ({}, lambda: kg.dot(X, X.T, "int8"), "cannot be accumulated in int8"),
        ({}, lambda: kg.Estimate(X).apply(np.exp, np.exp, name="expp"), "did you mean 'exp'"),
    ],
)
def test_an_operators_mistakes_are_refused_by_name(tmp_path, members, results, message):
    bench = bench_with(
        tmp_path,
        [output(**members)],
        lambda *_: {"y": results() if callable(results) else kg.Estimate(results)},
    )
    with pytest.raises(Refusal, match=message):
        bench.check({"y.bin": X.astype(kg.numpy_dtype(members.get("dtype", "float32")))})


@pytest.mark.parametrize("members", [{"limits": 127}, {"limits": (127, -127)}, {"block": 0}], ids=str)
def test_a_quantised_rule_that_cannot_be_is_refused(members):
    with pytest.raises(Refusal, match=f"`{next(iter(members))}` must be"):
        kg.Quantised(**members)


@pytest.mark.parametrize("dtype", ["int32", "int64"])
@pytest.mark.parametrize("rule", [None, kg.Exact()])
def test_exact_integers_get_no_slack_from_the_outputs_format(tmp_path, dtype, rule):
    counts = (1 << 30) + np.arange(32 * 64).reshape(32, 64)
    bench = bench_with(
        tmp_path, [output(dtype, rule=rule)], {"y": kg.Estimate(counts)}, rounding={"output": "bfloat16"}
    )
    assert [wrong_in(bench, counts + off, dtype) > 2000 for off in (0, 1)] == [False, True]


def test_a_float_output_format_is_not_that_of_the_integers_beside_it(tmp_path):
    outputs = [output("int8"), output("bfloat16", file="z.bin")]
    bench = bench_with(
        tmp_path, outputs, {"y": kg.rounded(30 * X, "float32")}, rounding={"output": "bfloat16"}
    )
    z = (30 * X).astype(kg.numpy_dtype("bfloat16"))
    for y, due in ((30 * X, "PASS"), (z.astype("f4"), "FAIL")):
        assert bench.check({"y.bin": np.rint(y).astype("i1"), "z.bin": z})["status"] == due


@pytest.mark.parametrize(
    ("axes", "blocks"),
    [
        ({"n": 1}, (32, 64)),
        ({"column": 64}, (32, 1)),
        ({"one": 1, "n": 64}, (32, 1)),
        ({"a": 2, "b": 4}, (16, 16)),
    ],
    ids=str,
)
def test_scales_along_any_axis(tmp_path, axes, blocks):
    scale = np.abs(X).reshape(32 // blocks[0], blocks[0], -1, blocks[1]).max(axis=(1, 3)).astype("f4") / 127
    scales = output(axes=axes, file="s.bin", reference=None, rule=lambda s, *_: s == scale.reshape(s.shape))
    bench = bench_with(
        tmp_path, [output("int8", rule=kg.Quantised(scale="s.bin")), scales], {"y": kg.Estimate(X)}
    )
    q = np.rint(X / np.kron(scale, np.ones(blocks))).astype("i1")
    assert [bench.check({"y.bin": y, "s.bin": scale})["status"] for y in (q, q // 2 * 2)] == ["PASS", "FAIL"]
    assert bench.check({"y.bin": 0 * q, "s.bin": 0 * scale})["outputs"][0]["state"] == "wrong"


def test_scales_that_fit_no_blocks_are_refused(tmp_path):
    outputs = [
        output("int8", rule=kg.Quantised(scale="s.bin")),
        output(axes={"n": 128}, file="s.bin", reference="s"),
    ]
    bench = bench_with(tmp_path, outputs, {"y": kg.Estimate(X), "s": kg.Estimate(np.ones(128))})
    with pytest.raises(Refusal, match="no scales of blocks"):
        bench.check({"y.bin": X.astype("i1"), "s.bin": np.ones(128, "f4")})


def test_a_scale_may_come_from_a_rounded_reciprocal(tmp_path):
    x = np.abs(X).astype("f4")
    bench = bench_with(tmp_path, [output()], {"y": kg.rounded(kg.Estimate(x) / 448, "float32")})
    for factor, due in ((1 / 448, "PASS"), ((1 + 3e-7) / 448, "FAIL")):
        assert bench.check({"y.bin": x * np.float32(factor)})["status"] == due


def test_a_tolerance_of_one_is_one_step(tmp_path):
    bench = bench_with(tmp_path, [output("int8")], {"y": kg.Estimate(20 * X)})
    for off, due in ((1, "PASS"), (-1, "PASS"), (2, "FAIL")):
        assert (
            bench.check({"y.bin": (np.rint(20 * X) + off).astype("i1")}, judge=Tolerance(atol=1))["status"]
            == due
        )


@pytest.mark.parametrize("judge", ["vendor", Tolerance(atol=1)], ids=str)
def test_a_mask_cannot_be_judged_to_within_one(tmp_path, judge):
    bench = bench_with(tmp_path, [output("int8")], {"y": kg.Estimate(X > 0)})
    assert bench.check({"y.bin": (X > 0).astype("i1")})["status"] == "PASS"
    assert bench.check({"y.bin": (X <= 0).astype("i1")}, judge=judge)["status"] == "INCONCLUSIVE"


def test_top_k_of_a_vector(tmp_path):
    slots = {"slot": 4}
    outputs = [
        output("int32", slots, "ids.bin", rule=kg.TopK()),
        output(axes=slots, rule=kg.Chosen("ids.bin")),
    ]
    bench, order = bench_with(tmp_path, outputs, {"y": kg.Estimate(X[0])}), np.argsort(-X[0]).astype("i4")
    for ids, due in ((order[:4], "PASS"), (order[[0, 1, 2, 4]], "FAIL")):
        verdict = bench.check({"ids.bin": ids, "y.bin": X[0, ids].astype("f4")})
        assert verdict["status"] == due
    assert verdict["outputs"][0]["worst"]["where"] == "slot 3"


@pytest.mark.parametrize("filler", [-1, "best"])
def test_unjudged_slots_do_not_excuse_those_before_them(tmp_path, filler):
    ids = output("int64", {"token": 32, "slot": 8}, rule=kg.TopK(), unjudged=lambda golden: np.arange(8) >= 4)
    bench, order = bench_with(tmp_path, [ids], {"y": kg.Estimate(X)}), np.argsort(-X, axis=1)
    rest = order[:, :4] if filler == "best" else np.full((32, 4), filler)
    assert [wrong_in(bench, np.hstack([order[:, first:][:, :4], rest]), "int64") for first in (0, 4)] == [
        0,
        128,
    ]


def test_scores_that_overflow_are_ties(tmp_path):
    check, _ = top_k(tmp_path, kg.rounded(1e5 * X, "float16"))
    with np.errstate(over="ignore"):
        ids = np.argsort(-(1e5 * X).astype("f2").astype("f4"), axis=1, kind="stable")[:, :4]
    assert check(ids)["outputs"][0]["state"] == "right"
