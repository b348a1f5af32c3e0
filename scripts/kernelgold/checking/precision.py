"""Tell whether a failure is the noise of a coarser format than the kernel declares."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from kernelgold.checking.comparison import Comparison, Errors
from kernelgold.checking.references import References, reference_blocks
from kernelgold.checking.statistics import measure
from kernelgold.numerics.formats import FORMATS, Array, round_to
from kernelgold.operator.family import Output, Rounding

_SAMPLE = 1 << 15
_TYPICAL = 0.54  # a rounding's mean variance over the model's, which takes each binade's worst
_DECISIVE = 10.0  # in log-likelihood


@dataclass(frozen=True)
class _Candidate:
    place: str
    format: str
    advantage: float
    sigma: float  # the mean; how much declaring it would loosen the check


def _coarser(rounding: Rounding, place: str) -> list[str]:
    """The likeliest first. Two formats' noise differs only in size, as does that of two orders of a sum."""
    names = [name for name in FORMATS if FORMATS[name].unit > FORMATS[rounding[place]].unit]
    if place == "output":
        return names[::-1]  # most numbers of bfloat16 are also numbers of float16
    return sorted(names, key=lambda name: name not in rounding.values())


def _sample(references: References, output: Output, comparison: Comparison, rounding: Rounding) -> Comparison:
    """The output's first rows under another rounding, for which only the start of the reference is made."""
    rows = min(comparison.rows, max(1, _SAMPLE // comparison.shape[1]))
    parts, passed, format = [], 0, None
    for name, records, format in reference_blocks(references.case, references.golden, rounding):  # noqa: B007
        if name == output.reference:
            parts.append(records[max(0, output.first_row - passed) :])
            passed += len(records)
            if passed >= output.first_row + rows:
                break
    stored_as = (rounding["output"], *comparison.stored_as[1:])
    return Comparison(comparison.actual[:rows], np.vstack(parts)[:rows], rows, stored_as, format)


def _likelihood(squares: Array, floor: Array, shape: Array, by_row: bool = False) -> float:
    """Of the best noise with variance `floor` + scale × `shape`, with one scale or one for each row."""
    if not (shape > 0).any():
        return -np.inf
    middle = np.median(squares[shape > 0] / shape[shape > 0])
    variances = (floor + scale * shape for scale in middle * 2 ** np.arange(-6, 5, 0.25))
    fits = np.stack([-0.5 * (np.log(variance) + squares / variance).sum(axis=1) for variance in variances])
    # A free scale gains 0.5 by chance, so each costs 1.
    return float((fits.max(axis=0) - 1).sum() if by_row else fits.sum(axis=1).max())


def _advantage(declared: Errors, coarser: Errors) -> float:
    """How much better the coarser format explains where the errors are large than plain noise does."""
    usable = coarser.sigma > 0
    squares = np.where(usable, np.square(declared.actual - coarser.expected), 0)
    floor = _TYPICAL * np.square(declared.sigma) + 1e-12 * squares.mean()
    added = np.maximum(np.square(coarser.sigma) - np.square(declared.sigma), 0)
    # Which of a row's few large terms happen to round well is luck, so rows may differ in scale.
    ours = max(_likelihood(squares, floor, added, by_row) for by_row in (False, True))
    plain = max(_likelihood(squares, floor, shape * usable) for shape in (1.0, np.square(coarser.expected)))
    return ours - plain


def _candidates(
    references: References, output: Output, comparison: Comparison, rounding: Rounding
) -> Iterator[_Candidate]:
    """Each place's first coarser format that accepts the sample."""
    for place in rounding:
        for name in _coarser(rounding, place):
            sample = _sample(references, output, comparison, {**rounding, place: name})
            rows = slice(0, sample.rows)
            declared, coarser = replace(comparison, rows=sample.rows).errors(rows), sample.errors(rows)
            if not (declared and coarser and measure(sample).passed):
                continue
            if place != "output":
                yield _Candidate(place, name, _advantage(declared, coarser), coarser.sigma.mean())
                break
            if (round_to(declared.actual, name) == declared.actual).all():
                yield _Candidate(place, name, np.inf, coarser.sigma.mean())
                break


def likely_roundings(
    references: References, output: Output, comparison: Comparison, rounding: Rounding
) -> list[tuple[str, str]]:
    """The places and formats whose noise the errors look most like, the strictest first."""
    with np.errstate(all="ignore"):
        found = sorted(_candidates(references, output, comparison, rounding), key=lambda one: one.sigma)
    enough = max([_DECISIVE, *(0.9 * one.advantage for one in found)])
    likely = [one for one in found if one.advantage >= enough]
    return [(one.place, one.format) for one in likely if one.sigma <= 3 * likely[0].sigma]
