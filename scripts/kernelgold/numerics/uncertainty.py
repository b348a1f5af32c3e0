"""The two kinds of error that a right kernel has: noise, and a shift that has a direction."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from kernelgold.numerics.formats import Array

Amount: TypeAlias = Array | float


def is_zero(amount: Any) -> bool:
    return getattr(amount, "ndim", 0) == 0 and amount == 0


def _plus(a: Amount, b: Amount) -> Amount:
    return b if is_zero(a) else a if is_zero(b) else a + b


@dataclass(frozen=True)
class Variance:
    """The total, and the parts of it that the tests must know about."""

    total: Amount = 0.0
    heavy: Amount = 0.0  # depends on the order of a long sum, which gives exponential tails
    by_row: Amount = 0.0  # one error feeds the whole row
    by_column: Amount = 0.0

    def map(self, change: Callable[[Any], Amount]) -> Variance:
        """Apply a linear `change` to every part."""
        return Variance(*(part if is_zero(part) else change(part) for part in vars(self).values()))

    def __add__(self, other: Variance) -> Variance:
        return Variance(*map(_plus, vars(self).values(), vars(other).values()))


@dataclass(frozen=True)
class Shift:
    """A result may be moved by anything from `low` to `high`, between which 0 lies.

    It may also be moved by t × `by_row`, with one t from −1 to 1 for its whole row.
    """

    low: Amount = 0.0
    high: Amount = 0.0
    by_row: Amount = 0.0
    varies: bool = False  # t comes from numbers that differ widely from row to row

    @staticmethod
    def up_to(*amounts: Amount) -> Shift:
        """From none to any of these. One that is not finite counts as none."""
        low: Amount = 0.0
        high: Amount = 0.0
        for amount in amounts:
            is_finite = np.isfinite(amount)
            if np.any(finite := amount if is_finite.all() else np.where(is_finite, amount, 0)):
                low, high = np.minimum(low, finite), np.maximum(high, finite)
        return Shift(low, high)

    def _parts(self) -> tuple[Amount, Amount, Amount]:
        return self.low, self.high, self.by_row

    def __bool__(self) -> bool:
        return not all(map(is_zero, self._parts()))

    def map(self, change: Callable[[Any], Amount]) -> Shift:
        """Apply a linear `change` that keeps signs to every part."""
        low, high, by_row = (part if is_zero(part) else change(part) for part in self._parts())
        return Shift(low, high, by_row, self.varies)

    def loose(self) -> Shift:
        """Without the knowledge that a row moves together."""
        size = self.by_row if is_zero(self.by_row) else np.abs(self.by_row)
        return Shift(_plus(self.low, -size), _plus(self.high, size))

    def __add__(self, other: Shift) -> Shift:
        other = other if is_zero(self.by_row) else other.loose()  # each would have a t of its own
        low, high, by_row = map(_plus, self._parts(), other._parts())
        return Shift(low, high, by_row, self.varies or other.varies)
