"""Name the pattern of a failure when the evidence fits one, and stay silent when it does not."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import cast

import numpy as np

from kernelgold.checking.deciding.axes import TILE
from kernelgold.checking.deciding.choices import Choice
from kernelgold.checking.deciding.noise_tests import BIAS
from kernelgold.checking.deciding.statistics import NOT_FINITE, measure
from kernelgold.checking.diagnosing.evidence import FEWEST, Evidence
from kernelgold.checking.diagnosing.guesses import function_left_out
from kernelgold.checking.diagnosing.input_scales import factor_text, wrong_input_scale
from kernelgold.checking.diagnosing.regions import find_region
from kernelgold.numerics.formats import Array, half_step
from kernelgold.numerics.remarks import Spent
from kernelgold.system.blocks import row_blocks

_MOST_TRANSPOSED = 1 << 26  # elements; it is read whole
_MOST_SEARCHED = 1 << 24  # elements of wrong rows among which the right order is sought
_SAMPLE_ROWS = 64
_NOISE = 4.0  # the mean z² that may remain once a cause is taken out
_TAIL = 2.0**-20  # of the largest result
LOST_TAIL = "zeros for all results up to"
NEVER_WRITTEN = "never written: every wrong element is zero"


def find_patterns(evidence: Evidence) -> tuple[str | None, str | None]:
    """Where it is wrong, and how."""
    with np.errstate(all="ignore"):
        comparison = evidence.comparison
        if not any(
            comparison.actual[rows].astype(np.float32).any() for rows in row_blocks(*comparison.shape)
        ):
            return None, "all zeros: it was never written, or only with zeros"
        region = find_region(evidence)
        causes = [_zeros, _by_the_operator, _transposed, _row_order, _missing_term, _infinity_replaced]
        causes += (
            [_scaled, _scaled_in_region]
            if region
            else [function_left_out, wrong_input_scale, _quantiser_truncates, _scaled]
        )
        for find in () if isinstance(comparison, Choice) else causes:
            with suppress(Spent):
                if cause := find(evidence):
                    return region, cause
        return region, None


def _by_the_operator(evidence: Evidence) -> str | None:
    explain, output = evidence.subject.golden.hooks.get("explain"), evidence.subject.output
    if not (explain and (worst := evidence.measurement.worst) and evidence.measurement.wrong):
        return None
    comparison, row = evidence.comparison, slice(worst.row, worst.row + 1)
    flat = worst.row * comparison.shape[1] + worst.column
    index = tuple(map(int, np.unravel_index(flat, output.tensor.shape)))
    actual, expected = (
        x[0].astype(np.float64) for x in (comparison.actual[row], comparison.expected_values(row))
    )
    return cast(str | None, explain(output, index, actual, expected))


def _infinity_replaced(evidence: Evidence) -> str | None:
    worst, measurement = evidence.measurement.worst, evidence.measurement
    replaced = worst and np.isinf(worst.expected) and np.isfinite(worst.actual)
    if worst and replaced and measurement.value_of(NOT_FINITE) == measurement.wrong:
        return f"a finite number, {worst.actual:.4g}, stands where the result is {worst.expected}"
    return None


def _quantiser_truncates(evidence: Evidence) -> str | None:
    comparison = evidence.comparison
    if not (comparison.storage and comparison.grid.quantised) or comparison.grid.floors:
        return None
    errors = comparison.errors(comparison.blocks()[0])
    if errors is None or (errors.wrong & (errors.actual != errors.expected)).sum() < FEWEST:
        return None
    step = 2 * half_step(errors.expected, comparison.grid)
    for rounds, what in ((np.trunc, "toward zero"), (np.floor, "down"), (np.ceil, "up")):
        fits = rounds(errors.expected / step) * step == errors.actual
        if fits.mean() >= 0.9 and fits[errors.wrong].mean() >= 0.9:
            return f"rounded {what}, not to the nearest: a cast that truncates, or the wrong rounding mode"
    return None


def _zeros(evidence: Evidence) -> str | None:
    wrong, comparison = evidence.measurement.wrong, evidence.comparison
    if wrong < 2 or evidence.error_map.wrong_zeros != wrong:
        return None
    if not comparison.is_copy and not isinstance(comparison, Choice):
        sizes = comparison.map(
            lambda e: [np.abs(e.expected).max(where=own, initial=0) for own in (e.wrong, ~e.wrong)]
        )
        lost, kept = np.max(list(sizes), axis=0)
        if lost < _TAIL * kept < np.inf:
            return f"{LOST_TAIL} {lost:.2g}: a tail is lost, as in 1 − erf(x)"
    return NEVER_WRITTEN


def _transposed(evidence: Evidence) -> str | None:
    comparison = evidence.comparison
    rows, columns = comparison.actual.shape
    if min(rows, columns) < 2 or rows * columns > _MOST_TRANSPOSED or not evidence.measurement.wrong:
        return None
    turned = replace(comparison, actual=np.ascontiguousarray(comparison.actual[:].reshape(columns, rows).T))
    if measure(replace(turned, rows=min(turned.rows, TILE))).passed and measure(turned).passed:
        return f"transposed: the right values, stored as [{columns}, {rows}] instead of [{rows}, {columns}]"
    return None


def _row_order(evidence: Evidence) -> str | None:
    """Among the wrong rows, each is the right content of another."""
    comparison = evidence.comparison
    wrong_rows = np.flatnonzero(evidence.error_map.wrong_by_row)
    columns = comparison.shape[1]
    if len(wrong_rows) < 2 or evidence.measurement.wrong < FEWEST:
        return None
    # The first columns of all wrong rows are the candidates; a sample is sought among them.
    kept = max(1, min(columns, _MOST_SEARCHED // len(wrong_rows), 256))

    def heads(read: Callable[[slice], Array]) -> Array:
        parts = [
            read(span)[inside - span.start, :kept]
            for span in row_blocks(*comparison.shape)
            if len(inside := wrong_rows[(wrong_rows >= span.start) & (wrong_rows < span.stop)])
        ]
        return np.nan_to_num(np.vstack(parts).astype(np.float64))

    got = heads(comparison.actual.__getitem__)
    wanted = heads(comparison.expected_values)
    # A reordering keeps each column's sum; rows that were merely repeated do not.
    slack = 16 * evidence.unit * np.sqrt(np.square(wanted).sum(axis=0)).max()
    if np.abs(got.sum(axis=0) - wanted.sum(axis=0)).max() > slack:
        return None
    moves = []
    for index in range(min(len(wrong_rows), _SAMPLE_ROWS)):
        row, source = wrong_rows[index], wrong_rows[np.square(wanted - got[index]).sum(axis=1).argmin()]
        one_row = replace(
            comparison,
            actual=comparison.actual[row : row + 1],
            expected=comparison.expected[source : source + 1],
            unjudged=None,
        )
        if (errors := one_row.errors(slice(0, 1))) and errors.wrong.any():
            return None
        moves.append(f"{evidence.axes.rows(row, row)} holds {evidence.axes.rows(source, source)}")
    more = ", …" if len(wrong_rows) > 3 else ""
    return f"right rows in the wrong order: {len(wrong_rows)} are misplaced ({', '.join(moves[:3])}{more})"


def _missing_term(evidence: Evidence) -> str | None:
    comparison = evidence.comparison
    if not (evidence.measurement.wrong and (terms := evidence.subject.golden.hooks.get("terms"))):
        return None
    first = int(np.flatnonzero(evidence.error_map.wrong_by_row)[0])
    rows = slice(first, min(first + _SAMPLE_ROWS, comparison.rows))
    errors = comparison.errors(rows)
    if errors is None or (wrong := errors.wrong).sum() < FEWEST:
        return None
    for name, term in terms(evidence.subject.output, rows):
        allowed = errors.allowed + 2 * evidence.unit * np.abs(errors.actual)
        if (np.abs(errors.actual + term - errors.expected) <= allowed)[wrong].mean() >= 0.98:
            return f"{name} is missing, as seen in {evidence.axes.rows(rows.start, rows.stop - 1)}"
    return None


def _fit(moments: Array) -> tuple[float, float, float]:
    """The error as a multiple of the reference: that multiple, the mean z² it explains, and the rest."""
    error, along, reference, count = moments[0, 0], moments[0, 1], moments[1, 1], moments[2, 2]
    explained = along * along / reference
    return along / reference, explained / count, (error - explained) / count


def _is_factor(explained: float, rest: float) -> bool:
    return rest <= max(_NOISE, 1e-4 * explained) and 3 * explained >= rest


def _scaled(evidence: Evidence) -> str | None:
    moments, measurement = evidence.error_map.moments, evidence.measurement
    if moments[2, 2] < FEWEST or measurement.failed(NOT_FINITE):
        return None
    excess, explained, rest = _fit(moments)
    if explained * moments[2, 2] < 36:
        return None
    # Truncation brings noise about as large as its bias; a factor leaves only a right kernel's noise.
    clean = explained > 5 * max(rest, 0.5)
    if -64 * evidence.unit < excess < 0 and not clean:
        if measurement.failed(BIAS) and rest <= max(_NOISE, 4 * explained):
            return f"a bias toward zero, of {-excess:.2g} relative, as from truncation in place of rounding"
    elif _is_factor(explained, rest):
        return f"a constant factor: every element is {factor_text(1 + excess)} times what it should be"
    return None


def _scaled_in_region(evidence: Evidence) -> str | None:
    excess, explained, rest = _fit(evidence.error_map.wrong_moments)
    if evidence.error_map.wrong_moments[2, 2] >= TILE and _is_factor(explained / 100, rest):
        return f"a constant factor: every element there is {factor_text(1 + excess)} times what it should be"
    return None
