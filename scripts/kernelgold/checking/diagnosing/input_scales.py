"""Tell whether an output is the right one for an input of the wrong scale.

A wrong constant before a function that is not linear, as a softmax's scale is, gives errors that look like
noise. They are told from noise by computing the reference again with each input a little larger.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from kernelgold.checking.deciding.allowance import Errors
from kernelgold.checking.deciding.comparison import Comparison
from kernelgold.checking.deciding.statistics import NOT_FINITE, measure
from kernelgold.checking.deciding.subject import Subject
from kernelgold.checking.diagnosing.evidence import Evidence
from kernelgold.numerics.arithmetic import Guess
from kernelgold.numerics.formats import FORMATS, Array
from kernelgold.numerics.tensors import Folder, TensorFile

_MOST_INPUTS, _MOST_STEPS, _FEWEST = 6, 10, 32
_NUDGE = 1e-4
_SIGNIFICANT = 36.0  # in the sum of z²


@dataclass(frozen=True)
class _ScaledFile(TensorFile):
    factor: float = 1.0

    def __getitem__(self, rows: slice, /) -> Array:
        return super().__getitem__(rows).astype(np.float64) * self.factor


class _ScaledFolder(Folder):
    """One of its files reads as so many times what it holds. It notes which files of floats are read."""

    def __init__(self, subject: Subject, file: str = "", factor: float = 1.0) -> None:
        vars(self).update(vars(subject.golden.tensors))
        self._file, self._factor, self.floats = file, factor, dict[str, None]()

    def __getitem__(self, file: str) -> TensorFile:
        stored = super().__getitem__(file)
        if stored.dtype.name in FORMATS:
            self.floats[file] = None
        return _ScaledFile(**vars(stored), factor=self._factor) if file == self._file else stored


def _sample(subject: Subject, file: str, logarithm: float, only_values: bool = False) -> Comparison:
    subject = subject.guessing(Guess(is_literal=True)) if only_values else subject
    return subject.sample(_ScaledFolder(subject, file, float(np.exp(logarithm))))[0]


def _fit(sample: Callable[..., Comparison], errors: Errors, usable: Array) -> float | None:
    """The logarithm of the factor that explains the errors better than one on the output does."""

    def z_at(logarithm: float) -> Array:
        expected = sample(logarithm, only_values=True).expected_values(errors.rows)
        return np.asarray(((errors.actual - expected) / errors.sigma)[usable])

    first = ((errors.actual - errors.expected) / errors.sigma)[usable]
    along = (errors.expected / errors.sigma)[usable]
    after_a_factor = first @ first - (first @ along) ** 2 / (along @ along)
    z, at, slope = first, 0.0, (first - z_at(_NUDGE)) / _NUDGE
    is_linear = (slope @ along) ** 2 > 0.9999 * (slope @ slope) * (along @ along)
    if is_linear or not (z @ slope) ** 2 > 0.02 * (z @ z) * (slope @ slope):
        return None
    for _ in range(_MOST_STEPS):
        step = float(np.clip(z @ slope / (slope @ slope), -1, 1))
        if not abs(step) * np.sqrt(slope @ slope) > 0.5:
            break
        z = z_at(at := at + step)
        if abs(step) > 10 * _NUDGE:
            slope = (z - z_at(at + _NUDGE)) / _NUDGE
    return at if z @ z < after_a_factor - _SIGNIFICANT and measure(sample(at)).passed else None


def _explaining(subject: Subject) -> Iterator[tuple[str, float]]:
    plain, _ = subject.sample(folder := _ScaledFolder(subject))
    if not (errors := plain.errors(slice(0, plain.rows))) or measure(plain).passed:
        return
    usable = (errors.sigma > 0) & np.isfinite(errors.ratio) & ~np.asarray(errors.excused)
    for file in sorted(folder.floats)[:_MOST_INPUTS] if usable.sum() >= _FEWEST else ():
        try:
            logarithm = _fit(partial(_sample, subject, file), errors, usable)
        except Exception:  # a reference that reads its inputs' bits cannot take other numbers
            continue
        if logarithm:
            yield file, float(np.exp(logarithm))


def factor_text(factor: float, digits: int = 5) -> str:
    """With more digits if it takes them to differ from 1."""
    return f"{factor:.{max(digits, 2 - int(np.log10(abs(factor - 1) or 1)))}g}"


def wrong_input_scale(evidence: Evidence) -> str | None:
    comparison = evidence.comparison
    if comparison.is_copy or comparison.tolerance or evidence.measurement.failed(NOT_FINITE):
        return None
    if not (found := list(_explaining(evidence.subject))):
        return None
    factor = found[0][1]
    files = [file for file, own in found if abs(np.log(own) / np.log(factor) - 1) < 0.01]
    digits = factor_text(factor, 4)
    if factor < 0.01:
        return f"{' or '.join(files)} is left out: this is the right output for zeros there"
    if len(files) == 2:
        where = f"on the product of {' and '.join(files)}, such as a softmax scale"
        return f"a wrong scale {where}: it is {digits} times what it should be"
    where = f"where {' or '.join(files)} enters"
    return f"a wrong scale or constant {where}: this is the right output for {digits} times that input"
