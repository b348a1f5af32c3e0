"""Each guard fails its fault and passes a right kernel, with no workspace."""

import importlib.util
import re
import subprocess
import sys

import numpy as np
import pytest

from guarded import SAYS
from helpers import ROOT
from kernelgold.testing import assert_kernel
from torch_support import require_torch

FAULTS = {name: text for name, text in SAYS.items() if name != "ignores_strides"} | {
    "tunes": "its first call is wrong",
    "is_a_little_wrong_at_first": "its first call is wrong",
}


def fresh(name):
    """The module anew, since its kernels keep a state."""
    spec = importlib.util.spec_from_file_location(name, ROOT / f"tests/projects/functions/{name}.py")
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module


@pytest.fixture
def kernels():
    return fresh("kernels")


@pytest.fixture
def torch():
    require_torch()
    import torch

    torch.manual_seed(0)
    return torch


@pytest.fixture(params=["numpy", "torch"])
def x(request):
    values = np.random.default_rng(0).standard_normal((9, 13), np.float32)
    return values if request.param == "numpy" else request.getfixturevalue("torch").from_numpy(values)


def twice(x):
    return 2 * x + x[:, -1:]


def into(x, y):
    y[:] = twice(x)


def with_sizes(kernel):
    return lambda x, y: kernel(x, y, *x.shape[4 - kernel.__code__.co_argcount :])


def fails(*arguments, saying, **keywords):
    with pytest.raises(AssertionError, match=re.escape(saying)):
        assert_kernel(*arguments, **keywords)


@pytest.mark.parametrize("fault", FAULTS)
def test_each_fault_fails_and_the_message_says_which(kernels, x, fault):
    fails(with_sizes(getattr(kernels, fault)), into, x, x * 0, saying=FAULTS[fault])


def test_a_right_kernel_passes_and_the_arguments_stay_as_they_were(kernels, x):
    before, y = x * 1, x * 0
    verdict = assert_kernel(kernels.right, into, x, y, layouts="all")
    assert verdict.as_dict()["guards"] == {
        "on": ["unwritten", "bounds", "inputs", "second_call"],
        "returned": [],
        "tripped": [],
        "layouts": ["padded", "transposed", "offset"],
    }
    assert (x == before).all() and not y.any()


@pytest.mark.parametrize(
    ("fault", "layout"),
    [
        ("ignores_strides", "padded"),
        ("takes_only_a_row_stride", "transposed"),
        ("rounds_its_address_down", "offset"),
    ],
)
def test_each_layout_finds_its_fault(kernels, x, fault, layout):
    kernel = with_sizes(getattr(kernels, fault))
    assert_kernel(kernel, into, x, x * 0)
    fails(kernel, into, x, x * 0, layouts="all", saying=f"with {layout} inputs: ")


def test_the_copies_keep_the_strides(kernels, x):
    part = x[:, :7]
    assert_kernel(kernels.right, into, part, part * 0)
    fails(with_sizes(kernels.ignores_strides), into, part, part * 0, saying="it reads between the rows of x")


def test_the_reference_says_which_inputs_change(kernels, x):
    def reference(x):
        x[:] = twice(x)

    assert_kernel(kernels.in_place, reference, x)
    assert_kernel(lambda x: kernels.in_place(x) or x, reference, x)
    fails(kernels.in_place_and_wrong, reference, x, saying="elements are wrong")
    fails(lambda x: None, reference, x, saying="elements are wrong")
    fails(lambda x: kernels.in_place(x) or x, twice, x, saying="have the reference change that input too")


def test_a_kernel_that_writes_some_rows_of_a_cache_must_keep_the_others(torch):
    def store(cache, slots, rows):
        cache[slots] = rows * 0.5

    def clears(cache, slots, rows):
        store(cache.zero_(), slots, rows)

    arguments = torch.randn(20, 8), torch.tensor([3, 17, 4]), torch.randn(3, 8)
    assert_kernel(store, store, *arguments)
    fails(clears, store, *arguments, saying="136 of 160 elements are wrong")


@pytest.mark.parametrize("fault", ["writes_past", "writes_before", "leaves_rows", "adds"])
def test_what_a_kernel_allocates_is_poisoned_and_fenced(torch, kernels, fault):
    x = torch.randn(9, 13)
    assert assert_kernel(kernels.allocates, twice, x).as_dict()["guards"]["returned"] == []
    says = SAYS["leaves_rows"][:14] if fault == "adds" else SAYS[fault].replace(" y ", " output ")
    fails(lambda x: kernels.allocates(x, fault), twice, x, saying="FAIL" if fault == "adds" else says)


def test_scratch_memory_is_fenced_too_and_may_grow(torch, kernels):
    def overruns(x):
        kernels.allocates(x, "writes_past")
        return twice(x)

    def grows(x):
        return torch.add(2 * x, x[:, -1:], out=torch.empty(1).resize_(x.shape))

    fails(overruns, twice, x := torch.randn(9, 13), saying="past the end of a tensor that it allocated")
    assert_kernel(grows, twice, x)
    with pytest.warns(UserWarning, match="resized"):
        assert_kernel(lambda x: torch.add(2 * x, x[:, -1:], out=torch.empty(1)), twice, x)


def test_a_custom_operator_s_own_allocations_are_fenced(torch, kernels):
    library = torch.library.Library("kernelgold_tests", "DEF")
    library.define("twice(Tensor x, str fault) -> Tensor")
    library.impl("twice", kernels.allocates, "CPU")
    operator, x = torch.ops.kernelgold_tests.twice, torch.randn(9, 13)
    assert_kernel(lambda x: operator(x, "right"), twice, x)
    fails(lambda x: operator(x, "writes_past"), twice, x, saying="it writes past the end of output")


