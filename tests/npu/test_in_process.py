"""`assert_kernel` and the guards on npu tensors, in this process."""

from contextlib import nullcontext

import numpy as np
import pytest
import torch
import torch_npu  # noqa: F401
from stand_in.launching import launched

from helpers import ROOT
from kernelgold.baselines import method
from kernelgold.testing import assert_kernel, assert_right, judge

DTYPES = "float32 float16 bfloat16 float64 int8 uint8 int16 int32 int64 bool float8_e4m3fn float8_e5m2"


def drawn(dtype, shape=(9, 13)):
    return (
        (20 * torch.rand(shape, generator=torch.Generator().manual_seed(0)) + 1)
        .to(getattr(torch, dtype))
        .npu()
    )


def copy(x, y):
    y.copy_(x)


def as_bytes(function):
    kernel = launched(function)
    return lambda x, y: kernel(x.view(torch.uint8), y.view(torch.uint8), x.element_size())


def beyond(x, width):
    return np.lib.stride_tricks.as_strided(x, (x.size + width,), (1,))[x.size :]


def right(x, y, width):
    y[:] = x


def writes_past(x, y, width):
    y[:], beyond(y, width)[:] = x, 1


def reads_past(x, y, width):
    y[:], y[-1, -width:] = x, beyond(x, width)


def leaves_a_row(x, y, width):
    y[1:] = x[1:]


def changes_its_input(x, y, width):
    y[:], x[0] = x, 0


@pytest.mark.parametrize("dtype", DTYPES.split())
def test_every_guard_works_on_each_dtype(dtype):
    x, y = drawn(dtype), drawn(dtype)
    assert_kernel(as_bytes(right), copy, x, y)
    for fault, says in (
        (writes_past, "it writes past the end of y"),
        (reads_past, "it reads past the end of x"),
        (leaves_a_row, "never written"),
        (changes_its_input, "the kernel changed its input x"),
    ):
        with pytest.raises(AssertionError, match=says):
            assert_kernel(as_bytes(fault), copy, x, y)


def test_a_guarded_tensor_begins_where_its_storage_does():
    def kernel(x):
        assert x.device.type == "npu" and x.untyped_storage().data_ptr() == x.data_ptr()
        assert x.view(torch.int32).storage_offset() == 0
        return x + x

    assert_kernel(kernel, lambda x: x + x, drawn("int8", (4, 16)))


def test_layouts_weights_on_the_card_and_the_default_arithmetic():
    x, weight = drawn("bfloat16"), drawn("bfloat16", (13, 7))
    verdict = assert_kernel(lambda x: x @ weight, lambda x: x @ weight, x, layouts="all")
    assert verdict.as_dict()["arithmetic"]["ties"] == "away"
    assert_right(x.softmax(-1), lambda x: x.softmax(-1), x)
    assert judge(x.softmax(0), lambda x: x.softmax(-1), x).status == "FAIL"


def test_a_module_on_the_card_is_a_reference():
    norm, x = torch.nn.RMSNorm(13, eps=1e-6).requires_grad_(False).npu(), drawn("float32")
    norm.weight.copy_(drawn("float32", (13,)))

    def reference(x):
        normed = x * (x * x).sum(-1, keepdim=True).rsqrt() * norm.weight
        return (
            normed
            + torch.ones(13, device="npu")
            + torch.ones(13).npu()
            + torch.ones(13).to(norm.weight.device)
        )

    assert_kernel(reference, reference, x)
    assert judge(reference(x) * 1.01, reference, x).status == "FAIL"
    assert_right(x * ((x * x).sum(-1, keepdim=True) / 13 + 1e-6).rsqrt() * norm.weight, norm, x)


def test_gradients_on_the_card():
    class Square(torch.autograd.Function):
        @staticmethod
        def forward(context, x, slope):
            context.kept = x, slope
            return x * x

        @staticmethod
        def backward(context, gradient):
            x, slope = context.kept
            return gradient * x * slope, None

    x = drawn("float32").requires_grad_()
    assert_kernel(lambda x: Square.apply(x, 2), lambda x: x * x, x, gradients=True)
    with pytest.raises(AssertionError, match="grad"):
        assert_kernel(lambda x: Square.apply(x, 2.01), lambda x: x * x, x, gradients=True)


def test_the_stand_in_refuses_what_a_card_refuses(capfd):
    for call, says in (
        (lambda: drawn("int16") % 16, "it takes no int16"),
        (lambda: drawn("float8_e4m3fn").float(), "float8"),
        (lambda: drawn("float32").sin(), "it lacks the operator sin"),
    ):
        with pytest.raises(RuntimeError) as raised:
            call().cpu()
        assert says in f"{raised.value}{capfd.readouterr().err}".lower()


def test_a_baselines_mask_is_made_once(monkeypatch):
    monkeypatch.setenv("KERNELGOLD_DEVICE", "npu")
    assert method.causal_mask(8, 8, 0) is method.causal_mask(8, 8, 0)
    assert method.causal_mask(8, 8, 0).device.type == "npu"


@pytest.mark.parametrize(
    ("device", "fault"),
    [
        ("npu", "right"),
        ("npu", "leaves_rows"),
        ("cpu", "right"),
        ("cpu", "writes_past"),
        ("cpu", "reads_past"),
    ],
)
def test_a_triton_ascend_kernel_under_its_interpreter(device, fault, monkeypatch):
    """It computes on copies of npu tensors, so only on the CPU can the guards see a stray access."""
    monkeypatch.syspath_prepend(ROOT / "tests/projects/functions")
    import foreign
    import triton.backends

    assert "ascend" in triton.backends.backends
    x = drawn("float32").to(device)
    with (
        nullcontext()
        if fault == "right"
        else pytest.raises(AssertionError, match=r"never written|past the end")
    ):
        assert_kernel(lambda x: foreign.allocating(x, fault), lambda x: 2 * x + x[:, -1:], x)
