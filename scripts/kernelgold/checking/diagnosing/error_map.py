"""Where a failing output is wrong: a second pass, for the patterns and the heat map."""

from dataclasses import dataclass

import numpy as np

from kernelgold.checking.deciding.allowance import Errors
from kernelgold.checking.deciding.comparison import Comparison
from kernelgold.numerics.formats import Array

_MOST_CELLS = 256


@dataclass(frozen=True)
class ErrorMap:
    wrong_by_row: Array
    wrong_by_column: Array
    wrong_zeros: int  # wrong elements that are 0
    # Products of the error, the reference, both over σ, and 1: [3, 3].
    moments: Array
    wrong_moments: Array  # the same, of the wrong elements alone
    heat: Array  # for each cell, the largest error over its limit
    cell: tuple[int, int]  # a cell's rows and columns


def _moments(errors: Errors) -> Array:
    usable = np.isfinite(errors.actual) & np.isfinite(errors.expected) & (errors.expected != 0)
    usable &= ~np.asarray(errors.excused)
    expected, sigma = errors.expected[usable], errors.sigma[usable]
    scale = np.where(sigma > 0, sigma, np.abs(expected) * 2.0**-24)
    vectors = np.stack([errors.actual[usable] - expected, expected, scale]) / scale
    return np.stack([vectors @ vectors.T, (vectors * errors.wrong[usable]) @ vectors.T])


def map_errors(comparison: Comparison) -> ErrorMap:
    rows, columns = comparison.shape
    cell = -(-rows // _MOST_CELLS), -(-columns // _MOST_CELLS)
    heat = np.zeros((-(-rows // cell[0]), -(-columns // cell[1])))
    by_row, by_column = np.zeros(rows, int), np.zeros(columns, int)
    zeros, moments = 0, np.zeros((2, 3, 3))

    def gather(errors: Errors) -> tuple[slice, Array, int, Array, Array]:
        wrong = errors.wrong
        hottest = np.maximum.reduceat(errors.ratio, range(0, columns, cell[1]), axis=1)
        return errors.rows, wrong, int((wrong & (errors.actual == 0)).sum()), hottest, _moments(errors)

    for span, wrong, wrong_zeros, hottest, products in comparison.map(gather):
        by_row[span] = wrong.sum(axis=1)
        by_column += wrong.sum(axis=0)
        np.maximum.at(heat, np.arange(span.start, span.stop) // cell[0], hottest)
        zeros, moments = zeros + wrong_zeros, moments + products
    if comparison.is_sample and (seen := comparison.examined) is not None:  # each stands for those up to it
        nearest = seen[np.minimum(np.searchsorted(seen, np.arange(rows)), len(seen) - 1)]
        by_row, heat = by_row[nearest], heat[nearest[:: cell[0]] // cell[0]]
        by_column = by_column * rows // len(seen)
    return ErrorMap(by_row, by_column, zeros, moments[0], moments[1], heat, cell)
