"""Make a failing case as small as it can be."""

from collections.abc import Callable, Iterator
from itertools import combinations

from kernelgold.operator.family import Case
from kernelgold.search.space import Axis, Space

_ALL_BELOW = 4


def _with_less(case: Case, axis: Axis, space: Space, fails: Callable[[Case], bool]) -> Iterator[Case]:
    """Taking off powers of two, the largest first, bisects a threshold and keeps remainders."""

    def tried(number: int) -> Case | None:
        smaller = number >= axis.low and space.moved(
            case, axis.name, number, below=int(case.values[axis.name])
        )
        return smaller if smaller and fails(smaller) else None

    for number in range(axis.low, axis.low + _ALL_BELOW * axis.step, axis.step):
        if smaller := tried(number):
            yield smaller
            return
    for shift in reversed(range((int(case.values[axis.name]) // axis.step).bit_length())):
        if smaller := tried(int(case.values[axis.name]) - (axis.step << shift)):
            yield (case := smaller)
    for factor in (own for own in (2, 3, 5, 7) if own == 3 or int(case.values[axis.name]) % own == 0):
        if smaller := tried(int(case.values[axis.name]) // factor):
            yield (case := smaller)


def _simpler(case: Case, space: Space) -> Iterator[Case | None]:
    for axis in (axis for axis in space.free if case.values[axis.name] in axis.listed):
        for value in axis.listed[: axis.listed.index(case.values[axis.name])]:
            yield space.case({**case.values, axis.name: value})


def _together(case: Case, space: Space) -> Iterator[Case | None]:
    """Sizes that must be equal, or in a ratio, can only shrink at once."""
    large = [axis for axis in space.sizes if int(case.values[axis.name]) > axis.low]
    for some in (*[large] * (len(large) > 2), *combinations(large, 2)):
        sizes = {axis.name: int(case.values[axis.name]) for axis in some}
        yield space.case({**case.values, **{axis.name: axis.clamped(sizes[axis.name] // 2) for axis in some}})
        yield space.case({**case.values, **{axis.name: sizes[axis.name] - axis.step for axis in some}})


def _first_failing(cases: Iterator[Case | None], case: Case, fails: Callable[[Case], bool]) -> Case | None:
    return next((other for other in cases if other and other != case and fails(other)), None)


def smaller_cases(case: Case, space: Space, fails: Callable[[Case], bool]) -> Iterator[Case]:
    """Ever smaller ones that fail. `fails` is asked about a case more than once."""
    before = None
    for axis in space.sizes:  # most sizes have nothing to do with a fault
        least = space.moved(case, axis.name, axis.low, below=int(case.values[axis.name]))
        if least and fails(least):
            yield (case := least)
    while case != before:
        before = case
        while other := _first_failing(_simpler(case, space), case, fails):
            yield (case := other)
        for axis in sorted(space.sizes, key=lambda axis: -int(case.values[axis.name])):
            for smaller in _with_less(case, axis, space, fails):
                yield (case := smaller)
        if case == before:
            while other := _first_failing(_together(case, space), case, fails):
                yield (case := other)
