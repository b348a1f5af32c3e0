"""A PASS says what it resolves, and a check that could not have failed is no PASS."""

from dataclasses import replace

import numpy as np
import pytest

import kernelgold as kg
from helpers import Bench, bench_with, case_of, verdict_of
from kernelgold.checking.criteria import ForOutput, Tolerance
from kernelgold.checking.verdict import resolution_of
from kernelgold.commands.audit.emulator import emulator_of
from kernelgold.commands.cli import main
from kernelgold.numerics.arithmetic import DEVICE_DEFAULTS
from kernelgold.trial.text import verdict_lines

TFA = "tfa/case_float_H_40_S0_70_S1_300"
PEAKED = "tfa/case_float_H_64_S0_16_S1_1024+inputs-peaked+lean"
ALL_BFLOAT16 = dict.fromkeys(("scores", "p", "output"), "bfloat16")
X = np.random.default_rng(0).standard_normal((32, 64))
AXES = {"token": 32, "column": 64}


def times(emulator, factor):
    return {file: rows * factor for file, rows in emulator.kernels["the reference, rounded once"]().items()}


@pytest.mark.parametrize(
    ("target", "rounding"),
    [
        ("tfa/case_float_H_64_S0_16_S1_8192+inputs-flat+lean", {"accumulate": "float16"}),
        ("tfa/case_float_H_64_S0_16_S1_32768+inputs-flat+lean", {"accumulate": "float16"}),
        (PEAKED, ALL_BFLOAT16),
    ],
)
def test_a_coarse_declaration_passes_no_nonsense(target, rounding):
    with emulator_of(case_of(target), rounding) as emulator:
        for factor in (0, -1):
            assert verdict_of(emulator, times(emulator, factor))["status"] == "FAIL"
        for factor in (0.5, np.nan):
            assert verdict_of(emulator, times(emulator, factor))["status"] != "PASS"
        assert [name for name in emulator.right if emulator.run(name).files[0].state == "wrong"] == []


def test_inconclusive_names_its_cause_and_exits_3(tmp_path, capsys):
    bench = Bench(PEAKED, tmp_path)
    verdict = bench.check(rounding=ALL_BFLOAT16)
    assert (verdict["status"], verdict["outputs"][0]["resolution"]) == ("INCONCLUSIVE", None)
    assert (
        "the output times 0.5 would also pass; `rounding: {scores: bfloat16, p: bfloat16" in verdict["reason"]
    )
    flags = [f"--rounding={place}=bfloat16" for place in ALL_BFLOAT16]
    words = ["check", "tfa", bench.case.name, f"--golden={bench.golden.path}", f"--output={bench.output}"]
    assert main([*words, *flags]) == 3
    assert capsys.readouterr().out.startswith("INCONCLUSIVE")
    assert main(words) == 0
    assert "resolves  an error of scale of 0.0" in capsys.readouterr().out


@pytest.mark.parametrize("device", ["cpu", "npu", "cuda"])
@pytest.mark.parametrize(
    ("target", "judge"),
    [
        (TFA, "kernelgold"),
        (TFA, "vendor"),
        (TFA, Tolerance(1e-2, 1e-3)),
        ("matmul/allgather_matmul_M_37_N_53_K_131_PE_2+dtype-bfloat16", "kernelgold"),
        ("matmul/matmul_allreduce_M_37_N_53_K_131_PE_3", "kernelgold"),
        ("matmul/matmul_allreduce_M_1_N_2_K_131_PE_3", "kernelgold"),
        ("matmul/matmul_allreduce_M_37_N_53_K_131_PE_3+inputs-exact", "kernelgold"),
        ("w4a8/w4a8_M_37_N_54_K_256_G_64", "kernelgold"),
        ("rmsnorm/rmsnorm_T_64_W_512+dtype-bfloat16", "kernelgold"),
        ("heads/heads_B_2_T_20_H_3_W_16", "kernelgold"),
    ],
    ids=str,
)
def test_the_stated_resolution_is_the_true_one(target, judge, device):
    with emulator_of(case_of(target), {}, DEVICE_DEFAULTS[device]) as emulator:
        stated = resolution_of(verdict_of(emulator, times(emulator, 1), judge=judge)["outputs"])
        emulator.criteria = replace(emulator.criteria, judge=judge)

        def passes(share):
            return [
                emulator.judge(emulator.stored(times(emulator, 1 + side * share * stated))).passed
                for side in (1, -1)
            ]

        assert passes(1.25) == [False, False]
        assert any(passes(0.4))


def test_the_vendors_rule_can_be_inconclusive(tmp_path):
    small = kg.Tensor("y.bin", "float16", AXES)
    bench = bench_with(
        tmp_path,
        [kg.Output(small, reference="y")],
        {"y": kg.Estimate(X * 5e-4)},
        rounding={"output": "float16"},
    )
    right, zeros = ({"y.bin": (X * factor).astype("f2")} for factor in (5e-4, 0))
    assert [bench.check(right)[key] for key in ("status", "vendor")] == ["PASS", "PASS"]
    assert [bench.check(zeros)[key] for key in ("status", "vendor")] == ["FAIL", "PASS"]
    verdict = bench.check(right, judge="vendor")
    assert (verdict["status"], "drop `judge: vendor`" in verdict["reason"]) == ("INCONCLUSIVE", True)


