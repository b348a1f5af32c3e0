"""What hardware may do: it passes once declared, is named until then, and hides no fault."""

import re

import numpy as np
import pytest
import yaml

import kernelgold as kg
from helpers import Bench, bench_with, case_of, patterns_of, verdict_of
from kernelgold.commands.audit.emulator import emulator_of
from kernelgold.commands.cli import main
from kernelgold.numerics.arithmetic import DEVICE_DEFAULTS, IEEE
from kernelgold.numerics.emulation import cast_of, keep_bits
from torch_support import require_torch

TFA = "tfa/case_float_H_128_S0_128_S1_1024"
CAST = "operands and sums cast as the hardware may"
A100 = "a model of the A100's tensor cores"
EVERYTHING = {"subnormals": "flushed", "accumulator": "truncates", "ties": "away", "overflow": "saturates"}
X = np.random.default_rng(0).standard_normal((32, 64))
Y = kg.Output(kg.Tensor("y.bin", "float32", {"row": 32, "column": 64}), reference="y")


def advised(verdict):
    return yaml.safe_load(re.search("`(arithmetic: .*)` would accept it", patterns_of(verdict)[0])[1])[
        "arithmetic"
    ]


@pytest.mark.parametrize(
    ("target", "rounding", "keys", "kernel"),
    [
        (TFA, {}, {"subnormals": "flushed"}, "p cast as the hardware may"),
        ("tfa/case_float_H_64_S0_64_S1_4096", {}, {"subnormals": "flushed"}, "p cast as the hardware may"),
        ("softmax/softmax_R_64_W_1000+spread-20", {}, {"subnormals": "flushed"}, "subnormals lost"),
        ("matmul/matmul_allreduce_M_128_N_128_K_64_PE_8", {}, {"ties": "away"}, CAST),
        (
            "matmul/allgather_matmul_M_32_N_32_K_2048_PE_1",
            {"output": "float32"},
            {"accumulator": "truncates"},
            A100,
        ),
        ("tfa/case_float_H_32_S0_32_S1_4096+inputs-positive", {}, {"accumulator": "truncates"}, A100),
        ("rmsnorm/rmsnorm_T_64_W_1024", {}, {"rsqrt": {"ulps": 8193}}, "rsqrt rounded to 10 bits"),
        (
            "rmsnorm/rmsnorm_T_64_W_4096+dtype-bfloat16",
            {},
            {"rsqrt": {"ulps": 8193}},
            "rsqrt rounded to 10 bits",
        ),
        ("softmax/softmax_R_64_W_1000", {}, {"exp": {"ulps": 1025}}, "exp of 13 bits"),
    ],
    ids=str,
)
def test_a_behaviour_is_named_until_it_is_declared(target, rounding, keys, kernel):
    with emulator_of(case_of(target), rounding, IEEE.declaring(keys)) as emulator:
        assert [name for name in emulator.right if not emulator.run(name).passed] == []
        verdict = verdict_of(emulator, kernel, arithmetic=IEEE)
        assert verdict["status"] == "FAIL"
        assert list(line := advised(verdict)) == list(keys)
        assert verdict_of(emulator, kernel, arithmetic=IEEE.declaring(line))["status"] == "PASS"
        assert "p: bfloat16" not in str(patterns_of(verdict))


@pytest.mark.parametrize("keys", [EVERYTHING, "npu", "cuda"], ids=str)
@pytest.mark.parametrize(
    ("target", "rounding", "faults"),
    [
        (TFA, {}, ["p in bfloat16", "a tile of keys dropped"]),
        (TFA, {"output": "bfloat16"}, ["the output truncated, not rounded"]),
        (
            "matmul/allgather_matmul_M_96_N_96_K_16384_PE_1",
            {},
            ["one k dropped", "the output truncated, not rounded"],
        ),
        ("matmul/matmul_allreduce_M_64_N_64_K_256_PE_2", {}, ["one k dropped", "the reduction truncates"]),
        ("matmul/matmul_allreduce_M_64_N_64_K_256_PE_8", {}, ["one k dropped", "the reduction truncates"]),
        ("w4a8/w4a8_M_64_N_256_K_4096_G_64", {}, ["one k dropped", "the output truncated, not rounded"]),
        ("rmsnorm/rmsnorm_T_64_W_1024", {"output": "float16"}, ["the output truncated, not rounded"]),
        ("rmsnorm/rmsnorm_T_64_W_128+dtype-bfloat16", {}, ["the output truncated, not rounded"]),
        ("rmsnorm/rmsnorm_T_256_W_2048+dtype-bfloat16", {}, ["the output truncated, not rounded"]),
    ],
    ids=str,
)
def test_an_allowance_is_as_narrow_as_the_behaviour(target, rounding, faults, keys):
    arithmetic = DEVICE_DEFAULTS[keys] if isinstance(keys, str) else IEEE.declaring(keys)
    with emulator_of(case_of(target), rounding, arithmetic) as emulator:
        right = next(iter(emulator.right.values()))()
        for factor in (0.998, 1.002):
            emulator.kernels[f"scaled by {factor}"] = lambda factor=factor: {
                f: x * factor for f, x in right.items()
            }
        outcomes = {name: emulator.run(name) for name in (*faults, "scaled by 0.998", "scaled by 1.002")}
    assert [name for name, outcome in outcomes.items() if outcome.status != "FAIL"] == []


