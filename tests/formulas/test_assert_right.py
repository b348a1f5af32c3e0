"""`assert_right` on torch's own operators, and on NumPy's."""

import os
import re
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest

import kernelgold as kg
from kernelgold.numerics.emulation import keep_bits, truncate
from kernelgold.testing import assert_right
from torch_support import require_torch

DTYPES = ["float32", "float16", "bfloat16"]


@pytest.fixture(autouse=True)
def torch():
    require_torch()
    import torch

    torch.manual_seed(0)
    return torch


def fails(actual, reference, *arguments, saying="FAIL", **keywords):
    with pytest.raises(AssertionError, match=saying):
        assert_right(actual, reference, *arguments, **keywords)


def operators(torch):
    """Each with the shapes of its inputs."""
    f, rows = torch.nn.functional, (48, 640)
    return {
        "softmax": (lambda x: torch.softmax(x, -1), rows),
        "softmax down": (lambda x: torch.softmax(x, 0), rows),
        "log_softmax": (lambda x: torch.log_softmax(x.float(), -1).to(x.dtype), rows),
        "layer_norm": (lambda x, w, b: f.layer_norm(x, (640,), w, b), rows, (640,), (640,)),
        "rms_norm": (lambda x, w: f.rms_norm(x, (640,), w, 1e-6), rows, (640,)),
        "group_norm": (lambda x, w: f.group_norm(x, 4, w), (3, 16, 24, 32), (16,)),
        "gelu": (f.gelu, rows),
        "gelu by tanh": (lambda x: f.gelu(x, approximate="tanh"), rows),
        "silu": (f.silu, rows),
        "swiglu": (lambda x: f.silu(x[:, :320]) * x[:, 320:], rows),
        "softplus": (f.softplus, rows),
        "cumsum": (lambda x: x.cumsum(-1), rows),
        "cumsum down": (lambda x: x.cumsum(0), (640, 48)),
        "linear": (f.linear, rows, (96, 640), (96,)),
        "einsum": (lambda a, b: torch.einsum("bik,bjk->bij", a, b), (3, 40, 64), (3, 50, 64)),
        "convolution": (lambda x, w: f.conv1d(x, w, padding=1), (2, 16, 200), (24, 16, 3)),
        "mean": (lambda x: x.mean(0), (64, 2048)),
        "std": (lambda x: x.std(-1), (2048, 64)),
        "norm": (lambda x: x.norm(dim=-1), (2048, 64)),
        "over the largest": (lambda x: x.float() / x.float().square().sum().sqrt(), rows),
        "relu of a product": (lambda a, b: torch.where(a @ b > 0, a @ b, 0), rows, (640, 64)),
        "attention": (
            lambda *qkv: f.scaled_dot_product_attention(*qkv, is_causal=True),
            *[(2, 3, 80, 32)] * 3,
        ),
    }


NAMES = """softmax,softmax down,log_softmax,layer_norm,rms_norm,group_norm,gelu,gelu by tanh,silu,swiglu
softplus,cumsum,cumsum down,linear,einsum,convolution,mean,std,norm,over the largest
relu of a product,attention"""


@pytest.mark.slow
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", re.split("[,\n]", NAMES))
def test_torchs_operators_pass_as_their_own_references_and_half_a_percent_fails(torch, name, dtype):
    operator, *shapes = operators(torch)[name]
    for profile in ("positive", "normal"):
        inputs = [torch.randn(shape) for shape in shapes]
        inputs = [(x.abs() if profile == "positive" else x).to(getattr(torch, dtype)) for x in inputs]
        assert_right(actual := operator(*inputs), operator, *inputs)
    fails((operator(*(x.float() for x in inputs)) * 1.005).to(actual.dtype), operator, *inputs)


def test_the_dtypes_say_where_a_right_kernel_rounds(torch):
    x, weight = torch.randn(64, 512).bfloat16(), torch.randn(512).bfloat16()

    def normed(x):
        return x.float() * (x.float().square().mean(-1, keepdim=True) + 1e-6).rsqrt()

    def once(x, weight):
        return (normed(x) * weight).to(x.dtype)

    def twice(x, weight):
        return normed(x).to(x.dtype) * weight

    assert_right(once(x, weight), twice, x, weight)
    with torch.inference_mode():
        assert_right(twice(x, weight), twice, x, weight=weight)
    fails(twice(x, weight), once, x, weight)


def test_a_failure_has_the_usual_diagnosis(torch):
    x = torch.randn(64, 100)
    y = torch.softmax(x, -1)
    y[:, 96:] = 0
    fails(y, lambda x: torch.softmax(x, -1), x, saying="only the last columns: columns 96–99")
    fails(torch.softmax(1.003 * x, -1), lambda x: torch.softmax(x, -1), x, saying="1.003 times that input")


