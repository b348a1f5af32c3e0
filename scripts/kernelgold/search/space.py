"""The cases that a search may try: within its bounds, the family's constraints and the kernel's `only`."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import TypeAlias

from kernelgold.config.kernel import Kernel
from kernelgold.config.limits import Among, Bound, Limits
from kernelgold.operator.family import Case, Declined, Family, Unjudgeable, make_case, without_idle_options
from kernelgold.operator.field import Field, Value, spell
from kernelgold.rank.function import error_line
from kernelgold.search.cost import Cost
from kernelgold.system.errors import ERRORS, Refusal

Values: TypeAlias = Mapping[str, Value]

LARGEST = (1 << 16) + 1  # of a size that has no range
MOST_RANKS = 8
_SEARCHED = ("dtype", "inputs")  # beside the fields that have no default
_STEPS = (2, 4, 8, 16, 32, 64, 128, 256)


@dataclass(frozen=True)
class Axis:
    """The values of one field: those `listed`, the simplest first, or else a range."""

    name: str
    listed: Sequence[Value] = ()
    low: int = 0
    high: int = 0
    step: int = 1
    has_end: bool = False  # somebody gave `high`

    def clamped(self, number: int) -> int:
        return min(self.high, max(self.low, -(-number // self.step) * self.step))

    def has(self, value: Value) -> bool:
        return value in self.listed if self.listed else self.clamped(int(value)) == value


def _range(field: Field, bounds: Sequence[Bound], asked: Limits, usual_end: int) -> Axis:
    def given(kind: str, rules: Sequence[Among | Bound] = bounds) -> list[int]:
        own = (rule for rule in rules if isinstance(rule, Bound) and rule.field == field.name)
        return [rule.size for rule in own if rule.kind == kind and isinstance(rule.size, int)]

    step = math.lcm(field.multiple_of, *given("multiple_of"))
    low = max(int(field.minimum), *given("min"), 0 if given("min", asked.rules) else 1)
    high = min(given("max"), default=max(usual_end, 4 * low))
    if (
        axis := Axis(field.name, (), -(-low // step) * step, high // step * step, step, bool(given("max")))
    ).high < axis.low:
        steps = f" and a multiple of {step}" if step > 1 else ""
        raise Refusal(f"no case fits: {field.name} cannot be at least {low}, at most {high}{steps}")
    return axis


def _axis(family: Family, field: Field, asked: Limits, only: Limits) -> Axis | None:
    """None if it keeps its default."""
    rules = [rule for rule in (*asked.rules, *only.rules) if rule.field == field.name]
    listed = next((rule.values for rule in rules if isinstance(rule, Among)), None)
    bounds = [rule for rule in rules if isinstance(rule, Bound)]
    fixed = [rule for rule in rules if isinstance(rule, Among) or isinstance(rule.size, int)]

    def taken(values: Sequence[Value]) -> list[Value]:
        return [value for value in values if not any(rule.broken_by({field.name: value}) for rule in fixed)]

    is_asked = any(rule.field == field.name for rule in asked.rules)
    if (
        field.default is not None
        and not (is_asked or (field.name in _SEARCHED and field.choices))
        and taken([field.default])
    ):
        return None
    if values := listed or field.choices:
        # With none taken, the attempt to make a case says why.
        in_order = sorted(values) if not field.choices else [own for own in field.choices if own in values]
        return Axis(field.name, sorted(taken(in_order) or in_order, key=lambda own: own != field.default))
    if field.is_real:
        raise Refusal(f"{field.name} has no default and is no whole number, so list its values")
    return _range(field, bounds, asked, MOST_RANKS if field.name == family.ranks else LARGEST)


def _with_needs(family: Family, asked: Limits) -> Limits:
    """An option that is asked for brings what it needs, or a PASS would not speak for it."""
    rules = list(asked.rules)
    for field in family.fields:
        own = [rule for rule in asked.rules if rule.field == field.name]
        if not field.needs or all(isinstance(r, Among) and set(r.values) == {field.default} for r in own):
            continue
        other, wanted = field.needs
        listed = [rule.values for rule in asked.rules if isinstance(rule, Among) and rule.field == other]
        if not listed:
            rules.append(Among(other, [wanted]))
        elif wanted not in listed[0]:
            raise Refusal(f"{field.name} has no effect without {other} {spell(wanted)}")
    return replace(asked, rules=rules)


@contextmanager
def declining(case: Case) -> Iterator[None]:
    """An operator's code was written for usual cases, and may raise anything on the others."""
    try:
        yield
    except (Declined, Unjudgeable, OSError, MemoryError):
        raise
    except ERRORS as error:
        cause = "; ".join(error.problems) if isinstance(error, Refusal) else error_line(error)
        raise Declined(f"{case.name}: {cause}") from None


