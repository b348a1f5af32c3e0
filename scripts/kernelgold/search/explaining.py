"""Find the rule of a finding, and test it on further cases."""

import math
from collections.abc import Iterator, Sequence
from itertools import islice

from kernelgold.numerics.profiles import SPECIAL
from kernelgold.operator.family import Case
from kernelgold.operator.inputs import with_another_seed
from kernelgold.search.finding import Finding
from kernelgold.search.rules import Rule, separating_rule
from kernelgold.search.space import Space
from kernelgold.search.trials import Trials

_MOST_TRIALS = 70
_PREDICTED, _RIVALS = 4, 3  # trials in each test of a rule
_CHANCE = 1.45  # the weight of a condition that is more likely chance than cause
_MOST_SECONDS = 2  # for a run that only tests a rule
_BLOCKS = (2, 4, 8, 16, 32, 64, 128, 256, 512, 1024)


def _around(case: Case, space: Space) -> Iterator[Case | None]:
    """Those that differ in one field."""
    for axis in space.free:
        yield from (space.case({**case.values, axis.name: value}) for value in axis.listed)
        if not axis.listed:
            size = int(case.values[axis.name])
            edges = [
                (size // block + more) * block for block in (*_BLOCKS, *space.hints(case)) for more in (1, 2)
            ]
            for number in sorted(
                {size + 1, size + 2, 2 * size + 1, 3 * size, *edges, *(edge + 1 for edge in edges)}
            ):
                yield space.moved(case, axis.name, number) if number <= axis.high else None


def _roundest_between(one: int, other: int) -> int:
    """Thresholds tend to lie at powers of two, or just beside them."""
    low, high = sorted((one, other))
    if (edge := next((end for end in (low, high) if end > 4 and end.bit_count() == 1), 0)) and high - low > 8:
        return edge + 1 if edge == low else edge - 1
    return (
        max(range(low + 1, high), key=lambda number: number & -number)
        if high - low < 1 << 17
        else (low + high) // 2
    )


class _Explanation:
    def __init__(self, finding: Finding, space: Space, trials: Trials, drawn: Sequence[Case]) -> None:
        self._finding, self._space, self._trials = finding, space, trials
        self._smallest = smallest = finding.trial.case
        inputs = space.axes.get("inputs")
        # Other profiles can hide a fault, as a row of zeros does, so their passes say nothing against a rule.
        is_usual = inputs and inputs.listed and smallest.values["inputs"] == inputs.listed[0]
        self._fixed = {"inputs": smallest.values["inputs"]} if is_usual else {}
        near = list(filter(None, _around(smallest, space)))
        far = [space.case({**case.values, **self._fixed}) for case in drawn[: 3 * len(drawn) // 4]]
        self._pool = [case for case in dict.fromkeys([*near, *filter(None, far)]) if self._counts(case)]
        self.set_aside: list[Case] = []

    def _counts(self, case: Case) -> bool:
        return self._fixed.items() <= case.values.items()

    def rule(self) -> Rule | None:
        """A larger case with a few coarse results may pass by chance. It must not spoil a simple rule."""
        passing, hints = list(filter(self._counts, self._trials.passes())), self._space.hints(self._smallest)
        whole = separating_rule(self._finding.failing, passing, hints)
        if whole and len(whole.conditions) < 2:
            return whole
        weak = {
            own.case
            for own in self._trials.done
            if own.is_weak and self._space.is_within(self._smallest, own.case)
        }
        simple = separating_rule(self._finding.failing, [own for own in passing if own not in weak], hints)
        return (
            simple
            if simple and simple.conditions and (not whole or whole.weight > simple.weight + _CHANCE)
            else whole
        )

    def first_cases(self) -> Iterator[Case]:
        """Each other choice, and each size a little and much larger."""
        for axis in self._space.free:
            own = [case for case in self._pool if self._differences(case) == [axis.name]]
            yield from own if axis.listed else [*own[:1], *own[len(own) // 2 :][:1]]

    def _differences(self, case: Case) -> list[str]:
        return [name for name, value in case.values.items() if self._smallest.values.get(name) != value]

    def _in_gaps(self, rule: Rule) -> Iterator[Case | None]:
        for name, inner, outer in (own.gap for own in rule.conditions if own.gap):
            *others, last = names = name.split(" × ")
            if {axis.name for axis in self._space.sizes} >= set(names):
                edge = next(
                    own
                    for own in self._finding.failing
                    if math.prod(int(own.values[n]) for n in names) == inner
                )
                if case := self._space.case({**edge.values, **dict.fromkeys(others, 1)}):
                    yield self._space.moved(
                        case, last, _roundest_between(inner, outer), below=max(inner, outer)
                    )

    def narrowing(self, rule: Rule) -> list[Case]:
        """Cases between the two sides of a threshold."""
        tried = {trial.case for trial in self._trials.done}
        return [case for case in self._in_gaps(rule) if case and case not in tried]

    def testing(self, rule: Rule) -> list[Case]:
        """Some that it says will fail, one that misses each condition alone, and some that rivals dispute."""
        tried = {trial.case for trial in self._trials.done}
        pool = [
            own for own in self._pool if own not in tried and self._trials.foreseen_s(own) < _MOST_SECONDS
        ]
        predicted = list(filter(rule.holds, pool))
        cases = predicted[:: max(1, len(predicted) // _PREDICTED)][-_PREDICTED:]
        for condition in rule.conditions:
            rest = Rule([own for own in rule.conditions if own is not condition])
            cases += [case for case in pool if rest.holds(case) and not condition.holds(case)][-1:]
        disputed = (
            next((case for case in pool if rival.holds(case) != rule.holds(case)), None)
            for rival in rule.rivals
            if all(rival.holds(case) == rule.holds(case) for case in cases)
        )
        for case in islice(filter(None, disputed), _RIVALS):
            cases.append(case)
        return list(dict.fromkeys(cases))

    def attempt(self, case: Case, rule: Rule | None) -> bool:
        """Returns whether the rule stands. A failure that would leave no rule may have another cause."""
        trial, finding = self._trials.fresh(case), self._finding
        if trial.kind == finding.trial.kind and case not in finding.failing:
            finding.failing.append(case)
            if rule and not rule.holds(case) and not self.rule():
                self.set_aside.append(finding.failing.pop())
                return True
            return bool(rule and rule.holds(case))
        if trial.kind and trial.kind != finding.trial.kind:
            self.set_aside.append(case)
        return not (trial.status == "PASS" and rule and rule.holds(case))


def explain(finding: Finding, space: Space, trials: Trials, drawn: Sequence[Case]) -> list[Case]:
    """Give it a rule if one stands the test. Returns the failures met on the way that it does not explain."""
    explanation, most = _Explanation(finding, space, trials, drawn), len(trials.done) + _MOST_TRIALS
    finding.rule = None
    for case in explanation.first_cases():
        explanation.attempt(case, None)
    while len(trials.done) < most and (rule := explanation.rule()):
        narrowing = explanation.narrowing(rule)
        stands = all(explanation.attempt(case, rule) for case in narrowing or explanation.testing(rule))
        if stands and not narrowing:
            finding.rule = rule
            break
    if finding.rule and (other := with_another_seed(finding.trial.case)):
        finding.needs_its_data = (
            trials.aside(other).status == "PASS" and other.values.get("inputs") != SPECIAL
        )
    return explanation.set_aside
