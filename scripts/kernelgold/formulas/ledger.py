"""What one trace met beside its steps: choices, values that left the tracer, and measured operations."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np
import xxhash

from kernelgold.formulas.alternatives import Alternatives
from kernelgold.formulas.replicas import Spread
from kernelgold.formulas.steps import Quantiser, Step, same
from kernelgold.numerics.formats import Array
from kernelgold.numerics.uncertainty import Amount, Shift

Imposed: TypeAlias = Mapping[bytes, Array]  # outcomes, by their choice's key


@dataclass(frozen=True)
class Choice:
    """A discrete step, which a right kernel may take another way at a near-tie."""

    name: str
    exact: Array  # its outcome on the float64 values
    arguments: Sequence[Step]
    alternatives: Callable[..., Alternatives]  # from each argument's spread
    quantiser: Quantiser | None = None
    hints: list[Array] = field(default_factory=list)  # the library's own outcome

    def key(self) -> bytes:
        """An outcome that is imposed holds only for the very arguments for which it was found right."""
        digest = xxhash.xxh3_128(repr([self.name, *(step.format for step in self.arguments)]).encode())
        for values in (self.exact, *(step.value for step in self.arguments)):
            digest.update(repr(values.shape).encode())
            digest.update(np.ascontiguousarray(values).reshape(-1).view(np.uint8).data)
        return digest.digest()

    def among(self, spreads: Mapping[Step, Spread]) -> Alternatives:
        return self.alternatives(*(spreads[step] for step in self.arguments))


@dataclass
class Ledger:
    imposed: Imposed = field(default_factory=dict)
    nudge: Callable[[int, Array], Amount] | None = None  # what to add to the values of the exit of a number
    choices: dict[bytes, Choice] = field(default_factory=dict)
    latest: Choice | None = None
    exits: list[Step] = field(default_factory=list)
    measured: dict[str, None] = field(default_factory=dict)
    unsteady: dict[str, None] = field(default_factory=dict)  # those of them that rounding alone changes much
    random: list[str] = field(default_factory=list)  # operations that drew numbers
    jumps: list[Shift] = field(default_factory=list)  # of each result, at near-ties outside the tracer
    rounds_within: bool = False  # one of the library's 16-bit operators does

    def decide(self, choice: Choice) -> Step:
        self.latest = self.choices.setdefault(key := choice.key(), choice)
        quantisers = frozenset(filter(None, [self.latest.quantiser]))
        outcome, format = (
            self.imposed.get(key, choice.exact),
            choice.quantiser.format if choice.quantiser else None,
        )
        return Step(outcome, same, choice.arguments, "choice", format=format, quantisers=quantisers)

    def leave(self, step: Step) -> Array:
        """Its values, for code that is not traced. An exact single number is a constant like any other."""
        values = step.use()
        if not (step.inexact or (step.is_float and values.size > 1)):
            return values
        self.exits.append(step)
        return np.asarray(values + self.nudge(len(self.exits) - 1, values)) if self.nudge else values
