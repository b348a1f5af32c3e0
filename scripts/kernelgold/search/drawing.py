"""Draw the cases that break kernels. A seed always gives the same ones."""

import math
from collections.abc import Collection, Iterator, Sequence
from itertools import chain, combinations, count, islice, product
from random import Random

from kernelgold.numerics.profiles import SPECIAL
from kernelgold.operator.family import Case
from kernelgold.operator.field import Value
from kernelgold.operator.special import KINDS
from kernelgold.search.space import Axis, Space
from kernelgold.search.start import MOST_COST

ROUND = 200  # trials, among which the cheap ones come first
_PRIMES = (3, 5, 7, 11, 13, 19, 37, 53, 97, 151, 211, 307, 401, 769, 1009, 1543, 3079, 6151)
_ALIGNED = (2, 4, 8, 16, 32)  # elements in 8, 16 and 32 bytes
_TINY, _AWKWARD = (1, 2, 2, 3), (19, 67, 5, 3)
_SHARES = (5, 7, 9, 11)
_SMALL = 1 << 11  # the largest of the sizes that are drawn most
_MOST_MISSES = 300  # draws in a row that give nothing new


def _beside(numbers: Collection[int]) -> list[int]:
    return [number + off for number in sorted(numbers) for off in (-1, 0, 1)]


