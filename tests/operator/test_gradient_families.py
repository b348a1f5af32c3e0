"""`family_of(..., gradients=...)`: what it adds, and its kernels in a workspace."""

import re

import pytest

import kernelgold as kg
from guarded import workspace_with
from helpers import make_golden
from kernelgold.operator.family import make_case
from kernelgold.system.errors import Refusal
from torch_support import require_torch

CASE = "scaled/scaled_rows_9_width_13_count_20"


def family_with(gradients=("x",), outputs=(("y", "n"),), arrays="torch", **members):
    inputs = {"x": "n: float16 in [1, 2]", "ids": "n: int32"}
    return kg.family_of(
        lambda x: x, inputs, dict(outputs), name="f", arrays=arrays, gradients=gradients, **members
    )


def test_each_float_output_gets_an_incoming_gradient_which_a_generator_may_leave_out(tmp_path):
    outputs = {"y": "n", "lse": "1: float32", "best": "1: int32"}
    family = family_with(outputs=outputs, generate=lambda case: {"ids.bin": [0] * 50})
    case = make_case(family, {"n": 50, "dtype": "bfloat16"})
    golden = make_golden(case, tmp_path)
    assert [(file, golden[file].dtype.name) for file in golden][2:] == [
        ("grad_y.bin", "bfloat16"),
        ("grad_lse.bin", "float32"),
    ]
    assert list(family.outputs(case))[-1].tensor == kg.Tensor("grad_x.bin", "float16", {"column": 50})
    assert golden["grad_y.bin"][:].min() < 0


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"arrays": "numpy"}, "write the reference in torch"),
        ({"gradients": True}, "is a list of inputs, such as ['x']"),
        ({"gradients": ["xx"]}, "unknown input 'xx'; did you mean 'x'"),
        ({"gradients": ["ids"]}, "ids is int32, so it has no gradient"),
        ({"outputs": {"x": "n"}}, "x is changed in place"),
        ({"outputs": {"y": "n: int8"}}, "needs an output of floats"),
        ({"outputs": {"y": "n", "grad_x": "n"}}, "adds the tensor grad_x"),
        ({"outputs": {"y": ("n", kg.Chosen("i.bin"))}}, "cannot follow the rule Chosen"),
    ],
)
def test_gradients_that_cannot_be_had_are_refused(keywords, message):
    with pytest.raises(Refusal, match=re.escape(message)):
        family_with(**keywords)


@pytest.mark.slow
def test_autograd_differentiates_a_forward_kernel_and_another_gives_the_gradients_itself(tmp_path):
    require_torch()
    expected = {
        ("by_autograd", "right"): "PASS",
        ("writes_y", "right"): "PASS",
        ("by_hand", "right"): "PASS",
        ("by_autograd", "misses_a_row"): "FAIL grad_weight.bin: ",
        ("by_autograd", "has_no_graph"): "FAIL the function returned y and total without a grad_fn",
        ("by_hand", "ignores_strides"): "FAIL with transposed inputs: grad_x.bin: ",
        ("lacks_the_incoming_gradient", "right"): "CRASH the function must ask for grad_y or grad_total",
    }
    kernels = {
        f"{name}-{fault}": {"function": f"functions/scaled.py:{name}", "tuning": {"fault": fault}}
        | ({"layouts": ["transposed"]} if name in ("by_autograd", "by_hand") else {})
        for name, fault in expected
    }
    config = {"operators": ["functions/scaled.py"], "cases": {"scaled": [CASE.split("/")[1]]}}
    workspace = workspace_with(tmp_path, {}, **config)
    workspace.config["kernels"] = {"scaled": kernels}
    workspace.save()
    workspace.snakemake(status=1)
    for name, start in zip(kernels, expected.values(), strict=True):
        assert "{status} {reason}".format_map(workspace.verdict(CASE, name)).startswith(start), name
