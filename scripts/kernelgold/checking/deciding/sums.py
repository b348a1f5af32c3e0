"""The sums of z that the statistical tests need, along an output's rows and columns and over its tiles."""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum, auto

import numpy as np

from kernelgold.checking.deciding.allowance import Errors, Noise
from kernelgold.checking.deciding.axes import TILE, Axes
from kernelgold.numerics.formats import Array

CAP = 5.0  # outliers are the largest z's business; capped, they cannot sway a small group's RMS


class Of(IntEnum):
    """What is summed, for each counted element."""

    COUNT = 0
    SQUARE = auto()  # z²
    OUTER = auto()  # the error away from zero, beyond the shift's outer end, in σ
    OUTER_MISSES = auto()  # the same, with correctly rounded elements as 0
    INNER = auto()  # the error toward zero, beyond the shift's inner end
    INNER_MISSES = auto()
    OUTER_CAPPED = auto()  # what the cap took off OUTER, on the side of those within the shift
    INNER_CAPPED = auto()
    GAIN = auto()  # |reference| / σ: what an error of scale adds to z
    GAIN_SQUARE = auto()
    GAIN_MISSES = auto()  # the part of it that goes to elements which are then not correctly rounded
    EARLY = auto()  # the share of σ that arises before the output's own rounding
    ROW = auto()  # the share of the variance that the row has in common
    ROW_ROOT = auto()
    COLUMN = auto()
    COLUMN_ROOT = auto()


@dataclass(frozen=True)
class BlockSums:
    rows: Array  # [Of, rows]
    columns: Array
    tile_rows: Array  # which rows of tiles the block touches
    tiles: Array  # [4, tile rows, tile columns]: count, squares, pairs within rows, squared column shares
    largest_z: tuple[float, float]  # and its limit
    largest_excess: float


def sum_block(errors: Errors, noise: Noise, axes: Axes) -> BlockSums:
    (height, width), counted = noise.z.shape, noise.counted
    rows, columns = np.zeros((len(Of), height)), np.zeros((len(Of), width))
    by_tile = np.zeros((4, height, -(-width // TILE)), np.float32)

    def add(what: Of, values: Array) -> Array:
        plane = np.where(counted, values, 0).astype(np.float32)
        rows[what], columns[what] = plane.sum(axis=1), plane.sum(axis=0)
        return plane

    def across(plane: Array) -> Array:
        return np.asarray(np.add.reduceat(plane, range(0, width, TILE), axis=1))

    outward = np.where(errors.expected < 0, errors.expected - errors.actual, errors.actual - errors.expected)
    if errors.shift:
        outer, inner = errors.ends(on_average=True)
        for what, beyond in ((Of.OUTER, outward - outer), (Of.INNER, -outward - inner)):
            z = beyond / errors.sigma
            add(Of(what + 1), add(what, np.clip(z, -CAP, CAP)) * (np.abs(beyond) > noise.half_step))
            add(Of.OUTER_CAPPED if what is Of.OUTER else Of.INNER_CAPPED, np.clip(z + CAP, -1e30, 0))
        nearest = np.abs(noise.z) * errors.sigma <= noise.half_step
    else:
        nearest = np.abs(outward) <= noise.half_step
        add(Of.OUTER_MISSES, add(Of.OUTER, np.clip(outward / errors.sigma, -CAP, CAP)) * ~nearest)
        for sums in (rows, columns):
            sums[[Of.INNER, Of.INNER_MISSES]] = -sums[[Of.OUTER, Of.OUTER_MISSES]]
    by_tile[0] = across(add(Of.COUNT, counted))
    # A correct rounding can be √3 σ off, and is so throughout if the results crowd together.
    by_tile[1] = across(add(Of.SQUARE, np.minimum(np.square(noise.z), np.where(nearest, 1, CAP**2))))
    early = np.square(add(Of.EARLY, noise.records["sigma"] / errors.sigma))
    gain = add(Of.GAIN, np.minimum(np.abs(errors.expected) / errors.sigma, 1e12))
    add(Of.GAIN_SQUARE, np.square(gain))
    add(Of.GAIN_MISSES, gain * (1 - np.minimum(noise.half_step / errors.sigma, 0.5)))
    for field, what in (("by_row", Of.ROW), ("by_column", Of.COLUMN)):
        if noise.records[field].any():
            # The output's own rounding is part of σ, and is shared with no other element.
            add(Of(what + 1), np.sqrt(share := add(what, noise.records[field] * early / 255)))
            if what is Of.ROW:
                by_tile[2] = np.square(across(share))
            else:
                by_tile[3] = across(np.square(share))

    tile_of = axes.tiles(np.arange(errors.rows.start, errors.rows.stop))
    order = np.argsort(tile_of, kind="stable")
    tile_rows, starts = np.unique(tile_of[order], return_index=True)
    at = np.nan_to_num(np.abs(noise.z) / noise.limit).argmax()
    return BlockSums(
        np.nan_to_num(rows),
        np.nan_to_num(columns),
        tile_rows,
        np.add.reduceat(by_tile[:, order], starts, axis=1),
        (abs(float(noise.z.flat[at])), float(noise.limit.flat[at])),
        float(noise.excess.max()),
    )


class Sums:
    """Those of all blocks so far."""

    def __init__(self, shape: tuple[int, int], axes: Axes) -> None:
        self.tile_of = axes.tiles(np.arange(shape[0]))
        self.rows, self.columns = np.zeros((len(Of), shape[0]), np.float32), np.zeros((len(Of), shape[1]))
        self.tiles = np.zeros((4, self.tile_of.max() + 1, -(-shape[1] // TILE)), np.float32)
        self.largest_z, self.largest_excess = (0.0, 1.0), 0.0

    def add(self, rows: slice, block: BlockSums) -> None:
        self.rows[:, rows] = block.rows
        self.columns += block.columns
        self.tiles[:, block.tile_rows] += block.tiles
        self.largest_z = max(block.largest_z, self.largest_z, key=lambda pair: pair[0] / pair[1])
        self.largest_excess = max(self.largest_excess, block.largest_excess)