def test_an_approximate_rsqrt_excuses_a_rows_factor_and_no_other_noise():
    with emulator_of(case_of("rmsnorm/rmsnorm_T_64_W_1024"), {}, DEVICE_DEFAULTS["npu"]) as emulator:
        y, random = emulator.kernels["a pairwise sum"]()["y.bin"], np.random.default_rng(0)
        for shape, size, due in (
            ((64, 1), 1.9e-3, "PASS"),
            ((64, 1), 2.1e-3, "FAIL"),
            (y.shape, 1e-5, "FAIL"),
        ):
            assert (
                verdict_of(emulator, {"y.bin": y * (1 + size * random.choice([-1, 1], shape))})["status"]
                == due
            )


def test_saturation_inside_a_kernel(tmp_path):
    def reference(golden, rounding):
        return {"y": kg.rounded(kg.rounded(X * 4e4, "float16") / 100, "float32")}

    bench, clamps = bench_with(tmp_path, [Y], reference), IEEE.declaring({"overflow": "clamps"})
    y = (cast_of(clamps)(X * 4e4, "float16") / 100).astype("f4")
    assert advised(bench.check({"y.bin": y})) == {"overflow": "clamps"}
    assert bench.check({"y.bin": y}, arithmetic=DEVICE_DEFAULTS["npu"])["status"] == "PASS"
    assert bench.check({"y.bin": np.clip(y, -600, 600)}, arithmetic=clamps)["status"] == "FAIL"


def test_a_saturating_chip_has_no_infinity_and_no_nan(tmp_path):
    value = np.select([X > 2, X < -2], [np.inf, np.nan], X)
    bench = bench_with(tmp_path, [Y], {"y": kg.Estimate(value)})
    saturated = {"y.bin": np.nan_to_num(value.astype("f4"))}
    assert advised(bench.check(saturated)) == {"overflow": "saturates"}


def test_a_clamped_output_passes_unless_overflow_is_declared_ieee(tmp_path):
    bench = bench_with(tmp_path, [Y], {"y": kg.Estimate(X * 4e4)}, rounding={"output": "float16"})
    y = {"y.bin": np.clip(X * 4e4, -65504, 65504).astype("f2").astype("f4")}
    assert bench.check(y)["status"] == "PASS"
    assert advised(bench.check(y, arithmetic=IEEE.declaring({"overflow": "ieee"}))) == {"overflow": "clamps"}


def test_exact_ties_go_to_even_unless_declared(tmp_path):
    a, b = X.astype("f2"), X[::-1].astype("f2")
    bench = bench_with(tmp_path, [Y], {"y": kg.Estimate(a) + b}, rounding={"output": "float16"})
    away = IEEE.declaring({"ties": "away"})
    y = {"y.bin": cast_of(away)(a.astype("f4") + b, "float16")}
    assert advised(bench.check(y)) == {"ties": "away"}
    assert bench.check({"y.bin": (a + b).astype("f4")}, arithmetic=away)["status"] == "PASS"


def test_zeros_do_not_pass_for_an_output_that_is_all_subnormal(tmp_path):
    bench = bench_with(tmp_path, [Y], {"y": kg.Estimate(X * 1e-5)}, rounding={"output": "float16"})
    zeros = {"y.bin": np.zeros((32, 64), "f4")}
    assert bench.check(zeros, arithmetic=DEVICE_DEFAULTS["npu"])["status"] == "INCONCLUSIVE"