def test_another_shape_dtype_or_count_fails_and_nothing_is_no_pass(torch):
    x = torch.randn(8, 8)
    fails(x.exp().half(), torch.exp, x, saying="output is float16, and the reference gives float32")
    fails(x.exp()[:4], torch.exp, x, saying=r"is \[4, 8\], and the reference gives \[8, 8\]")
    fails(x.exp().flatten(), torch.exp, x, saying=r"is \[64\], and the reference gives \[8, 8\]")
    fails((x, x), torch.exp, x, saying="there are 2 outputs")
    fails(x[:0], torch.exp, x, saying=r"is \[0, 8\], and the reference gives \[8, 8\]")
    with pytest.raises(TypeError):
        assert_right(None, torch.exp, x)


def test_a_check_that_could_not_fail_is_inconclusive(torch):
    x = torch.randn(32, 32).bfloat16()
    fails(x, lambda x: x + 4000 - 4000, x, saying="INCONCLUSIVE")


@pytest.mark.parametrize("clamps", [False, True])
def test_a_last_round_is_a_quantised_output(torch, clamps):
    x = torch.randn(64, 256).bfloat16()

    def quantised(x, rounds=torch.round):
        scale = x.float().abs().amax(-1, keepdim=True) / (150 if clamps else 127)
        q = rounds(x.float() / scale)
        return (q.clamp(-127, 127) if clamps else q).to(torch.int8), scale

    q, scale = quantised(x)
    assert_right((q, scale), quantised, x)
    assert_right(((x.float() * (1 / scale)).round().clamp(-127, 127).to(torch.int8), scale), quantised, x)
    fails(quantised(x, torch.trunc), quantised, x, saying="rounded toward zero")
    q[5, int(q[5].abs().argmin())] += 1
    fails((q, scale), quantised, x, saying="1 of 16,384 elements is wrong")


def test_a_zero_point_may_follow_the_round(torch):
    x = torch.randn(64, 256)

    def quantised(x, zero=128):
        return ((x / 0.021).round() + zero).clamp(0, 255).to(torch.uint8)

    assert_right(quantised(x), quantised, x)
    fails(quantised(x, 127), quantised, x)


def test_scalars_flags_integers_and_masks(torch):
    x, ids = torch.randn(50, 40), torch.randint(0, 50, (300,))
    assert_right(x.sum(), torch.sum, x)
    fails(x.sum() * 1.01, torch.sum, x)
    assert_right(x[ids], lambda x, ids: x[ids], x, ids)
    fails(x[ids].nextafter(x[ids] + 1), lambda x, ids: x[ids], x, ids)
    assert_right((x > 0, x.argmax(-1)), lambda x: (x > 0, x.argmax(-1)), x)
    fails(x > 0.1, lambda x: x > 0, x)
    rows = torch.randn(300, 40)
    assert_right(x.index_add(0, ids, rows), lambda x, ids, rows: x.index_add(0, ids, rows), x, ids, rows)
    assert_right(x * 0.3, lambda x, by: x * by, x, by=0.3)


def test_writes_through_views_are_followed(torch):
    def by_torch(x):
        y = torch.empty_like(x)
        left = y[:, :20]
        left.copy_(x[:, 20:].exp())
        y.T[20:] = x.T[:20] * 0.3
        left += 1
        return y

    def by_numpy(x):
        y = np.empty_like(x)
        left = y[:, :20]
        left[...] = np.exp(x[:, 20:])
        y.T[20:] = x.T[:20] * 0.3
        left += 1
        return y

    x = torch.randn(30, 40)
    before = x.clone()
    for function, given in ((by_torch, x), (by_numpy, x.numpy())):
        assert_right(function(given), function, given)
        fails(function(given) - 1e-4, function, given)
    assert_right(x * 3, lambda x: x.mul_(3), x)
    assert torch.equal(x, before)


def test_a_close_comparison_may_go_either_way_and_a_clear_one_may_not(torch):
    x = torch.randn(200, 200).bfloat16()

    def gate(x):
        return torch.where(x * 0.3 > 0.2, x, -x)

    more_exact = torch.where(x.double() * 0.3 > 0.2, x, -x)
    assert not torch.equal(gate(x), more_exact)
    assert_right(gate(x), gate, x)
    assert_right(more_exact, gate, x)
    fails(torch.where(x * 0.3 > 0.22, x, -x), gate, x)


