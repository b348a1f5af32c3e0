"""All that a kernel is held to on one case: inputs, outputs, and the float64 reference with its σ."""

from __future__ import annotations

import shutil
import weakref
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from tempfile import mkdtemp
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from kernelgold.checking.expecting.records import Repeats, record_type, records_of
from kernelgold.numerics.arithmetic import IEEE, Arithmetic, assuming
from kernelgold.numerics.estimate import Estimate
from kernelgold.numerics.formats import Array
from kernelgold.numerics.remarks import Examined, Exchange, Remarks, Screening, gathering
from kernelgold.numerics.tensors import Folder, TensorFile, matrix_shape
from kernelgold.operator.family import Blocks, Case, stream
from kernelgold.operator.formula import formula_of
from kernelgold.operator.output import Output, Rounding
from kernelgold.system.blocks import one_blas_thread, runs_of
from kernelgold.system.digests import digest
from kernelgold.system.errors import Refusal
from kernelgold.system.progress import progress

_IN_MEMORY = 1 << 18  # elements of outputs; a diagnosis may hold a dozen references
# By result: its file, the shape that all its blocks make together, its format, and the remarks.
Index: TypeAlias = dict[str, tuple[str, list[int], str | None, dict[str, Any]]]
# From a reference's name and what writes it to a folder: the folder that has it, and its index.
Keep: TypeAlias = Callable[[str, Callable[[Path], Index]], tuple[Path, Index]]


class Mismatch(Exception):
    """Outputs that the kernel itself declares are not of the reference's number, shape or dtype."""


class NoVerdict(Refusal):
    """A reference that nobody here can change, such as a suite's, cannot be judged."""


class Reference(NamedTuple):
    records: TensorFile  # as a matrix
    format: str | None
    shape: tuple[int, ...]
    remarks: Remarks


class Block(NamedTuple):
    """A result's next rows."""

    name: str
    records: Array
    estimate: Estimate
    functions: set[str]  # that the reference has used so far


def _continued(name: str, so_far: Sequence[int], block: Sequence[int]) -> list[int]:
    """The shape of a result with one more block."""
    if list(so_far[1:]) == list(block[1:]):
        return [so_far[0] + block[0], *block[1:]]
    (rows, columns), (more, its_columns) = matrix_shape(tuple(so_far)), matrix_shape(tuple(block))
    if columns != its_columns:
        raise Refusal(f"the reference gave {name} a block of {list(block)} after {list(so_far)}")
    return [rows + more, columns]


def _append(path: Path, block: Block, rows_so_far: int, examined: Examined | None) -> None:
    """Rows that screening leaves out are a hole."""
    with path.open("ab" if not examined else "r+b" if path.exists() else "wb") as out:
        if not examined:
            out.write(block.records.view(np.uint8).data)
            return
        rows = block.records.reshape(len(block.estimate.value), -1).view(np.uint8)
        out.truncate(examined.length * rows.shape[1])
        for run in runs_of(examined.rows[rows_so_far - len(rows) : rows_so_far]):
            out.seek(run.start * rows.shape[1])
            out.write(rows[: run.stop - run.start].data)
            rows = rows[run.stop - run.start :]


