"""Choose the rows of a large output that need σ. A correctly rounded element is right without it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from kernelgold.formulas.steps import some_of
from kernelgold.numerics.formats import Array, format_of, half_step
from kernelgold.numerics.remarks import Examined

_STRIP = 1 << 10  # elements that are examined together, at least
_SAMPLE = 1 << 16  # elements that are always examined
# In half steps. Where the reference rounds on the way, the check allows 1.25 whatever σ is.
_SLACK = 1.125
_MOST_MISSED = 0.01  # of a strip: more results that round the other way may be a bias
_MOST_EXAMINED, _ENOUGH_SEEN = 0.5, 1 / 16  # of all rows
_FEWEST_STRIPS = 8  # of a sample that stands for all
_BEYOND_SINGLE = np.uint64((1 << 29) - 1)  # digits of float64
_MIXER = np.uint64(0x9E3779B97F4A7C15)


@dataclass(frozen=True)
class Misses:
    """Of a block's rows."""

    missed: Array  # for each, the share of its elements that are not correctly rounded
    rows: Array  # of each element that is beyond the slack
    keys: Array  # of its value and its reference; 0 if other inputs may well give the same


def is_near(plain: Array, traced: Array, dtype: str) -> bool:
    """Whether a run on float64 inputs can stand for the trace. It may end in the output's rounding."""
    if plain.shape != traced.shape:
        return False
    plain, traced = some_of(plain, _SAMPLE), some_of(traced, _SAMPLE)
    step = half_step(traced, format_of(dtype))
    reach = np.where(plain % (2 * step) == 0, _SLACK, _SLACK - 1) * step
    return bool(np.mean(np.abs(plain - traced) <= reach) >= 1 - _MOST_MISSED)


def misses_of(expected: Array, written: Array, is_exact: bool) -> Misses:
    """An exact reference has one right result, and so has no slack."""
    expected = np.ascontiguousarray(expected, np.float64).reshape(len(written), -1)
    format, actual = format_of(written.dtype.name), written.reshape(expected.shape)
    with np.errstate(all="ignore"):
        bits = actual.view(np.uint16)
        at = np.flatnonzero(expected.astype(np.float32).astype(actual.dtype).view(np.uint16) != bits)
        due, rows = expected.ravel()[at], at // expected.shape[1]
        error = np.abs(actual.ravel()[at].astype(np.float64) - due)
        is_beyond = is_exact | ~(error <= _SLACK * half_step(due, format)) | np.isinf(due)
    digits = due[is_beyond].view(np.uint64)
    keys = np.where(digits & _BEYOND_SINGLE, digits * _MIXER + bits.ravel()[at[is_beyond]], np.uint64(0))
    return Misses(np.bincount(rows, minlength=len(written)) / expected.shape[1], rows[is_beyond], keys)


def to_examine(
    blocks: Iterable[tuple[slice, Sequence[Misses]]], length: int, row_size: int
) -> Examined | None:
    """If most rows need σ, a sample alone. None if even that is a large part."""
    height = -(-_STRIP // row_size)
    strips = -(-length // height)
    missed, is_needed, is_repeated = np.zeros(strips), np.zeros(strips, bool), np.zeros(strips, bool)
    known, is_sample = set[int](), np.zeros(strips, bool)
    is_sample[np.linspace(0, strips - 1, max(2, _SAMPLE // (height * row_size))).astype(int)] = True

    def rows_of(chosen: Array) -> Array:
        return np.flatnonzero(chosen.repeat(height)[:length])

    for rows, outputs in blocks:
        strip_of = np.arange(rows.start, rows.stop) // height
        np.add.at(missed, strip_of, np.max([own.missed for own in outputs], axis=0) / height)
        is_needed[strip_of] |= missed[strip_of] > _MOST_MISSED
        for index, own in enumerate(outputs):
            is_open = ~is_needed[where := strip_of[own.rows]]
            for strip, key in zip(where[is_open].tolist(), own.keys[is_open].tolist(), strict=True):
                (is_repeated if key and key + index in known else is_needed)[strip] = True
                known.add(key + index)
        seen = strip_of[-1] + 1
        if seen >= _ENOUGH_SEEN * strips and is_needed[:seen].mean() > _MOST_EXAMINED:
            is_telling = is_sample.sum() >= _FEWEST_STRIPS and is_sample.mean() <= 2 * _ENOUGH_SEEN
            return Examined(rows_of(is_sample), length, is_sample=True) if is_telling else None
    is_needed |= is_sample
    return Examined(rows_of(is_needed), length, len(rows_of(is_repeated & ~is_needed)))
