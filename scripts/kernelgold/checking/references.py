"""A case's float64 reference and its σ, computed once for each rounding and kept on disk."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

import numpy as np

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

# One element of a reference. The three shares of its variance are in 255ths.
RECORD = np.dtype(
    [
        ("value", "f8"),
        ("sigma", "f4"),
        ("heavy", "u1"),
        ("by_row", "u1"),
        ("by_column", "u1"),
        ("flags", "u1"),
    ]
)
REPEATED = 4  # a flag beside the estimate's two for overflow
_MANTISSA = (1 << 52) - 1
_MOST_REMEMBERED = 1 << 16
_Stored: TypeAlias = tuple[str, int, int, str | None]  # a result's file, rows, columns and format


@dataclass(frozen=True)
class Reference:
    records: TensorFile
    format: str | None


class _Repeats:
    """Results that are equal but for sign and a power of two come from like inputs, and so err alike."""

    def __init__(self) -> None:
        self._common = np.empty(0, np.int64)

    def find(self, values: Array) -> Array | bool:
        """Which of these values came before."""
        digits = np.ascontiguousarray(values).view(np.int64).ravel() & _MANTISSA
        both = np.concatenate([self._common, digits])
        ordered = np.sort(both)
        if not (twice := ordered[1:][ordered[1:] == ordered[:-1]]).size:
            return False
        repeated = np.ones(both.size, bool)
        repeated[np.unique(both, return_index=True)[1]] = False
        self._common = np.union1d(self._common, twice)[:_MOST_REMEMBERED]
        return repeated[-digits.size :].reshape(values.shape)


def _records(estimate: Estimate, repeats: _Repeats) -> Array:
    variance, records = estimate.variance, np.zeros(estimate.value.shape, RECORD)
    total = np.asarray(variance.total, np.float64)
    if (~np.isfinite(total) & np.isfinite(estimate.value)).any():
        raise Refusal("the reference has a finite value whose variance is not finite, so anything would pass")
    records["value"] = estimate.value
    records["sigma"] = np.where(total > 0, np.clip(np.sqrt(total), 1e-45, 3e38), 0)
    for share in ("heavy", "by_row", "by_column"):
        if np.any(part := getattr(variance, share)):
            records[share] = np.ceil(np.nan_to_num(np.clip(part / total, 0, 1)) * 255)
    records["flags"] = estimate.overflow | repeats.find(estimate.value) * REPEATED
    return records.reshape(matrix_shape(records.shape))


def reference_blocks(
    case: Case, golden: Folder, rounding: Rounding
) -> Iterator[tuple[str, Array, str | None]]:
    """Each result's name, its next rows of records, and the format that it already has."""
    if case.family.reference is None:
        raise Refusal(f"an output of {case.family.name} names a reference, but the family has none")
    repeats: dict[str, _Repeats] = {}
    with one_blas_thread(), np.errstate(all="ignore"):
        for block in stream(case.family.reference(case, golden, rounding)):
            for name, estimate in block.items():
                if not isinstance(estimate, Estimate):
                    raise Refusal(
                        f"the reference gave a {type(estimate).__name__} for {name}, not an Estimate"
                    )
                yield name, _records(estimate, repeats.setdefault(name, _Repeats())), estimate.format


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

    def get(self, rounding: Rounding) -> dict[str, Reference]:
        name = digest(rounding)[:12]
        if name not in self._opened:
            folder, path = self._folder / name, self._folder / f"{name}.receipt"
            with locked(self._folder / f"{name}.lock"):
                receipt: Receipt[dict[str, _Stored]] | None = read_receipt(path)
                programs = self._watch.path_variable if self._watch else ""
                with unwatched():
                    stale = why_stale(receipt, path, {}, Lookout(Digests()), programs, self._begun_ns)
                if receipt is None or stale:
                    path.unlink(missing_ok=True)
                    stored = self._compute(rounding, folder)
                    reads = self._watch.record() if self._watch else UNWATCHED
                    receipt = write_receipt(path, {}, [folder], stored, reads)
                elif self._watch:
                    self._watch.adopt(receipt["reads"])
            self._opened[name] = {
                result: Reference(TensorFile(folder / file, RECORD, (rows, columns)), format)
                for result, (file, rows, columns, format) in receipt["facts"].items()
            }
        return self._opened[name]

    def _compute(self, rounding: Rounding, folder: Path) -> dict[str, _Stored]:
        remove(folder)
        folder.mkdir(parents=True)
        index: dict[str, _Stored] = {}

        def done() -> str:
            return f"{sum(entry[1] for entry in list(index.values()))} rows"

        with progress(f"reference {self.case}", done):
            for name, records, format in reference_blocks(self.case, self.golden, rounding):
                file, rows, *_ = index.get(name, (f"{len(index)}.bin", 0))
                with (folder / file).open("ab") as out:
                    out.write(records.data)
                index[name] = file, rows + len(records), records.shape[1], format
        return index