@dataclass(frozen=True)
class Golden:
    family: str
    case: str
    tensors: Folder
    outputs: Sequence[Output]
    reference: Callable[[Golden, Rounding], Blocks[Estimate]] | None
    rounding: Rounding  # the usual one
    takes_any_outputs: bool = False  # they are then those that the kernel gives
    is_plain: bool = False  # the reference is a plain function
    ranks: int = 1
    # The family's `Diagnosis` and `vendor_rule`, which already have their case and golden folder.
    hooks: Mapping[str, Callable[..., Any]] = field(default_factory=dict)
    probes: Sequence[str] = ()
    keep: Keep | None = None  # references from one check to the next
    # A kernel's outputs, by their result. A plain reference then follows its choices at near-ties.
    followed: Mapping[str, TensorFile] = field(default_factory=dict)
    screening: Screening | None = None
    _references: dict[str, dict[str, Reference]] = field(default_factory=dict, init=False)

    @staticmethod
    def of(case: Case, folder: Path, keep: Keep | None = None) -> Golden:
        family, tensors = case.family, Folder(folder, case.family.tensors(case))
        hooks = {**vars(family.diagnosis), "vendor_rule": family.vendor.vendor_rule}
        hooks |= (
            {"suite_rule": family.suite.rule, "suite_result": family.suite.result} if family.suite else {}
        )
        estimates = family.reference
        return Golden(
            family.name,
            case.name,
            tensors,
            list(family.outputs(case)),
            estimates and (lambda golden, rounding: estimates(case, golden.tensors, rounding)),
            family.rounding_for(case, {}),
            is_plain=bool(formula_of(family)),
            ranks=case.ranks,
            hooks={name: partial(hook, case, tensors) for name, hook in hooks.items() if hook},
            probes=family.audit.probes,
            keep=keep,
        )

    @property
    def examined(self) -> Examined | None:
        return self.screening.choice if self.screening else None

    def fitted_to(self, given: Folder) -> Golden:
        if not self.takes_any_outputs:
            return self
        outputs = [Output(tensor, reference=tensor.file) for tensor in given.tensors.values()]
        return self if outputs == self.outputs else replace(self, outputs=outputs)

    def __str__(self) -> str:
        return f"{self.family}/{self.case}"

    def blocks(self, rounding: Rounding, arithmetic: Arithmetic) -> Generator[Block, None, None]:
        """Close it before anything else is estimated: the arithmetic holds while it is open."""
        if self.reference is None:
            raise Refusal(f"an output of {self.family} names a reference, but the family has none")
        repeats: dict[str, Repeats] = {}
        with one_blas_thread(), np.errstate(all="ignore"), assuming(arithmetic) as functions:
            for block in stream(self.reference, self, rounding):
                for name, estimate in block.items():
                    if not isinstance(estimate, Estimate):
                        kind = type(estimate).__name__
                        raise Refusal(f"the reference gave a {kind} for {name}, not an Estimate")
                    records = records_of(estimate, repeats.setdefault(name, Repeats()))
                    yield Block(name, records, estimate, functions)

    def references(self, rounding: Rounding, arithmetic: Arithmetic = IEEE) -> dict[str, Reference]:
        """By result. They are computed once for each declaration."""
        if (name := digest(rounding, repr(arithmetic))[:12]) not in self._references:
            memory: dict[str, bytearray] = {}
            compute = partial(self._compute, rounding, arithmetic)
            if self.keep:
                folder, index = self.keep(name, compute)
            elif sum(output.tensor.size for output in self.outputs) > _IN_MEMORY:
                index = compute(folder := Path(self._scratch, name))
            else:
                folder, index = Path(), compute(memory)
            self._references[name] = {}
            for result, (file, shape, format, remarks) in index.items():
                held = np.frombuffer(memory[file], np.uint8) if memory else None
                records = TensorFile(folder / file, record_type(format), tuple(shape), memory=held)
                self._references[name][result] = Reference(
                    records.matrix(), format, tuple(shape), Remarks(**remarks)
                )
        return self._references[name]

    @cached_property
    def _scratch(self) -> str:
        weakref.finalize(self, shutil.rmtree, folder := mkdtemp(prefix="kernelgold-"), ignore_errors=True)
        return folder

    def _compute(
        self, rounding: Rounding, arithmetic: Arithmetic, into: Path | dict[str, bytearray]
    ) -> Index:
        index: Index = {}

        def done() -> str:
            return f"{sum(entry[1][0] for entry in list(index.values()))} rows"

        remarks, blocks = Remarks(), self.blocks(rounding, arithmetic)
        given = Exchange(remarks, self.followed, self.screening)
        if isinstance(into, Path) and not self.keep:
            shutil.rmtree(into, ignore_errors=True)  # what a diagnosis left when it had to stop
        with progress(f"reference {self}", done), gathering(given), closing(blocks):
            for block in blocks:
                file, shape = f"{len(index)}.bin", list(block.estimate.value.shape or (1,))
                if before := index.get(block.name):
                    file, shape = before[0], _continued(block.name, before[1], shape)
                    if record_type(before[2]) != block.records.dtype:
                        raise Refusal(f"the reference gave only some blocks of {block.name} in float64")
                if isinstance(into, Path):
                    into.mkdir(parents=True, exist_ok=True)
                    _append(into / file, block, shape[0], self.examined)
                else:
                    into.setdefault(file, bytearray()).extend(block.records.tobytes())
                index[block.name] = file, shape, block.estimate.format, vars(remarks)
        for _, shape, *_ in index.values():
            shape[0] = self.examined.length if self.examined else shape[0]
        return index
