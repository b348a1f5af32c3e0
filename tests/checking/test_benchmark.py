"""A slice of the verdict's benchmark, on a seed of its own."""

import numpy as np
import pytest

from benchmarks.verdicts.cases import GROUPS
from benchmarks.verdicts.judging import assert_close_accepts, judge, results_of
from torch_support import require_torch


@pytest.mark.slow
@pytest.mark.parametrize(
    ("group", "index"),
    [
        ("tfa", 3),
        ("matmul", 3),
        ("matmul", 5),
        ("w4a8", 2),
        ("combine", 1),
        ("dispatch", 1),
        *(("Ascend's arithmetic", index) for index in (0, 3, 4, 6)),
        ("tensor cores", 1),
        *(("norm and softmax", index) for index in (0, 2, 4)),
        *(("quantised", index) for index in range(7)),
        ("top-k", 1),
        ("batch and heads", 1),
    ],
)
def test_no_right_output_is_rejected_and_no_fault_escapes(group, index):
    require_torch()
    right, faults = judge(GROUPS[group][index], 11)
    assert len(right) >= 3
    assert sum(fault.shows for fault in faults) >= 8
    assert [result for result in right if result.answers[0] != "accepts"] == []
    assert [fault.alone for fault in faults if fault.shows and fault.escapes(0)] == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "dtype", "inputs"),
    [
        ("attention_backward", "bfloat16", "normal"),
        ("attention_backward", "bfloat16", "outliers"),
        ("attention_backward", "float32", "outliers"),
        ("cross_entropy", "bfloat16", "normal"),
        ("w8a8_linear", "bfloat16", "normal"),
        ("fp8_matmul", "bfloat16", "normal"),
        ("moe", "bfloat16", "normal"),
        ("gated_delta", "bfloat16", "normal"),
    ],
)
def test_an_example_passes_other_right_kernels_and_fails_a_scale_and_a_wrong_index(name, dtype, inputs):
    require_torch()
    from benchmarks.operators.llm.faulty import WRONG_INDICES

    cases = ((entry.case(101), entry) for entry in GROUPS["examples"])
    case, entry = next(pair for pair in cases if (pair[0].family.name, pair[0].dtype) == (name, dtype))
    scales = (f"{output.tensor.file} scaled by 1.01" for output in case.family.outputs(case))
    faults = {*WRONG_INDICES[name], *scales, "one NaN"} if inputs == "normal" else set()
    results = list(results_of(case.replace(inputs=inputs), entry, with_foreign=False, only=faults))
    assert {result.answers[0] for result in results if result.right} == {"accepts"}
    assert {result.kernel for result in results if result.answers[0] == "rejects"} == faults


def test_the_rivals_get_the_probes_and_no_rule_gets_its_own_answer():
    right, faults = judge(GROUPS["w4a8"][3], 11, with_foreign=False)
    assert not any("reference" in result.kernel or "golden" in result.kernel for result in right)
    for rule in (1, 2, 3):
        assert any(fault.alone.answers[rule] == "accepts" and not fault.escapes(rule) for fault in faults)
        assert any(fault.shows and fault.escapes(rule) for fault in faults)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "int32"])
def test_the_benchmarks_assert_close_is_torchs(dtype):
    require_torch()
    import torch

    answers = []
    for golden, error in [(golden, 1.5**power) for golden in (0.0, 3.0) for power in range(-34, 3)]:
        pair = np.array([golden + error]), np.array([golden])
        try:
            torch.testing.assert_close(*(torch.tensor(rows).to(getattr(torch, dtype)) for rows in pair))
            answers.append(True)
        except AssertionError:
            answers.append(False)
        assert assert_close_accepts(*pair, dtype) == answers[-1]
    assert set(answers) == {True, False}
