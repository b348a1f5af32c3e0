"""The first cases of a search: an ordinary one, and from it the smallest."""

import math
from collections.abc import Iterator
from itertools import islice
from random import Random

from kernelgold.operator.family import Case, Declined, Unjudgeable
from kernelgold.operator.field import Value
from kernelgold.search.cost import Cost
from kernelgold.search.shrinking import smaller_cases
from kernelgold.search.space import Space, Values, declining
from kernelgold.system.errors import Refusal

USUAL_COST = 1 << 19  # of the largest trial
MOST_COST = 1 << 25  # of one at the end of a range that somebody gave
_MOST_ELEMENTS = 1 << 31  # of the smallest case
_ORDINARY = 1 << 12  # the product of its sizes
_ATTEMPTS, _MOST_DECLINED = 5000, 200


def _attempts(space: Space) -> Iterator[Values]:
    """Round sizes, which most constraints allow. At last options change too, as `only: vendor` may need."""
    random, axes, family = Random(0), list(space.axes.values()), space.family
    listed = {axis.name: axis.listed[0] for axis in axes if axis.listed}
    ranges = [axis for axis in axes if not axis.listed]
    side = min(16, 1 << int(math.log2(_ORDINARY) / max(1, len(ranges))))
    held = [{name: start.values[name] for name in space.held} for start in space.starts if space.held] or [{}]
    for size in (side, 2 * side, 2, 4 * side, 1):
        sizes = {
            axis.name: axis.clamped(min(size, 2) if axis.name == family.ranks else size) for axis in ranges
        }
        yield from (listed | sizes | own for own in held)
    for start in space.starts:
        yield {name: value for name, value in start.values.items() if name != "capture"}
    options = [
        field for field in family.fields if field.name not in space.axes and (field.choices or field.is_flag)
    ]
    for attempt in range(_ATTEMPTS):
        values: dict[str, Value] = {axis.name: random.choice(axis.listed) for axis in axes if axis.listed}
        octaves = 4 + 8 * attempt // _ATTEMPTS
        for axis in ranges:
            values[axis.name] = axis.clamped(random.choice((1, 1, 1, 3, 5)) << random.randrange(octaves))
        if attempt % 2 and attempt > _ATTEMPTS / 4 and options:
            option = random.choice(options)
            values[option.name] = random.choice(option.choices or (True,))
        yield values | random.choice(held)


def ordinary_case(space: Space) -> Case:
    """Or a Refusal with the reason why the first attempt is no case."""
    refusals: list[Refusal] = []
    for values in _attempts(space):
        try:
            case = space.made(values)
            if (
                math.prod(int(case.values[own.name]) for own in space.family.fields if own.is_size)
                < _MOST_ELEMENTS
            ):
                with declining(case):
                    list(case.family.outputs(case))
            return case
        except Unjudgeable:
            raise
        except Refusal as refusal:
            refusals.append(refusal)
        if sum(isinstance(own, Declined) for own in refusals[-_MOST_DECLINED:]) == _MOST_DECLINED:
            break
    raise Refusal(f"no case fits: {'; '.join(refusals[0].problems)}")


def bounded(space: Space) -> tuple[Case, Case]:
    """Give the space its limit on a trial's cost. Returns an ordinary case, and the smallest."""
    ordinary = ordinary_case(space)
    space.cost = Cost(ordinary)
    if not space.cost.is_within(ordinary, _MOST_ELEMENTS):
        raise Refusal(f"no case fits: {ordinary.name} is too large for a search; list it under `cases`")
    smallest = [ordinary, *islice(smaller_cases(ordinary, space, lambda case: True), 100)][-1]
    space.most = max(USUAL_COST, 4 * space.cost_of(smallest), space.cost_of(ordinary))
    return ordinary, smallest
