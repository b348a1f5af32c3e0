"""A case's float64 reference and its σ, computed once for each declaration and kept on disk."""

from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TypeAlias

import numpy as np

from kernelgold.checking.records import Repeats, record_type, records_of
from kernelgold.numerics.arithmetic import IEEE, Arithmetic, assuming
from kernelgold.numerics.estimate import Estimate
from kernelgold.numerics.formats import Array
from kernelgold.numerics.tensors import Folder, TensorFile, matrix_shape
from kernelgold.operator.case import Case
from kernelgold.operator.family import Rounding, stream
from kernelgold.system.blocks import one_blas_thread
from kernelgold.system.digests import Digests, digest
from kernelgold.system.errors import Refusal
from kernelgold.system.files import locked, remove
from kernelgold.system.progress import progress
from kernelgold.watching.journal import unwatched
from kernelgold.watching.reads import Lookout
from kernelgold.watching.receipts import Receipt, read_receipt, why_stale, write_receipt
from kernelgold.watching.watch import UNWATCHED, Watch

# A result's file, the shape that all its blocks make together, and its format.
_Stored: TypeAlias = tuple[str, list[int], str | None]


@dataclass(frozen=True)
class Reference:
    records: TensorFile  # as a matrix
    shape: tuple[int, ...]
    format: str | None


@dataclass(frozen=True)
class Block:
    """A result's next rows."""

    name: str
    records: Array
    estimate: Estimate
    functions: set[str]  # that the reference has used so far


def reference_blocks(
    case: Case, golden: Folder, rounding: Rounding, arithmetic: Arithmetic
) -> Generator[Block, None, None]:
    """Close it before anything else is estimated: the arithmetic holds while it is open."""
    if case.family.reference is None:
        raise Refusal(f"an output of {case.family.name} names a reference, but the family has none")
    repeats: dict[str, Repeats] = {}
    with one_blas_thread(), np.errstate(all="ignore"), assuming(arithmetic) as functions:
        for block in stream(case.family.reference, case, golden, rounding):
            for name, estimate in block.items():
                if not isinstance(estimate, Estimate):
                    raise Refusal(
                        f"the reference gave a {type(estimate).__name__} for {name}, not an Estimate"
                    )
                yield Block(
                    name, records_of(estimate, repeats.setdefault(name, Repeats())), estimate, functions
                )


def _continued(name: str, so_far: Sequence[int], block: Sequence[int]) -> list[int]:
    """The shape of a result with one more block."""
    if list(so_far[1:]) == list(block[1:]):
        return [so_far[0] + block[0], *block[1:]]
    (rows, columns), (more, its_columns) = matrix_shape(tuple(so_far)), matrix_shape(tuple(block))
    if columns != its_columns:
        raise Refusal(f"the reference gave {name} a block of {list(block)} after {list(so_far)}")
    return [rows + more, columns]


class References:
    """The references kept in `folder`, which must belong to this golden alone.

    Without `watch` it must belong to this code too. `begun_ns` is when the invocation began.
    """

    def __init__(
        self, case: Case, golden: Path, folder: Path, watch: Watch | None = None, begun_ns: int | None = 0
    ) -> None:
        self.case, self._watch, self._begun_ns = case, watch, begun_ns
        self.golden = Folder(golden, case.family.tensors(case))
        self._folder = folder
        self._opened: dict[str, dict[str, Reference]] = {}

    def get(self, rounding: Rounding, arithmetic: Arithmetic = IEEE) -> dict[str, Reference]:
        name = digest(rounding, asdict(arithmetic))[:12]
        if name not in self._opened:
            folder, path = self._folder / name, self._folder / f"{name}.receipt"
            with locked(self._folder / f"{name}.lock"):
                receipt: Receipt[dict[str, _Stored]] | None = read_receipt(path)
                programs = self._watch.path_variable if self._watch else ""
                with unwatched():
                    stale = why_stale(receipt, path, {}, Lookout(Digests()), programs, self._begun_ns)
                if receipt is None or stale:
                    path.unlink(missing_ok=True)
                    stored = self._compute(rounding, arithmetic, folder)
                    reads = self._watch.record() if self._watch else UNWATCHED
                    receipt = write_receipt(path, {}, [folder], stored, reads)
                elif self._watch:
                    self._watch.adopt(receipt["reads"])
            self._opened[name] = {
                result: Reference(
                    TensorFile(folder / file, record_type(format), tuple(shape)).matrix(),
                    tuple(shape),
                    format,
                )
                for result, (file, shape, format) in receipt["facts"].items()
            }
        return self._opened[name]

    def _compute(self, rounding: Rounding, arithmetic: Arithmetic, folder: Path) -> dict[str, _Stored]:
        remove(folder)
        folder.mkdir(parents=True)
        index: dict[str, _Stored] = {}

        def done() -> str:
            return f"{sum(entry[1][0] for entry in list(index.values()))} rows"

        blocks = reference_blocks(self.case, self.golden, rounding, arithmetic)
        with progress(f"reference {self.case}", done), closing(blocks):
            for block in blocks:
                file, shape = f"{len(index)}.bin", list(block.estimate.value.shape or (1,))
                if before := index.get(block.name):
                    file, shape = before[0], _continued(block.name, before[1], shape)
                    if record_type(before[2]) != block.records.dtype:
                        raise Refusal(f"the reference gave only some blocks of {block.name} in float64")
                with (folder / file).open("ab") as out:
                    out.write(block.records.view(np.uint8).data)
                index[block.name] = file, shape, block.estimate.format
        return index
