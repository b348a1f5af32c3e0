"""Emulate a case's kernels, and judge each through the files that it would write."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from kernelgold.checking.criteria import Criteria
from kernelgold.checking.deciding.allowance import Storage
from kernelgold.checking.deciding.subject import Subject, files_needed
from kernelgold.checking.expecting.golden import Golden
from kernelgold.commands.audit.generic import generic_catalogue, generic_faults
from kernelgold.numerics.arithmetic import IEEE, Arithmetic, assuming
from kernelgold.numerics.formats import Array, numpy_dtype
from kernelgold.numerics.profiles import SPECIAL
from kernelgold.numerics.tensors import Folder, stored_bytes
from kernelgold.operator.arguments import outputs_of
from kernelgold.operator.family import Case, capture_of, generated
from kernelgold.operator.field import spell
from kernelgold.operator.golden import write_golden
from kernelgold.operator.output import Output, Rounding
from kernelgold.system.blocks import one_blas_thread
from kernelgold.system.errors import Refusal
from kernelgold.trial.trial import run_trial, wrote
from kernelgold.trial.verdict import Verdict

_MOST_OUTPUT, _MOST_GOLDEN, _MOST_FLOP = 1 << 24, 1 << 27, 2e10  # elements, elements, operations


def _dtype_of(output: Output, rounding: Rounding) -> str:
    """The usual one, unless that would round a result that is declared float32."""
    dtypes = output.stored_as(rounding)
    return "float32" if output.reference and rounding["output"] == "float32" in dtypes else dtypes[0]


class Emulator:
    """A case's golden in `folder`, and the kernels that can be emulated on it."""

    def __init__(
        self, case: Case, criteria: Criteria, folder: Path, captures: Mapping[str, str] | None = None
    ) -> None:
        write_golden(case, folder / "golden", captures=captures)
        self.case, self.golden = case, Golden.of(case, folder / "golden")
        self.criteria, self.folder = criteria, folder / "output"
        rounding = case.family.rounding_for(case, criteria.rounding)
        self.outputs, golden = outputs_of(case), self.golden.tensors
        self._tensors = {o.tensor.file: replace(o.tensor, dtype=_dtype_of(o, rounding)) for o in self.outputs}
        self.storages: dict[str, Storage] = {}
        generic = generic_catalogue(self.outputs, self.golden, rounding, self._answer())
        with assuming(criteria.arithmetic):
            own = (
                case.family.audit.catalogue(case, golden, rounding)
                if case.family.audit.catalogue
                else generic
            )
        self.right = {**own.right, **generic.right}
        if not self.right:
            raise Refusal(
                f"{case.family.name} has an output with a rule of its own, so an audit needs a `catalogue`"
            )
        first = next(iter(self.right))
        self.right[first] = plain = cache(self.right[first])
        self.faulty = {**own.faulty, **generic_faults(self.outputs, golden, self.storages, plain)}
        self.kernels = {**self.right, **self.faulty}
        self._plain = self.emulate(first)

    def _answer(self) -> dict[str, Array]:
        """What each output's comparison expects, before it is rounded. Some follow the files before them."""
        self.write({file: np.zeros(tensor.shape) for file, tensor in self._tensors.items()})
        written, answer = Folder(self.folder, self._tensors.values()), {}
        for output in sorted(self.outputs, key=lambda output: bool(files_needed(output))):
            if not callable(output.rule):
                file, declared = output.tensor.file, self.criteria.of(self.golden.rounding, output)
                comparison = Subject(self.golden, output, written, declared).comparison()
                answer[file] = comparison.expected_values(slice(0, comparison.rows))
                self.storages |= {file: comparison.storage} if comparison.storage else {}
                self.write(self.stored({file: answer[file]}))
        return answer

    def stored(self, results: Mapping[str, Array]) -> dict[str, Array]:
        """As their files hold them."""
        with np.errstate(all="ignore"):
            return {
                file: np.ascontiguousarray(
                    self.storages[file].round(rows) if file in self.storages else rows,
                    numpy_dtype(self._tensors[file].dtype),
                )
                for file, rows in results.items()
                if file in self._tensors
            }

    def emulate(self, name: str) -> dict[str, Array]:
        """The content of that kernel's files."""
        with np.errstate(all="ignore"):
            return self.stored(self.kernels[name]())

    def write(self, stored: Mapping[str, Array]) -> None:
        for file, rows in stored.items():
            (self.folder / file).parent.mkdir(parents=True, exist_ok=True)
            stored_bytes(rows, self._tensors[file].dtype).tofile(self.folder / file)

    def is_unchanged(self, stored: Mapping[str, Array]) -> bool:
        """Whether these are the files of the first right kernel."""
        return all(rows.tobytes() == self._plain[file].tobytes() for file, rows in stored.items())

    def judge(self, stored: Mapping[str, Array]) -> Verdict:
        self.write(stored)
        return run_trial(self.golden, wrote(self.folder), self.criteria, diagnoses=False)

    def run(self, name: str) -> Verdict:
        return self.judge(self.emulate(name))


def _refuse_if_too_large(case: Case) -> None:
    outputs, work = outputs_of(case), case.family.work and case.family.work(case)
    if not outputs:
        raise Refusal(f"{case} has no outputs, so there is nothing to audit")
    for what, amount, most in (
        ("output elements", sum(output.tensor.size for output in outputs), _MOST_OUTPUT),
        ("golden elements", sum(own.size * own.filled for own in case.family.tensors(case)), _MOST_GOLDEN),
        ("operations", work.amount if work and work.unit == "flop" else 0, _MOST_FLOP),
    ):
        if amount > most:
            raise Refusal(
                f"{case} is too large to emulate: it has {amount:.3g} {what}, and the limit is {most:.3g}. "
                "Audit it with fewer rows or columns and the same length of sums, which is what sets σ"
            )


@contextmanager
def emulator_of(
    case: Case, declared: Rounding, arithmetic: Arithmetic = IEEE, captures: Mapping[str, str] | None = None
) -> Iterator[Emulator]:
    case = case.family.data.smaller_on_disk(case)
    _refuse_if_too_large(case)
    with TemporaryDirectory(prefix="kernelgold-") as folder, one_blas_thread():
        yield Emulator(case, Criteria(declared, arithmetic=arithmetic), Path(folder), captures)


def probes_of(case: Case) -> Iterator[tuple[str, Case]]:
    """The case with each of its other input profiles, and the config line that asks for it."""
    for name in case.family.audit.probes:
        for choice in case.family.field(name).choices:
            if choice != SPECIAL and (choice != case.values[name] or capture_of(case)):
                try:
                    yield f"{name}: {spell(choice)}", generated(case).replace(**{name: choice})
                except Refusal:
                    continue  # the profile does not fit this shape