class Space:
    """The fields in `held` have the values of one of `starts`, which are cases that somebody has listed."""

    def __init__(
        self,
        family: Family,
        kernel: Kernel,
        asked: Limits,
        starts: Sequence[Case] = (),
        held: Collection[str] = (),
        axes: Sequence[Axis] = (),
    ) -> None:
        asked = _with_needs(family, asked)
        self.family, self.kernel, self._asked, self.starts, self.held = family, kernel, asked, starts, held
        own = axes or (_axis(family, field, asked, kernel.only) for field in family.fields)
        self.axes = {axis.name: axis for axis in own if axis}
        self.cost: Cost | None = None
        self.most = math.inf  # the cost of a trial

    @staticmethod
    def below(case: Case, kernel: Kernel) -> Space:
        """In which each size may shrink, and each option return to its default."""
        axes = []
        for field in case.family.fields:
            value = case.values[field.name]
            if field.is_size:
                low = min(int(value), max(field.multiple_of, int(field.minimum)))
                axes.append(Axis(field.name, (), low, int(value), field.multiple_of))
            else:
                usual = value if field.default is None else field.default
                axes.append(Axis(field.name, list(dict.fromkeys([usual, value]))))
        return Space(case.family, kernel, Limits(), axes=axes)

    @property
    def free(self) -> list[Axis]:
        return [axis for axis in self.axes.values() if axis.name not in self.held]

    @property
    def sizes(self) -> list[Axis]:
        return [axis for axis in self.free if not axis.listed]

    @staticmethod
    def is_within(small: Case, large: Case) -> bool:
        """In every size."""
        names = (field.name for field in small.family.fields if field.is_size)
        return all(int(small.values[name]) <= int(large.values[name]) for name in names)

    def hints(self, case: Case) -> set[int]:
        """The kernel's own numbers, such as the size of its blocks."""
        tuning = self.kernel.tuning_for(case).values()
        return {value for value in tuning if type(value) is int and 1 < value <= LARGEST}

    def cost_of(self, case: Case) -> float:
        return self.cost.of(case) if self.cost else 0

    def made(self, values: Values, most: float | None = None) -> Case:
        """Or a Refusal that says why there is no such case."""
        case = make_case(self.family, without_idle_options(self.family, values))
        tuning, most = self.kernel.tuning_for(case), most or self.most
        if reason := self.kernel.why_unsupported(case):
            raise Refusal(reason)
        effective = {**tuning, **case.values, **values}  # an option that is idle keeps to its range too
        if broken := next(filter(None, (rule.broken_by(effective) for rule in self._asked.rules)), None):
            raise Refusal(f"the search takes {broken}")
        with declining(case):
            if self.cost and not self.cost.is_within(case, most):
                raise Refusal(f"{case.name} is too large for a trial")
        return case

    def case(self, values: Values, most: float | None = None) -> Case | None:
        try:
            return self.made(values, most)
        except Unjudgeable:
            raise
        except Refusal:
            return None

    def _near(self, case: Case, axis: Axis, number: int) -> Iterator[int]:
        """Upward, those that usual constraints allow: multiples, and divisors of another size."""
        values = self.kernel.values_for(case)
        named = {size for own in (self._asked, self.kernel.only) for size in own.sizes_for(axis.name, values)}
        others = {int(case.values[f.name]) for f in self.family.fields if f.is_count and f.name != axis.name}
        steps = {math.lcm(a, b) for a in (1, *named, *others) for b in (1, *_STEPS)} - {0}
        near = {-(-number // step) * step for step in steps} | {number + 1, number + 2}
        near |= {other // part for other in others for part in range(1, 9) if other % part == 0}
        return iter(sorted({axis.clamped(own) for own in near if own >= number} | {axis.clamped(number)}))

    def moved(
        self, case: Case, name: str, number: int, below: float = math.inf, most: float | None = None
    ) -> Case | None:
        """With that size, or the next larger one that makes a case."""
        for near in self._near(case, self.axes[name], number):
            if near >= below:
                break
            if changed := self.case({**case.values, name: near}, most):
                return changed
        return None
