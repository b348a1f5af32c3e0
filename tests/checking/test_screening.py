"""Large 16-bit outputs, of which only some rows get a σ. No fault may hide in the others."""

import numpy as np
import pytest
from ml_dtypes import bfloat16

from kernelgold.checking.deciding import outputs
from kernelgold.formulas.block import Block
from kernelgold.numerics.emulation import round_ties_away, truncate
from kernelgold.testing import judge

X, Y = np.random.default_rng(0).standard_normal((2, 4, 256, 1024)).astype(bfloat16)
ROW = (2, 101)  # which is not in the sample


def norm(x):
    x = x.astype(np.float32)
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6)


def judged(y, reference=norm, *inputs, **keys):
    verdict = judge(y.astype(bfloat16), reference, *inputs or [X], **keys)
    return verdict.as_dict() | verdict.as_dict()["outputs"][0]


@pytest.fixture
def estimated(monkeypatch):
    """The elements that have got a σ."""
    sizes, replicated = [], Block.replicated
    monkeypatch.setattr(
        Block,
        "replicated",
        lambda own, *args: sizes.append(own.trace.values[0].size) or replicated(own, *args),
    )
    return sizes


def test_a_right_output_passes_by_a_few_rows_whatever_the_threads(estimated, monkeypatch):
    verdicts = []
    for threads in "12":
        monkeypatch.setenv("KERNELGOLD_THREADS", threads)
        verdicts.append(judged(norm(X)))
    assert verdicts[0]["status"] == "PASS" and verdicts[0] == verdicts[1]
    assert 0 < sum(estimated) / 2 < X.size / 8 and verdicts[0]["resolution"] < 1e-3


@pytest.mark.parametrize("place", [(0, 0, 0), (*ROW, 517), (3, 255, 1023)])
@pytest.mark.parametrize("wrong", [lambda y: y * 1.012, lambda y: np.nan, lambda y: -y])
def test_one_wrong_element_fails_and_is_named(place, wrong):
    y = norm(X)
    y[place] = wrong(y[place])
    verdict = judged(y)
    assert (verdict["status"], verdict["wrong"], verdict["worst"]["index"]) == ("FAIL", 1, list(place))


@pytest.mark.parametrize(
    "fault, where",
    [
        (lambda y: truncate(y, "bfloat16"), np.s_[2, 97:]),
        (lambda y: y * 1.0007, ROW),
        (lambda y: y * 1.0002, np.s_[:]),
    ],
    ids=["truncated", "one row scaled", "only a bias"],
)
def test_a_slight_fault_gets_the_verdict_that_all_rows_give(fault, where, monkeypatch):
    y = norm(X)
    y[where] = fault(y[where])
    screened = judged(y)
    monkeypatch.setattr(outputs, "_SCREENED", X.size + 1)
    whole = judged(y)
    assert screened["status"] == whole["status"] == "FAIL"
    assert screened["wrong"] == pytest.approx(whole["wrong"], rel=0.01)  # σ is drawn block by block


def test_an_exact_reference_has_no_slack_for_one_tie():
    def add(x, y):
        return x.astype(np.float32) + y.astype(np.float32)

    x, y = (own.astype(np.float32).round(1).astype(bfloat16) for own in (X, Y))
    right, away = add(x, y).astype(bfloat16), round_ties_away(add(x, y), "bfloat16").astype(bfloat16)
    assert judged(right, add, x, y)["status"] == "PASS"
    tie = (*ROW, np.flatnonzero(away[ROW] != right[ROW])[0])
    right[tie] = away[tie]
    assert judged(right, add, x, y)["wrong"] == 1


def test_wrong_rows_are_located():
    y = norm(X)
    y[1, 32:48] = 0
    assert judged(y)["patterns"][0] == "only index 1 of axis 0; indices 32–47 of axis 1"


def test_a_fault_in_every_row_is_judged_by_a_sample_and_says_so(estimated):
    y = norm(X)
    y[..., -24:] *= 2
    verdict = judged(y)
    assert verdict["problem"] == "in a sample of rows, 1,536 of 65,536 elements are wrong"
    assert verdict["patterns"][0] == "only indices 1000–1023 of axis 2" and sum(estimated) < X.size / 2


def test_a_sample_never_gives_a_pass():
    def noisy(x):
        return norm(norm(x).astype(bfloat16))

    y = noisy(X)
    assert judged(y, noisy)["status"] == "PASS"
    y[(*ROW, 3)] += 1
    assert judged(y, noisy)["wrong"] == 1


def test_a_resolution_that_needs_all_rows_gets_them():
    wanted = judged(norm(X))["resolution"] * 0.6
    verdict = judged(norm(X), resolves=wanted)
    assert verdict["status"] == "PASS" and verdict["resolution"] <= wanted


def test_an_error_that_repeats_is_examined_once_and_still_fails(estimated):
    def tail(x):
        return np.exp(x.astype(np.float64) * 3)

    y = tail(X)
    y[X < -3.3] = 0
    verdict = judged(y, tail)
    assert verdict["status"] == "FAIL" and "more rows only repeat errors" in verdict["notes"][0]


def test_rows_that_depend_on_each_other_are_not_taken_apart():
    def across(x):
        return norm(x.swapaxes(1, 2)).swapaxes(1, 2)

    assert judged(across(X), across)["status"] == "PASS"
    assert judged(norm(X), across)["status"] == "FAIL"
