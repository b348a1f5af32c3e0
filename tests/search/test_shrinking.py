"""Shrinking ends at the least case that fails, and tries only cases that the kernel takes."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import kernelgold as kg
from helpers import case_of
from kernelgold.operator.family import make_case
from kernelgold.search.shrinking import smaller_cases
from kernelgold.search.space import Space
from searching import case, space_of, twice


def shrunk(start, fails, space=None):
    tried = set()
    *_, smallest = start, *smaller_cases(start, space or space_of(), lambda c: tried.add(c) or bool(fails(c)))
    return smallest, tried


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(st.integers(1, 3000), st.integers(0, 3000), st.sampled_from([1, 8, 32]), st.booleans())
def test_a_threshold_with_a_remainder_ends_at_the_true_minimum(limit, more, block, is_aligned):
    def fails(c):
        return c.width > limit and (block == 1 or (c.width % block == 0) == is_aligned)

    least, start = (
        next(c for w in range(low, 9000) if fails(c := case(9, w))) for low in (limit, limit + more)
    )
    assert shrunk(start, fails)[0] == case(1, least.width)


@pytest.mark.parametrize("times", [2, 5, 6, 7])
def test_a_multiple_of_an_odd_block_ends_at_the_block(times):
    assert shrunk(case(1, 192 * times), lambda c: c.width % 192 == 0)[0] == case(1, 192)


def test_options_return_to_their_defaults_unless_they_matter():
    start = case(40, 1000, dtype="bfloat16", inputs="outliers")
    smallest, tried = shrunk(start, lambda c: c.width > 256 and c.dtype != "float32")
    assert smallest == case(1, 257, dtype="float16") and len(tried) < 40


@pytest.mark.parametrize(("written", "rows"), [({}, 1), ({"rows": {"min": 0}}, 0), ({"rows": [64, 5, 9]}, 5)])
def test_a_size_is_0_only_if_its_range_says_so(written, rows):
    assert shrunk(case(64, 64), lambda c: True, space_of(**written))[0] == case(rows, 1)


def test_sizes_that_must_be_equal_shrink_together():
    square = kg.family_of(twice, {"x": "m n"}, {"y": "m n"}, constraints=lambda c: ["square"] * (c.m != c.n))
    smallest, _ = shrunk(make_case(square, {"m": 300, "n": 300}), lambda c: c.m > 20, space_of(square))
    assert (smallest.m, smallest.n) == (21, 21)


def test_it_keeps_to_a_family_s_constraints():
    start = case_of("attention/attention_B_3_Q_50_KV_70_H_24_G_6_D_64+causal+lse")
    space = Space.below(start, space_of(start.family).kernel)
    smallest, _ = shrunk(start, lambda c: c.heads > c.kv_heads > 1 and c.causal, space)
    assert smallest.name == "attention_B_1_Q_1_KV_1_H_4_G_2_D_1+causal"
