"""Tell whether a failure is the noise of a coarser format than the kernel declares."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from kernelgold.checking.deciding.allowance import Errors
from kernelgold.checking.deciding.comparison import Comparison
from kernelgold.checking.deciding.noise_tests import RMS
from kernelgold.checking.deciding.statistics import measure
from kernelgold.checking.deciding.subject import Subject
from kernelgold.numerics.formats import FORMATS, Array, format_of, round_to
from kernelgold.operator.output import Rounding

_TYPICAL = 0.54  # a rounding's mean variance over the model's, which takes each binade's worst
_LEAST, _LEAST_OF_A_SUM = 0.2, 0.03  # the RMS of z under a format, below which the errors are not its noise
_MOST_NOISE = 0.03  # of the results' RMS; no declaration is advised for larger errors
DECISIVE = 10.0  # in log-likelihood


@dataclass(frozen=True)
class _Candidate:
    place: str
    format: str
    advantage: float
    sigma: float  # the mean; how much declaring it would loosen the check
    is_of_a_sum: bool = False


def _coarser(rounding: Rounding, place: str) -> list[str]:
    """The likeliest first. Two formats' noise differs only in size, as does that of two orders of a sum."""
    names = [name for name in FORMATS if FORMATS[name].unit > format_of(rounding[place]).unit]
    if place == "output":
        return names[::-1]  # most numbers of bfloat16 are also numbers of float16
    return sorted(names, key=lambda name: name not in rounding.values())


def _likelihood(squares: Array, floor: Array, shape: Array, by_row: bool = False) -> float:
    """Of the best noise with variance `floor` + scale × `shape`, with one scale or one for each row."""
    if not (shape > 0).any():
        return -np.inf
    middle = np.median(squares[shape > 0] / shape[shape > 0])
    variances = (floor + scale * shape for scale in middle * 2 ** np.arange(-6, 5, 0.25))
    fits = np.stack([-0.5 * (np.log(variance) + squares / variance).sum(axis=1) for variance in variances])
    # A free scale gains 0.5 by chance, so each costs 1.
    return float((fits.max(axis=0) - 1).sum() if by_row else fits.sum(axis=1).max())


def advantage(declared: Errors, coarser: Errors) -> float:
    """How much better the wider allowance explains where the errors are large than plain noise does."""
    variance, own = (
        np.square(e.sigma) + np.square(e.shift.high - e.shift.low) / 12 for e in (coarser, declared)
    )
    usable = (variance > 0) & np.isfinite(declared.ratio) & np.isfinite(coarser.expected)
    squares = np.where(usable, np.square(declared.actual - coarser.expected), 0)
    floor = _TYPICAL * np.where(usable, own, 0) + 1e-12 * squares.mean()
    added = np.where(usable, np.maximum(variance - own, 0), 0)
    # Which of a row's few large terms happen to round well is luck, so rows may differ in scale.
    ours = max(_likelihood(squares, floor, added, by_row) for by_row in (False, True))
    plain = max(
        _likelihood(squares, floor, np.where(usable, shape, 0))
        for shape in (1.0, np.square(coarser.expected))
    )
    return ours - plain


def is_small_and_white(errors: Errors) -> bool:
    """A term that is lost from every sum can be as large as noise, but leaves errors of rank one."""
    usable = np.isfinite(errors.ratio) & np.isfinite(errors.sigma) & ~np.asarray(errors.excused)
    error, expected, sigma = (
        np.where(usable, x, 0) for x in (errors.actual - errors.expected, errors.expected, errors.sigma)
    )
    if np.square(error).sum() > _MOST_NOISE**2 * np.square(expected).sum():
        return False
    for axis in (1, 0):
        sizes = np.maximum(sigma.mean(axis, keepdims=True), 1e-300)
        error, sigma = error / sizes, sigma / sizes
    powers = np.square(np.linalg.svd(error, compute_uv=False))
    by_chance = np.square(np.sqrt(error.shape).sum()) / error.size
    return bool(powers[0] <= max(0.2, 3 * by_chance) * powers.sum())


def fits_in_size(sample: Comparison, declared: Errors) -> bool:
    """Whether the errors are as large as that format's can be, and spread as evenly.

    A long sum that is rounded once per tile has far less noise than one that is rounded at every term. So
    its σ is first scaled down to the errors, and the tests must then still hold.
    """
    records, measurement = sample.expected[:].copy(), measure(sample)
    by_a_long_sum = np.median(records["heavy"]) > 127
    size = measurement.value_of(RMS)
    if not measurement.passed or size < (_LEAST_OF_A_SUM if by_a_long_sum else _LEAST):
        return False
    assert declared.noise
    records["sigma"] = np.maximum(records["sigma"] * min(1, 2 * size), declared.noise.records["sigma"])
    return measure(replace(sample, expected=records)).passed


def _candidates(subject: Subject) -> Iterator[_Candidate]:
    """Each place's first coarser format that fits the sample."""
    plain, rounding = subject.first_rows[0], subject.declared.rounding
    if not (declared := plain.errors(rows := slice(0, plain.rows))):
        return
    for place in rounding if is_small_and_white(declared) else ["output"]:
        for name in _coarser(rounding, place):
            sample = subject.declaring(subject.declared.with_rounding(place, name)).sample()[0]
            if not (coarser := sample.errors(rows)):
                continue
            if place != "output" and fits_in_size(sample, declared):
                is_of_a_sum = bool(np.median(sample.expected[:]["heavy"]) > 32)
                yield _Candidate(place, name, advantage(declared, coarser), coarser.sigma.mean(), is_of_a_sum)
                break
            is_stored_so = (
                place == "output"
                and not plain.grid.quantised
                and (round_to(declared.actual, name) == declared.actual).all()
            )
            if is_stored_so and measure(sample).passed:
                yield _Candidate(place, name, np.inf, coarser.sigma.mean())
                break


def likely_roundings(subject: Subject) -> list[tuple[str, str]]:
    """The places and formats whose noise the errors look most like, the strictest first."""
    with np.errstate(all="ignore"):
        found = sorted(_candidates(subject), key=lambda one: one.sigma)
    # Two sums' noise differs in size alone, so a format that the kernel already uses is the likelier.
    familiar = {one for one in found if one.format in subject.declared.rounding.values()}
    if any(one.is_of_a_sum and one.advantage >= DECISIVE for one in familiar):
        found = [one for one in found if one in familiar or not one.is_of_a_sum]
    enough = max([DECISIVE, *(0.9 * one.advantage for one in found)])
    likely = [one for one in found if one.advantage >= enough]
    return [(one.place, one.format) for one in likely if one.sigma <= 3 * likely[0].sigma]
