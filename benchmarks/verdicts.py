"""How often each rule rejects a right output or accepts a faulty one: `python -m benchmarks.verdicts`.

The outputs are the audit's emulations. Right outputs of a case that are equal bit for bit count once.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from kernelgold import Array, Case
from kernelgold.commands.audit.trial import Trial, probes_of, trial_of
from kernelgold.families import Families
from kernelgold.operator.case import parse_case

SEEDS = (1, 2, 3, 4)
CASES = {
    "tfa": (
        "case_float_H_128_S0_128_S1_1024",
        "case_float_H_128_S0_128_S1_8192",
        "case_float_H_64_S0_384_S1_512+causal+tile_s1-256",
        "case_float_H_72_S0_131_S1_1009",
        "case_float_H_40_S0_331_S1_257+align-bottom_right+causal",
    ),
    "matmul": (
        "matmul_allreduce_M_128_N_128_K_1024_PE_2",
        "matmul_allreduce_M_67_N_131_K_509_PE_8+dtype-bfloat16",
        "matmul_reduce_scatter_M_64_N_128_K_4096_PE_4+trans_b",
        "matmul_reduce_scatter_padding_M_111_N_53_K_257_PE_3+bf16_bytes-2+dtype-bfloat16",
        "allgather_matmul_M_64_N_96_K_2048_PE_2+dtype-bfloat16",
        "allgather_matmul_with_gather_result_M_37_N_101_K_131_PE_3+trans_a",
    ),
    "w4a8": (
        "w4a8_M_64_N_256_K_1024_G_256",
        "w4a8_M_32_N_128_K_4096_G_64+layout-zn",
        "w4a8_M_37_N_106_K_1554_G_222",
        "w4a8_M_16_N_256_K_512_G_256",
    ),
    "combine": ("shape_32_128_8_16_4+dtype-float16", "shape_13_67_3_6_3+dtype-bfloat16", "shape_8_16_2_4_2"),
    "dispatch": ("shape_32_128_8_16_4+dtype-float16", "shape_13_67_3_6_3+dtype-bfloat16", "shape_8_16_2_4_2"),
}
# Too few elements for a statistical test. They have a row of their own.
TINY = {
    "tfa": ("case_float_H_1_S0_1_S1_1", "case_float_H_3_S0_2_S1_131"),
    "matmul": ("matmul_allreduce_M_1_N_1_K_1_PE_1", "matmul_allreduce_M_2_N_3_K_131_PE_3"),
    "w4a8": ("w4a8_M_1_N_2_K_2_G_2", "w4a8_M_3_N_2_K_128_G_32"),
    "combine": ("shape_1_1_1_1_1+dtype-float16", "shape_1_3_2_2_2+dtype-bfloat16"),
}
RULES = ("kernelgold", "kernelgold with probes", "the vendor's rule", "`assert_close`")
# rtol and atol of torch.testing.assert_close. Integers must be equal.
_TORCH_DEFAULTS = {"float16": (1e-3, 1e-5), "bfloat16": (1.6e-2, 1e-5), "float32": (1.3e-6, 1e-5)}


@dataclass(frozen=True)
class Result:
    case: Case
    kernel: str
    right: bool
    unchanged: bool
    accepted: tuple[bool, ...]  # by each of RULES


def assert_close_accepts(actual: Array, golden: Array, dtype: str) -> bool:
    """With both cast to `dtype`, since it refuses two dtypes."""
    rtol, atol = _TORCH_DEFAULTS.get(dtype, (0, 0))
    got, wanted = (rows.astype(dtype).astype(np.float64).ravel() for rows in (actual, golden))
    return bool(np.isclose(got, wanted, rtol=rtol, atol=atol).all())


def _close(case: Case, trial: Trial, stored: Mapping[str, Array]) -> bool:
    golden = trial.references.golden
    return all(
        assert_close_accepts(
            stored[output.tensor.file],
            output.rows_of(golden[str(output.golden)])[:],
            str(case.dtype)
            if output.tensor.dtype == "float32" and "dtype" in case.values
            else output.tensor.dtype,
        )
        for output in trial.outputs
    )


def judge_case(case: Case) -> Iterator[Result]:
    alone: dict[str, tuple[bool, bool, bool, bool, bool]] = {}
    with trial_of(case, {}) as trial:
        seen = set()
        for name in (*trial.right, *trial.faulty):
            stored = trial.emulate(name)
            content = b"".join(rows.tobytes() for rows in stored.values())
            if name in trial.faulty or content not in seen:
                seen.add(content)
                outcome = trial.judge(stored)
                vendor, close = all(file.vendor for file in outcome.files), _close(case, trial, stored)
                alone[name] = name in trial.right, outcome.unchanged, outcome.passed, vendor, close
    surviving = {name for name, (_, _, passed, _, _) in alone.items() if passed}
    for _, probe in probes_of(case):
        with trial_of(probe, {}) as trial:
            surviving = {name for name in surviving if name not in trial.kernels or trial.run(name).passed}
    for name, (right, unchanged, passed, vendor, close) in alone.items():
        yield Result(case, name, right, unchanged and not right, (passed, name in surviving, vendor, close))


def judge_cases(cases: Mapping[str, Iterable[str]], seeds: Iterable[int]) -> list[Result]:
    families = Families()
    return [
        result
        for seed in seeds
        for family, names in cases.items()
        for name in names
        for result in judge_case(parse_case(families[family], name).replace(seed=seed))
    ]


def _row(title: str, results: list[Result]) -> str:
    right = [result for result in results if result.right]
    faulty = [result for result in results if not result.right and not result.unchanged]
    cells = [
        f"{sum(not r.accepted[rule] for r in right)}, {sum(r.accepted[rule] for r in faulty)}"
        for rule in range(len(RULES))
    ]
    return "| " + " | ".join([title, f"{len(right)}, {len(faulty)}", *cells]) + " |"


def _tally(results: Iterable[Result]) -> str:
    counts = Counter(f"{result.case.family.name}: {result.kernel}" for result in results)
    return "; ".join(f"{name} ({count})" for name, count in counts.most_common()) or "none"


def main() -> None:
    results, tiny = judge_cases(CASES, SEEDS), judge_cases(TINY, SEEDS)
    print("Each rule's cell is right outputs rejected, then faulty outputs accepted.\n")
    print("| " + " | ".join(["family", "right, faulty outputs", *RULES]) + " |")
    print("|---" * (2 + len(RULES)) + "|")
    for family in CASES:
        print(_row(family, [result for result in results if result.case.family.name == family]))
    print(_row("**all**", results))
    print(_row("tiny shapes, apart", tiny))
    faults = [result for result in results if not result.right]
    changed, unchanged = ([r for r in faults if r.unchanged == same] for same in (False, True))
    print(f"\n- Accepted without probes: {_tally(r for r in changed if r.accepted[0])}.")
    print(f"- Accepted with probes: {_tally(r for r in changed if r.accepted[1])}.")
    hidden = [result for result in unchanged if result.accepted[1]]
    print(
        f"- Not counted: {len(unchanged)} faults that leave the case's output unchanged. Probes catch "
        f"{len(unchanged) - len(hidden)}; the rest are {_tally(hidden)}."
    )
    print(f"- On tiny shapes, accepted with probes: {_tally(r for r in tiny if _escapes(r))}.")


def _escapes(result: Result) -> bool:
    return not result.right and not result.unchanged and result.accepted[1]


if __name__ == "__main__":
    main()
