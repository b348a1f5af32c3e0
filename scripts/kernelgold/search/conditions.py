"""The conditions that hold on all of some cases, such as `width > 256`."""

import math
import operator
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import combinations, permutations
from typing import Any

from kernelgold.numerics.formats import FORMATS, numpy_dtype
from kernelgold.operator.family import Case
from kernelgold.operator.field import Field

_MODULI = (3, 5, 6, 7, *(1 << shift for shift in range(1, 13)))


@dataclass(frozen=True)
class Condition:
    text: str
    holds: Callable[[Case], bool]
    weight: float  # about 1 for the simplest
    # Of a threshold: its quantity, the last value that is known to fail, and the first that is known to pass.
    gap: tuple[str, int, int] | None = None


@dataclass(frozen=True)
class _Quantity:
    name: str
    of: Callable[[Case], Any]
    weight: float = 0  # beyond a field's

    def condition(self, text: str, test: Callable[[Any], Any], weight: float, **more: Any) -> Condition:
        return Condition(
            f"{self.name} {text}", lambda case: bool(test(self.of(case))), weight + self.weight, **more
        )


def _thresholds(quantity: _Quantity, failing: set[Any], others: set[Any]) -> Iterator[Condition]:
    least, most = min(failing), max(failing)
    below, above = [own for own in others if own < least], [own for own in others if own > most]
    for sign, test, inner, outer, weight in (
        (">", operator.lt, least, max(below, default=None), 1.0),
        ("<", operator.gt, most, min(above, default=None), 1.1),
    ):
        if outer is not None:
            has_gap = type(inner) is int and abs(inner - outer) > 1
            gap = (quantity.name, inner, outer) if has_gap else None
            yield quantity.condition(f"{sign} {outer}", partial(test, outer), weight, gap=gap)


def _leaves(modulus: int, rest: int, number: int) -> bool:
    return number % modulus == rest


def _is_power_of_two(number: int) -> bool:
    return number.bit_count() == 1


def _divisibility(
    quantity: _Quantity, failing: set[int], others: set[int], hints: Collection[int]
) -> Iterator[Condition]:
    """Of two that exclude the same cases, the one with the larger modulus says more, so it weighs less."""
    for modulus in {*_MODULI, *hints, math.gcd(*others), math.gcd(*failing)} - {0, 1}:
        rests, weight = {number % modulus for number in failing}, 1.25 - math.log2(modulus) / 400
        weight += 0 if modulus in hints or _is_power_of_two(modulus) else 0.1
        if rests == {0}:
            yield quantity.condition(f"is a multiple of {modulus}", partial(_leaves, modulus, 0), weight)
        elif 0 not in rests:
            yield quantity.condition(f"is no multiple of {modulus}", modulus.__rmod__, weight)
            if len(rests) == 1 and len(failing) > 2 and modulus > 2:
                text = f"is {min(rests)} more than a multiple of {modulus}"
                yield quantity.condition(text, partial(_leaves, modulus, min(rests)), weight + 0.5)
    if all(map(_is_power_of_two, failing)):
        yield quantity.condition("is a power of two", _is_power_of_two, 1.4)
    if not any(map(_is_power_of_two, failing)):
        yield quantity.condition("is no power of two", lambda number: not _is_power_of_two(number), 1.4)


def _on_choice(field: Field, failing: set[Any], others: set[Any]) -> Iterator[Condition]:
    def words(values: Collection[Any]) -> str:
        if field.is_flag:
            return "on" if True in values else "off"
        return " or ".join(map(field.spelled, sorted(values)))

    quantity = _Quantity(field.name, operator.attrgetter(field.name))
    if len(failing) > 1 and len(others - failing) == 1:
        yield quantity.condition(f"is not {words(others - failing)}", (others - failing).pop().__ne__, 1.0)
    else:
        yield quantity.condition(f"is {words(failing)}", failing.__contains__, 0.7 + 0.2 * len(failing))


def _product(names: Sequence[str], case: Case) -> int:
    return math.prod(int(case.values[name]) for name in names)


def _in_bytes(name: str, case: Case) -> int:
    return int(case.values[name]) * numpy_dtype(case.dtype).itemsize


def _quantities(numbers: Sequence[str], cases: Sequence[Case]) -> Iterator[_Quantity]:
    yield from (_Quantity(name, operator.attrgetter(name)) for name in numbers)
    for names in (*combinations(numbers, 2), *[numbers] * (len(numbers) > 2)):
        yield _Quantity(" × ".join(names), partial(_product, names), 0.5)
    dtypes = {str(case.values.get("dtype")) for case in cases}
    if dtypes <= {*FORMATS, "int8", "int32"} and len({numpy_dtype(own).itemsize for own in dtypes}) > 1:
        yield from (_Quantity(f"{name} in bytes", partial(_in_bytes, name), 0.6) for name in numbers)


def _compared(test: Callable[[int, int], Any], one: str, other: str, case: Case) -> bool:
    return bool(test(int(case.values[one]), int(case.values[other])))


def _relations(numbers: Sequence[str]) -> Iterator[Condition]:
    for one, other in permutations(numbers, 2):
        tests: dict[str, Callable[[int, int], Any]] = {
            ">": operator.gt,
            "is no multiple of": lambda a, b: b and a % b,
        }
        tests |= {"equals": operator.eq, "differs from": operator.ne} if one < other else {}
        for text, test in tests.items():
            yield Condition(f"{one} {text} {other}", partial(_compared, test, one, other), 1.45)


def conditions_on(
    failing: Sequence[Case], passing: Sequence[Case], hints: Collection[int]
) -> Iterator[Condition]:
    """`hints` are the sizes of the kernel's blocks."""
    cases = [*failing, *passing]
    fields = [own for own in cases[0].family.fields if len({case.values[own.name] for case in cases}) > 1]
    numbers = [own.name for own in fields if own.is_count and own.name != "seed"]
    for field in fields:
        values, others = ({case.values[field.name] for case in part} for part in (failing, passing))
        if field.choices or field.is_flag or len(values) == 1:
            yield from _on_choice(field, values, others)
        if field.is_real:
            yield from _thresholds(_Quantity(field.name, operator.attrgetter(field.name)), values, others)
    for quantity in _quantities(numbers, cases):
        own, theirs = (set(map(quantity.of, part)) for part in (failing, passing))
        yield from _thresholds(quantity, own, theirs)
        yield from _divisibility(quantity, own, theirs, hints)
    yield from (relation for relation in _relations(numbers) if all(map(relation.holds, failing)))
