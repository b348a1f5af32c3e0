"""Every kernel of a case and of its probes, before every rule."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from benchmarks.operators.kernels import Kernel
from benchmarks.verdicts.cases import Entry
from kernelgold import Array, Case
from kernelgold.checking.deciding import cann
from kernelgold.checking.deciding.outputs import Judged
from kernelgold.commands.audit.emulator import Emulator, emulator_of, probes_of
from kernelgold.commands.audit.generic import THE_GOLDEN, THE_REFERENCE

RULES = ("kernelgold", "the vendor's rule", "CANN's default", "`assert_close`")
Answer: TypeAlias = Literal["accepts", "rejects", "declines"]
# rtol and atol of torch.testing.assert_close. Other dtypes must be equal.
_TORCH_DEFAULTS = {"float16": (1e-3, 1e-5), "bfloat16": (1.6e-2, 1e-5), "float32": (1.3e-6, 1e-5)}


@dataclass(frozen=True)
class Result:
    """One output."""

    case: str
    kernel: str
    right: bool
    unchanged: bool  # a fault that gives the first right kernel's bytes
    score: float | None
    answers: tuple[Answer, ...]  # by each of RULES


@dataclass(frozen=True)
class Fault:
    """A faulty kernel on a case, and on the probes that have it too."""

    alone: Result
    probes: list[Result]

    @property
    def shows(self) -> bool:
        return not all(result.unchanged for result in (self.alone, *self.probes))

    def escapes(self, rule: int) -> bool:
        return all(result.answers[rule] != "rejects" for result in (self.alone, *self.probes))


def assert_close_accepts(actual: Array, golden: Array, dtype: str) -> bool:
    """With both cast to `dtype`, since it refuses two dtypes."""
    rtol, atol = _TORCH_DEFAULTS.get(dtype, (0, 0))
    got, wanted = (rows.astype(dtype).astype(np.float64).ravel() for rows in (actual, golden))
    return bool(np.isclose(got, wanted, rtol=rtol, atol=atol).all())


def _rivals(file: Judged, emulator: Emulator, golden: Mapping[str, Array]) -> tuple[bool, bool, bool]:
    """They know one right answer: the golden file, or else the reference, rounded."""
    assert file.subject and file.comparison
    output, storage, actual = file.output, file.comparison.storage, file.subject.actual
    wanted = (
        output.rows_of(emulator.golden.tensors[output.golden])[:]
        if output.golden
        else golden[output.tensor.file]
    )
    dtype = storage.grid_name if storage else actual.dtype.name
    wanted = wanted.reshape(actual.shape)
    got = np.where(file.comparison.skipped(slice(0, actual.shape[0])), wanted.astype(actual.dtype), actual[:])
    by_cann = cann.meets_standard([(got, wanted)], dtype, is_computed=storage is not None)
    by_vendor = file.vendor if emulator.case.family.vendor_rule and file.vendor is not None else by_cann
    return by_vendor, by_cann, assert_close_accepts(got, wanted, dtype)


def _kernels(emulator: Emulator, with_foreign: bool) -> tuple[dict[str, Kernel], dict[str, Kernel]]:
    """The right ones, without the answers that the rules compare with, and the faulty ones."""
    case, first = emulator.case, next(iter(emulator.right.values()))
    right = {
        name: kernel for name, kernel in emulator.right.items() if name not in (THE_REFERENCE, THE_GOLDEN)
    }
    if with_foreign:
        from benchmarks.verdicts.foreign import foreign_kernels

        right |= foreign_kernels(
            case, emulator.golden.tensors, case.family.rounding_for(case, emulator.criteria.rounding)
        )
    faulty = dict(emulator.faulty)
    if computed := [file for file, storage in emulator.storages.items() if not storage.grid.floors]:
        faulty["the output scaled by 1.002"] = lambda: {
            **first(),
            **{file: first()[file] * 1.002 for file in computed},
        }
    return right, faulty  # type: ignore[return-value]


def results_of(
    case: Case, entry: Entry, with_foreign: bool, only: set[str] | None = None
) -> Iterator[Result]:
    """Right outputs that are equal bit for bit count once. `only` narrows the faults."""
    with emulator_of(case, entry.rounding, entry.arithmetic) as emulator, np.errstate(all="ignore"):
        (right, faulty), seen = _kernels(emulator, with_foreign), set()
        golden = emulator.emulate(THE_REFERENCE) if THE_REFERENCE in emulator.right else {}
        for name, kernel in (right | {n: k for n, k in faulty.items() if only is None or n in only}).items():
            stored = emulator.stored(kernel())
            if (
                content := hash(b"".join(rows.tobytes() for rows in stored.values()))
            ) in seen and name in right:
                continue
            seen.add(content)
            outcome = emulator.judge(stored)
            ours: Answer = (
                "accepts" if outcome.passed else "rejects" if outcome.status == "FAIL" else "declines"
            )
            rivals = zip(*(_rivals(file, emulator, golden) for file in outcome.files), strict=True)
            theirs: list[Answer] = ["accepts" if all(files) else "rejects" for files in rivals]
            yield Result(
                str(case), name, name in right, emulator.is_unchanged(stored), outcome.score, (ours, *theirs)
            )


def judge(entry: Entry, seed: int, with_foreign: bool = True) -> tuple[list[Result], list[Fault]]:
    """The right outputs on the case and on each probe, and the case's faults."""
    case = entry.case(seed)
    results = list(results_of(case, entry, with_foreign))
    faults = {result.kernel: Fault(result, []) for result in results if not result.right}
    for _, probe in probes_of(case):
        open_ = {name for name, fault in faults.items() if any(map(fault.escapes, range(len(RULES))))}
        for result in results_of(probe, entry, with_foreign, open_):
            (results if result.right else faults[result.kernel].probes).append(result)
    return [result for result in results if result.right], list(faults.values())
