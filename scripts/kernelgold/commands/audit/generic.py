"""The right kernels and the faults that need no knowledge of the operator."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np

from kernelgold.checking.deciding.allowance import Storage
from kernelgold.checking.expecting.golden import Golden
from kernelgold.numerics.emulation import truncate
from kernelgold.numerics.formats import Array, numpy_dtype
from kernelgold.numerics.tensors import Folder, matrix_shape
from kernelgold.operator.family import Catalogue
from kernelgold.operator.output import Output, Rounding

THE_REFERENCE, THE_GOLDEN = "the reference, rounded once", "the golden files"


def _used_rows(output: Output, golden: Folder) -> int:
    return output.used_rows(golden) if output.used_rows else matrix_shape(output.tensor.shape)[0]


def _stale_rows(rows: Array) -> None:
    """A buffer that was not refilled still holds the rows before."""
    if count := min(16, len(rows) // 2):
        rows[-count:] = rows[-2 * count : -count]


def _one_wrong_element(values: Array) -> None:
    size = np.sqrt(np.nanmean(np.square(values.astype(np.float64)))) / 10 or 1
    values[-1, -1] += np.ceil(size) if values.dtype.kind in "iu" else size


def _one_nan(rows: Array) -> None:
    rows[-1, -1] = np.nan


def _flip_lowest_bit(rows: Array) -> None:
    rows.view(f"u{rows.itemsize}")[-1, -1] ^= 1


def _truncated(rows: Array, storage: Storage) -> Array:
    return rows if storage.grid.floors else truncate(rows, storage.grid_name)


def generic_faults(
    outputs: Sequence[Output],
    golden: Folder,
    storages: Mapping[str, Storage],
    right: Callable[[], Mapping[str, Array]],
) -> dict[str, Callable[[], Mapping[str, Array]]]:
    """Ways to spoil what `right` gives. A local fault goes into the largest output, computed ones first."""
    by_size = sorted(outputs, key=lambda o: _used_rows(o, golden) * matrix_shape(o.tensor.shape)[1])
    computed = [output for output in by_size if output.tensor.file in storages]
    copies = [output for output in by_size if not (output.reference or callable(output.rule))]
    target = (computed or copies or by_size)[-1]

    def in_one(output: Output, spoil: Callable[[Array], None]) -> dict[str, Array]:
        dtype = numpy_dtype("float64" if output in computed else output.tensor.dtype)
        rows = right()[output.tensor.file].astype(dtype, order="C")
        if output.unjudged and spoil is not _stale_rows:
            judged = ~np.broadcast_to(output.unjudged(golden), output.tensor.shape).reshape(rows.shape)
            if (values := rows[judged][None]).size:
                spoil(values)
                rows[judged] = values[0]
        elif used := _used_rows(output, golden):
            spoil(rows.reshape(matrix_shape(output.tensor.shape))[:used])
        return {**right(), output.tensor.file: rows}

    def in_all_computed(change: Callable[[Array, Storage], Array]) -> dict[str, Array]:
        return {**right(), **{file: change(right()[file], storage) for file, storage in storages.items()}}

    faults: dict[str, Callable[[], Mapping[str, Array]]] = {
        "all zeros": lambda: {file: np.zeros_like(rows) for file, rows in right().items()},
        "stale last rows": partial(in_one, target, _stale_rows),
        "one element off by a tenth of the RMS": partial(in_one, target, _one_wrong_element),
    }
    if "float" in target.tensor.dtype and "float4" not in target.tensor.dtype:
        faults["one NaN"] = partial(in_one, target, _one_nan)
    if computed:
        faults["the output scaled by 1.005"] = partial(in_all_computed, lambda rows, _: rows * 1.005)
        faults["the output truncated, not rounded"] = partial(in_all_computed, _truncated)
    if copies:
        faults["the lowest bit flipped in a copy"] = partial(in_one, copies[-1], _flip_lowest_bit)
    return faults


def generic_catalogue(
    outputs: Sequence[Output], golden: Golden, rounding: Rounding, answer: Mapping[str, Array]
) -> Catalogue:
    """The answers that every family has. The golden files are one only at the default rounding."""
    right = dict[str, Callable[[], Mapping[str, Array]]]()

    def from_golden() -> dict[str, Array]:
        return {o.tensor.file: o.rows_of(golden.tensors[str(o.golden)])[:] for o in outputs}

    if any(output.reference for output in outputs) and len(answer) == len(outputs):
        right[THE_REFERENCE] = lambda: answer
    if all(o.golden for o in outputs) and (not right or rounding == golden.rounding):
        right[THE_GOLDEN] = from_golden
    return Catalogue(right, {})
