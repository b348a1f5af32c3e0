"""Inputs of `family_of` whose values lie in a range."""

import re

import numpy as np
import pytest

import kernelgold as kg
from helpers import make_golden
from kernelgold.config.kernel import Kernel
from kernelgold.operator.family import make_case
from kernelgold.operator.inputs import ALL_PROFILES, write_other_inputs
from kernelgold.rank.arrays import NumpyArrays
from kernelgold.rank.call import Call
from kernelgold.rank.guards import Facts
from kernelgold.rank.main import run_function
from kernelgold.running.calls import Calls
from kernelgold.system.errors import Refusal


def times(a, x, limit=0.25):
    return a * x


def case_with(text, fields=(), **members):
    family = kg.family_of(times, {"a": text, "x": "n"}, {"y": "n"}, **members)
    return make_case(family, {"n": 4000, **dict(fields)})


def values_of(case, folder):
    return make_golden(case, folder)["a.bin"][:]


@pytest.mark.parametrize(
    ("text", "fields", "expected"),
    [
        ("n: int64 in [0, vocab) or -100", {"vocab": 5}, {0, 1, 2, 3, 4, -100}),
        ("n: int8 in (-3, 2*k]", {"k": 1}, {-2, -1, 0, 1, 2}),
        ("n:uint8 in[253,256)", {}, {253, 254, 255}),
        ("n: int4_x2 in [-8, -6.5]", {}, {-8, -7}),
        ("n: bool in [1, 1]", {}, {True}),
        ("n: int64 in [9223372036854775806, 9223372036854775807]", {}, {2**63 - 2, 2**63 - 1}),
        ("n: float8_e4m3fn in (1, 1.5)", {}, {1.125, 1.25, 1.375}),
        ("n in [0, 0] or -inf", {"dtype": "float16"}, {0, -np.inf}),
    ],
)
def test_each_value_of_a_small_range_occurs_and_no_other(tmp_path, text, fields, expected):
    assert set(values_of(case_with(text, fields), tmp_path).tolist()) == expected


@pytest.mark.parametrize("seed", range(4))
def test_a_few_indices_still_have_both_ends_and_the_other_value(tmp_path, seed):
    case = case_with("n: int32 in [0, vocab) or -100", {"n": 3, "vocab": 50_000, "seed": seed})
    assert sorted(values_of(case, tmp_path)) == [-100, 0, 49_999]


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_floats_stay_inside_after_the_cast_and_the_profile_goes_to_the_next_input(tmp_path, dtype):
    others = set()
    for profile in ALL_PROFILES:
        case = case_with("n in (limit, 0.3]", {"dtype": dtype, "inputs": profile})
        golden = make_golden(case, tmp_path / profile)
        values = golden["a.bin"][:].astype(np.float64)
        assert 0.25 < values.min() < 0.253 and 0.297 < values.max() <= 0.3
        others.add(golden["x.bin"][:].tobytes())
    assert len(others) == len(ALL_PROFILES)


def test_a_bound_becomes_a_field_and_an_axis_may_still_be_called_in():
    assert case_with("n: int32 in [0, vocab)", {"vocab": 7}).name == "times_n_4000_vocab_7"
    assert kg.family_of(times, {"a": "in out", "x": "n in"}, {"y": "n"}).pattern.startswith(
        "times_in_{in}_out"
    )


def test_a_generator_may_leave_a_range_to_us_and_must_keep_to_it(tmp_path):
    ones = {"x.bin": np.ones(4000)}
    assert values_of(case_with("n in [2, 3]", generate=lambda case: ones), tmp_path).min() >= 2
    with pytest.raises(Refusal, match=r"gave a\.bin the value 1\.0, outside its range"):
        values_of(case_with("n in [2, 3]", generate=lambda case: ones | {"a.bin": np.ones(4000)}), tmp_path)


def test_every_call_of_the_guards_keeps_to_the_range(tmp_path):
    case, seen = case_with("n in [1, 2]"), []
    make_golden(case, tmp_path / "data")
    calls = Calls(case, Kernel("k", calls=4), tmp_path / "data", tmp_path / "out", tmp_path, tmp_path / "own")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path)
        call = Call.read(calls.write()[0])
        run_function([call], lambda a: seen.append(a.copy()) or a, NumpyArrays(), Facts(call, None), "out")
    assert np.min(seen) >= 1 and len({a.tobytes() for a in seen}) == 5


def test_so_does_the_other_data_of_a_case_that_no_seed_changes(tmp_path):
    case = case_with("n in [1, 2]", generate=lambda case: dict.fromkeys(("a.bin", "x.bin"), np.ones(4000)))
    make_golden(case, tmp_path / "data")
    write_other_inputs(case, tmp_path / "data", tmp_path)
    assert [np.fromfile(tmp_path / file, np.float32)[0] for file in ("a.bin", "x.bin")] == [1, 0.5]


@pytest.mark.parametrize(
    ("text", "fields", "message"),
    [
        ("n in [0, 1", {}, "a: '[0, 1' is no range such as"),
        ("n in 0..5", {}, "a: '0..5' is no range such as"),
        ("n in [0, 1]: float32", {}, "is no range such as"),
        ("n [0, 1]", {}, "A dtype and a range come after them"),
        ("in [0, 1]", {}, "a needs axes"),
        ("n in [2, 1]", {}, "a: the range [2, 1] is empty"),
        ("n in [0, inf)", {}, "needs finite ends"),
        ("n in [0, 1] or nan", {}, "has a NaN"),
        ("n in [0, x)", {}, "names the tensor x"),
        ("n in [0, dtype)", {}, "dtype is no number"),
        ("n: int32 in (0, k)", {"k": 1}, "a: the range (0, k), with k 1, is empty in int32"),
        ("n in (1, 1.001)", {"dtype": "bfloat16"}, "is empty in bfloat16"),
        ("n: int8 in [0, k)", {"k": 129}, "does not fit int8, which holds -128 to 127"),
        ("n in [0, 1e5]", {"dtype": "float16"}, "does not fit float16"),
        ("n: uint8 in [0, 9] or -100", {}, "uint8 cannot hold -100"),
        ("n: int8 in [0, 9] or 0.5", {}, "int8 cannot hold 0.5"),
        ("n: float8_e4m3fn in [0, 9] or inf", {}, "cannot hold inf"),
    ],
)
def test_a_wrong_range_is_named(text, fields, message):
    with pytest.raises(Refusal, match=re.escape(message)):
        case_with(text, fields)


def test_an_output_has_no_range():
    with pytest.raises(Refusal, match="y is an output, and only an input can have a range"):
        kg.family_of(times, {"a": "n", "x": "n"}, {"y": "n in [0, 1]"})
