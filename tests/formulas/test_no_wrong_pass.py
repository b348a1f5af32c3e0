"""References whose own precision, casts or memory once let a wrong output pass."""

import collections
import functools
import types

import ml_dtypes
import numpy as np
import pytest

import kernelgold as kg
from helpers import Bench, bench_with
from kernelgold.operator.family import make_case
from kernelgold.testing import assert_right


@pytest.fixture
def random():
    return np.random.default_rng(0)


def tells_apart(right, wrong, reference, *arguments, saying="FAIL", **keywords):
    assert_right(right, reference, *arguments, **keywords)
    with pytest.raises(AssertionError, match=saying):
        assert_right(wrong, reference, *arguments, **keywords)


@pytest.mark.parametrize("order", [-np.inf, np.inf, 0, 1, -1, 3])
def test_each_order_of_a_norm(torch, order):
    x, norm = torch.randn(64, 256), functools.partial(torch.linalg.vector_norm, ord=order, dim=-1)
    tells_apart(norm(x), torch.ones(64), norm, x)


def test_a_rule_that_differs_from_its_operation_gives_way_to_measuring(torch, monkeypatch, undiagnosed):
    from kernelgold.formulas import numpy_formulas, torch_composites

    monkeypatch.setitem(
        torch_composites.COMPOSITES, "silu", lambda x: x * (1.01 * x.float()).sigmoid().to(x.dtype)
    )
    monkeypatch.setattr(numpy_formulas.Traced, "_std", numpy_formulas.Traced._var)
    for x in (torch.randn(8, 8), torch.randn(1024, 512)):
        for reference, given, wrong, saying in [
            (lambda x: 2 * torch.nn.functional.silu(x), x, 2 * x * (1.01 * x).sigmoid(), "FAIL"),
            (lambda x: np.std(x, 1) + 1, x.numpy(), x.numpy().var(1) + 1, "measured.* np.std"),
        ]:
            tells_apart(reference(given), wrong, reference, given, saying=saying)


def test_a_reference_is_what_it_gives_by_itself(random):
    def by_type(x):
        return x * (2 if isinstance(x, np.ndarray) else 3)

    x = random.random((8, 8), np.float32)
    tells_apart(x * 2, x * 3, by_type, x)
    with pytest.raises(ValueError, match="gives another result on each call"):
        assert_right(x * 3, lambda x: x * 3 + np.random.default_rng().random(x.shape) / 1000, x)
    with pytest.raises(ZeroDivisionError):
        assert_right(x * 3, lambda x: x * 3 if not isinstance(x, np.ndarray) else 1 / 0, x)


def test_a_reference_whose_own_run_is_coarse_or_goes_by_its_dtype_is_judged(torch, random):
    x, ids = torch.rand(4000, 8).bfloat16(), torch.zeros(4000, dtype=torch.int64)
    right = x.float().sum(0, keepdim=True).bfloat16()
    tells_apart(right, right * 1.02, lambda x, ids: x.new_zeros(1, 8).index_add(0, ids, x), x, ids)
    half = 200 * random.standard_normal((64, 512)).astype(np.float16)
    right = np.square(half, dtype=np.float32).mean(1)
    tells_apart(right, right * 1.001, lambda x: (x * x).mean(1), half)
    right = x.float() + 2**-7
    tells_apart(right, x.float(), lambda x: x.float() + torch.finfo(x.dtype).eps, x)


def test_integers_wrap_and_widen_as_numpy_s_do(random):
    x = random.integers(0, 256, (16, 16), np.uint8)
    tells_apart(
        ((x & 15) - 8).astype("i4"), (x & 15).astype("i4") - 8, lambda x: ((x & 15) - 8).astype("i4"), x
    )
    wide = x.astype("i4")
    tells_apart(wide @ wide, (x @ x).astype("i4"), lambda x: np.matmul(x, x, dtype="i4"), x)


