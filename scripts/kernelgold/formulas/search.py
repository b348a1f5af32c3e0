"""Find the choices that a kernel made at near-ties, from its outputs.

The search only tries outcomes that are right, and the check then judges against the best that it found. So a
poor search can fail a kernel, but cannot pass one.

A near-tie is within 2.5 times the furthest that the replicas moved its value, plus the shift. A block is
traced up to 400 times. Choices that are still open then count as noise; if that exceeds a quarter of a
row's results, or changes an integer, the run is inconclusive. Each block of rows finds its choices by
itself.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from itertools import combinations
from typing import NamedTuple

import numpy as np

from kernelgold.formulas.alternatives import Alternatives, Change, EachElement, Order
from kernelgold.formulas.ledger import Choice, Imposed
from kernelgold.formulas.replicas import spreads_of
from kernelgold.formulas.steps import are_same
from kernelgold.formulas.targets import WRONG, Target
from kernelgold.numerics.formats import Array

_TRACES, _PASSES, _DRAWS = 400, 4, 16
_PROGRESS = 0.9  # of the wrong elements: if more are left after a pass, no other follows
_CROWD = 5  # near-ties that reach one element. Of fewer in a row, all combinations are tried


class _Regrouped(Exception):
    """A choice has other rows now."""


class _Fit(NamedTuple):
    target: Target
    loss: Array
    wrong: Array


@dataclass
class Attempt:
    imposed: Imposed
    values: Array  # as in a target
    choices: Mapping[bytes, Choice]
    fit: _Fit | None = None


def _in_turn(changes: Sequence[Change], outcome: Array) -> Array:
    return reduce(lambda so_far, change: change(so_far), changes, outcome)


class Search:
    """`attempt` traces with these outcomes. It gives None if the results then have other shapes."""

    def __init__(
        self, attempt: Callable[[Imposed], Attempt | None], best: Attempt, hints: Sequence[Array]
    ) -> None:
        self._attempt, self.best, self._hints, self._left = attempt, best, hints, _TRACES
        self.alternatives: dict[bytes, Alternatives] = {}
        self._owners: Array | None = None  # for each element, the row of the choice that last reached it
        self._reached: list[
            tuple[bytes, Array, Array]
        ] = []  # in this pass: wrong elements, and by which rows
        self._unfinished: set[bytes] = set()

    def _alternatives_of(self, key: bytes, attempt: Attempt) -> Alternatives:
        if key not in self.alternatives:
            new = {key: own for key, own in attempt.choices.items() if key not in self.alternatives}
            spreads = spreads_of([step for own in new.values() for step in own.arguments])
            self.alternatives |= {key: own.among(spreads) for key, own in new.items()}
        return self.alternatives[key]

    def _open(self) -> Iterator[bytes]:
        """In the order of the trace, which changes as they are settled."""
        done: set[bytes] = set()
        while key := next((key for key in self.best.choices if key not in done), None):
            done.add(key)
            if self._alternatives_of(key, self.best).count:
                yield key

    def is_settled(self) -> bool:
        return not self._fit(self.best).wrong.any()

    def _outcome(self, key: bytes) -> Array:
        return self.best.imposed.get(key, self.best.choices[key].exact)

    def _with(self, key: bytes, outcome: Array) -> Attempt | None:
        """Later choices that hang on this one stay as they were, as far as that is still right."""
        self._left -= 1
        attempt, best = self._attempt({**self.best.imposed, key: outcome}), self.best
        for at, old in enumerate(best.choices):
            if not attempt or old in attempt.choices or old not in best.imposed or at >= len(attempt.choices):
                continue
            new, self._left = list(attempt.choices)[at], self._left - 2
            kept, own = attempt.choices[new].exact, self._alternatives_of(new, attempt)
            for hint in (best.imposed[old], *self._hints) if own.count else ():
                kept = own.like(hint, kept)
            attempt = self._attempt({**attempt.imposed, new: kept})
        return attempt

    def _fit(self, attempt: Attempt) -> _Fit:
        if attempt.fit is None or attempt.fit.target is not self._target:
            z = self._target.z(attempt.values)
            # It grows slowly, since the errors' size is unknown while other choices are wrong.
            attempt.fit = _Fit(self._target, np.log1p(np.square(z)), z > WRONG)
        return attempt.fit

    def _differs(self, a: Array, b: Array) -> Array:
        return np.asarray(~are_same(a, b) & ~(np.abs(a - b) < self._target.sigma / 64))

    def _keep(self, attempt: Attempt | None) -> None:
        if attempt and self._fit(attempt).loss.sum() < self._fit(self.best).loss.sum() - 1e-3:
            self.best = attempt

    def _owners_of(
        self, key: bytes, proposal: Array, parts: Array, ids: Array, values: Array
    ) -> Array | None:
        """Which part changed each element, one bit of its number in each trace. None if some share one."""
        moved, numbers = self._differs(values, self.best.values), np.zeros(values.shape, np.int64)
        for bit in range((len(ids) - 1).bit_length()):
            is_taken = np.isin(parts, ids[np.arange(len(ids)) >> bit & 1 == 1])
            if not (half := self._with(key, np.where(is_taken, proposal, self._outcome(key)))):
                return None
            is_new, is_old = (~self._differs(half.values, own) for own in (values, self.best.values))
            if (moved & ~is_new & ~is_old).any():
                return None
            numbers |= (moved & is_new).astype(np.int64) << bit
        return np.where(moved, ids[np.minimum(numbers, len(ids) - 1)], -1)

    def _try(self, key: bytes, proposal: Array, kind: str) -> None:
        """Keep those parts of the proposal that bring the results nearer to the outputs."""
        own, outcome = self.alternatives[key], self._outcome(key)
        parts = own.rows if (is_small := kind != "sweeping") else own.parts
        ids = np.unique(parts[~are_same(proposal, outcome)])
        if not ids.size or self._left <= 0 or not (attempt := self._with(key, proposal)):
            return
        moved = self._differs(attempt.values, self.best.values)
        if not (reached := np.flatnonzero(moved & self._fit(self.best).wrong)).size:
            return
        if not (moved & self._fit(attempt).wrong).any():
            return self._keep(attempt)
        owners = self._owners if is_small else None
        if owners is None or not np.isin(owners[moved], ids).all():
            owners = self._owners_of(key, proposal, parts, ids, attempt.values)
        if owners is None:
            if is_small and own.join_rows():
                raise _Regrouped
            for half in np.array_split(ids, 2) if is_small else ():
                self._try(key, np.where(np.isin(parts, half), proposal, self._outcome(key)), kind)
            return None if is_small else self._keep(attempt)
        if is_small:
            self._owners = owners if self._owners is None else np.where(moved, owners, self._owners)
        if kind == "small":
            self._reached.append((key, reached, owners[reached]))
        gains = np.bincount(owners[moved], (self._fit(self.best).loss - self._fit(attempt).loss)[moved])
        if (better := np.flatnonzero(gains > 0)).size:
            is_all = len(better) == len(ids)
            self._keep(
                attempt if is_all else self._with(key, np.where(np.isin(parts, better), proposal, outcome))
            )

    def _settle(self, key: bytes, is_first: bool, is_thorough: bool) -> None:
        own, self._owners = self.alternatives[key], None
        hints = [*self.best.choices[key].hints, *self._hints]
        changes = [lambda outcome, hint=hint: own.like(hint, outcome) for hint in hints] if is_first else []
        small = own.small() if is_thorough else []
        if len(small) > self._left and isinstance(own, EachElement):  # of an order, few may matter
            self._unfinished.add(key)
            small = []
        few = small[: _CROWD - 1]
        together: list[Callable[..., Array]] = [
            partial(_in_turn, some) for count in range(2, _CROWD) for some in combinations(few, count)
        ]
        if isinstance(own, Order) and len(small) >= _CROWD:  # several swaps may help only together
            together += [
                lambda _, seed=seed: own.at_random(np.random.default_rng(seed)) for seed in range(_DRAWS)
            ]
        sweeping = own.sweeping() if is_thorough else ()
        for kind, some in (("sweeping", [*changes, *sweeping]), ("small", small), ("together", together)):
            for change in some:
                if self.is_settled():
                    return
                if self._left <= 0:
                    return self._unfinished.add(key)
                try:
                    self._try(key, change(self._outcome(key)), kind)
                except _Regrouped:
                    self._reached = [one for one in self._reached if one[0] != key]
                    return self._settle(key, is_first=False, is_thorough=True)

    def improve(self, target_of: Callable[[Attempt], Target]) -> dict[bytes, Array]:
        """Returns the choices that may still hide a better fit, each with those of its rows."""
        self._target = target_of(self.best)
        for turn in range(1 + _PASSES):  # the first tries only the hints
            if not (wrong := self._fit(self.best).wrong).any():
                return {}
            if turn and sum(own.count for own in self.alternatives.values()) > 2 * _CROWD:
                self._target = self._target.apart_from_a_factor(self.best.values)
            before, self._reached = self.best, []
            for key in self._open():
                self._settle(key, is_first=turn < 2, is_thorough=turn > 0)
                if self.is_settled():
                    break
            if self.best is not before:
                self._target = target_of(self.best)
            is_stuck = self._fit(self.best).wrong.sum() > _PROGRESS * wrong.sum()
            if turn and (is_stuck or self._left <= 0):
                break
        if not (wrong := self._fit(self.best).wrong).any():
            return {}
        crowd = np.zeros(wrong.shape, np.int64)
        for _, reached, _ in self._reached:
            crowd[reached] += wrong[reached]
        rows: dict[bytes, Array] = {}
        for key, reached, owners in self._reached:
            rows[key] = np.union1d(rows.get(key, []), owners[crowd[reached] >= _CROWD])
        rows |= {key: self.alternatives[key].rows for key in self._unfinished}
        return {
            key: np.isin(self.alternatives[key].rows, own)
            for key, own in rows.items()
            if own.size and key in self.best.choices
        }
