"""The outcomes of a discrete step that a right kernel can have."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Protocol, TypeAlias

import numpy as np

from kernelgold.formulas.steps import are_same
from kernelgold.numerics.formats import Array

Change: TypeAlias = Callable[[Array], Array]  # from one right outcome to another
_MOST_APART = 64  # places in an order, across which two values are tried in each other's place


class Alternatives(Protocol):
    rows: Array  # for each element of the outcome. A small change alters one place in each row
    parts: Array  # likewise: the smallest parts that are chosen apart
    count: int  # of near-ties

    def like(self, hint: Array, outcome: Array) -> Array:
        """The outcome, with as much of the hint as is right."""

    def sweeping(self) -> Iterator[Change]:
        """Those that take all near-ties one way."""

    def small(self) -> list[Change]: ...

    def join_rows(self) -> bool:
        """Take one more axis into each row, if there is one. For when two rows reach the same result."""

    def at_random(self, random: np.random.Generator) -> Array: ...


def _turns(rows: Array) -> list[Array]:
    """Places in `rows`, in groups that have no row twice."""
    order = np.argsort(rows, kind="stable")
    turn = np.arange(len(rows)) - np.searchsorted(rows[order], rows[order])
    return np.split(order[np.argsort(turn, kind="stable")], np.cumsum(np.bincount(turn))[:-1])


class EachElement:
    """Each element may be that of any of `others`, or what `nearest` makes of any array."""

    def __init__(
        self, exact: Array, others: Iterable[Array], draw: Callable[..., Array], nearest: Change | None = None
    ) -> None:
        self._exact, self._draw, self._nearest = exact, draw, nearest
        self._others: list[tuple[Array, Array]] = []  # flat places, and values that no earlier one has there
        for other in (other for other in others if other.shape == exact.shape):
            is_new = ~are_same(other, exact).ravel()
            for at, to in self._others:
                is_new[at[are_same(other.flat[at], to)]] = False
            if (at := np.flatnonzero(is_new)).size:
                self._others.append((at, other.flat[at]))
        self.count = len(np.unique(np.concatenate([[], *(at for at, _ in self._others)])))
        self.parts = np.arange(exact.size if self.count else 0).reshape(exact.shape if self.count else 0)
        self.rows, self._leading = self.parts, exact.ndim
        self.join_rows()

    def join_rows(self) -> bool:
        if self._leading <= 1:
            return False
        self._leading -= 1
        self.rows = self.rows // self._exact.shape[self._leading]
        return True

    def _toggled(self, at: Array, to: Array, outcome: Array) -> Array:
        changed = outcome.copy()
        changed.flat[at] = np.where(are_same(outcome.flat[at], to), self._exact.flat[at], to)
        return changed

    def like(self, hint: Array, outcome: Array) -> Array:
        if hint.size != outcome.size:
            return outcome
        hint = hint.reshape(outcome.shape)
        is_right = are_same(hint, self._exact) | (self._nearest is not None and self._nearest(hint) == hint)
        is_right = np.array(is_right)
        for at, to in self._others:
            is_right.flat[at] |= are_same(hint.flat[at], to)
        return np.where(is_right, hint.astype(outcome.dtype), outcome)

    def sweeping(self) -> Iterator[Change]:
        return (partial(self._toggled, at, to) for at, to in self._others)

    def small(self) -> list[Change]:
        at, to = (np.concatenate(part) for part in zip(*self._others, strict=True))
        return [partial(self._toggled, at[turn], to[turn]) for turn in _turns(self.rows.flat[at])]

    def at_random(self, random: np.random.Generator) -> Array:
        return self._draw(random)


class Order:
    """The places of the first few least values along `axis`. `values` are their lowest, exact and highest."""

    def __init__(self, shape: tuple[int, ...], axis: int, values: Sequence[Array], is_sorted: bool) -> None:
        low, exact, high = values
        self._shape, self._axis, self._is_sorted = shape, axis, is_sorted
        self._rest, self._width = np.delete(low.shape, axis).tolist(), low.shape[axis]
        self._low, self._exact, self._high = map(self._matrix, (low, exact, high))
        self._kept = math.prod(shape) // len(self._low)
        self._each = np.arange(len(self._low))[:, None]
        self.rows = self.parts = self._shaped(np.repeat(self._each, self._kept, axis=1))
        self._ranked = np.argsort(self._exact, axis=1, kind="stable")
        self._pairs = np.concatenate([np.empty((0, 3), int), *self._near_pairs()])
        self.count = len(self._pairs)

    def _matrix(self, values: Array) -> Array:
        if values.ndim <= len(self._rest):
            return values.reshape(-1, 1)
        return np.moveaxis(values, self._axis, -1).reshape(math.prod(self._rest), -1)

    def _shaped(self, matrix: Array) -> Array:
        return np.moveaxis(matrix.reshape(*self._rest, -1), -1, self._axis).reshape(self._shape)

    def _near_pairs(self) -> Iterator[Array]:
        """Each is a row, and two ranks in it."""
        low, high = (end[self._each, self._ranked] for end in (self._low, self._high))
        for apart in range(1, min(self._width, _MOST_APART + 1)):
            first = np.arange(min(self._kept, self._width - apart))
            is_free = (first + apart < self._kept) & (not self._is_sorted)
            rows, ranks = np.nonzero((high[:, first] >= low[:, first + apart]) | is_free)
            if not rows.size:
                return
            yield np.stack([rows, ranks, ranks + apart], axis=1)

    def _if_right(self, places: Array, outcome: Array) -> Array:
        """The outcome with those rows of `places` in which no value is surely behind a smaller one."""
        is_valid = (places >= 0) & (places < self._width) & (places % 1 == 0)
        places, is_taken = np.where(is_valid, places, 0).astype(np.int64), np.zeros(self._low.shape, bool)
        is_taken[self._each, places] = True
        rival = np.where(is_taken, np.inf, self._high).min(axis=1, keepdims=True)
        if self._is_sorted:
            later = np.minimum.accumulate(self._high[self._each, places][:, ::-1], axis=1)[:, ::-1]
            rival = np.minimum(rival, later)
        is_right = (is_valid & (self._low[self._each, places] <= rival)).all(axis=1)
        is_right &= is_taken.sum(axis=1) == self._kept
        return self._shaped(np.where(is_right[:, None], places, self._matrix(outcome)))

    def like(self, hint: Array, outcome: Array) -> Array:
        """A hint may have only the first places of each row."""
        if hint.size == outcome.size:
            return self._if_right(self._matrix(hint.reshape(self._shape)), outcome)
        is_first = hint.ndim == outcome.ndim and np.delete(hint.shape, self._axis).tolist() == self._rest
        if not (is_first and 0 < hint.size < outcome.size):
            return outcome
        first, old = self._matrix(hint), self._matrix(outcome)
        is_taken = np.zeros(self._low.shape, bool)
        is_taken[self._each, np.nan_to_num(first).clip(0, self._width - 1).astype(np.int64)] = True
        left = old[self._each, np.argsort(is_taken[self._each, old], axis=1, kind="stable")]
        return self._if_right(np.hstack([first, left])[:, : self._kept], outcome)

    def sweeping(self) -> Iterator[Change]:
        def by_place(direction: int, outcome: Array) -> Array:
            places = np.broadcast_to(direction * np.arange(self._width), self._low.shape)
            return self._if_right(np.lexsort((places, self._exact))[:, : self._kept], outcome)

        return (partial(by_place, direction) for direction in (1, -1))

    def join_rows(self) -> bool:
        return False

    def _swapped(self, pairs: Array, outcome: Array) -> Array:
        rows, places = pairs[:, :1], self._matrix(outcome).copy()
        a, b = (self._ranked[rows, pairs[:, [side]]] for side in (1, 2))
        old = places[rows[:, 0]]
        places[rows[:, 0]] = np.where(old == a, b, np.where(old == b, a, old))
        return self._if_right(places, outcome)

    def small(self) -> list[Change]:
        """From both ends inward, since a reference that sorts often keeps only one end."""
        from_an_end = np.minimum(self._pairs[:, 1], self._width - 1 - self._pairs[:, 2])
        is_within = self._pairs[:, 2] < self._kept  # which changes only the order of those that are kept
        pairs = self._pairs[np.lexsort((from_an_end, is_within))]
        return [partial(self._swapped, pairs[turn]) for turn in _turns(pairs[:, 0])]

    def at_random(self, random: np.random.Generator) -> Array:
        shares = random.random(self._low.shape)
        values = self._low + shares * np.nan_to_num(self._high - self._low, posinf=0)
        places = np.lexsort((shares, values))[:, : self._kept]
        return self._shaped(places if self._is_sorted else random.permuted(places, axis=1))
