"""The first cases of a search: an ordinary one, and from it the smallest."""

import math
from collections.abc import Iterator
from random import Random

from kernelgold.operator.family import CAPTURE, Case, Declined, Unjudgeable
from kernelgold.operator.field import Value
from kernelgold.search.cost import Cost
from kernelgold.search.shrinking import smaller_cases
from kernelgold.search.space import Space, Values, declining
from kernelgold.system.errors import Refusal

USUAL_COST = 1 << 19  # of the largest trial
MOST_COST = 1 << 25  # of one at the end of a range that somebody gave
_MOST_ELEMENTS = 1 << 31  # of the ordinary case
_ORDINARY = 1 << 12  # the product of its sizes
_MOST_TRIED = 1 << 22  # the product of sizes of our own choice, if the reference must run to tell the outputs
_ATTEMPTS, _MOST_DECLINED = 3000, 200


def _attempts(space: Space) -> Iterator[Values]:
    """Round sizes, which most constraints allow. At last an option changes too, for `only: vendor`."""
    random, axes, family = Random(0), list(space.axes.values()), space.family
    listed = {axis.name: axis.listed[0] for axis in axes if axis.listed}
    ranges = [axis for axis in axes if not axis.listed]
    side = min(16, 1 << int(math.log2(_ORDINARY) / max(1, len(ranges))))
    held = [{name: start.values[name] for name in space.held} for start in space.starts] or [{}]

    def equal(size: int) -> dict[str, Value]:
        return listed | {
            own.name: own.clamped(min(size, 2) if own.name == family.ranks else size) for own in ranges
        }

    yield from (equal(size) | own for size in (side, 2 * side, 2, 4 * side, 1) for own in held)
    yield from (
        {name: own for name, own in start.values.items() if name != CAPTURE} for start in space.starts
    )
    for attempt in range(_ATTEMPTS):
        octaves = 4 + 8 * attempt // _ATTEMPTS
        sizes = {
            own.name: own.clamped(random.choice((1, 1, 1, 3, 5)) << random.randrange(octaves))
            for own in ranges
        }
        if math.prod(sizes.values()) <= _MOST_TRIED * math.prod(max(1, own.low) for own in ranges):
            yield (
                {own.name: random.choice(own.listed) for own in axes if own.listed}
                | sizes
                | random.choice(held)
            )
    for field in (
        own for own in family.fields if own.name not in space.axes and (own.choices or own.is_flag)
    ):
        yield from (
            equal(1 << shift) | {field.name: own} for own in field.choices or (True,) for shift in range(11)
        )


def ordinary_case(space: Space) -> Case:
    """Or a Refusal with the reason why the first attempt is no case."""
    refusals: list[Refusal] = []
    for values in _attempts(space):
        try:
            case = space.made(values)
            sizes = (int(case.values[field.name]) for field in space.family.fields if field.is_size)
            with declining(case):
                list(case.family.outputs(case) if math.prod(sizes) < _MOST_ELEMENTS else ())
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
    *_, smallest = ordinary, *smaller_cases(ordinary, space, lambda case: True)
    space.most = max(USUAL_COST, 4 * space.cost_of(smallest), space.cost_of(ordinary))
    return ordinary, smallest
