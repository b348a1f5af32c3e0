"""`kernelgold calibrate` on the CPU. tests/npu tries it on chips with each habit."""

import pytest

from torch_support import arithmetic_in, calibrated, forker, require_torch


@pytest.fixture(scope="module")
def fork():
    require_torch()
    with forker() as run:
        yield run


def test_the_cpu_is_ieee(fork, tmp_path):
    status, text = calibrated(fork, tmp_path, "--device", "cpu")
    keys = arithmetic_in(status, text)
    assert {keys.pop(key) for key in ("subnormals", "accumulator", "ties", "overflow")} == {"ieee"}
    assert list(keys) == ["exp", "rsqrt"]
    assert all(1 <= error["ulps"] <= 2 for error in keys.values())
    assert "on cpu" in text


@pytest.mark.parametrize(
    ("words", "message"),
    [(["--device", "npu"], "needs torch_npu"), (["--device", "cpu", "--card", "0"], "--card is for")],
)
def test_refusals(fork, tmp_path, words, message):
    status, text = calibrated(fork, tmp_path, *words)
    assert (status, message in text, "arithmetic:" in text) == (2, True, False)
