"""Operations with no rule, and values that leave their arrays."""

import math
from functools import partial

import ml_dtypes
import numpy as np
import pytest

from kernelgold.testing import assert_right, judge

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("undiagnosed")]


def tells_apart(reference, *arguments, right=None, by=1.001):
    """Returns what was measured. The right outputs are the reference's own, and a more exact one."""
    y = reference(*arguments)
    wide = reference(*(x.astype("f8") if isinstance(x, np.ndarray) else x.double() for x in arguments))
    for output in (wide.astype(y.dtype) if isinstance(y, np.ndarray) else wide.to(y.dtype), y, right):
        verdict = assert_right(y if output is None else output, reference, *arguments)
    assert judge(y * by, reference, *arguments).status == "FAIL"
    wrong = y * 1
    wrong[np.unravel_index(int(abs(y).argmax()), y.shape)] *= 1 + 10 * (by - 1)
    assert judge(wrong, reference, *arguments).status == "FAIL"
    return verdict.as_dict()["measured"]


def test_what_torch_takes_apart_or_only_moves_is_not_measured(torch):
    f, x = torch.nn.functional, torch.randn(8, 6, 12, 12)
    for reference in (
        f.mish,
        torch.atan,
        lambda x: f.batch_norm(x, None, None, training=True),
        lambda x: f.avg_pool2d(x, 3),
        lambda x: f.pixel_shuffle(x[:, :4] * 0.3, 2).median(-1).values,
        lambda x: torch.add(x, x.exp(), out=x.new_empty(0)),
        lambda x: torch.linalg.cross(x[..., :3], x[..., 3:6]),
    ):
        assert tells_apart(reference, x) == []


def test_an_int8_product_is_exact(torch):
    a, b = torch.randint(-128, 128, (2, 64, 64), dtype=torch.int8)
    y = (a.long() @ b.long()).int()
    assert [judge(own, torch._int_mm, a, b).status for own in (y, y + (y == y.max()))] == ["PASS", "FAIL"]


def test_an_operation_with_no_rule_is_measured_and_named(torch):
    a, b = torch.randn(48, 48) + 12 * torch.eye(48), torch.randn(48, 16)
    by_qr = torch.linalg.lstsq(a, b, driver="gels").solution
    assert tells_apart(torch.linalg.solve, a, b, right=by_qr) == ["torch's _linalg_solve_ex"]
    assert tells_apart(np.linalg.inv, a.numpy(), right=a.inverse().contiguous().numpy()) == ["np.inv"]
    assert tells_apart(lambda x: (1 + x / 9).cumprod(0), b) == ["torch's cumprod"]
    assert "measured, and not derived from a rule: the error of np.inv" in str(
        assert_right(np.linalg.inv(a.numpy()), np.linalg.inv, a.numpy())
    )


def test_complex_numbers(torch):
    def rope(x, angles):
        turns = torch.polar(torch.ones_like(angles), angles)
        return torch.view_as_real(torch.view_as_complex(x) * turns.conj())

    x, angles = torch.randn(32, 16, 2), torch.randn(32, 16)
    (a, b), cos, sin = x.unbind(-1), angles.cos(), angles.sin()
    tells_apart(rope, x, angles, right=torch.stack([a * cos + b * sin, b * cos - a * sin], -1))
    tells_apart(torch.fft.rfft, angles, right=torch.from_numpy(np.fft.rfft(angles.numpy())).cfloat())


@pytest.mark.parametrize("condition", [3e6, 1e8, 1e12])
def test_an_ill_conditioned_solve_is_inconclusive(torch, condition):
    u, v = torch.linalg.qr(torch.randn(2, 32, 32, dtype=torch.float64)).Q
    a, b = (u * torch.logspace(0, -math.log10(condition), 32) @ v).float(), torch.randn(32, 8)
    for y in (torch.linalg.solve(a, b), torch.linalg.solve(a.double(), b.double()).float()):
        verdict = judge(y, torch.linalg.solve, a, b)
        assert verdict.status == "INCONCLUSIVE" and "better conditioned" in str(verdict)


def test_only_what_is_random_is_refused(torch):
    f, x = torch.nn.functional, torch.randn(8, 8)
    for reference in (
        f.dropout,
        lambda x: x + x.clone().normal_(),
        lambda x: torch.manual_seed(0) and f.dropout(x),
    ):
        with pytest.raises(ValueError, match="which is random"):
            judge(x + 1, reference, x)
    tells_apart(lambda x: f.rrelu(f.dropout(x, training=False)), x)

    def with_given_weights(x, weight):
        layer = torch.nn.Linear(8, 8, bias=False, dtype=x.dtype)
        layer.weight.data.copy_(weight)
        return layer(x).detach()

    tells_apart(with_given_weights, x, torch.randn(8, 8))


def test_a_single_number_keeps_its_error_in_python(torch):
    def normed(x):
        return (x - float(x.mean())) / math.sqrt(x.var().item())

    x = torch.randn(8, 256) + 3
    in_turn = x.flatten().numpy().cumsum()[-1] / x.numel()
    assert tells_apart(normed, x, right=(x - in_turn) / x.std()) == []
    assert tells_apart(normed, x.numpy()) == []
    tells_apart(lambda x: torch.tensor([row.exp().sum() for row in x]), x)


