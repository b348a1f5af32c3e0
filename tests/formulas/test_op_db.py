"""A seeded part of `python -m benchmarks.op_db`."""

import random

import pytest

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("torch", "undiagnosed")]
# One for each way in which an operator's error is found.
ALWAYS = [
    "sqrt",
    "nn.functional.batch_norm",
    "digamma",
    "linalg.solve",
    "fft.rfft",
    "sort",
    "div.trunc_rounding",
]


def test_operators_get_a_right_verdict_or_are_listed():
    from benchmarks.op_db.sweep import NEVER, exceptions, operators, sweep

    names = [*ALWAYS, *random.Random(0).sample(sorted(operators()), 24)]
    outcomes = {name: outcome for name in names if (outcome := sweep(name, seed=0, samples=1))}
    odd = {name: own for name, own in outcomes.items() if own.kind != "right"}
    assert not {name: own for name, own in odd.items() if own.kind in NEVER or name not in exceptions()}
    assert len(outcomes) > 24 and exceptions().keys() <= operators().keys()
