"""How small an error of scale the limits on single elements would show."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from kernelgold.checking.deciding.allowance import Errors
from kernelgold.checking.deciding.comparison import Comparison
from kernelgold.numerics.formats import Array, Format, half_step

_LOOKED_AT = 1 << 13  # elements of each block; more could only show a smaller scale


@dataclass(frozen=True)
class Sharpness:
    scales: Array  # the smallest errors of scale, up and down, that take an element beyond its limit
    sharp: Array  # for each row: half of one of its elements would surely be wrong
    blunt: Array  # it has elements that could be halved, and none of them surely would

    @staticmethod
    def joined(parts: Sequence[tuple[slice, Sharpness]], length: int) -> Sharpness:
        sharp, blunt = np.zeros((2, length), bool)
        for rows, part in parts:
            sharp[rows], blunt[rows] = part.sharp, part.blunt
        return Sharpness(np.min([part.scales for _, part in parts], axis=0), sharp, blunt)


def has_size(expected: Array, grid: Format) -> Array:
    """Where half of a result differs from it by more than the format's own rounding."""
    size = np.abs(expected)
    if grid.is_integer:
        return np.asarray((np.rint(size / 2) != np.rint(size)) & (size <= grid.largest + 1))
    return np.asarray((size > 4 * grid.unit * grid.tiny) & (size <= grid.largest))


def sharpness_of(errors: Errors, comparison: Comparison) -> Sharpness:
    grid, size, (outer, inner) = comparison.grid, np.abs(errors.expected), errors.ends()
    sized = has_size(size, grid) & ~np.asarray(comparison.skipped(errors.rows))
    usable = sized & ~np.asarray(errors.excused)
    sharp = np.asarray((usable & (size > 4 * (errors.allowed + inner))).any(axis=1))
    picked = np.flatnonzero(usable)
    picked = picked[:: 1 + len(picked) // _LOOKED_AT]

    def some(values: Array | float) -> Array:
        return np.asarray(np.broadcast_to(values, size.shape).ravel().take(picked))

    wanted, got, allowed = some(size), np.abs(some(errors.actual)), some(errors.allowed)
    highest, lowest = wanted + some(outer) + allowed, wanted - some(inner) - allowed
    # What the kernel had before it rounded, as far as that can be told.
    true = np.abs(some(errors.noise.records["value"])) if errors.noise else wanted
    before = np.clip(true, got - half_step(got, grid), got + half_step(got, grid))
    up, down = 2 * half_step(highest, grid), 2 * half_step(np.nextafter(lowest, 0), grid)
    too_high, too_low = (np.floor(highest / up) + 0.5) * up, (np.ceil(lowest / down) - 0.5) * down
    end = comparison.storage.ends[1] if comparison.storage and grid.quantised else np.inf
    scales = [
        np.min(np.maximum(distance / before, 0), where=reachable & (before > 0), initial=np.inf)
        for distance, reachable in ((too_high - before, too_high < end), (before - too_low, True))
    ]
    if grid.floors:  # a power of two
        scales = [np.inf, np.inf]
    return Sharpness(np.array(scales), sharp, sized.any(axis=1) & ~sharp)
