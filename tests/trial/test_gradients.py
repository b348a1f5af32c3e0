"""Gradients of the usual operators pass as torch computes them, and fail with a fault."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, wraps

import pytest

from kernelgold.checking.criteria import Criteria
from kernelgold.testing import assert_kernel
from kernelgold.trial.gradient_calls import GradientCalls, wanted_of
from kernelgold.trial.guarded_call import GuardedCall
from kernelgold.trial.trial import run_trial
from torch_support import require_torch

try:
    import torch
    import torch.nn.functional as F
except ImportError:
    torch = F = None

pytestmark = pytest.mark.slow
DTYPES = ("float32", "float16", "bfloat16")
ROWS, WIDTH = 24, 40


@dataclass(frozen=True)
class Indices:
    below: int
    shape: tuple[int, ...]


@dataclass(frozen=True)
class Operator:
    """An input is a shape of floats, or `Indices`. `formula` is by hand what torch's `function` fuses."""

    function: Callable
    inputs: tuple
    formula: Callable | None = None

    def arguments(self, dtype):
        random = torch.Generator().manual_seed(0)
        return [
            torch.randint(own.below, own.shape, generator=random)
            if isinstance(own, Indices)
            else torch.randn(own, generator=random).to(getattr(torch, dtype)).requires_grad_()
            for own in self.inputs
        ]


def in_float32(formula):
    def reference(*arguments):
        return formula(*(x.float() if x.is_floating_point() else x for x in arguments)).to(arguments[0].dtype)

    return reference


def normalised(x, axes):
    centred = x - x.mean(axes, keepdim=True)
    return centred * torch.rsqrt(centred.square().mean(axes, keepdim=True) + 1e-5)


def log_softmax(x):
    shifted = x - x.amax(-1, keepdim=True).detach()
    return shifted - shifted.exp().sum(-1, keepdim=True).log()


def attention(q, k, v, is_causal=False):
    scores = q.float() @ k.float().mT / math.sqrt(q.shape[-1])
    if is_causal:
        scores = scores.masked_fill(torch.ones(scores.shape[-2:], dtype=torch.bool).triu(1), -math.inf)
    return scores.softmax(-1).to(v.dtype) @ v


def rope(x, angle):
    first, second = x.chunk(2, -1)
    cos, sin = angle.cos(), angle.sin()
    return torch.cat([first * cos - second * sin, second * cos + first * sin], -1)


MATRIX, VECTOR, IMAGE, CHANNELS, HEADS = (ROWS, WIDTH), (WIDTH,), (3, 4, 8, 8), (4,), (1, 2, ROWS, 16)
OPERATORS = {
    "linear": Operator(
        lambda x, w, b: F.linear(x, w, b),
        (MATRIX, (16, WIDTH), (16,)),
        in_float32(lambda x, w, b: x @ w.T + b),
    ),
    "matmul": Operator(lambda a, b: a @ b, ((2, ROWS, WIDTH), (2, WIDTH, 16))),
    "conv1d": Operator(lambda x, w: F.conv1d(x, w, padding=3, groups=4), ((2, 4, WIDTH), (4, 1, 4))),
    "conv2d": Operator(lambda x, w, b: F.conv2d(x, w, b, padding=1), (IMAGE, (6, 4, 3, 3), (6,))),
    "softmax": Operator(lambda x: x.softmax(-1), (MATRIX,)),
    "log_softmax": Operator(lambda x: x.log_softmax(-1), (MATRIX,), in_float32(log_softmax)),
    "logsumexp": Operator(lambda x: x.logsumexp(-1), ((512, 4),)),
    "layer_norm": Operator(
        lambda x, w, b: F.layer_norm(x, VECTOR, w, b),
        (MATRIX, VECTOR, VECTOR),
        in_float32(lambda x, w, b: normalised(x, -1) * w + b),
    ),
    "rms_norm": Operator(
        lambda x, w: F.rms_norm(x, VECTOR, w, 1e-5),
        (MATRIX, VECTOR),
        in_float32(lambda x, w: x * torch.rsqrt(x.square().mean(-1, keepdim=True) + 1e-5) * w),
    ),
    "group_norm": Operator(lambda x, w, b: F.group_norm(x, 2, w, b), (IMAGE, CHANNELS, CHANNELS)),
    "batch_norm": Operator(
        lambda x, w, b: F.batch_norm(x, None, None, w, b, training=True),
        (IMAGE, CHANNELS, CHANNELS),
        in_float32(lambda x, w, b: normalised(x, (0, 2, 3)) * w[:, None, None] + b[:, None, None]),
    ),
    "gelu": Operator(
        lambda x: F.gelu(x), (MATRIX,), in_float32(lambda x: x / 2 * (1 + torch.erf(x / math.sqrt(2))))
    ),
    "gelu_tanh": Operator(lambda x: F.gelu(x, approximate="tanh"), (MATRIX,)),
    "silu": Operator(lambda x: F.silu(x), (MATRIX,), in_float32(lambda x: x * x.sigmoid())),
    "mish": Operator(lambda x: F.mish(x), (MATRIX,), in_float32(lambda x: x * x.exp().log1p().tanh())),
    "swiglu": Operator(lambda gate, up: F.silu(gate) * up, (MATRIX, MATRIX)),
    "sigmoid": Operator(lambda x: x.sigmoid(), (MATRIX,)),
    "tanh": Operator(lambda x: x.tanh(), (MATRIX,)),
    "relu_mlp": Operator(lambda x, up, down: (x @ up).relu() @ down, (MATRIX, (WIDTH, 32), (32, 16))),
    "cross_entropy": Operator(
        lambda x, target: F.cross_entropy(x, target),
        (MATRIX, Indices(WIDTH, (ROWS,))),
        lambda x, target: -x.log_softmax(-1).gather(1, target[:, None]).mean(),
    ),
    "mse_loss": Operator(lambda x, target: F.mse_loss(x, target), (MATRIX, MATRIX)),
    "embedding": Operator(lambda table, ids: F.embedding(ids, table), (MATRIX, Indices(ROWS, (64,)))),
    "gather": Operator(lambda x, ids: x.gather(1, ids), (MATRIX, Indices(WIDTH, MATRIX))),
    "index_add": Operator(
        lambda x, rows, ids: x.index_add(0, ids, rows), (MATRIX, (64, WIDTH), Indices(ROWS, (64,)))
    ),
    "max_pool": Operator(lambda x: F.max_pool2d(x, 3, 2, 1), (IMAGE,)),
    "avg_pool": Operator(lambda x: F.avg_pool2d(x, 3, 2, 1), (IMAGE,)),
    "cumsum": Operator(lambda x: x.cumsum(-1), (MATRIX,)),
    "rope": Operator(rope, (HEADS, (ROWS, 8))),
    "attention": Operator(lambda q, k, v: F.scaled_dot_product_attention(q, k, v), (HEADS,) * 3, attention),
    "causal_attention": Operator(
        lambda q, k, v: F.scaled_dot_product_attention(q, k, v, is_causal=True),
        (HEADS,) * 3,
        lambda q, k, v: attention(q, k, v, is_causal=True),
    ),
}


