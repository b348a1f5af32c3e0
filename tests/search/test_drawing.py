"""Which cases a search draws."""

from itertools import islice

import numpy as np
import pytest

import kernelgold as kg
from helpers import FAMILIES
from kernelgold.families import BUILT_IN, RESERVED
from kernelgold.search.drawing import Drawing
from kernelgold.search.start import USUAL_COST, bounded
from kernelgold.system.errors import Refusal
from searching import space_of


def drawn(space, seed=0, trials=200):
    return list(islice(Drawing(space, *bounded(space), seed).cases([], trials), trials))


@pytest.mark.parametrize("seed", [0, 1])
def test_each_size_meets_the_edges_and_cheap_cases_come_first(seed):
    cases = drawn(space := space_of(keys={"tuning": {"block": 77}}), seed)
    edges = {2**shift + off for shift in range(1, 11) for off in (-1, 0, 1)} | {76, 77, 78, 65535, 65536}
    assert edges <= {c.rows for c in cases} | {c.width for c in cases}
    for name in ("rows", "width"):
        assert len(edges - {c.values[name] for c in cases}) < 8
        assert {1, 65535, 65536} <= {c.values[name] for c in cases}
    assert len({(c.dtype, c.inputs) for c in cases}) == 15 and len(set(cases)) == 200
    sizes = [c.rows * c.width for c in cases[1:]]
    assert sizes == sorted(sizes) and sizes[0] == 1 and 2 * sizes[-1] <= USUAL_COST == space.most


def test_a_seed_gives_its_own_trials():
    assert drawn(space_of(), 3, 60) == drawn(space_of(), 3, 60) != drawn(space_of(), 4, 60)


def test_the_ends_of_a_range_are_drawn_however_large():
    cases = drawn(space_of(rows={"min": 0, "max": 9}, width={"max": 1000003, "multiple_of": 8}), trials=40)
    assert {0, 9} <= {c.rows for c in cases} <= set(range(10))
    assert {8, 1000000} <= {c.width for c in cases} and not any(c.width % 8 for c in cases)


def test_a_small_space_is_drawn_whole_and_once():
    cases = drawn(space_of(rows=[1, 5], width={"max": 3}, dtype="float16", inputs="normal"))
    assert sorted((c.rows, c.width) for c in cases) == [(r, w) for r in (1, 5) for w in (1, 2, 3)]


@pytest.mark.parametrize(
    ("name", "only"), [*((name, None) for name in BUILT_IN), *((name, "vendor") for name in RESERVED)]
)
def test_every_family_has_varied_cases_within_its_constraints(name, only):
    cases = drawn(space := space_of(FAMILIES[name], {"only": only} if only else {}), trials=60)
    assert len(set(cases)) == 60
    assert not any(space.kernel.why_unsupported(c) or list(c.family.constraints(c)) for c in cases)
    assert sum(len({c.values[axis.name] for c in cases}) > 2 for axis in space.sizes) >= 2


def test_a_reference_s_own_growth_bounds_a_trial():
    def scores(q):
        return np.exp(q @ q.T).sum(1)

    def recurrence(x):
        state = x[0]
        for row in x[1:]:
            state = state / 2 + row
        return state

    longest = [
        max(c.length for c in drawn(space_of(kg.family_of(function, {name: "length width"})), trials=40))
        for function, name in ((scores, "q"), (recurrence, "x"))
    ]
    assert all(256 <= length <= 2048 for length in longest)


@pytest.mark.parametrize(
    ("written", "cause"),
    [
        ({"k": {"max": 3}, "group": [256]}, r"group \(256\) must divide k"),
        ({"n": {"min": 3, "max": 3}}, "n cannot be at least 3, at most 3 and a multiple of 2"),
        ({"m": [2**20], "n": [2**20], "k": [2**20]}, "too large for a search"),
    ],
)
def test_a_range_that_no_case_fits_is_refused_with_the_cause(written, cause):
    with pytest.raises(Refusal, match=f"no case fits: .*{cause}"):
        drawn(space_of(FAMILIES["w4a8"], **written))
