"""Name the pattern of a failure when the evidence fits one, and stay silent when it does not."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from kernelgold.checking.comparison import TILE, Comparison
from kernelgold.checking.error_map import ErrorMap
from kernelgold.checking.statistics import BIAS, NOT_FINITE, Measurement, measure
from kernelgold.numerics.formats import Array
from kernelgold.system.blocks import row_blocks

_MOST_TRANSPOSED = 1 << 26  # elements; it is read whole
_MOST_SEARCHED = 1 << 24  # elements of wrong rows among which the right order is sought
_SAMPLE_ROWS = 64
_FEWEST = 4  # elements that make a pattern
_NOISE = 4.0  # the mean z² that may remain once a cause is taken out


@dataclass(frozen=True)
class Evidence:
    comparison: Comparison
    measurement: Measurement
    error_map: ErrorMap
    unit: float  # of the coarsest format that the kernel declares
    terms: Callable[[slice], Iterable[tuple[str, Array]]]  # parts that add up to these rows of the result

    def rows(self, first: int, last: int) -> str:
        return _span(self.comparison.axes[0], first, last)

    def columns(self, first: int, last: int) -> str:
        return _span(self.comparison.axes[1], first, last)


def _span(name: str, first: int, last: int) -> str:
    plural = name[:-1] + "ies" if name.endswith("ry") else name + "s"
    return f"{name} {first}" if first == last else f"{plural} {first}–{last}"


def find_patterns(evidence: Evidence) -> list[str]:
    with np.errstate(all="ignore"):
        comparison = evidence.comparison
        if not any(comparison.actual[rows].any() for rows in row_blocks(*comparison.shape)):
            return ["all zeros: it was never written, or only with zeros"]
        cause = next((found for find in _CAUSES if (found := find(evidence))), None)
        return [pattern for pattern in (_region(evidence), cause) if pattern]


def _zeros(evidence: Evidence) -> str | None:
    wrong = evidence.measurement.wrong
    if wrong >= 2 and evidence.error_map.wrong_zeros == wrong:
        return "never written: every wrong element is zero"
    return None


def _boxes(evidence: Evidence) -> Iterator[tuple[int, int, int, int]]:
    """First and last row and column of a rectangle that holds all that is wrong, and is mostly wrong."""
    rows, columns = evidence.comparison.shape
    wrong, tiles = evidence.measurement.wrong, evidence.measurement.failing_tiles
    in_rows, in_columns = map(
        np.flatnonzero, (evidence.error_map.wrong_by_row, evidence.error_map.wrong_by_column)
    )
    if wrong and 2 * wrong >= (np.ptp(in_rows) + 1) * (np.ptp(in_columns) + 1) and wrong >= _FEWEST:
        yield int(in_rows[0]), int(in_rows[-1]), int(in_columns[0]), int(in_columns[-1])
    if not len(tiles) or len(tiles) != math.prod(np.ptp(tiles, axis=0) + 1):
        return
    top, left = map(int, tiles.min(axis=0) * TILE)
    below, beyond = map(int, np.minimum((tiles.max(axis=0) + 1) * TILE, (rows, columns)))
    inside = evidence.error_map.wrong_by_row[top:below], evidence.error_map.wrong_by_column[left:beyond]
    # A bias everywhere fails the full tiles and spares those at the edge, whose limit is higher.
    widespread = evidence.measurement.failed(BIAS) and 4 * len(tiles) * TILE**2 > rows * columns
    if all(counts.sum() == wrong for counts in inside) and not widespread:
        yield top, below - 1, left, beyond - 1


def _region(evidence: Evidence) -> str | None:
    comparison = evidence.comparison
    rows, columns = comparison.shape
    if not (box := next(_boxes(evidence), None)):
        return _both_edges(evidence)
    top, bottom, left, right = box
    # Rows that should be zero, as padding and fully masked ones, are no part of "everywhere".
    filled = np.concatenate(
        [comparison.expected_values(span).any(axis=1) for span in row_blocks(rows, columns)]
    )
    if 4 * filled[top : bottom + 1].sum() * (right - left + 1) > 3 * filled.sum() * columns:
        return None
    if right - left + 1 == columns:
        return f"only {'the last rows: ' * (not filled[bottom + 1 :].any())}{evidence.rows(top, bottom)}"
    if not (filled[:top].any() or filled[bottom + 1 :].any()):
        return f"only {'the last columns: ' * (right == columns - 1)}{evidence.columns(left, right)}"
    return f"one tile: {evidence.rows(top, bottom)}, {evidence.columns(left, right)}"


def _both_edges(evidence: Evidence) -> str | None:
    (rows, columns), by_row = evidence.comparison.shape, evidence.error_map.wrong_by_row

    def first_of_last(counts: Array, length: int) -> int:
        return int(np.flatnonzero(np.append(True, 4 * counts < 3 * length))[-1])

    top, left = first_of_last(by_row, columns), first_of_last(evidence.error_map.wrong_by_column, rows)
    if not (rows <= 2 * top < 2 * rows and columns <= 2 * left < 2 * columns):
        return None
    if by_row[:top].max() > columns - left or evidence.error_map.wrong_by_column[:left].max() > rows - top:
        return None
    edges = f"{evidence.rows(top, rows - 1)}, and {evidence.columns(left, columns - 1)}"
    return f"only the last rows and the last columns: {edges}"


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
    if len(wrong_rows) < 2 or evidence.measurement.wrong < _FEWEST:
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
        )
        if (errors := one_row.errors(slice(0, 1))) and errors.wrong.any():
            return None
        moves.append(f"{evidence.rows(row, row)} holds {evidence.rows(source, source)}")
    more = ", …" if len(wrong_rows) > 3 else ""
    return f"right rows in the wrong order: {len(wrong_rows)} are misplaced ({', '.join(moves[:3])}{more})"


def _missing_term(evidence: Evidence) -> str | None:
    comparison = evidence.comparison
    if not evidence.measurement.wrong:
        return None
    first = int(np.flatnonzero(evidence.error_map.wrong_by_row)[0])
    rows = slice(first, min(first + _SAMPLE_ROWS, comparison.rows))
    errors = comparison.errors(rows)
    if errors is None or (wrong := errors.wrong).sum() < _FEWEST:
        return None
    for name, term in evidence.terms(rows):
        allowed = errors.allowed + 2 * evidence.unit * np.abs(errors.actual)
        if (np.abs(errors.actual + term - errors.expected) <= allowed)[wrong].mean() >= 0.98:
            return f"{name} is missing, as seen in {evidence.rows(rows.start, rows.stop - 1)}"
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
    if moments[2, 2] < _FEWEST or measurement.failed(NOT_FINITE):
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
        return f"a constant factor: every element is {1 + excess:.5g} times what it should be"
    return None


def _scaled_in_region(evidence: Evidence) -> str | None:
    excess, explained, rest = _fit(evidence.error_map.wrong_moments)
    if (
        evidence.error_map.wrong_moments[2, 2] >= TILE
        and _region(evidence)
        and _is_factor(explained / 100, rest)
    ):
        return f"a constant factor: every element there is {1 + excess:.5g} times what it should be"
    return None


_CAUSES = (_zeros, _transposed, _row_order, _missing_term, _scaled, _scaled_in_region)