class Drawing:
    def __init__(self, space: Space, ordinary: Case, smallest: Case, seed: int) -> None:
        self._space, self._ordinary, self._smallest, self._random = space, ordinary, smallest, Random(seed)
        self._hints = space.hints(ordinary)
        self._decks = {axis.name: self._deck(axis) for axis in space.sizes}
        sizes = (space.axes[own.name] for own in space.family.fields if own.is_size)
        is_few = any(max(map(int, axis.listed), default=axis.high) < KINDS for axis in sizes)
        self._has_few_rows = is_few and "seed" in ordinary.values and "seed" not in space.axes
        held = [{name: own.values[name] for name in space.held} for own in space.starts if space.held]
        self._bases = list(filter(None, (space.case({**ordinary.values, **own}, math.inf) for own in held)))

    def _any_size(self, axis: Axis, most: int = _SMALL) -> int:
        """Evenly over the octaves: an edge of a block, a prime, or any number."""
        random = self._random
        low, high = max(1, axis.low), max(1, min(axis.high, max(most, 8 * axis.low)))
        number = int(low * ((high + 1) / low) ** random.random())
        block = random.choice([*_ALIGNED, 64, 128, *sorted(self._hints), 1 << number.bit_length() - 1])
        edge = round(number / block) * block or number
        prime = min(_PRIMES, key=lambda prime: abs(prime - number))
        return axis.clamped(random.choice((edge, edge, edge - 1, edge + 1, prime, number)))

    def _deck(self, axis: Axis) -> Iterator[int]:
        """Every edge once, among other sizes."""
        powers = [1 << shift for shift in range(min(axis.high.bit_length(), 15))]
        edges = _beside({*powers, *(hint * times for hint in self._hints for times in (1, 2, 3))})
        edges = sorted({axis.clamped(edge) for edge in edges if axis.low <= edge <= axis.high})
        while True:
            for edge in self._random.sample(edges, len(edges)):
                yield edge
                if self._random.random() < 0.5:
                    yield self._any_size(axis, 4 * _SMALL)
            yield self._any_size(axis, axis.high)

    def _choices(self) -> dict[str, Value]:
        """The usual inputs come most often, since others may hide a fault."""
        chosen = {}
        for axis in (axis for axis in self._space.free if axis.listed):
            extra = (
                [axis.listed[0]] * 3 + [SPECIAL] * (SPECIAL in axis.listed) if axis.name == "inputs" else []
            )
            chosen[axis.name] = self._random.choice([*axis.listed, *extra])
        if chosen.get("inputs") == SPECIAL and self._has_few_rows:
            chosen["seed"] = self._random.randrange(KINDS)
        return chosen

    def _toward(self, wanted: dict[str, Value], focus: str = "", most: float | None = None) -> Case:
        """The case with these values, or as near as the constraints and the cost allow, `focus` first."""
        space, base = self._space, self._random.choice(self._bases or [self._smallest])
        if case := space.case({**base.values, **wanted}, most):
            return case
        case, ranges = base, [axis.name for axis in space.sizes if axis.name in wanted]
        self._random.shuffle(ranges)
        for name in sorted(ranges, key=lambda name: name != focus) * 2:  # a move may free another size
            number = int(wanted[name])
            while number > int(case.values[name]) or number == wanted[name]:
                if moved := space.moved(case, name, number, 2 * number + 256, most):
                    case = moved
                    break
                number = number // 2 if number else -1
        for name in (name for name in wanted if name not in ranges):
            case = space.case({**case.values, name: wanted[name]}, most) or case
        return case

    def _alone(self, axis: Axis, number: int) -> Case:
        """With the other sizes tiny."""
        tiny = {own.name: own.clamped(2 if number > 2 else 5) for own in self._space.sizes}
        most = max(self._space.most, MOST_COST if axis.has_end and number == axis.high else 0)
        if most > self._space.most and number > _SMALL << 6:
            tiny = {own.name: own.low for own in self._space.sizes}
        return self._toward({**tiny, axis.name: number}, axis.name, most)

    def _certain(self) -> Iterator[Case]:
        """Each listed value, each range's ends, the limits of 16 bits, and each profile in each dtype."""
        space = self._space
        yield from (self._smallest, *self._bases)
        sizes = {
            axis.name: axis.clamped(_AWKWARD[min(at, len(_AWKWARD) - 1)])
            for at, axis in enumerate(space.sizes)
        }
        listed = {axis.name: axis.listed for axis in space.free if axis.listed}
        for name in (name for name in listed if name != "inputs"):
            needed = dict(filter(None, [space.family.field(name).needs]))
            yield from (self._toward({**sizes, **needed, name: value}) for value in listed[name])
        for axis in space.sizes:
            numbers = (axis.low, axis.high, max(1, axis.low), (1 << 16) - 1, 1 << 16)
            yield from (self._alone(axis, number) for number in dict.fromkeys(numbers) if axis.has(number))
        crossed = [name for name in ("inputs", "dtype") if name in listed]
        for values in product(*(listed[name] for name in crossed)):
            yield self._toward({**sizes, **dict(zip(crossed, values, strict=True))})

    def _large_together(self) -> Iterator[Case]:
        """Two sizes that share all that a trial may cost, in several ratios."""
        space = self._space
        shares = [(*pair, (1 << shift) + 1) for pair in combinations(space.sizes, 2) for shift in _SHARES]
        for one, other, number in self._random.sample(shares, min(len(shares), 2 * len(_SHARES))):
            least = {axis.name: axis.clamped(1) for axis in space.sizes} | {one.name: one.clamped(number)}
            larger = (other.clamped(int(space.most / number * 0.7**step) | 1) for step in range(2, 20))
            yield from islice(
                filter(
                    None, (space.case({**self._smallest.values, **least, other.name: own}) for own in larger)
                ),
                1,
            )

    def _random_case(self, turn: int) -> Case:
        space, random = self._space, self._random
        wanted, focus = self._choices(), space.sizes[turn % len(space.sizes)].name if space.sizes else ""
        number = next(self._decks[focus]) if focus else 0
        for axis in space.sizes:
            others = (
                random.choice(_TINY),
                self._any_size(axis, 40),
                self._any_size(axis),
                self._any_size(axis),
            )
            is_alike = axis.name == focus or random.random() < 0.05
            wanted[axis.name] = axis.clamped(number if is_alike else random.choice(others))
        # Most trials stay well below the limit.
        most = max(
            space.most / 2 ** random.choice((0, 2, 3, 3, 4, 4, 5, 5)), 2 * space.cost_of(self._smallest)
        )
        return self._toward(wanted, focus, min(space.most, max(most, 8 * number)))

    def _fresh(self, seen: set[Case]) -> Iterator[Case]:
        misses = 0
        for case in chain(self._certain(), self._large_together(), map(self._random_case, count())):
            misses = misses + 1 if case in seen else 0
            if misses == _MOST_MISSES:
                return
            if case not in seen:
                seen.add(case)
                yield case

    def cases(self, first: Sequence[Case], trials: float) -> Iterator[Case]:
        """`first`, an ordinary case, and then rounds of others. It ends when the space has no new one."""
        yield from (known := dict.fromkeys([*first, self._ordinary]))
        fresh, size = self._fresh(set(known)), int(max(1, min(ROUND, trials) - len(known)))
        while drawn := list(islice(fresh, size)):
            yield from sorted(drawn, key=self._space.cost_of)
            size = int(min(ROUND, max(10, trials - size - len(known))))
