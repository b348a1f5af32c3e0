"""How near right outputs come to the limits: `python -m benchmarks.false_failures`.

Each emulated output is judged whole, then element by element as outputs of 1×1, and then cut into small
windows that are judged as outputs of their own. Windows of one output share inputs, so they are not
independent checks.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice, product

import numpy as np

from kernelgold import Array
from kernelgold.checking.deciding.allowance import normalised_errors
from kernelgold.checking.deciding.comparison import Comparison
from kernelgold.checking.deciding.statistics import measure
from kernelgold.commands.audit.emulator import emulator_of
from kernelgold.families import Families
from kernelgold.numerics.arithmetic import DEVICE_DEFAULTS
from kernelgold.operator.names import parse_case

_CAST, _V100 = "operands and sums cast as the hardware may", "a model of the V100's tensor cores"
# Family, case, declared rounding and device, and a right kernel that rounds as much as that allows.
RUNS: tuple[tuple[str, str, dict[str, str], str], ...] = (
    ("w4a8", "w4a8_M_2048_N_2048_K_512_G_8", {"output": "float32"}, "groups in order"),
    ("w4a8", "w4a8_M_2048_N_2048_K_64_G_8", {"output": "float32"}, "groups in order"),
    ("w4a8", "w4a8_M_2048_N_2048_K_512_G_256", {}, "groups in order"),
    ("matmul", "matmul_reduce_scatter_M_2048_N_2048_K_16_PE_2", {}, "ring reduction"),
    ("matmul", "matmul_reduce_scatter_M_2048_N_1024_K_8_PE_16+dtype-bfloat16", {}, "ring reduction"),
    ("matmul", "matmul_reduce_scatter_M_4096_N_512_K_1_PE_32", {}, "ring reduction"),
    ("matmul", "allgather_matmul_M_2048_N_2048_K_64_PE_1", {"accumulate": "float16"}, "one k at a time"),
    ("combine", "shape_1024_4096_8_8_1+dtype-float16", {"accumulate": "float16"}, "slots in order"),
    ("tfa", "case_float_H_64_S0_32768_S1_300", {}, "lazy rescaling"),
    ("tfa", "case_float_H_128_S0_32768_S1_3", {}, "p normalised before it is rounded"),
    ("tfa", "case_float_H_2_S0_262144_S1_200+inputs-flat", {}, "lazy rescaling"),
    ("matmul", "matmul_reduce_scatter_M_2048_N_1024_K_64_PE_8+inputs-outliers", {"device": "npu"}, _CAST),
    ("matmul", "allgather_matmul_M_1024_N_1024_K_64_PE_1", {"device": "cuda", "output": "float32"}, _V100),
    ("tfa", "case_float_H_64_S0_16384_S1_2048", {"device": "npu"}, "p cast as the hardware may"),
)
WINDOWS = ((1, 2), (2, 2), (1, 64), (64, 1), (16, 16))
WINDOWS_EACH = 4000


def _single_elements(whole: Comparison) -> Array:
    """The scores of 1×1 outputs, of which only the tests of single elements can fail."""
    assert whole.storage
    with np.errstate(all="ignore"):
        blocks = [
            normalised_errors(
                whole.storage, rows, whole.actual[rows].astype(np.float64), whole.expected[rows], 1
            ).ratio.ravel()
            for rows in whole.blocks()
        ]
    return np.concatenate(blocks)


def _windows(whole: Comparison, height: int, width: int) -> Iterator[float]:
    actual, expected = whole.actual[:], whole.expected[:]
    rows, columns = whole.shape
    corners = product(range(0, columns - width + 1, width), range(0, rows - height + 1, height))
    for left, top in islice(corners, WINDOWS_EACH):
        window = np.s_[top : top + height, left : left + width]
        measured = measure(replace(whole, actual=actual[window], expected=expected[window], rows=height))
        yield measured.score or (0 if measured.passed else np.inf)


def _cell(scores: Array) -> str:
    return f"{(scores > 1).sum()} of {len(scores):,}; {scores.max():.2f}"


def main() -> None:
    print("Each cell is the checks that failed, and the highest score.\n")
    print("| case | declared | kernel | whole files | 1×1 | 1×2 to 16×16 |\n|---|---|---|---|---|---|")
    for family, name, declared, kernel in RUNS:
        formats = dict(declared)
        arithmetic = DEVICE_DEFAULTS[formats.pop("device", "cpu")]
        with emulator_of(parse_case(Families()[family], name), formats, arithmetic) as emulator:
            wholes = [file.comparison for file in emulator.run(kernel).files if file.comparison]
            scores = (
                np.array([measure(whole).score or np.inf for whole in wholes]),
                np.concatenate([_single_elements(whole) for whole in wholes]),
                np.array([score for shape in WINDOWS for score in _windows(wholes[0], *shape)]),
            )
        rounding = ", ".join(f"{place} {format}" for place, format in declared.items())
        print("| " + " | ".join([f"`{name}`", rounding, kernel, *map(_cell, scores)]) + " |", flush=True)


if __name__ == "__main__":
    main()
