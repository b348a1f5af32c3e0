"""The variance helpers, held against simulated kernels."""

import numpy as np
import pytest

from helpers import Bench
from kernelgold import Estimate, Family, Field, Output, Tensor, dot, rounded, row_sum, summed
from kernelgold.numerics.emulation import add_as_tree, add_in_turn, truncate
from kernelgold.numerics.estimate import DOWNWARD, UPWARD
from kernelgold.numerics.formats import round_to
from kernelgold.operator.family import make_case

formats = pytest.mark.parametrize("format", ["float16", "bfloat16", "float32"])
# The model takes each binade's coarsest spacing. Averaged over a binade, that is this much of σ.
TYPICAL = 0.735


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape)


def z_of(actual, estimate):
    return (actual - estimate.value) / np.sqrt(estimate.variance.total)


def rms(values):
    return np.sqrt(np.square(values).mean())


@formats
def test_one_rounding(format):
    x = normal(50_000)
    z = z_of(round_to(x, format), rounded(x, format))
    assert rms(z) == pytest.approx(TYPICAL, abs=0.02)
    assert 1.7 < np.abs(z).max() <= np.sqrt(3)


def test_subnormals_have_a_fixed_spacing():
    x = normal(50_000) * 1e-6
    assert rms(z_of(round_to(x, "float16"), rounded(x, "float16"))) == pytest.approx(1, abs=0.02)


def test_rounding_again_adds_only_where_the_format_loses_something():
    once = rounded(normal(10), "float16")
    assert rounded(once, "float32") is once
    assert rounded(once, "float16") is once
    assert (rounded(once, "bfloat16").variance.total > 64 * once.variance.total).all()
    assert rounded(np.zeros(1), "float16").variance.total == 0


@pytest.mark.parametrize("count", [1000, 1730])
def test_a_long_sum_of_one_sign_in_float16_loses_its_small_terms(count):
    terms = np.abs(normal(count, 400) * normal(count, 400, seed=1))
    estimate = summed(terms, "float16")
    error = add_in_turn(terms, "float16") - estimate.value
    assert estimate.shift.low.mean() < error.mean() < estimate.shift.low.mean() / 3
    assert not summed(terms[:200], "float16").shift


@formats
@pytest.mark.parametrize("count", [1, 2, 5, 64])
@pytest.mark.parametrize("mean", [0, 2])
def test_summed_is_neither_tight_nor_loose(format, count, mean):
    terms = normal(count, 8000) + mean
    assert 0.65 < rms(z_of(add_in_turn(terms, format), summed(terms, format))) < 0.85
    assert rms(z_of(add_as_tree(terms, format), summed(terms, format))) < 0.85


def test_summed_ignores_terms_that_are_zero():
    x = normal(100)
    padded = summed([0 * x, x, 0 * x], "float16")
    np.testing.assert_allclose(padded.variance.total, summed([x], "float16").variance.total)


@pytest.mark.parametrize("count", [10, 100, 1000])
def test_equal_terms_drift_and_stay_within_the_estimate(count):
    terms = np.tile(np.linspace(1, 2, 500), (count, 1))
    assert 0.3 < np.abs(z_of(add_in_turn(terms, "float16"), summed(terms, "float16"))).max() < 3


@formats
@pytest.mark.parametrize("mean", [0, 1])
def test_dot_covers_the_worst_order(format, mean):
    a, b = normal(40, 100) + mean, normal(100, 50, seed=1) + mean
    actual = add_in_turn((a[:, [k]] * b[k] for k in range(100)), format)
    assert 0.4 < rms(z_of(actual, dot(a, b, format))) < 0.85


@pytest.mark.parametrize("side", ["left", "right"])
def test_dot_carries_an_operands_error(side):
    a, b = normal(60, 80), normal(80, 60, seed=1)
    if side == "left":
        actual, estimate = round_to(a, "float16") @ b, dot(rounded(a, "float16"), b, "float32")
    else:
        actual, estimate = a @ round_to(b, "float16"), dot(a, rounded(b, "float16"), "float32")
    assert rms(z_of(actual, estimate)) == pytest.approx(TYPICAL, abs=0.07)


@formats
def test_row_sum(format):
    x = np.square(normal(3000, 40))
    estimate = row_sum(x, format)
    assert estimate.value.shape == (3000, 1)
    assert 0.65 < rms(z_of(add_in_turn(x.T, format)[:, None], estimate)) < 0.85