@pytest.mark.parametrize(
    ("error", "spoil"),
    [
        ({"ulps": 64}, lambda y, by: y * (1 + by * 64 * 2.0**-23)),
        ({"absolute": 1e-5}, lambda y, by: y + by * 1e-5),
    ],
    ids=["ulps", "absolute"],
)
def test_a_function_has_the_error_that_its_operator_gives_it(tmp_path, error, spoil):
    tanh = kg.Estimate(X).apply(np.tanh, lambda x: 1 - np.tanh(x) ** 2, **error)
    bench = bench_with(tmp_path, [Y], {"y": kg.rounded(tanh, "float32")})
    for by, due in ((0.99, "PASS"), (-0.99, "PASS"), (0.99 * np.sign(X[::-1]), "PASS"), (1.2, "FAIL")):
        assert bench.check({"y.bin": spoil(np.tanh(X), by).astype("f4")})["status"] == due


def test_torchs_gelu_needs_erfs_absolute_error(tmp_path):
    require_torch()
    import torch

    x = (3 * X).astype("f4")

    def gelu(**error):
        def erf(x):
            return torch.erf(torch.from_numpy(x)).numpy()

        scaled = kg.rounded(kg.Estimate(x) * 0.5**0.5, "float32")
        inner = scaled.apply(erf, lambda x: 2 / np.pi**0.5 * np.exp(-x * x), **error)
        return {"y": kg.rounded(kg.rounded(kg.rounded(inner, "float32") + 1, "float32") * x * 0.5, "float32")}

    y = torch.nn.functional.gelu(torch.from_numpy(x)).numpy()
    bench = bench_with(tmp_path, [Y], gelu(absolute=9 * 2.0**-24))
    assert bench.check({"y.bin": y})["status"] == "PASS"
    assert (
        bench.check({"y.bin": torch.nn.functional.gelu(torch.from_numpy(x), approximate="tanh").numpy()})[
            "status"
        ]
        == "FAIL"
    )


def test_a_functions_error_is_not_taken_at_its_worst_in_a_product(tmp_path):
    b = np.random.default_rng(1).standard_normal((64, 64))

    def reference(golden, rounding):
        return {"y": kg.dot(kg.Estimate(X).apply(np.exp, np.exp), b, "float32")}

    bench, arithmetic = bench_with(tmp_path, [Y], reference), IEEE.declaring({"exp": 2**12})
    for rounds in (np.rint, np.trunc):
        y = (keep_bits(np.exp(X), 12, rounds) @ b).astype("f4")
        assert bench.check({"y.bin": y}, arithmetic=arithmetic)["status"] == "PASS"
    assert bench.check({"y.bin": y * np.float32(1.003)}, arithmetic=arithmetic)["status"] == "FAIL"


def test_partial_sums_have_a_place_of_their_own():
    case = case_of("matmul/allgather_matmul_M_96_N_96_K_2048_PE_1")
    with emulator_of(case, {"partials": "float16"}) as emulator:
        assert 0.25 < emulator.run("split-k, 8 ways").score < 1
        assert not emulator.run("accumulation in float16").passed
        narrow, wide = (
            float(
                verdict_of(emulator, "split-k, 8 ways", rounding={place: "float16"})["outputs"][0][
                    "resolution"
                ]
            )
            for place in ("partials", "accumulate")
        )
    assert wide > 3 * narrow


def test_the_flag(tmp_path, capsys):
    bench = Bench("tfa/case_float_H_8_S0_4_S1_200", tmp_path)
    bench.check()

    def run(*pairs, command="check"):
        folders = [f"--golden={bench.golden.path}", f"--output={bench.output}"] * (command == "check")
        code = main([command, "tfa", bench.case.name, *folders, *(f"--arithmetic={pair}" for pair in pairs)])
        return code, "".join(capsys.readouterr())

    code, text = run("ties=away", "exp=4", "exp.absolute=1e-7")
    assert (code, "allowed   ties: away, exp: {ulps: 4, absolute: 1.00e-07}" in text) == (0, True)
    code, text = run("accumulator=truncates", command="audit")
    assert (code, A100 in text) == (0, True)
    for pair, message in (
        ("subnormal=flushed", "did you mean 'subnormals'"),
        ("ties=even", "valid: ieee, away"),
        ("ties", "KEY=VALUE"),
        ("exp=-1", "at least 0"),
        ("exp=nan", "at least 0"),
        ("exp.ulp=1", "did you mean 'ulps'"),
    ):
        code, text = run(pair)
        assert (code, message in text) == (2, True)
