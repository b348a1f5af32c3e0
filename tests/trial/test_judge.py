"""What `judge` and `assert_right` take, and what they give."""

import json
import tempfile

import numpy as np
import pytest

from kernelgold.testing import assert_right, judge
from torch_support import require_torch

X = np.random.default_rng(0).standard_normal((16, 40), np.float32)


@pytest.fixture
def torch():
    require_torch()
    import torch

    torch.manual_seed(0)
    return torch


def test_a_verdict_comes_back_and_a_wrong_output_raises_nothing():
    right, wrong = assert_right(np.exp(X), np.exp, X), judge(np.exp(X) * np.float32(1.01), np.exp, X)
    assert (right.status, right.passed, wrong.status, wrong.passed) == ("PASS", True, "FAIL", False)
    assert right and not wrong
    assert str(wrong).startswith("FAIL\n") and "1.01" in str(wrong)
    record = json.loads(json.dumps(wrong.as_dict()))
    assert (record["format"], record["status"], record["outputs"][0]["wrong"]) == (1, "FAIL", X.size)


def test_a_small_check_needs_no_folder(monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", "/proc/nowhere")
    assert [judge(y, np.exp, X).status for y in (np.exp(X), X * 1)] == ["PASS", "FAIL"]


def test_resolves_makes_a_coarse_pass_inconclusive():
    x = X.astype(np.float16)
    resolution = judge(np.exp(x), np.exp, x).resolution
    assert judge(np.exp(x), np.exp, x, resolves=2 * resolution).passed
    coarse = judge(np.exp(x), np.exp, x, resolves=resolution / 4)
    assert coarse.status == "INCONCLUSIVE" and "resolves" in str(coarse)
    assert judge(x * 1, np.exp, x, resolves=resolution / 4).status == "FAIL"
    with pytest.raises(ValueError, match=r"such as 0\.01"):
        judge(np.exp(x), np.exp, x, resolves=5)


def test_a_keyword_that_the_reference_names_is_its_own():
    assert_right(X * 3, lambda x, resolves: x * resolves, X, resolves=3)


def test_outputs_may_be_a_mapping():
    def both(x):
        return {"e": np.exp(x), "t": np.tanh(x)}

    e, t = both(X).values()
    for actual in ({"t": t, "e": e}, (e, t)):
        assert_right(actual, both, X)
    assert judge({"t": e, "e": e}, both, X).as_dict()["reason"].startswith("t: ")
    assert "the reference gives e, t" in str(judge({"e": e, "u": t}, both, X))
    assert not judge({"e": e}, both, X)


def test_a_float32_reference_stands_for_an_output_as_narrow_as_an_input(torch):
    def reference(x):
        return torch.softmax(x.float(), -1)

    x = torch.randn(32, 200).bfloat16()
    assert_right(reference(x).bfloat16(), reference, x)
    assert not judge((reference(x) * 1.005).bfloat16(), reference, x)
    for actual, given in ((reference(x).half(), x), (reference(x).bfloat16(), x.float())):
        assert "and the reference gives float32" in str(judge(actual, reference, given))


def test_an_empty_output_is_right_if_its_shape_is(torch):
    x = torch.randn(0, 8)
    assert_right(x.exp(), torch.exp, x)
    assert_right((x.exp(), x.sum(0)), lambda x: (x.exp(), x.sum(0)), x)
    assert not judge((x.exp(), x.sum(0) + 1), lambda x: (x.exp(), x.sum(0)), x)
    for wrong, given in (
        (torch.empty(0, 7), x),
        (x.half(), x),
        (x, torch.randn(2, 8)),
        (torch.ones(1, 8), x),
    ):
        assert judge(wrong, torch.exp, given).status == "FAIL"


def test_a_failure_names_axes_by_their_numbers():
    y = np.exp(x := X.reshape(4, 5, 32))
    y[3] = 0
    assert "index 3 of axis 0" in str(judge(y, np.exp, x))


def test_exact_integers_have_no_scale_to_resolve():
    counts = np.arange(5)
    assert assert_right(counts + 1, lambda x: x + 1, counts, resolves=0.01).resolution is None
    assert judge(counts + 1 + (counts == 4), lambda x: x + 1, counts, resolves=0.01).status == "FAIL"