def test_an_output_that_is_half_right_does_not_pass_for_being_near_the_limit(tmp_path):
    bench = Bench(TFA, tmp_path)
    half = {"o_out.bin": bench.arrays["o_out.bin"] / 2}
    assert bench.check(half, judge=Tolerance(0.55, 1e-3))["status"] == "INCONCLUSIVE"


@pytest.mark.parametrize(("judge", "rows"), [(Tolerance(atol=1e-3), 28), ("vendor", 17)], ids=str)
def test_most_rows_unjudged_is_inconclusive(tmp_path, judge, rows):
    y = X * np.where(np.arange(32) < 4, 1, 1e-6)[:, None]
    bench = bench_with(
        tmp_path, [kg.Output(kg.Tensor("y.bin", "float32", AXES), reference="y")], {"y": kg.Estimate(y)}
    )
    verdict = bench.check({"y.bin": y.astype("f4")}, judge=judge)
    assert (verdict["status"], f"{rows} of its 32 rows halved" in verdict["reason"]) == ("INCONCLUSIVE", True)


@pytest.mark.parametrize(("dtype", "size"), [("float32", 0), ("float16", 3e-8), ("int8", 0.3)])
def test_what_the_outputs_own_rounding_hides_is_not_inconclusive(tmp_path, dtype, size):
    y = kg.rounded(X * size, "float32")
    bench = bench_with(tmp_path, [kg.Output(kg.Tensor("y.bin", dtype, AXES), reference="y")], {"y": y})
    stored = (np.rint(y.value) if dtype == "int8" else y.value).astype(dtype)
    assert bench.check({"y.bin": stored})["status"] == "PASS"


@pytest.mark.parametrize("judge", ["kernelgold", "vendor", Tolerance(1e-3, 1e-3)], ids=str)
def test_only_minus_infinity_stands_for_minus_infinity(tmp_path, judge):
    lse = np.where(np.arange(64) == 5, -np.inf, X[0])
    output = kg.Output(kg.Tensor("lse.bin", "float32", {"row": 64}), reference="lse")
    bench = bench_with(tmp_path, [output], lambda *_: {"lse": kg.rounded(lse, "float32")})
    lowest = {"lse.bin": np.maximum(lse, np.finfo("f4").min).astype("f4")}
    for device, arithmetic in DEVICE_DEFAULTS.items():
        assert (
            bench.check({"lse.bin": lse.astype("f4")}, judge=judge, arithmetic=arithmetic)["status"] == "PASS"
        )
        assert bench.check(lowest, judge=judge, arithmetic=arithmetic)["status"] == "FAIL", device
    assert "-3.403e+38, stands where the result is -inf" in bench.check(lowest)["outputs"][0]["patterns"][-1]


def test_each_output_can_have_its_own_judge_and_rounding(tmp_path):
    scale = np.abs(X).max(axis=1) / 127
    outputs = [
        kg.Output(kg.Tensor("q.bin", "int8", AXES), reference="q"),
        kg.Output(kg.Tensor("scale.bin", "float32", {"token": 32}), reference="scale"),
    ]
    bench = bench_with(tmp_path, outputs, {"q": kg.Estimate(X / scale[:, None]), "scale": kg.Estimate(scale)})
    arrays = {"q.bin": np.trunc(X / scale[:, None]).astype("i1"), "scale.bin": scale.astype("f4")}
    zeros, coarse = ({**arrays, "scale.bin": s.astype("f4")} for s in (0 * scale, scale.astype("f2")))
    off_by_one = {"q": ForOutput(judge=Tolerance(atol=1))}
    assert bench.check(zeros, judge=Tolerance(atol=1))["status"] == "INCONCLUSIVE"
    assert [bench.check(a, outputs=off_by_one)["status"] for a in (arrays, zeros, coarse)] == [
        "PASS",
        "FAIL",
        "FAIL",
    ]
    verdict = bench.check(
        coarse, outputs=off_by_one | {"sc*.bin": ForOutput({"output": "float16"}), "z": ForOutput()}
    )
    text = "\n".join(verdict_lines(verdict, ""))
    assert verdict["status"] == "PASS"
    for line in (
        "for q.bin: rtol 0, atol 1",
        "for scale.bin: kernelgold; rounding: output float16",
        "entry for z",
    ):
        assert line in text


@pytest.mark.parametrize(
    ("dtype", "count", "error", "due"),
    [
        ("float32", 2048, 1e-5, "PASS"),
        ("float32", 20, 0.009, "PASS"),
        ("float32", 21, 0.009, "FAIL"),
        ("float32", 1, 0.011, "FAIL"),
        ("float32", 1, np.nan, "FAIL"),
        ("float16", 20, 0.09, "PASS"),
        ("bfloat16", 2048, 0.012, "PASS"),
        ("bfloat16", 1, 1.1, "FAIL"),
        ("int8", 2048, 1, "PASS"),
        ("int8", 1, 2, "FAIL"),
        ("int32", 1, 1, "FAIL"),
    ],
)
def test_canns_standard_is_the_vendors_verdict_where_a_family_has_no_rule(tmp_path, dtype, count, error, due):
    y = X.astype(kg.numpy_dtype(dtype)).astype("f8")
    bench = bench_with(
        tmp_path, [kg.Output(kg.Tensor("y.bin", dtype, AXES), reference="y")], {"y": kg.Estimate(y.copy())}
    )
    y.flat[:count] += error
    assert bench.check({"y.bin": y.astype(kg.numpy_dtype(dtype))})["vendor"] == due
