"""The profile `special`: rows of the values that kernels forget, as far as the reference takes them."""

from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

import numpy as np

from kernelgold.numerics.formats import FORMATS, Array, numpy_dtype
from kernelgold.numerics.tensors import Tensor, matrix_shape
from kernelgold.operator.formula import Bound
from kernelgold.system.errors import ERRORS

Kind: TypeAlias = Callable[[Array, float], Array]  # from normal rows, and the dtype's smallest normal number


def _masked(start: Callable[[int], int], stop: Callable[[int], int]) -> Kind:
    """Between two places, which follow from the width."""

    def kind(rows: Array, tiny: float) -> Array:
        places, width = np.arange(rows.shape[1]), rows.shape[1]
        return np.where((places >= start(width)) & (places < stop(width)), -np.inf, rows)

    return kind


def _wave(rows: Array, tiny: float) -> Array:
    return np.broadcast_to(np.cos(np.arange(rows.shape[1])), rows.shape)


# A tensor with few rows gets only the first ones, so those find most. Another seed begins with another.
_KINDS: Sequence[Kind] = (
    _masked(lambda width: 0, lambda width: max(1, width - 1)),
    lambda rows, tiny: np.zeros_like(rows),
    lambda rows, tiny: 100 * rows,  # exp overflows
    lambda rows, tiny: rows - 200,  # and underflows
    lambda rows, tiny: np.round(2 * rows) / 2,  # ties, of each other and of rounding
    lambda rows, tiny: np.full_like(rows, 1.5),
    _masked(lambda width: width // 3 + 1, lambda width: width),
    lambda rows, tiny: rows * tiny / 4,
    lambda rows, tiny: np.where(np.abs(rows) < 1, np.copysign(0, rows), rows),
    lambda rows, tiny: np.clip(1e4 * rows, -3e4, 3e4),
    _wave,  # twice, for equal rows
    _wave,
    _masked(lambda width: 0, lambda width: width // 2),
    _masked(lambda width: 0, lambda width: width),
)
KINDS = len(_KINDS)
_PERIOD = 17  # rows, of which the last stay normal
_ROUNDINGS = 32  # by which the reference's own run may be off


def _with_kinds(values: Array, tensor: Tensor, kinds: Sequence[Kind]) -> Array:
    rows = values.astype(np.float64).reshape(matrix_shape(values.shape))
    for first, kind in enumerate(kinds):
        rows[first::_PERIOD] = kind(rows[first::_PERIOD], FORMATS.get(tensor.dtype, FORMATS["float32"]).tiny)
    return rows.reshape(values.shape).astype(numpy_dtype(tensor.dtype))


def _agree(own: Array, exact: Array, dtype: str) -> bool:
    format = FORMATS.get(dtype, FORMATS["float32"])
    own, exact = (x.astype(np.float64).reshape(matrix_shape(x.shape)) for x in (own, exact))
    size = np.abs(exact).max(axis=1, keepdims=True, initial=0)
    return bool((np.abs(own - exact) <= max(_ROUNDINGS * format.unit, 1e-3) * size + format.tiny).all())


def with_special_rows(inputs: Mapping[str, Array], tensor: Tensor, reference: Bound, seed: int) -> Array:
    """That input, with the kinds on which the reference's own run is finite and agrees with float64."""

    def holds(kinds: Sequence[Kind], compares: bool) -> bool:
        changed = {**inputs, tensor.file: _with_kinds(inputs[tensor.file], tensor, kinds)}
        try:
            results = reference.plain_run(changed)
            if not all(np.isfinite(own).all() for own in results):
                return False
            if [own.size for own in results] != [np.prod(own.shape) for own in reference.wanted]:
                return False
            exact = reference.evaluation(changed).exact() if compares else ()
            return all(_agree(*pair, tensor.dtype) for pair in zip(results, exact, strict=False))
        except ERRORS:
            return False

    def admitted(compares: bool) -> list[Kind]:
        kinds: list[Kind] = []
        for kind in (*_KINDS[seed % KINDS :], *_KINDS[: seed % KINDS]):
            if len(kinds) < matrix_shape(tensor.shape)[0] and holds([*kinds, kind], compares):
                kinds.append(kind)
        return kinds

    with np.errstate(all="ignore"):
        kinds = admitted(compares=False)
        kinds = kinds if not kinds or holds(kinds, compares=True) else admitted(compares=True)
        return _with_kinds(inputs[tensor.file], tensor, kinds)
