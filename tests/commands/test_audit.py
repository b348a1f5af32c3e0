"""`kernelgold audit`, and a quick slice of the benchmark that is built on it."""

import dataclasses
import re
import subprocess
import sys

import numpy as np
import pytest

from helpers import case_of
from kernelgold import Estimate, Family, Field, Output, Tensor, rounded
from kernelgold.commands.audit import run_audit
from kernelgold.commands.audit.emulator import emulator_of
from kernelgold.numerics.emulation import truncate
from kernelgold.operator.family import make_case
from kernelgold.system.errors import Refusal


def audit(capsys, case, **declared):
    code = run_audit(case_of(case) if isinstance(case, str) else case, declared)
    return code, re.sub(" +", " ", capsys.readouterr().out)


@pytest.mark.parametrize(
    ("target", "lines"),
    [
        (
            "tfa/case_float_H_32_S0_64_S1_512",
            [
                "accepted lazy rescaling at 0.",
                "caught the output is not rescaled",
                r"MISSED the maximum is not subtracted passes at .*; caught with `inputs: peaked`\n",
            ],
        ),
        (
            "matmul/matmul_allreduce_M_16_N_16_K_64_PE_2",
            [
                "accepted ring reduction",
                "no effect every rank reads rank 0's B .* unchanged; caught with `inputs: distinct_b`",
            ],
        ),
        ("w4a8/w4a8_M_16_N_16_K_64_G_16", ["no effect x clamped .* caught with `inputs: extreme`"]),
        ("w4a8/w4a8_M_16_N_16_K_64_G_16+inputs-exact", ["any, since nothing is rounded"]),
        ("combine/shape_8_16_2_4_2", ["no effect the scales left out .*; no input profile catches it"]),
        (
            "dispatch/shape_8_16_5_4_2",
            ["caught the lowest bit flipped", "wraps .* caught with `routing: dropped`", "any bit"],
        ),
    ],
)
def test_the_audit_says_what_is_caught_and_what_would_catch_the_rest(capsys, target, lines):
    code, text = audit(capsys, target)
    assert code == 0
    assert [line for line in lines if not re.search(line, text)] == []


def test_the_audit_follows_the_declared_rounding(capsys):
    code, text = audit(capsys, "matmul/matmul_allreduce_M_16_N_16_K_64_PE_2", accumulate="float16")
    assert (code, "rounding: accumulate float16" in text, "accumulation in" in text) == (0, True, False)


def test_the_stated_smallest_error_is_the_true_one(capsys):
    case = case_of("tfa/case_float_H_8_S0_4_S1_200")
    sizes = [float(size) for size in re.findall(r"above (\S+)", audit(capsys, case)[1])]
    with emulator_of(case, {}) as emulator:
        right = emulator.emulate("the reference, rounded once")["o_out.bin"]

        def seen(size):
            spoiled = (right + size * np.eye(32, dtype="f4")[index].reshape(4, 8) for index in range(32))
            return sum(emulator.judge({"o_out.bin": rows}).files[0].measurement.wrong for rows in spoiled)

        assert seen(0.98 * sizes[0]) == 0 < seen(1.02 * sizes[0])
        assert seen(0.98 * sizes[2]) < 32 == seen(1.02 * sizes[2])


def _triple(case):
    x = np.random.default_rng(0).standard_normal((case.n, 8, 6)).astype("f4")
    return {"x.bin": x, "y.bin": 3 * x}


def _tensor(case, file, dtype="float32"):
    return Tensor(file, dtype, {"batch": case.n, "row": 8, "column": 6})


TRIPLE = Family(
    name="triple",
    pattern="triple_{n}",
    fields=[Field("n")],
    tensors=lambda case: [_tensor(case, "x.bin"), _tensor(case, "y.bin")],
    generate=_triple,
    outputs=lambda case: [Output(_tensor(case, "out.bin", "float16"), reference="y", golden="y.bin")],
    reference=lambda case, golden, rounding: {"y": rounded(Estimate(golden["x.bin"][:]) * 3, "float32")},
    rounding={"output": "float16"},
)


def test_a_users_family_gets_the_generic_faults(capsys):
    code, text = audit(capsys, make_case(TRIPLE, {"n": 5}))
    assert (code, "right kernels: 2 of 2" in text, "faults: 6 of 6 caught" in text) == (0, True, True)


def test_a_rejected_right_kernel_gives_status_1(capsys):
    mistaken = dataclasses.replace(
        TRIPLE, reference=lambda case, golden, _: {"y": Estimate(golden["x.bin"][:])}
    )
    code, text = audit(capsys, make_case(mistaken, {"n": 5}))
    assert (code, "REJECTED the golden files" in text) == (1, True)


@pytest.mark.parametrize(
    ("target", "declared", "message"),
    [
        ("matmul/matmul_allreduce_M_512_N_512_K_16384_PE_4", {}, "too large to emulate.*operations"),
        ("dispatch/shape_512_7168_8_64_8", {}, "too large to emulate.*output elements"),
        ("tfa/case_float_H_8_S0_4_S1_200", {"q": "float16"}, "unknown rounding place"),
    ],
)
def test_refusals(target, declared, message):
    with pytest.raises(Refusal, match=message):
        run_audit(case_of(target), declared)


def test_a_job_imports_no_catalogue():
    script = "import sys, kernelgold.families as f; dict(f.Families()); print(*sys.modules)"
    modules = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    ).stdout
    assert "kernelgold.families.tfa" in modules
    assert not re.search("catalogue|kernelgold.commands.audit", modules)


@pytest.mark.parametrize(("format", "step"), [("float16", 2**-10), ("bfloat16", 2**-7)])
def test_truncate(format, step):
    values = np.array([1 + 1.9 * step, -1 - 1.9 * step, 1 + step, 2 - step / 8, 0], "f4")
    assert truncate(values, format).tolist() == [1 + step, -1 - step, 1 + step, 2 - step, 0]