@pytest.mark.slow
def test_a_compiled_kernel_is_judged_as_compiled(torch):
    def compiled(scale):
        def backend(graph, _):
            compilations.append(graph)
            return lambda *inputs: [result * scale for result in graph(*inputs)]

        torch.compiler.reset()
        return torch.compile(twice, backend=backend, dynamic=False)

    compilations, x = [], torch.randn(9, 13)
    assert_kernel(compiled(1), twice, x)
    assert len(compilations) == 1
    fails(compiled(1.01), twice, x, saying="1.01")
    kernel, compilations = compiled(1), []
    for rows in (2, 3, 4):
        assert_kernel(kernel, twice, torch.randn(rows, 13), layouts="all")
    assert len(compilations) > torch._dynamo.config.cache_size_limit


def test_a_tensor_begins_where_its_storage_does(torch, kernels):
    assert_kernel(with_sizes(kernels.goes_by_the_storage), into, x := torch.randn(9, 13), x * 0)


TRITON = """import pytest, torch
from foreign import allocating
from kernelgold.testing import assert_kernel
from kernels import returns

x = torch.randn(9, 13)
assert_kernel(allocating, returns, x, layouts=["padded", "offset"])
for fault, says in {
    "right": "with transposed inputs",
    "writes_past": "it writes past the end of output",
    "reads_past": "it reads past the end of x",
    "leaves_rows": "26 elements of output were never written",
    "spoils": "its input x",
}.items():
    with pytest.raises(AssertionError, match=says):
        assert_kernel(lambda x: allocating(x, fault), returns, x, layouts="all")
"""


@pytest.mark.slow
def test_a_triton_kernel_under_the_interpreter(torch, monkeypatch):
    """In a new process, since Triton reads that variable when it is imported."""
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    subprocess.run([sys.executable, "-Bc", TRITON], cwd=ROOT / "tests/projects/functions", check=True)


def test_tensors_within_lists_and_mappings_are_guarded(x):
    def total(parts, scales):
        return parts[0] * scales["first"] + parts[1]

    def changes(parts, scales):
        parts[1] += parts[0] * scales["first"]
        return parts[1] * 1

    assert_kernel(total, total, [x, x * 2], scales={"first": x[0] * 1})
    fails(changes, total, [x, x * 2], scales={"first": x[0] * 1}, saying="its input parts[1]")


def test_an_exception_is_the_kernel_s_own(kernels, x):
    with pytest.raises(IndexError):
        assert_kernel(kernels.raises, twice, x)
    with pytest.raises(RuntimeError, match="in use") as raised:
        assert_kernel(kernels.raises_later, into, x, x * 0)
    assert "a second call breaks" in raised.value.__notes__[0]


def test_a_kernel_may_refuse_data_that_it_was_not_given(x):
    def only_these(own):
        assert (own == x).all()
        return twice(own)

    assert_kernel(only_these, twice, x)
    fails(lambda own: only_these(own) * 1.01, twice, x, saying="1.01")


def test_a_guard_can_be_turned_off_and_a_wrong_name_is_refused(kernels, x):
    assert_kernel(kernels.spoils, into, x, x * 0, guards={"inputs": False})
    for keywords, phrase in (
        ({"guards": {"bound": False}}, "'bounds'"),
        ({"layouts": ["paded"]}, "'padded'"),
        ({"guards": ["bounds"]}, "a mapping such as"),
        ({"layouts": True}, "unknown layout"),
    ):
        with pytest.raises(ValueError, match=phrase):
            assert_kernel(twice, twice, x, **keywords)
    with pytest.raises(TypeError, match="use assert_right"):
        assert_kernel(twice(x), twice, x)


def test_no_output_is_no_pass(x):
    with pytest.raises((AssertionError, ValueError), match="no output"):
        assert_kernel(lambda x: None, lambda x: None, x)
    fails(lambda x: None, twice, x, saying="the reference gives 1")


def test_a_kernel_that_replays_fails_also_if_it_has_met_the_data_before(x):
    def replays(x):
        return kept.setdefault("y", twice(x))

    kept = {}
    replays(x)
    fails(replays, twice, x, saying="it gave the first call's result")
    assert_kernel(lambda x: x > 0, lambda x: x > 0, x)


def test_data_that_could_not_be_varied_is_no_sign_of_a_cache():
    with pytest.raises(AssertionError) as raised:
        assert_kernel(lambda x: x + 2, lambda x: x + 1, np.arange(16))
    assert "second call" not in str(raised.value)


def test_a_wrong_first_call_fails_also_where_the_other_data_does_not_suit_the_kernel(x):
    def mean(x, weights):
        return (x * weights).sum(-1) / weights.sum(-1)

    def tunes(x, weights):
        calls.append(1)
        return (x * weights).sum(-1) * (3 if len(calls) == 1 else 1)

    calls, weights = [], x[:, :8] * 0 + 1 / 8
    fails(tunes, mean, x[:, :8], weights, saying="another result than in the first call")
    assert_kernel(tunes, mean, x[:, :8], weights)


def test_a_row_that_should_be_nan_must_be_written_too(torch):
    def softmax(x, first=0):
        y = torch.empty_like(x)
        y[first:] = x[first:].softmax(-1)
        return y

    x = torch.randn(4, 8).index_fill(0, torch.tensor(0), -torch.inf)
    assert_kernel(softmax, softmax, x)
    fails(lambda x: softmax(x, 1), softmax, x, saying="8 elements of output were never written: row 0")


def test_an_exception_names_its_layout(torch):
    with pytest.raises(RuntimeError, match="view") as raised:
        assert_kernel(lambda x: x.view(-1) * 2, lambda x: x.flatten() * 2, torch.randn(4, 8), layouts="all")
    assert "with padded inputs" in raised.value.__notes__[0]