@pytest.mark.parametrize(
    "formula",
    [
        lambda a, b: a + b,
        lambda a, b: a - 3 * b,
        lambda a, b: 1 - a,
        lambda a, b: a * b,
        lambda a, b: a / b,
        lambda a, b: 2 / -a,
        lambda a, b: a**-0.5,
        lambda a, b: np.arange(1, 20_001) * a**3,
    ],
)
def test_arithmetic_carries_errors(formula):
    a, b = np.exp(normal(2, 20_000))
    actual = formula(round_to(a, "float16"), round_to(b, "float16"))
    estimate = formula(rounded(a, "float16"), rounded(b, "float16"))
    assert rms(z_of(actual, estimate)) == pytest.approx(TYPICAL, abs=0.03)


def test_apply_takes_a_function_and_its_slope():
    x = normal(20_000)
    estimate = rounded(x, "float16").apply(np.exp, np.exp)
    assert rms(z_of(np.exp(round_to(x, "float16")), estimate)) == pytest.approx(TYPICAL, abs=0.03)


def test_an_exact_zero_under_a_root_keeps_a_finite_variance():
    with np.errstate(all="ignore"):
        norm = row_sum(np.array([[0.0, 0.0], [3.0, 1.0]]), "float32") ** 0.5
    assert norm.variance.total[0] == 0 < norm.variance.total[1]


def test_overflow_follows_the_sign():
    x = rounded(np.array([1e5, -1e5, 1.0]), "float16")
    assert x.overflow.tolist() == [UPWARD, DOWNWARD, 0]
    assert (-x).overflow.tolist() == [DOWNWARD, UPWARD, 0]
    assert summed([6e4, 6e4, -6e4], "float16").overflow & UPWARD
    assert not summed([6e4, 6e4, -6e4], "float32").overflow


def _rms_norm_reference(case, golden, rounding):
    x, weight = Estimate(golden["x.bin"][:]), golden["weight.bin"][:]
    scale = (row_sum(x * x, rounding["accumulate"]) / case.h + 1e-6) ** -0.5
    return {"y": rounded(x * rounded(scale, rounding["scale"]) * weight, "float32")}


RMS_NORM = Family(
    name="rms_norm",
    pattern="rms_{rows}_{h}",
    fields=(Field("rows"), Field("h")),
    tensors=lambda case: [
        Tensor("x.bin", "float16", {"token": case.rows, "column": case.h}),
        Tensor("weight.bin", "float16", {"column": case.h}),
    ],
    generate=lambda case: {"x.bin": normal(case.rows, case.h), "weight.bin": 1 + normal(case.h, seed=1) / 4},
    outputs=lambda case: [
        Output(Tensor("y.bin", "float16", {"token": case.rows, "column": case.h}), reference="y")
    ],
    reference=_rms_norm_reference,
    rounding={"accumulate": "float32", "scale": "float32", "output": "float16"},
)


def rms_norm(bench, accumulate="float32", scale="float32", divisor=None, cast=round_to):
    x, weight = (bench.golden[file][:].astype(np.float32) for file in ("x.bin", "weight.bin"))
    mean = add_in_turn((x * x).T, accumulate)[:, None] / np.float32(divisor or bench.case.h)
    y = x * round_to(1 / np.sqrt(mean + np.float32(1e-6)), scale) * weight
    return {"y.bin": cast(y, "float16").astype(np.float16)}


@pytest.mark.parametrize("shape", [(1, 1), (1, 1009), (3, 500), (300, 131)])
@pytest.mark.parametrize("rounding", [{}, {"accumulate": "float16"}, {"scale": "bfloat16"}], ids=str)
def test_rms_norm_passes_as_declared(tmp_path, shape, rounding):
    """One error of the scale moves a whole row, which the tests must not take for many."""
    bench = Bench(make_case(RMS_NORM, {"rows": shape[0], "h": shape[1]}), tmp_path)
    assert bench.check(rms_norm(bench, **rounding), rounding=rounding)["status"] == "PASS"


@pytest.mark.parametrize(
    "fault", [{"accumulate": "float16"}, {"scale": "float16"}, {"divisor": 1023}, {"cast": truncate}]
)
def test_rms_norm_faults_fail(tmp_path, fault):
    bench = Bench(make_case(RMS_NORM, {"rows": 16, "h": 1024}), tmp_path)
    assert bench.check(rms_norm(bench, **fault))["status"] == "FAIL"
