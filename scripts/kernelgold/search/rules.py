"""The simplest rule that separates failing cases from passing ones."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import combinations
from operator import or_

from kernelgold.operator.family import Case
from kernelgold.search.conditions import Condition, conditions_on

_MOST_CONDITIONS = 3
_MOST_COMBINED = 60


@dataclass(frozen=True)
class Rule:
    """All its conditions hold on each failure, and on no pass. With none, every case fails."""

    conditions: Sequence[Condition]
    rivals: Sequence[Rule] = ()  # they differ in one condition, and separate the same cases

    def holds(self, case: Case) -> bool:
        return all(condition.holds(case) for condition in self.conditions)

    @property
    def weight(self) -> float:
        return sum(condition.weight for condition in self.conditions)

    @property
    def texts(self) -> list[str]:
        return [condition.text for condition in self.conditions]


def in_words(texts: Sequence[str]) -> str:
    return ", and ".join(texts)


def _best_of_their_kind(excluded: dict[Condition, int]) -> list[Condition]:
    """Without those that a simpler one outdoes."""
    kept: list[Condition] = []
    for condition, own in excluded.items():
        if all(own & ~excluded[other] for other in kept):
            kept.append(condition)
    return kept[:_MOST_COMBINED]


def separating_rule(
    failing: Sequence[Case], passing: Sequence[Case], hints: Collection[int] = ()
) -> Rule | None:
    if not passing:
        return Rule(())
    conditions = sorted(conditions_on(failing, passing, hints), key=lambda own: (own.weight, own.text))
    # For each, the passes that it excludes, as bits.
    excluded = {own: int("".join("01"[not own.holds(case)] for case in passing), 2) for own in conditions}
    excluded = {condition: bits for condition, bits in excluded.items() if bits}

    def separates(some: Sequence[Condition]) -> bool:
        return reduce(or_, (excluded[own] for own in some)) == (1 << len(passing)) - 1

    useful = _best_of_their_kind(excluded)
    sets = (some for count in range(_MOST_CONDITIONS) for some in combinations(useful, count + 1))
    if not (best := min(filter(separates, sets), key=lambda some: sum(c.weight for c in some), default=None)):
        return None
    changed = (
        [new if own is old else own for own in best] for new in excluded if new not in best for old in best
    )
    names = [field.name for field in failing[0].family.fields]
    in_order = sorted(best, key=lambda condition: names.index(condition.text.split()[0]))
    return Rule(in_order, [Rule(some) for some in changed if separates(some)])
