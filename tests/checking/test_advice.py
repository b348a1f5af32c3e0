"""A diagnosis never advises a declaration that would hide a fault."""

import re

import numpy as np
import pytest

from helpers import case_of, patterns_of, verdict_of
from kernelgold.commands.audit.emulator import emulator_of
from kernelgold.families.tfa.golden import visible_keys


def attention(emulator, factor):
    case = emulator.case
    q, k, v = (emulator.golden.tensors[f"{stem}.bin"][:].astype("f4") for stem in "qkv")
    scores = q @ k * np.float32(factor / np.sqrt(case.head_size))
    scores[np.arange(case.s1) >= visible_keys(case, slice(0, case.s0))[:, None]] = -np.inf
    p = np.exp(scores - scores.max(axis=1, keepdims=True))
    return {"o_out.bin": p.astype("f2").astype("f4") @ v / p.sum(axis=1, keepdims=True)}


@pytest.mark.parametrize("factor", [0.5, np.log(2), 0.997, 0.9995, 1.0005, 1.003, 1.01, np.log2(np.e), 8])
@pytest.mark.parametrize("option", ["", "+causal"])
def test_a_wrong_softmax_scale_is_named_as_that(factor, option):
    with emulator_of(case_of(f"tfa/case_float_H_64_S0_128_S1_512{option}"), {}) as emulator:
        (pattern,) = patterns_of(verdict_of(emulator, attention(emulator, factor)))
    found = re.fullmatch(
        "a wrong scale on .* such as a softmax scale: it is (.*) times what it should be", pattern
    )
    assert float(found[1]) - 1 == pytest.approx(factor - 1, rel=0.05)


def test_so_it_is_in_a_users_attention():
    with emulator_of(case_of("heads/heads_B_2_T_100_H_4_W_32"), {}) as emulator:
        assert patterns_of(verdict_of(emulator, "the scores scaled by 1.003")) == [
            "a wrong scale on the product of k.bin and q.bin, such as a softmax scale: "
            "it is 1.003 times what it should be"
        ]


@pytest.mark.slow
@pytest.mark.parametrize(
    "target",
    [
        "tfa/case_float_H_64_S0_64_S1_4096",
        "tfa/case_float_H_40_S0_331_S1_257+align-bottom_right+causal",
        "matmul/matmul_allreduce_M_64_N_64_K_1024_PE_2",
        "matmul/allgather_matmul_M_48_N_48_K_8192_PE_1",
        "w4a8/w4a8_M_32_N_128_K_4096_G_64",
        "heads/heads_B_3_T_40_H_5_W_64",
        "quantiser/quantiser_T_67_W_500_mxfp8",
    ],
)
def test_no_declaration_is_advised_for_a_fault_that_is_not_one_of_precision(target):
    with emulator_of(case_of(target), {}) as emulator:
        faults = [name for name in emulator.faulty if not re.search(r" in b?float16", name)]
        advice = {name: patterns_of(verdict_of(emulator, name)) for name in faults}
    assert {name: lines for name, lines in advice.items() if "would accept" in str(lines)} == {}


def test_an_input_that_is_left_out_is_named():
    with emulator_of(case_of("w4a8/w4a8_M_37_N_54_K_256_G_64"), {}) as emulator:
        assert patterns_of(verdict_of(emulator, "the bias left out"))[0].startswith(
            "inputBias.dat is left out"
        )