# In 16 bits, torch's own code for these rounds a sum or a mean that the formula does not.
# So it runs in float32.
COARSER_ON_A_CPU = {"log_softmax by hand", "layer_norm by hand", "batch_norm by hand"}


def with_hook(x, change):
    (x := x.view_as(x)).register_hook(change)
    return x


def without_a_row(grad):
    """One of the median size, among those that are not zero."""
    rows = grad.clone(memory_format=torch.contiguous_format).view(-1, grad.shape[-1] if grad.ndim > 1 else 1)
    sizes = rows.float().norm(dim=1)
    rows[sizes == sizes[sizes > 0].median()] = 0
    return rows.view(grad.shape)


def without_a_term(grad):
    """Each gradient is a sum over the outputs. This drops a single one of them, of the median size."""
    flat = grad.flatten().clone()
    flat[flat.abs().argsort()[len(flat) // 2]] = 0
    return flat.view(grad.shape)


FAULTS = {
    "a dropped term": lambda f: lambda *xs: with_hook(f(*xs), without_a_term),
    "a missed row": lambda f: lambda x, *xs: f(with_hook(x, without_a_row), *xs),
    "a scale of 1%": lambda f: lambda x, *xs: f(with_hook(x, lambda grad: grad * 1.01), *xs),
}


@pytest.fixture(autouse=True)
def _torch():
    require_torch()


def calls_of(kernel, reference, arguments):
    forward = GuardedCall(kernel, reference, dict(enumerate(arguments)), guards=())
    forward.run("", "", None)
    return GradientCalls(forward, wanted_of(forward))


def verdict_of(call, golden):
    return run_trial(golden, partial(call.run, "", ""), Criteria(), diagnoses=False)


def references_of(name):
    return [name, f"{name} by hand"] if OPERATORS[name].formula else [name]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", [own for name in OPERATORS for own in references_of(name)])
def test_torchs_gradients_pass_and_each_fault_fails(name, dtype):
    """With the parts of `assert_kernel`, so that all kernels share the golden, which is the cost."""
    operator = OPERATORS[name.split()[0]]
    reference, arguments = operator.formula if " " in name else operator.function, operator.arguments(dtype)
    kernel = operator.function
    if name in COARSER_ON_A_CPU:
        kernel = wraps(kernel)(in_float32(kernel))
    calls = calls_of(kernel, reference, arguments)
    right, broadcast = calls.at_random(), calls.broadcast()
    golden = right.golden().fitted_to(right.run("", "", None).outputs)
    assert (verdict := verdict_of(right, golden)).passed, verdict
    assert (verdict := verdict_of(broadcast, broadcast.golden())).status != "FAIL", verdict
    for fault, spoiled in FAULTS.items():
        verdict = verdict_of(
            calls_of(wraps(kernel)(spoiled(kernel)), reference, arguments).at_random(),
            golden,
        )
        assert verdict.status == "FAIL" and verdict.record["reason"].startswith("grad_"), (fault, verdict)


def rms_norm_of_a_constant_size(x, w):
    return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + 1e-5).detach() * w


def layer_norm_of_a_constant_mean(x, w, b):
    centred = x - x.mean(-1, keepdim=True).detach()
    return centred * torch.rsqrt(centred.square().mean(-1, keepdim=True) + 1e-5) * w + b


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("name", "kernel"),
    [
        ("softmax", lambda x: x.exp() / x.exp().sum(-1, keepdim=True).detach()),
        ("silu", lambda x: x * x.sigmoid().detach()),
        ("rms_norm", rms_norm_of_a_constant_size),
        ("layer_norm", layer_norm_of_a_constant_mean),
    ],
)
def test_a_derivative_that_lacks_a_term_of_its_formula_fails(name, kernel, dtype):
    operator = OPERATORS[name]
    call = calls_of(in_float32(kernel), operator.function, operator.arguments(dtype)).at_random()
    assert verdict_of(call, call.golden()).record["reason"].startswith("grad_x: ")


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_gradient_that_a_constant_makes_zero_leaves_a_right_kernel_its_pass(dtype):
    softmax = OPERATORS["softmax"]
    assert_kernel(softmax.function, softmax.function, *softmax.arguments(dtype), gradients=True)
