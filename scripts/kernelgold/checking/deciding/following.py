"""References that follow what the kernel wrote to another output: its indices, or its scales."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from kernelgold.checking.criteria import Declared
from kernelgold.checking.expecting.records import RECORD, Repeats, estimate_of, records_of
from kernelgold.numerics.arithmetic import assuming
from kernelgold.numerics.estimate import Estimate
from kernelgold.numerics.formats import FORMATS, Array, format_of
from kernelgold.numerics.tensors import ComputedRows, Rows, Tensor, TensorFile
from kernelgold.numerics.uncertainty import Shift
from kernelgold.operator.output import Chosen
from kernelgold.system.errors import Refusal


def computed_records(shape: tuple[int, int], declared: Declared, make: Callable[[slice], Estimate]) -> Rows:
    def read(rows: slice) -> Array:
        with np.errstate(all="ignore"), assuming(declared.arithmetic):
            return records_of(make(rows), Repeats())

    return ComputedRows(shape, RECORD, read)


def chosen(rule: Chosen, records: Rows, format: str | None, indices: Rows, declared: Declared) -> Rows:
    def make(rows: slice) -> Estimate:
        places = indices[rows].astype(np.float64)
        valid = (places >= 0) & (places < records.shape[1])
        picked = np.take_along_axis(records[rows], np.where(valid, places, 0).astype(np.int64), axis=1)
        estimate = estimate_of(picked, format)
        result = rule.then(estimate, declared.rounding) if rule.then else estimate
        if not isinstance(result, Estimate) or result.value.shape != picked.shape:
            raise Refusal(f"`then` of Chosen({rule.indices!r}) gave no Estimate of the shape that it got")
        return result

    return computed_records((records.shape[0], indices.shape[1]), declared, make)


def _scale_shapes(tensor: Tensor, scale: Tensor) -> Iterator[tuple[int, ...]]:
    """What the scales' shape may be with as many axes as the tensor, the likeliest first."""
    shape, own, rows = tensor.shape, scale.shape, math.prod(tensor.shape[:-1])
    if scale.size == 1 or len(own) == len(shape):
        yield own if scale.size > 1 else (1,) * len(shape)
    if list(scale.axes) == [name for name in tensor.axes if name in scale.axes]:
        yield tuple(scale.axes.get(name, 1) for name in tensor.axes)
    if own in (shape[:-1], (rows,)):
        yield (*shape[:-1], 1)
    if own[:-1] == (rows,):
        yield (*shape[:-1], own[-1])
    if own == shape[-1:]:
        yield (*[1] * (len(shape) - 1), own[-1])


def _blocks(tensor: Tensor, scale: Tensor, block: int | None) -> tuple[tuple[int, ...], list[int]]:
    """That shape, and how many places along each axis share a scale."""
    for shape in _scale_shapes(tensor, scale):
        pairs = list(zip(tensor.shape, shape, strict=True))
        sizes = [block if block and length % count else max(1, length // count) for length, count in pairs]
        sizes[-1] = block or sizes[-1]
        if all(-(-length // size) == count for (length, count), size in zip(pairs, sizes, strict=True)):
            return shape, sizes
    raise Refusal(
        f"{scale.file} is {list(scale.shape)}, which are no scales of blocks of {tensor.file}, "
        f"{list(tensor.shape)}; if the last block is short, give its full size as `block`"
    )


def over_scales(
    records: Rows, tensor: Tensor, scale: Tensor, file: TensorFile, block: int | None, declared: Declared
) -> Rows:
    shape, sizes = _blocks(tensor, scale, block)
    scales, columns = file[:].reshape(shape), records.shape[1]
    stored = format_of(file.dtype.name if file.dtype.name != "float64" else "float32")
    # A kernel may multiply by a reciprocal that it took before it rounded the scale.
    slack = 0.0 if stored.floors else stored.unit + 4 * FORMATS["float32"].unit

    def divide(rows: slice) -> Estimate:
        places = np.unravel_index(np.arange(rows.start * columns, rows.stop * columns), tensor.shape)
        own = scales[tuple(map(np.floor_divide, places, sizes))].astype(np.float64).reshape(-1, columns)
        # A scale of 0 suits only what is too small for any other.
        own = np.where(np.isfinite(own) & (own != 0), own, stored.tiny)
        quotient = (
            estimate_of(records[rows]) * (1 / own) if stored.floors else estimate_of(records[rows]) / own
        )
        reach = slack * quotient.value
        return replace(quotient, shift=quotient.shift + Shift.up_to(reach, -reach))

    return computed_records((records.shape[0], columns), declared, divide)