def test_arithmetic_allows_what_it_declares_and_no_more(torch):
    x = torch.randn(128, 512) * torch.logspace(-2, 2, 128)[:, None]

    def norm(x):
        return x * x.square().mean(-1, keepdim=True).rsqrt()

    rough = x * torch.from_numpy(keep_bits(x.square().mean(-1, keepdim=True).rsqrt().numpy(), 10))
    fails(rough, norm, x, saying="an approximate rsqrt")
    assert_right(rough, norm, x, arithmetic={"rsqrt": 2**14})
    fails(rough * (1 + 3e-4 * torch.randn(128, 512)), norm, x, arithmetic={"rsqrt": 2**14})

    y = torch.softmax(x, -1)
    flushed = y.masked_fill(y < 2.0**-126, 0)
    fails(flushed, lambda x: torch.softmax(x, -1), x, saying="subnormals")
    assert_right(flushed, lambda x: torch.softmax(x, -1), x, arithmetic={"subnormals": "flushed"})
    with pytest.raises(ValueError, match="did you mean 'subnormals'"):
        assert_right(y, lambda x: x, x, arithmetic={"subnormal": "flushed"})


NUMPY = {
    "softmax": lambda x: (p := np.exp(x - x.max(-1, keepdims=True))) / p.sum(-1, keepdims=True),
    "standardised": lambda x: (x - x.mean(0)) / x.std(0),
    "variance by squares": lambda x: (x**2).mean(-1) - x.mean(-1) ** 2,
    "product": lambda x: x @ x.T[::-1] + np.dot(x, x.T) * 0.1,
    "einsum": lambda x: np.einsum("ij,kj->ik", x, np.tanh(x)),
    "moves": lambda x: np.concatenate(np.split(np.triu(x * 0.7).reshape(8, -1).T, 2)[::-1], axis=1)[
        [3, 1, 2] * 30
    ],
    "sorted": lambda x: np.sort(np.sin(x), axis=1)[:, ::-2].clip(-0.5, None),
    "where": lambda x: np.where(x > 0, np.log1p(abs(x)), np.maximum(x / 3, -0.2)),
    "scan": lambda x: np.cumsum(x, axis=1) / np.arange(1, 97, dtype=np.float32),
    "rows in turn": lambda x: np.stack([row / np.linalg.norm(row) for row in x]),
    "outer": lambda x: np.add.outer(x[0], x[1]) * np.outer(x[2], x[3]),
}


@pytest.mark.parametrize("name", NUMPY)
def test_numpy_functions_pass_as_their_own_references(name):
    x = np.random.default_rng(1).standard_normal((64, 96), np.float32)
    assert_right(actual := NUMPY[name](x).astype(np.float32), NUMPY[name], x)
    fails(actual * np.float32(1.0001), NUMPY[name], x)


def test_a_mark_says_where_a_numpy_function_rounds():
    random = np.random.default_rng(2)
    p, v = random.random((64, 256), np.float32), random.standard_normal((256, 64), np.float32)
    actual = p.astype(np.float16).astype(np.float32) @ v
    fails(actual, lambda p, v: p @ v, p, v)
    assert_right(actual, lambda p, v: kg.rounded(p, "float16") @ v, p, v)
    assert_right(actual, lambda p, v: p.astype(np.float16) @ v, p, v)
    fails(truncate(p, "float16") @ v, lambda p, v: kg.rounded(p, "float16") @ v, p, v)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, w: x * w,
        lambda x, w: x - x.mean(0),
        lambda x, w: x * np.arange(len(x), dtype=np.float32)[:, None],
        lambda x, w: np.where(np.arange(len(x))[:, None] < 300, x * w, 0),
        lambda x, w: np.tanh(x) @ x,
    ],
)
def test_rows_are_cut_into_blocks_only_where_that_changes_nothing(function):
    random = np.random.default_rng(3)
    x, w = random.standard_normal((700, 700), np.float32), random.standard_normal(700, np.float32)
    assert_right(function(x, w), function, x, w)


@pytest.mark.slow
def test_a_large_case_takes_little_more_memory_than_its_tensors():
    x = np.random.default_rng(4).standard_normal((2048, 4096), np.float32)
    y = NUMPY["softmax"](x)
    tracemalloc.start()
    assert_right(y, NUMPY["softmax"], x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * x.nbytes + 40e6 * min(8, len(os.sched_getaffinity(0)))


def test_it_imports_neither_snakemake_nor_torch_and_writes_nothing(tmp_path):
    program = """import sys, numpy
from kernelgold.testing import assert_right
assert_right(numpy.exp(x := numpy.linspace(0, 1, 99, dtype="f4")), numpy.exp, x)
assert not {"snakemake", "torch"} & set(sys.modules)"""
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)
    assert not list(tmp_path.iterdir())
