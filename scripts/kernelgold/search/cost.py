"""What a trial costs, in elements. It is not measured in seconds, so that a seed gives the same trials."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache

from kernelgold.operator.arguments import outputs_of
from kernelgold.operator.family import Case, make_case
from kernelgold.operator.formula import bind, formula_of
from kernelgold.operator.inputs import drawn_whole
from kernelgold.system.errors import ERRORS

# What each of these is worth, in elements of a tensor.
_TERM, _FLOP, _STEP, _RANK = 1 / 8, 1 / 64, 256, 1 << 13
_PROBED = (64, 128)
_OTHERS = (1, 2, 16, 32)  # the other sizes meanwhile: the first that the reference takes
_MOST_PROBED = 1 << 12  # their product


@dataclass(frozen=True)
class _Growth:
    """Of a plain reference, with one size."""

    degree: int = 1  # of its largest tensor, which in attention is no input or output
    steps: float = 0  # for each unit, if it loops over that size


def _extent(case: Case, sizes: Mapping[str, int]) -> tuple[int, int]:
    probe, formula = make_case(case.family, {**case.values, **sizes}), formula_of(case.family)
    assert formula
    inputs = drawn_whole(probe, list(case.family.tensors(probe))) if "inputs" in probe.values else {}
    return bind(formula, probe).evaluation(inputs).extent()


def _growth(case: Case, name: str, sizes: Sequence[str]) -> _Growth:
    same = (dict.fromkeys(sizes, size) for size in _OTHERS if size ** (len(sizes) - 1) <= _MOST_PROBED)
    for others in (*same, {}):
        with suppress(*ERRORS):
            (steps, largest), (more, larger) = (_extent(case, {**others, name: size}) for size in _PROBED)
            degree = math.ceil(math.log2(max(1, larger) / max(1, largest)) - 0.15)
            return _Growth(max(1, degree), max(0, more - steps) / _PROBED[0])
    return _Growth()


class Cost:
    """`sample` is any small case of the family."""

    def __init__(self, sample: Case) -> None:
        family, self.of = sample.family, cache(self._of)
        sizes = [field.name for field in family.fields if field.is_size and field.name != family.ranks]
        self._growth = {name: _growth(sample, name, sizes) for name in sizes} if formula_of(family) else {}

    def at_least(self, case: Case) -> float:
        """From the sizes alone. A family's tensors may take a run of the reference to find."""
        sizes = {name: max(1, int(case.values[name])) for name in self._growth}
        terms = math.prod(sizes[name] ** growth.degree for name, growth in self._growth.items())
        loops = {name: growth.steps for name, growth in self._growth.items() if growth.steps}
        steps = max(loops.values(), default=0) * math.prod(sizes[name] for name in loops)
        return float(max(_TERM * terms, _STEP * steps))

    def is_within(self, case: Case, most: float) -> bool:
        """The cheap ways to tell come first."""
        if self.at_least(case) > most or 2 * sum(tensor.size for tensor in case.family.tensors(case)) > most:
            return False
        return self.of(case) <= most

    def _of(self, case: Case) -> float:
        given, made = (
            sum(own.size for own in part)
            for part in (case.family.tensors(case), (o.tensor for o in outputs_of(case)))
        )
        work = case.family.work(case) if case.family.work else None
        flops = work.amount if work and work.unit == "flop" else 0
        return max(self.at_least(case), _FLOP * flops, 2 * given, 2 * made) + _RANK * (case.ranks - 1)
