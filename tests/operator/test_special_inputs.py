"""The profile `special`, sizes of 0, and outputs that come from the reference."""

import numpy as np
import pytest

import kernelgold as kg
from helpers import Bench, make_golden
from kernelgold.operator.family import make_case


def softmax(x):
    p = np.exp(x - x.max(1, keepdims=True))
    return p / p.sum(1, keepdims=True)


def unit(x):
    return x / np.sqrt((x * x).sum(1, keepdims=True))


def inputs_for(function, folder, dtype="float32", **members):
    family = kg.family_of(function, {"x": "rows width"}, {"y": "rows width"}, **members)
    case = make_case(family, {"rows": 20, "width": 40, "dtype": dtype, "inputs": "special"})
    return make_golden(case, folder)["x.bin"][:]


def test_it_has_each_kind_of_row_that_the_reference_takes(tmp_path):
    x = inputs_for(softmax, tmp_path)
    masked, size = np.isneginf(x), np.abs(x)
    assert masked[:, :32].all(1).any() and masked[:, -20:].all(1).any() and not masked.all(1).any()
    assert (x == 0).all(1).any() and np.signbit(x[x == 0]).any()
    assert ((size > 0) & (size < np.finfo(np.float32).tiny)).any() and size[~masked].max() > 1e4
    assert len(np.unique(x, axis=0)) < len(x) and np.isfinite(softmax(x)).all()
    assert "special" not in kg.PROFILES


def test_values_on_which_the_reference_breaks_down_are_left_out(tmp_path):
    """In float16 a large row's squares overflow, and its result is a finite 0."""
    x = inputs_for(unit, tmp_path, "float16")
    assert np.isfinite(x).all() and x.any(1).all() and np.abs(x).max() < 100
    assert (x == 0).any() and np.allclose(unit(x), unit(x.astype(float)), atol=2e-3)


def test_a_generator_that_does_not_follow_it_is_refused(tmp_path):
    with pytest.raises(kg.Refusal, match="`inputs: special` has no effect"):
        inputs_for(softmax, tmp_path, generate=lambda case: {"x.bin": np.ones((20, 40))})


def test_an_empty_sum_is_judged(tmp_path):
    family = kg.family_of(lambda x: x.sum(1), {"x": "rows width"}, {"y": "rows"}, name="total")
    bench = Bench(make_case(family, {"rows": 3, "width": 0}), tmp_path)
    assert [bench.check({"y.bin": np.float32([y] * 3)})["status"] for y in (0, 1)] == ["PASS", "FAIL"]


def in_place(x, residual):
    residual += x
    return 2 * residual


@pytest.mark.parametrize(
    ("function", "outputs"),
    [
        (lambda x, residual: x[:, 1:] + 1, {"out": ("float16", (3, 4))}),
        (lambda x, residual: x.astype(np.float64).sum(), {"out": ("float16", (1,))}),
        (lambda x, residual: (x.argmax(1), x > 0), {"out_1": ("int64", (3,)), "out_2": ("bool", (3, 5))}),
        (lambda x, residual: {"total": x.sum(0, np.float32)}, {"total": ("float32", (5,))}),
        (in_place, {"out": ("float16", (3, 5)), "residual": ("float16", (3, 5))}),
    ],
)
def test_outputs_that_are_not_declared_are_the_reference_s(function, outputs):
    family = kg.family_of(function, {"x": "rows width", "residual": "rows width"}, name="own")
    tensors = [
        own.tensor for own in family.outputs(make_case(family, {"rows": 3, "width": 5, "dtype": "half"}))
    ]
    assert {own.argument: (own.dtype, own.shape) for own in tensors} == outputs