def test_values_pass_between_numpy_and_torch_with_their_errors(torch):
    def from_torch(a, b):
        return torch.from_numpy(np.tanh(a.exp().numpy() @ b.numpy() / 30)).softmax(-1)

    def from_numpy(a, b):
        return torch.tensor(np.tanh(np.exp(a) @ b / 30)).softmax(-1).numpy()

    a, b = torch.randn(2, 96, 96)
    assert tells_apart(from_torch, a, b) == tells_apart(from_numpy, a.numpy(), b.numpy()) == []


def row_by_row(x):
    y = np.zeros(x.shape, np.float32)
    for at, row in enumerate(x):
        y[at] = np.exp(row) / np.exp(row).sum()
    return y.cumsum(1)


def added_in_place(x):
    np.add.at(y := np.zeros((4, x.shape[1]), np.float32), np.arange(len(x)) % 4, x)
    return y


@pytest.mark.parametrize(
    "reference",
    [
        row_by_row,
        added_in_place,
        lambda x: np.asarray(x) @ np.array(x).T,
        np.vectorize(math.erf, otypes="f"),
        lambda x: (x.astype("f4").view(np.int32) & -256).view(np.float32) * 3,
        lambda x: np.float32([math.fsum(row) for row in (x * x).tolist()]),
    ],
)
def test_what_is_computed_on_plain_arrays_is_measured(reference):
    x = np.random.default_rng(0).standard_normal((8, 64), np.float32)
    assert tells_apart(reference, x) == ["what the reference computes on plain arrays"]


def test_such_code_may_end_in_16_bits():
    def reference(x):
        return np.exp(np.asarray(x, np.float32)).cumsum(1).astype(np.float16)

    x = np.random.default_rng(0).standard_normal((256, 256)).astype(np.float16)
    tells_apart(reference, x, right=np.exp(x.astype("f8")).cumsum(1).astype("f2"), by=1.005)


@pytest.mark.parametrize(
    "reference",
    [
        np.arctan,
        np.cbrt,
        lambda x: x * x.sum(where=x > 0),
        lambda x: np.linalg.norm(x, 1, 0),
        lambda x: x.prod(0),
    ],
)
def test_numpy_s_other_functions(reference):
    tells_apart(reference, np.random.default_rng(0).standard_normal((16, 64), np.float32))


def test_roundings_within_torch_s_16_bit_code_are_allowed_and_named(torch):
    a, b = torch.randn(2, 4096, 3).bfloat16()
    assert tells_apart(torch.linalg.cross, a, b, by=1.01) == ["torch's linalg_cross in bfloat16"]


def test_so_are_those_in_the_smallest_results_of_a_special_function(torch):
    x = torch.tensor([-8.3, -7.4, -6.2, -5.3, -4.7, -3.3, -2.2, -1.4, 7.11, 7.63, 7.93]).half()
    for order in (4, 5):
        y = torch.polygamma(order, x)
        statuses = [judge(own, partial(torch.polygamma, order), x).status for own in (y, y * 1.02)]
        assert statuses == ["PASS", "FAIL"]


def test_a_module_with_a_fused_operator(torch):
    attention, lstm = torch.nn.MultiheadAttention(32, 4, batch_first=True), torch.nn.LSTM(32, 16)
    x = torch.randn(2, 12, 32)
    for reference in (lambda x: attention(x, x, x, need_weights=False)[0], lambda x: lstm(x)[0]):
        y = reference(x).detach()
        assert [judge(own, reference, x).status for own in (y, y * 1.001)] == ["PASS", "FAIL"]


def test_a_choice_on_plain_arrays_passes_only_as_the_reference_makes_it(torch):
    def statuses(outputs, reference, *arguments):
        return [judge(output, reference, *arguments).status for output in outputs]

    def first(scores):
        return np.argsort(-np.asarray(scores), kind="stable")[:, :2]

    scores = np.float32([[0.3, 0.1, 0.3, 0.7, 0.1]] * 4)
    found = statuses([np.array([[3, last]] * 4) for last in (0, 1, 4)], first, scores)
    assert found == ["PASS", "INCONCLUSIVE", "FAIL"]

    def gate(x, grad):
        return np.where(np.asarray(x) < 6, grad, 0)

    x, grad = np.float32([[0.3, 6, 6, 7]] * 4), np.full((4, 4), 0.7, np.float32)
    found = statuses([gate(x, grad), grad * (x <= 6), gate(x, grad) - (x == 6)], gate, x, grad)
    assert found == ["PASS", "INCONCLUSIVE", "FAIL"]

    def branch(x):
        return x * 2 if x.softmax(-1).max().item() > 0.25 else -x

    x = torch.tensor([1, 1, 1, 0.999]).half()
    assert "PASS" not in statuses([x * 0, x / 2], branch, x)


def test_a_cast_to_a_power_of_two_is_the_library_s():
    def scales(x):
        return (x * np.float32(1.1)).astype(ml_dtypes.float8_e8m0fnu).astype(np.float32)

    x = np.float32([3.1, 1, 6.4])
    assert [judge(np.float32(y), scales, x).status for y in ([4, 1, 8], [2, 1, 4])] == ["PASS", "FAIL"]


def test_the_gradient_of_a_module_s_parameter(torch):
    def reference(layer, x, grad):
        return torch.autograd.grad(layer(x), layer.weight, grad)[0]

    layer, x, grad = torch.nn.Linear(16, 8), torch.randn(32, 16), torch.randn(32, 8)
    assert [judge(grad.T @ x * by, reference, layer, x, grad).status for by in (1, 1.001)] == ["PASS", "FAIL"]
