"""The built-in families as plain formulas: the same σ as their closed forms, and the same verdicts."""

from dataclasses import replace

import numpy as np
import pytest

import kernelgold as kg
from benchmarks.operators import norm
from helpers import case_of
from kernelgold.commands.audit.emulator import emulator_of
from kernelgold.numerics.arithmetic import DEVICE_DEFAULTS


def tfa(q, kt, v, head_size, rounding):
    scores = q @ kt.T / np.sqrt(head_size)
    p = np.exp(scores - scores.max(-1, keepdims=True))
    return kg.rounded(p, rounding["p"]) @ v / p.sum(-1, keepdims=True)


def matmul(a, b, rounding):
    total, *others = (kg.rounded(left @ right, rounding["reduce"]) for left, right in zip(a, b, strict=True))
    for product in others:
        total = kg.rounded(total + product, rounding["reduce"])
    return total * 1


def w4a8(a, b, scale, bias, token_scale, group, rounding):
    def unpacked(packed):
        return ((np.stack([packed & 15, packed >> 4], -1).reshape(len(packed), -1) ^ 8).astype(np.int32)) - 8

    x, w, total = unpacked(a), unpacked(b), 0
    for index, own in enumerate(np.asarray(scale).astype(np.uint32).view(np.float32)):
        span = slice(index * group, (index + 1) * group)
        total = kg.rounded(total + kg.rounded(x[:, span] @ w[span] * own, "float16"), "float16")
    return (total[0::2] * 16 + total[1::2] + bias) * token_scale[:, None]


def combine(expand_x, assist_info, ep_recv_count, expert_scales, ranks):
    results = [
        np.zeros_like(expand_x[0], np.float64, shape=(len(own), expand_x[0].shape[1]))
        for own in expert_scales
    ]
    for rows, origins, counts in zip(expand_x, assist_info, ep_recv_count, strict=True):
        for row, (rank, token, slot) in enumerate(origins[: counts[-1]].tolist()):
            results[rank][token] += rows[row] * expert_scales[rank][token, slot]
    return results


CASES = [
    ("tfa/case_float_H_64_S0_96_S1_512+inputs-flat+lean", kg.Formula(tfa)),
    ("tfa/case_float_H_64_S0_96_S1_512+lean", kg.Formula(tfa)),
    ("matmul/matmul_allreduce_M_64_N_96_K_512_PE_3", kg.Formula(matmul)),
    ("w4a8/w4a8_M_32_N_128_K_1024_G_256", kg.Formula(w4a8)),
    ("combine/shape_8_256_4_4_2+dtype-float16", kg.Formula(combine)),
    ("rmsnorm/rmsnorm_T_67_W_1000", norm.PLAIN.reference),
]


def judged(case, device):
    """σ with the output's rounding, and whether each kernel passes."""
    with emulator_of(case, {}, DEVICE_DEFAULTS[device]) as emulator:
        passed = {name: emulator.run(name).passed for name in emulator.kernels}
        comparison = emulator.run(next(iter(emulator.right))).files[0].comparison
        return np.vstack(list(comparison.map(lambda errors: errors.sigma))), passed, list(emulator.right)


@pytest.mark.parametrize("device", ["cpu", "npu"])
@pytest.mark.parametrize(("target", "formula"), CASES)
def test_replicas_and_closed_forms_agree(target, formula, device):
    case = case_of(target)
    sigma, passed, right = judged(case, device)
    plain_sigma, plain_passed, _ = judged(
        replace(case, family=replace(case.family, reference=formula)), device
    )
    ratios = (plain_sigma / sigma)[sigma > 0]
    assert 0.7 < np.median(ratios) < 1.4
    # The formula says that p is rounded before it is divided.
    otherwise = {"p normalised before it is rounded", "the same, and the sum taken from it"}
    assert [name for name in right if not plain_passed[name] and name not in otherwise] == []
    assert [name for name in passed if plain_passed[name] and not passed[name]] == []
