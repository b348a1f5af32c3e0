"""`kernelgold calibrate` through the real torch_npu, on chips with each habit."""

import json

import pytest

from torch_support import arithmetic_in, calibrated

PLAIN = dict.fromkeys(("subnormals", "accumulator", "ties", "overflow"), "ieee")


@pytest.fixture
def calibrate(fork, tmp_path):
    env = {"STAND_IN_CARDS": "2", "STAND_IN_LOG": str(tmp_path / "npu.log")}
    return lambda *words, habits: calibrated(
        fork, tmp_path, *words, STAND_IN_HABITS=json.dumps(habits), **env
    )


@pytest.mark.parametrize(
    ("habits", "found"),
    [
        ({"exp": 53}, {}),
        ({"arithmetic": {"subnormals": "flushed"}}, {"subnormals": "flushed"}),
        ({"arithmetic": {"ties": "away"}}, {"ties": "away"}),
        ({"arithmetic": {"overflow": "clamps"}}, {"overflow": "clamps"}),
        ({"arithmetic": {"overflow": "saturates"}, "lacks": "bfloat16"}, {"overflow": "saturates"}),
        *(({"unit": unit}, {"accumulator": "truncates"}) for unit in ("V100", "A100", "H100")),
    ],
    ids=str,
)
def test_each_habit_is_found_and_no_other(calibrate, habits, found):
    status, text = calibrate("--device", "npu", habits=habits)
    keys = arithmetic_in(status, text)
    assert {key: keys[key] for key in PLAIN} == PLAIN | found
    assert ("the device refuses" in text) == ("lacks" in habits)
    assert "on npu (declared, none found, card 0)" in text


def test_approximate_functions_are_measured(calibrate, tmp_path):
    status, text = calibrate(
        "--device", "npu", "--card", "1", habits={"rsqrt": 10, "exp": 18, "reciprocal": 9}
    )
    keys = arithmetic_in(status, text)
    for function, bits in (("rsqrt", 10), ("exp", 18), ("reciprocal", 9)):
        assert 1 <= keys[function]["ulps"] / 2 ** (23 - bits) < 1.2
    assert "on leased card 1" in (tmp_path / "npu.log").read_text()


@pytest.mark.parametrize(
    ("words", "habits", "message"),
    [
        (["--card", "5"], {}, "unknown npu card '5'"),
        ([], {"lacks": "float16"}, "refuses every operation that would show its accumulator"),
    ],
)
def test_refusals(calibrate, words, habits, message):
    status, text = calibrate("--device", "npu", *words, habits=habits)
    assert (status, message in text, "arithmetic:" in text) == (2, True, False)
