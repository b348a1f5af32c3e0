"""How `assert_kernel(..., gradients=True)` makes its calls, and what its guards see in a backward pass."""

import re
import threading

import numpy as np
import pytest

from kernelgold.testing import assert_kernel
from torch_support import require_torch


@pytest.fixture
def torch():
    require_torch()
    import torch

    torch.manual_seed(0)
    return torch


@pytest.fixture
def x(torch):
    return torch.randn(9, 13, requires_grad=True)


def square(x):
    return x * x


def with_backward(backward):
    """`square`, with a backward pass from the incoming gradient and x."""
    import torch

    class Square(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            context.save_for_backward(x)
            return x * x

        @staticmethod
        def backward(context, grad):
            return backward(grad, *context.saved_tensors)

    return lambda x: Square.apply(x)


def as_if_contiguous(tensor):
    """As a kernel that only gets its address reads it."""
    import ctypes

    import torch

    memory = (ctypes.c_float * tensor.numel()).from_address(tensor.data_ptr())
    return torch.frombuffer(memory, dtype=torch.float32).view(tensor.shape)


def names_in(verdict):
    return [output["file"] for output in verdict.as_dict()["outputs"]]


def fails(*arguments, saying, **keywords):
    with pytest.raises(AssertionError, match=re.escape(saying)):
        assert_kernel(*arguments, gradients=True, **keywords)


@pytest.mark.parametrize("mode", ["enable_grad", "no_grad", "inference_mode"])
def test_a_right_backward_passes_in_any_mode_and_leaves_grad_alone(torch, x, mode):
    x.grad, seen = torch.ones_like(x), []
    kernel = with_backward(lambda grad, x: seen.append(grad.stride()) or 2 * grad * x)
    with getattr(torch, mode)():
        verdict = assert_kernel(kernel, square, x, gradients=True, layouts=["transposed"])
        assert torch.is_grad_enabled() == (mode == "enable_grad")
    assert names_in(verdict) == ["output", "grad_x"] and (x.grad == 1).all()
    assert verdict.as_dict()["guards"]["layouts"] == ["transposed", "broadcast"]
    assert set(seen) == {(13, 1), (1, 9), (0, 0)}


def leaves_a_row(grad, x):
    result = x.new_empty(x.shape)
    result[:-1] = (2 * grad * x)[:-1]
    return result


def is_wrong_at_first(calls):
    return lambda grad, x: calls.append(1) or (2 + (len(calls) == 1)) * grad * x


@pytest.mark.parametrize(
    ("backward", "saying"),
    [
        (lambda grad, x: 2 * x, "grad_x: "),
        (lambda grad, x: None, "grad_x: "),
        (leaves_a_row, "13 elements of grad_x were never written"),
        (is_wrong_at_first([]), "its first call is wrong"),
        (lambda grad, x: grad.mul_(2 * x), "the kernel changed its input grad_output"),
        (lambda grad, x: 2 * as_if_contiguous(grad) * x, "with a broadcast incoming gradient: "),
    ],
)
def test_a_wrong_backward_fails_and_the_message_says_how(x, backward, saying):
    fails(with_backward(backward), square, x, saying=saying)


def test_a_large_broadcast_gradient_can_be_read_as_a_whole_one_without_a_crash(torch):
    kernel = with_backward(lambda grad, x: 2 * as_if_contiguous(grad) * x)
    fails(
        kernel,
        square,
        torch.randn(3000, 13, requires_grad=True),
        saying="it reads past the end of grad_output",
    )


def test_the_incoming_gradient_takes_the_layouts(x):
    kernel = with_backward(lambda grad, x: 2 * (as_if_contiguous(grad) if any(grad.stride()) else grad) * x)
    assert_kernel(kernel, square, x, gradients=True)
    fails(kernel, square, x, layouts="transposed", saying="with transposed inputs: grad_x")


def test_an_exception_says_which_gradient_came_in(x):
    kernel = with_backward(lambda grad, x: 2 * grad * x / (1 // grad.is_contiguous()))
    with pytest.raises(ZeroDivisionError, match="this was with a broadcast incoming gradient"):
        assert_kernel(kernel, square, x, gradients=True)


def test_an_output_needs_a_grad_fn_where_the_references_has_one(x):
    def both(x):
        return x * x, x.sum(1), x.argmax(1)

    def only_first(x):
        return x * x, x.sum(1).detach(), x.argmax(1)

    fails(lambda x: square(x).detach(), square, x, saying="returned output without a grad_fn")
    fails(only_first, both, x, saying="returned output 1 without a grad_fn")
    assert_kernel(both, only_first, x, gradients=True)


def test_tensors_in_containers_and_modules_count_and_an_unused_one_has_zeros(torch, x):
    def call(x, model, scales):
        return model(x) * scales["used"][0]

    model = torch.nn.Sequential(torch.nn.Linear(13, 5))
    scales = {"used": [torch.randn(5, requires_grad=True)], "unused": torch.randn(5, requires_grad=True)}
    verdict = assert_kernel(call, call, x.detach(), model, scales=scales, gradients=True)
    assert set(names_in(verdict)) == {
        "output",
        "grad_model.0.weight",
        "grad_model.0.bias",
        "grad_scales['used'][0]",
        "grad_scales['unused']",
    }
    assert model[0].weight.grad is None


def test_the_incoming_gradient_has_the_kernels_dtype_and_not_the_references(torch, x):
    x = x.detach().bfloat16().requires_grad_()
    assert_kernel(with_backward(lambda grad, x: 2 * grad * x), lambda x: square(x.float()), x, gradients=True)
    fails(
        with_backward(lambda g, x: g.mul_(2 * x)), lambda x: square(x.float()), x, saying="changed its input"
    )


def test_a_state_beside_the_gradients_is_an_output_and_names_stay_apart(torch, x):
    def step(x, total, grad_output, grad_x):
        total += x.sum(0)
        return x * total * grad_output + grad_x

    others = (torch.randn(13) for _ in range(3))
    assert names_in(assert_kernel(step, step, x, *others, gradients=True)) == ["output", "grad_x'", "total"]


def test_a_tensor_that_comes_first_without_requires_grad_still_counts(x):
    assert "grad_a" in names_in(assert_kernel(*[lambda a, b: a * b] * 2, x.detach(), x, gradients=True))


def test_a_sparse_gradient_counts_as_a_dense_one(torch, x):
    def kernel(x, ids):
        return torch.nn.functional.embedding(ids, x, sparse=True)

    assert_kernel(kernel, lambda x, ids: x[ids], x, torch.tensor([1, 2, 2]), gradients=True)


def test_what_has_no_gradient_to_judge_is_refused(torch, x):
    class Locked:
        def __init__(self):
            self.weight, self.lock = torch.ones(13, requires_grad=True), threading.Lock()

    for function, arguments, message in (
        (square, [x.detach()], "needs an argument with requires_grad"),
        (square, [np.ones(3)], "needs an argument with requires_grad"),
        (lambda x: square(x).detach(), [x], "no result of the reference depends on x"),
        (lambda x: x.mul_(2), [x], "the reference changes x"),
        (lambda x, held: x * held.weight, [x, Locked()], "held holds a tensor with requires_grad"),
    ):
        with pytest.raises(ValueError, match=message):
            assert_kernel(function, function, *arguments, gradients=True)
    with pytest.raises(ValueError, match="`gradients` is True or False"):
        assert_kernel(square, square, x, gradients=["x"])
