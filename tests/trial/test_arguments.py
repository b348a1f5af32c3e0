"""What `assert_kernel` makes of arguments that hold tensors, share memory, or are changed and returned."""

import re
from collections import namedtuple
from dataclasses import dataclass

import pytest

from kernelgold.testing import assert_kernel
from torch_support import require_torch

Pair = namedtuple("Pair", "k v")


@dataclass(slots=True)
class Cache:
    k: object
    v: object


@pytest.fixture
def torch():
    require_torch()
    import torch

    torch.manual_seed(0)
    return torch


def fails(*arguments, saying, **keywords):
    with pytest.raises(AssertionError, match=re.escape(saying)):
        assert_kernel(*arguments, **keywords)


@pytest.mark.parametrize("holder", [Pair, Cache])
def test_tensors_within_an_object_are_guarded_and_judged(torch, holder):
    def store(x, cache):
        cache.k[1:3] = x
        return x * cache.v[0]

    def spoils(x, cache):
        y = store(x, cache)
        cache.v[3] = 0
        return y

    x, cache = torch.randn(2, 8), holder(torch.randn(4, 8), torch.randn(4, 8))
    assert_kernel(store, store, x, cache, layouts="all")
    fails(lambda x, cache: x * cache.v[0], store, x, cache, saying="cache.k: 16 of 32 elements are wrong")
    fails(spoils, store, x, cache, saying="changed its input cache.v")
    assert_kernel(lambda c: holder(c.v + c.k, -c.k), lambda c: holder(c.k + c.v, -c.k), cache)


def test_a_module_may_be_an_argument_and_a_weight_keeps_its_attributes(torch):
    def scaled(layer, x):
        return layer(x) * layer.weight.scale

    layer = torch.nn.Linear(8, 4)
    layer.weight.scale = 0.5
    assert_kernel(scaled, scaled, layer, torch.randn(3, 8))
    fails(lambda layer, x: layer(x), scaled, layer, torch.randn(3, 8), saying="elements are wrong")


def test_a_call_needs_no_tensor(torch):
    assert_kernel(lambda n: torch.arange(0.0, 2 * n, 2), lambda n: torch.arange(n) * 2.0, 16)


def test_a_kernel_cannot_change_the_reference_s_weights_to_suit_itself(torch):
    def rounds(x):
        layer.weight.data.copy_(layer.weight.bfloat16())
        return layer(x)

    layer = torch.nn.Linear(8, 8)
    assert_kernel(layer, layer, torch.randn(4, 8))
    fails(rounds, layer, torch.randn(4, 8), saying="changed something that the reference reads")


def test_a_changed_input_that_both_return_is_judged_in_its_place(torch):
    def add(x, residual):
        return x.copy_(residual.add_(x) * 2), residual

    arguments = torch.randn(4, 8), torch.randn(4, 8)
    assert_kernel(lambda x, residual: [own.view(4, 8) for own in add(x, residual)], add, *arguments)
    assert_kernel(lambda x, residual: add(x, residual)[0].view(4, 8), add, *arguments)
    fails(lambda x, residual: add(x, residual)[::-1], add, *arguments, saying="output 0: 32 of 32")
    with torch.inference_mode():
        assert_kernel(lambda x, residual: None, add, torch.randn(0, 8), torch.randn(0, 8))


def test_equal_views_stay_one_tensor_and_other_overlaps_are_refused(torch):
    def swap(x, out):
        out.copy_(x.roll(4, -1))

    def unsafe(x, out):
        out[:, :4] = x[:, 4:]
        out[:, 4:] = x[:, :4]

    x = torch.randn(4, 8)
    assert_kernel(unsafe, swap, x, torch.empty(4, 8))
    fails(unsafe, swap, x, x.view(4, 8), saying="16 of 32 elements are wrong")
    with pytest.raises(ValueError, match="out shares memory with x"):
        assert_kernel(unsafe, swap, x[1:], x[:-1])


def test_an_input_keeps_its_shape(torch):
    def into(x, out):
        return torch.mul(x, 2, out=out)

    x = torch.randn(4, 8)
    fails(lambda x: (x * 2, x.unsqueeze_(0))[0], lambda x: x * 2, x, saying="the shape, strides or storage")
    with pytest.raises(ValueError, match=r"changes the shape of out: pass it as \[4, 8\]"):
        assert_kernel(into, into, x, torch.empty(0))
