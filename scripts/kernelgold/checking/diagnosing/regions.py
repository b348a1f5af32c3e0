"""Name the part of an output that holds all that is wrong."""

import math
from collections.abc import Iterator

import numpy as np

from kernelgold.checking.deciding.axes import TILE, listed
from kernelgold.checking.deciding.noise_tests import BIAS
from kernelgold.checking.diagnosing.evidence import FEWEST, Evidence
from kernelgold.numerics.formats import Array


def find_region(evidence: Evidence) -> str | None:
    region = _in_matrix(evidence) if evidence.axes.is_matrix else _along_axes(evidence)
    groups = _in_groups(evidence)
    return f"{groups}; {region.removeprefix('only ')}" if groups and region else groups or region


def _in_groups(evidence: Evidence) -> str | None:
    if not (groups := evidence.subject.output.groups) or not evidence.measurement.wrong:
        return None
    name, of_places = groups(evidence.subject.golden.tensors)
    by_row = evidence.error_map.wrong_by_row
    of_rows = np.repeat(of_places, evidence.subject.actual.shape[0] // len(of_places))[: len(by_row)]
    hit = np.unique(of_rows[by_row > 0])
    present = np.unique(of_rows[evidence.filled | (by_row > 0)])
    # A few wrong elements that lie anywhere miss some groups by chance.
    is_sparse = np.bincount(of_rows, by_row)[hit].min() < min(FEWEST, by_row.sum() / len(hit))
    return f"only {listed(name, hit)}" if len(hit) < len(present) and not is_sparse else None


def _along_axes(evidence: Evidence) -> str | None:
    axes = evidence.axes
    by_row = evidence.error_map.wrong_by_row
    by_column = evidence.error_map.wrong_by_column
    rows, columns = np.arange(len(by_row)), np.flatnonzero(by_column)
    places = [axes.indices(axis, rows) for axis in range(len(axes.names))]
    filled = evidence.filled | (by_row > 0)
    hit = [np.unique(place[by_row > 0]) for place in places]
    box = np.logical_and.reduce([filled, *map(np.isin, places, hit)])
    if by_row.sum() >= FEWEST and 4 * by_row.sum() >= box.sum() * len(columns):
        parts = [
            listed(name, own)
            for axis, (name, own, place) in enumerate(zip(axes.names, hit, places, strict=True))
            if len(own) < len(np.unique(place[filled])) * (0.75 if axis == axes.tiled else 1)
            and _is_dense(by_row, own, place, box)
        ]
        if len(columns) < len(by_column) and len(columns) == np.ptp(columns) + 1:
            parts.append(axes.columns(int(columns[0]), int(columns[-1])))
        if parts and 2 * (by_row > 0).sum() >= box.sum():
            return f"only {'; '.join(parts)}"
    # Errors too small to be wrong one by one.
    for axis, (rms, bias) in evidence.measurement.noise.along.items() if evidence.measurement.noise else ():
        failing = rms.failing | bias.failing
        others_are_calm = (rms.values[~failing] < 1).all() and (2 * bias.values < bias.limits)[~failing].all()
        if (
            failing.any()
            and failing[places[axis][filled]].mean() < (0.75 if axis == axes.tiled else 1)
            and others_are_calm
            and failing[hit[axis]].all()
        ):
            return f"only {listed(axes.names[axis], np.flatnonzero(failing))}"
    return None


def _is_dense(by_row: Array, hit: Array, place: Array, box: Array) -> bool:
    """If some places along an axis have hardly a wrong element, those without any may be so by chance."""
    return bool(np.bincount(place[box], by_row[box])[hit].min() >= min(FEWEST, by_row.sum() / len(hit)))


def _boxes(evidence: Evidence) -> Iterator[tuple[int, int, int, int]]:
    """First and last row and column of a rectangle that holds all that is wrong, and is mostly wrong."""
    rows, columns = evidence.comparison.shape
    wrong, tiles = int(evidence.error_map.wrong_by_row.sum()), evidence.measurement.failing_tiles
    in_rows, in_columns = map(
        np.flatnonzero, (evidence.error_map.wrong_by_row, evidence.error_map.wrong_by_column)
    )
    if wrong and 2 * wrong >= (np.ptp(in_rows) + 1) * (np.ptp(in_columns) + 1) and wrong >= FEWEST:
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


def _scattered(evidence: Evidence) -> str | None:
    """Rows or columns that are each mostly wrong, with right ones between them."""
    by_row, by_column = evidence.error_map.wrong_by_row, evidence.error_map.wrong_by_column
    rows, columns = evidence.filled | (by_row > 0), np.ones(len(by_column), bool)
    for name, counts, present, length in (
        (evidence.axes.names[0], by_row, rows, len(columns)),
        (evidence.axes.column, by_column, columns, rows.sum()),
    ):
        hit = np.flatnonzero(counts)
        is_dense = len(hit) and counts[hit].min() >= max(FEWEST, length / 2)
        if is_dense and len(hit) < min(present[hit[0] : hit[-1] + 1].sum(), 0.75 * present.sum()):
            return f"only {listed(name, hit)}"
    return None


def _in_matrix(evidence: Evidence) -> str | None:
    comparison = evidence.comparison
    columns = comparison.shape[1]
    if scattered := _scattered(evidence):
        return scattered
    if not (box := next(_boxes(evidence), None)):
        return _both_edges(evidence)
    top, bottom, left, right = box
    filled = evidence.filled
    if 4 * filled[top : bottom + 1].sum() * (right - left + 1) > 3 * filled.sum() * columns:
        return None
    if right - left + 1 == columns:
        return f"only {'the last rows: ' * (not filled[bottom + 1 :].any())}{evidence.axes.rows(top, bottom)}"
    if not (filled[:top].any() or filled[bottom + 1 :].any()):
        return f"only {'the last columns: ' * (right == columns - 1)}{evidence.axes.columns(left, right)}"
    return f"one tile: {evidence.axes.rows(top, bottom)}, {evidence.axes.columns(left, right)}"


def _both_edges(evidence: Evidence) -> str | None:
    (rows, columns), by_row = evidence.comparison.shape, evidence.error_map.wrong_by_row

    def first_of_last(counts: Array, length: int) -> int:
        return int(np.flatnonzero(np.append(True, 4 * counts < 3 * length))[-1])

    top, left = first_of_last(by_row, columns), first_of_last(evidence.error_map.wrong_by_column, rows)
    if not (rows <= 2 * top < 2 * rows and columns <= 2 * left < 2 * columns):
        return None
    if by_row[:top].max() > columns - left or evidence.error_map.wrong_by_column[:left].max() > rows - top:
        return None
    edges = f"{evidence.axes.rows(top, rows - 1)}, and {evidence.axes.columns(left, columns - 1)}"
    return f"only the last rows and the last columns: {edges}"