@pytest.mark.parametrize(
    ("dtype", "least"),
    [("int32", 2**29), ("int64", 2**52), ("int64", 2**61), ("int64", -(2**62)), ("uint64", 2**63)],
)
def test_a_large_integer_is_compared_whole(random, dtype, least):
    x = random.integers(least, least + abs(least) // 2, (64, 16), dtype)
    wrong = x + 2
    wrong[10, 3] += np.dtype(dtype).type(1)
    tells_apart(
        x + 2, wrong, lambda x: x + 2, x, saying=f"actual {wrong[10, 3]}, expected {int(x[10, 3]) + 2},"
    )
    tells_apart(2 * (x // 2), 2 * (x // 2) + 1, lambda x: 2 * (x // 2), x)
    tells_apart(x.copy(), x.astype("f4").astype(dtype), lambda x: x * 1, x)


def test_so_it_is_by_a_closed_form_and_by_the_rule_exact(random, tmp_path):
    x, tensor = random.integers(2**60, 2**61, (4, 4)), kg.Tensor("y.bin", "int64", {"row": 4, "column": 4})
    for name, rule in (("usual", None), ("exact", kg.Exact())):
        outputs = [kg.Output(tensor, reference="y", rule=rule)]
        bench = bench_with(tmp_path / name, outputs, {"y": kg.rearranged(np.transpose, kg.Estimate(x))})
        assert [bench.check({"y.bin": y})["status"] for y in (x.T, x.T ^ 1)] == ["PASS", "FAIL"]
        assert bench.check({"y.bin": x.T ^ 1}, judge="vendor")["status"] == "FAIL"


def test_and_where_an_inexact_comparison_chooses_it(random):
    def chosen(x, by):
        return np.where(by * 0.3 > 0, x, 7)

    x, by = random.integers(2**60, 2**61, 64), random.standard_normal(64, np.float32)
    tells_apart(chosen(x, by), chosen(x ^ 1, by), chosen, x, by)


DOUBLES = {
    "product": lambda x, f: x @ x.T,
    "softmax": lambda x, f: f.exp(x) / f.exp(x).sum(-1)[:, None],
    "constants": lambda x, f: x * 0.1 + 1 / 3,
    "functions": lambda x, f: f.tanh(x) * f.sqrt(abs(x)) / f.log(abs(x) + 2),
    "scan": lambda x, f: x.cumsum(1),
    "copy": lambda x, f: -x.T,
}


@pytest.mark.parametrize("library", ["numpy", "torch"])
@pytest.mark.parametrize("name", DOUBLES)
def test_float64_work_is_held_to_float64(torch, name, library):
    x, module = torch.randn(64, 256, dtype=torch.float64), torch if library == "torch" else np
    # The kernel is the other library's, with its own functions and order of sums.
    right = np.asarray(DOUBLES[name](x.numpy(), np) if module is torch else DOUBLES[name](x, torch))
    single = DOUBLES[name](x.float(), torch).double().numpy()
    given, reference = x if module is torch else x.numpy(), functools.partial(DOUBLES[name], f=module)
    for wrong in (single, right.astype("f4").astype("f8"), right * (1 + 1e-11)):
        tells_apart(right, wrong, reference, given)


@pytest.mark.parametrize("size", [1e-60, 1e60])
def test_also_beyond_float32_s_range(random, size):
    x = size * random.standard_normal((32, 64))
    tells_apart(x[:, ::-1] @ x.T[::-1], x @ x.T * (1 + 1e-11), lambda x: x @ x.T, x)


def test_the_precision_is_the_trace_s_and_not_the_output_s(torch):
    a, b = torch.randn(2, 256, 256, dtype=torch.float64)
    single = a.float() @ b.float()
    tells_apart((a @ b).float(), single, lambda a, b: (a @ b).float(), a, b)
    tells_apart(
        single.double(), single.double() * 1.0001, lambda a, b: (a.float() @ b.float()).double(), a, b
    )
    saying = "errors as large as float32's, where the reference computes in float64"
    a, b = a.float(), b.float()
    tells_apart(
        a.double() @ b.double(), single.double(), lambda a, b: a.double() @ b.double(), a, b, saying=saying
    )


def test_a_reference_that_is_wide_for_its_own_sake_stands_for_a_float32_kernel(torch):
    a, b = torch.randn(2, 256, 256)
    tells_apart(a @ b, a @ b * 1.0001, lambda a, b: (a.double() @ b.double()).float(), a, b)
    tells_apart((a @ b).numpy(), (a @ b * 1.0001).numpy(), np.matmul, a.double().numpy(), b.double().numpy())


def test_an_operator_on_float64_tensors(tmp_path):
    def gram(x):
        return x @ x.T

    family = kg.family_of(gram, {"x": "m k: float64"}, {"y": "m m: float64"})
    bench = Bench(make_case(family, {"m": 32, "k": 64}), tmp_path)
    x = bench.golden["x.bin"][:]
    assert bench.check({"y.bin": gram(x[:, ::-1])})["status"] == "PASS"
    assert bench.check({"y.bin": gram(x).astype("f4").astype("f8")})["status"] == "FAIL"


@pytest.mark.parametrize("arithmetic", [{}, {"subnormals": "flushed"}])
@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("format", ["float8_e4m3fn", "float8_e5m2"])
def test_an_exact_operand_has_one_cast_to_eight_bits(random, format, dtype, arithmetic):
    def product(a, b):
        to = getattr(ml_dtypes, format)
        return a.astype(to).astype(np.float32) @ b.T.astype(to).astype(np.float32)

    a, b = random.standard_normal((2, 64, 256)).astype(dtype)
    a[0, 0] = 1e-6
    for wrong in (product(a, b) * np.float32(1.001), a.astype("f4") @ b.T.astype("f4")):
        tells_apart(product(a, b), wrong, product, a, b, arithmetic=arithmetic)


def test_that_cast_may_clamp_or_overflow_and_takes_ties_as_declared(torch):
    def scaled(x):
        return x.to(torch.float8_e4m3fn).float() * 0.3

    x = torch.tensor([[1.0625, 1.03, 1000, -3.3]] * 4)
    even, away, lost = (
        torch.tensor([[tie, 1, end, -3.25]] * 4) * 0.3 for tie, end in ((1, 448), (1.125, 448), (1, np.nan))
    )
    tells_apart(even, away, scaled, x)
    assert_right(lost, scaled, x)
    assert_right(away, scaled, x, arithmetic={"ties": "away"})


@pytest.mark.parametrize(
    ("name", "least", "most"),
    [
        ("erfc", -4, 9),
        ("erfc", -2, 3.9),
        ("softplus", -40, 5),
        *((name, -12, 0) for name in ("tanh", "expm1", "log1p", "erf", "sin")),
    ],
)
def test_zeros_do_not_pass_for_a_small_tail(torch, name, least, most):
    function = getattr(torch, name, torch.nn.functional.softplus)
    x = (torch.linspace if most else torch.logspace)(least, most, 4096).reshape(16, 256)
    tells_apart(y := function(x), y * (y > 1e-7), function, x)


def test_a_function_may_still_cancel_where_it_crosses_zero(torch):
    x = torch.randn(256, 256)
    x[0, :2] = torch.tensor([1e-8, -3e-8])
    tells_apart(2 * (2 * x).sigmoid() - 1, x.tanh() * 1.0001, torch.tanh, x)


def test_an_output_in_an_input_s_memory_is_refused(torch):
    x = torch.randn(8, 16).relu()
    x[3] = 1000
    array = x.numpy()

    class Cache(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("kv", x)

        def forward(self):
            return self.kv.index_fill(0, torch.tensor([1]), 0)

    x[1] = 0
    for output, reference, *arguments in [
        (x, torch.relu, x),
        (x, torch.relu_, x),
        (x[2:], lambda x: x[2:].relu(), x),
        (x, lambda both: both[0].relu(), [x, 1]),
        (x, lambda: x.relu()),
        (x, lambda p: p.data.clamp_(min=0), x),
        (x, lambda state: state.hidden.relu(), types.SimpleNamespace(hidden=x)),
        (x, lambda pair: pair.a.relu(), collections.namedtuple("Pair", "a b")(x, 1)),
        (x, Cache()),
        (x, functools.partial(torch.relu, x)),
        (x, lambda a: np.maximum(a, 0), array),
        (array, lambda a: np.maximum(a, 0, out=a), array),
    ]:
        with pytest.raises(ValueError, match=r"output shares memory with .* clone"):
            assert_right(output, reference, *arguments)


def test_unless_the_reference_gives_such_a_view_or_the_two_only_interleave(torch):
    x = torch.randn(8, 16)
    tells_apart(x[:, 2:10].T, x[:, 3:11].T, lambda x: x[:, 2:10].T, x)
    assert_right(x.numpy().T, np.transpose, x.numpy())
    with torch.inference_mode():
        assert_right((y := x + 1).view(-1), torch.flatten, y)
    x[:, ::2] = x[:, 1::2].relu()
    assert_right(x[:, ::2], torch.relu, x[:, 1::2])


def test_a_reference_may_name_the_output_without_reading_it_and_advances_a_state_once(torch):
    x, state = torch.randn(2, 8, 16)
    out, before = 2 * x, state.clone()
    assert_right(out, lambda x: (2 * x).to(out.dtype), x)
    assert_right(state + x, lambda x, states: states[0].add_(x), x, [state])
    assert_right(state + x, lambda x, cache: cache.state.add_(x), x, types.SimpleNamespace(state=state))
    assert out.equal(2 * x) and state.equal(before + x + x)


def test_float64_work_that_ends_in_an_integer(random):
    def microseconds(t):
        return np.round(t * 1e6).astype(np.int64)

    t = 1.7e9 + random.random((32, 64))
    tells_apart(microseconds(t), microseconds(t) + 1000, microseconds, t)


def test_float64_by_promotion_or_by_a_keyword(torch, random):
    x, weights = random.standard_normal((32, 64), np.float32), random.standard_normal((64, 8))
    tells_apart(x @ weights, (x @ weights.astype("f4")).astype("f8"), lambda x: x @ weights, x)
    counts = random.integers(2**25, 2**30, x.shape, np.int32)
    tells_apart(counts * x, (counts.astype("f4") * x).astype("f8"), np.multiply, counts, x)
    norm, x = functools.partial(torch.linalg.vector_norm, dim=-1, dtype=torch.float64), torch.from_numpy(x)
    tells_apart(norm(x), x.norm(dim=-1).double(), norm, x)


def test_a_float64_scalar_or_another_output_does_not_make_a_result_float64_work(torch):
    x, scale = torch.randn(16, 64), torch.tensor(0.3, dtype=torch.float64)
    y = x.softmax(-1)
    tells_apart(y * 0.3, y * 0.3001, lambda x, s: (x.double().softmax(-1) * s).float(), x, scale)
    both = lambda x: (x.double().sum(-1), x.double().softmax(-1).float())  # noqa: E731
    tells_apart((x.double().sum(-1), y), (x.sum(-1).double(), y), both, x)


def test_a_reference_that_adds_in_16_bits_by_itself_is_judged(torch, random):
    x = random.random((8, 1024), np.float32)
    right = x.astype(ml_dtypes.bfloat16).astype("f4").sum(1)
    tells_apart(right, right * 1.01, lambda x: x.astype(ml_dtypes.bfloat16).sum(1), x)
    x = torch.randn(16, 64)
    right = x.half().float().sum(-1).half()
    tells_apart(right, right * 1.02, lambda x: x.sum(-1, dtype=torch.float16), x)


def test_a_threshold_may_be_rounded_to_the_array_s_format_and_is_otherwise_sharp():
    def kept(x, least=0.1):
        return np.where(x >= least, x, 0)

    x = np.float16(0.1) + np.arange(-3, 4, dtype=np.float16) * np.spacing(np.float16(0.1))
    assert_right(kept(x.astype("f4")).astype("f2"), kept, x)
    for wrong in (kept(x, x[2]), kept(x, x[5])):
        tells_apart(kept(x), wrong, kept, x)


def test_zeros_do_not_pass_for_a_tail_that_is_a_small_part(torch):
    edges = torch.tensor([1e-10, 1e-8, 1e-7, 1e-4, 0.1, 0.5, 1, 2])
    tells_apart(edges.expm1(), edges.exp() - 1, torch.expm1, edges)
    x = torch.randn(64, 128) * 2e-4
    x[5] *= 1e-5
    tells_apart(x.tanh(), x.tanh().index_fill(0, torch.tensor([5]), 0), torch.tanh, x)
    x, softplus = 5 * torch.randn(64, 128), torch.nn.functional.softplus
    tells_apart(softplus(x), softplus(x) * (x > -16), softplus, x, saying="a tail is lost")


def test_a_tail_that_is_added_to_something_larger_or_merely_small_results_may_cancel(torch):
    def gated(z, u):
        return torch.nn.functional.softplus(z) * u + u

    z, u = torch.randn(2, 64, 128) * torch.tensor([8.0, 1]).view(2, 1, 1)
    tells_apart((1 + z.exp()).log() * u + u, gated(z, u) * 1.0001, gated, z, u)
    x = u / 1000
    tells_apart(30 * (2 * (x / 15).sigmoid() - 1), x * 0.9, lambda x: 30 * (x / 30).tanh(), x)
    x = torch.linspace(5e-7, 9e-7, 64)
    tells_apart(x.tanh(), 0.8 * x, torch.tanh, x)


def test_what_a_reference_keeps_for_later_calls_is_real_or_refused(torch):
    @functools.cache
    def mask(rows, columns):
        (made := torch.zeros(rows, columns))[:, 200:] = -1e9
        return made

    def masked(x):
        return (x + mask(*x.shape)).softmax(-1)

    x, kept = torch.randn(1024, 256), {}
    with pytest.raises(AssertionError, match="FAIL"):
        assert_right(x.softmax(-1), masked, x)
    assert_right(masked(x), masked, x)
    with pytest.raises(ValueError, match="keeps a tensor from an earlier call"):
        assert_right(2 * x, lambda x: x + kept.setdefault("x", x * 1), x)


def test_a_module_that_takes_on_its_input_s_dtype_is_left_in_that(torch):
    layer, x = torch.nn.Linear(16, 16).bfloat16(), torch.randn(8, 16).bfloat16()
    assert_right(layer(x), lambda x: layer.to(x.dtype)(x), x)
    assert layer.weight.dtype == torch.bfloat16


def test_a_float64_table_beside_float32_data_leaves_a_float32_result_to_float32(random):
    x, table = random.standard_normal((32, 64), np.float32), random.standard_normal(64)
    right = np.exp(x + table.astype("f4"))
    tells_apart(right, right * np.float32(1.0001), lambda x, t: np.exp(x + t).astype("f4"), x, table)
