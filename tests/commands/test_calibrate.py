"""`kernelgold calibrate`, on the CPU and on pretend cards with each habit."""

import json

import pytest
import yaml

from kernelgold.numerics.arithmetic import IEEE
from torch_support import forker, pretend_npu, require_torch

PLAIN = dict.fromkeys(("subnormals", "accumulator", "ties", "overflow"), "ieee")


@pytest.fixture(scope="module")
def fork():
    require_torch()
    with forker() as run:
        yield run


@pytest.fixture
def calibrate(fork, tmp_path):
    def run(*words, habits=None):
        env = {"KERNELGOLD_LOCK_DIR": str(tmp_path / "locks")}
        if habits is not None:
            env |= pretend_npu(tmp_path, cards=2) | {"PRETEND_NPU_HABITS": json.dumps(habits)}
        log = tmp_path / "log"
        (status,) = fork(
            {"words": ["kernelgold", "calibrate", *words], "env": env, "cwd": tmp_path, "log": log}
        )
        return status, log.read_text()

    return run


def line_of(status, text):
    assert status == 0, text
    keys = yaml.safe_load(text.splitlines()[-1])["arithmetic"]
    IEEE.declaring(keys)
    return keys


def test_the_cpu_is_ieee(calibrate):
    status, text = calibrate("--device", "cpu")
    keys = line_of(status, text)
    assert {key: keys.pop(key) for key in PLAIN} == PLAIN
    assert list(keys) == ["exp", "rsqrt"]
    assert all(1 <= error["ulps"] <= 2 for error in keys.values())
    assert "on cpu" in text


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
    keys = line_of(status, text)
    assert {key: keys[key] for key in PLAIN} == PLAIN | found
    assert ("the device refuses" in text) == ("lacks" in habits)


def test_approximate_functions_are_measured(calibrate, tmp_path):
    status, text = calibrate(
        "--device", "npu", "--card", "1", habits={"rsqrt": 10, "exp": 18, "reciprocal": 9}
    )
    keys = line_of(status, text)
    for function, bits in (("rsqrt", 10), ("exp", 18), ("reciprocal", 9)):
        assert 1 <= keys[function]["ulps"] / 2 ** (23 - bits) < 1.2
    assert "on leased card 1" in (tmp_path / "npu.log").read_text()


@pytest.mark.parametrize(
    ("words", "habits", "message"),
    [
        (["--device", "npu"], None, "needs torch_npu"),
        (["--device", "npu", "--card", "5"], {}, "unknown npu card '5'"),
        (["--device", "cpu", "--card", "0"], None, "--card is for"),
        (
            ["--device", "npu"],
            {"lacks": "float16"},
            "refuses every operation that would show its accumulator",
        ),
    ],
)
def test_refusals(calibrate, words, habits, message):
    status, text = calibrate(*words, habits=habits)
    assert (status, message in text, "arithmetic:" in text) == (2, True, False)
