"""A formula as a graph of steps, each with its float64 value and the error that it adds."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from kernelgold.numerics.estimate import Estimate
from kernelgold.numerics.formats import Array, round_to
from kernelgold.numerics.uncertainty import Amount, is_zero
from kernelgold.system.errors import Refusal

# A `move` only picks or rearranges values, and an `offset` adds whole numbers. A `choice` is a discrete step.
Kind = Literal["move", "offset", "rounding", "choice", "product", "other"]


class Unfollowed(Exception):
    """The tracer cannot go on, so the function's error must be measured."""


@dataclass(frozen=True)
class Error:
    sigma: Amount = 0.0
    heavy: Amount = 0.0  # the σ of the part that has exponential tails
    ends: tuple[Amount, Amount] | None = None  # of an error with a direction
    tail_ends: tuple[Amount, Amount] | None = None  # in their place, for a result that they would swamp
    overflowed: Array | None = None  # the values, with the infinities that they may become
    spread: Callable[[Array], Array] | None = None  # from independent errors to those of the result

    @staticmethod
    def of(estimate: Estimate) -> Error:
        value, variance, shift = estimate.value, estimate.variance, estimate.shift.loose()
        sigma, heavy = (
            part if is_zero(part) else finite(np.sqrt(part)) for part in (variance.total, variance.heavy)
        )
        pairs = ((shift.low, shift.high), (shift.high, shift.low)) if shift else ()
        ends = [np.where(value < 0, *pair) for pair in pairs]
        bits = np.where(np.isfinite(value), estimate.overflow, 0) if np.any(estimate.overflow) else 0
        overflowed = np.choose(bits, [value, np.inf, -np.inf, np.nan]) if np.any(bits) else None
        return Error(sigma, heavy, (ends[0], ends[1]) if ends else None, overflowed=overflowed)


@dataclass(eq=False)
class Quantiser:
    """A round(), or a cast to a float of 8 bits or fewer."""

    format: str | None
    is_used: bool = False  # something is computed from its result


@dataclass(eq=False)
class Step:
    """A choice is exact, and so are all integers: the kernel's other choices are tried in other traces."""

    value: Array
    compute: Callable[..., Array] | None = None
    arguments: Sequence[Step] = ()
    kind: Kind = "other"
    error: Callable[[], Error] | None = None
    format: str | None = None  # the kernel's values are numbers of it
    is_sum: bool = False  # which often lies just between two numbers of its terms' format
    quantisers: frozenset[Quantiser] = frozenset()  # whose results it only passes on
    scalings: int = 0  # elementwise products on the way to it, since the last sum
    inexact: bool = field(init=False)

    def __post_init__(self) -> None:
        has_error = bool(self.error) or any(step.inexact for step in self.arguments)
        self.inexact = has_error and self.is_float and self.kind != "choice"
        for step in self.arguments:
            self.scalings = max(self.scalings, step.scalings) if self.kind != "product" else 0
            if self.kind in ("move", "offset", "rounding"):
                self.quantisers |= step.quantisers
            else:
                step.use()
        if not (self.inexact or self.quantisers):
            self.compute, self.arguments = None, ()

    def use(self) -> Array:
        for quantiser in self.quantisers:
            quantiser.is_used = True
        return self.value

    @property
    def is_float(self) -> bool:
        return self.value.dtype.kind == "f"


@dataclass(frozen=True)
class Result:
    step: Step
    dtype: str = ""  # if the function says what the kernel's must be
    is_double: bool = False


def widened(values: Any) -> Array:
    array = np.asarray(values)
    if array.dtype.kind == "c" or array.dtype.kind in "OSU":
        raise Unfollowed(f"an array of {array.dtype}")
    if array.dtype == np.float64:
        return array
    if "float" in array.dtype.name:
        return array.astype(np.float64, copy=False)
    return array.astype(np.int8) if array.dtype.name.endswith("int4") else array


def derived(compute: Callable[..., Any], arguments: Sequence[Step], **more: Any) -> Step:
    def as_array(*values: Array) -> Array:
        return np.asarray(compute(*values))

    own = same if compute is same else as_array
    return Step(widened(own(*(step.value for step in arguments))), own, arguments, **more)


def moved(compute: Callable[..., Any], arguments: Sequence[Step]) -> Step:
    """It keeps their format, also beside a constant that has none and fits it."""
    floats = [step for step in arguments if step.is_float]
    formats = {step.format for step in floats if step.format or step.inexact}
    format = formats.pop() if len(formats) == 1 else None
    constants = (step.value for step in floats if not step.format)
    is_kept = format and all(are_same(round_to(values, format), values).all() for values in constants)
    return derived(compute, arguments, kind="move", format=format if is_kept else None)


def selected(condition: Step, a: Step, b: Step) -> Step:
    """Where the two meet within their errors, as at a kink, the result has the larger error."""

    def compute(is_a: Array, x: Array, y: Array) -> Array:
        if x is a.value and y is b.value:
            return np.where(is_a, x, y)
        moves = finite(x - a.value), finite(y - b.value)
        meets = np.abs(a.value - b.value) < np.abs(moves[0]) + np.abs(moves[1])
        larger = np.where(np.abs(moves[0]) > np.abs(moves[1]), *moves)
        return np.where(meets, np.where(is_a, a.value, b.value) + larger, np.where(is_a, x, y))

    return moved(compute if a.is_float and b.is_float else np.where, [condition, a, b])


def random_refused(what: str) -> Refusal:
    return Refusal(f"the reference uses {what}, which is random: make those numbers outside it, as an input")


def same(values: Array) -> Array:
    return values


def finite(values: Array) -> Array:
    return (
        np.asarray(values) if (is_finite := np.isfinite(values)).all() else np.where(is_finite, values, 0.0)
    )


def some_of(values: Array, count: int) -> Array:
    """About so many, evenly."""
    return np.asarray(values.flat[:: 1 + values.size // count])


def are_same(a: Array, b: Array) -> Array:
    return np.asarray((a == b) | ((a != a) & (b != b)))


def in_order(results: Iterable[Step]) -> list[Step]:
    """The inexact steps that these need, each after its arguments."""
    order: dict[Step, None] = {}
    pending = [(step, False) for step in results]
    while pending:
        step, is_ready = pending.pop()
        if is_ready:
            order[step] = None
        elif step.inexact and step not in order:
            pending += [(step, True), *((argument, False) for argument in step.arguments)]
    return list(order)


def bound(args: Any, is_leaf: Callable[[Any], bool]) -> tuple[list[Any], Callable[..., Any]]:
    """The leaves in nested lists, tuples, slices and mappings, and what builds them anew with others."""

    def rebuilt(arg: Any, leaf: Callable[[Any], Any]) -> Any:
        if is_leaf(arg):
            return leaf(arg)
        if isinstance(arg, (list, tuple)):
            items = [rebuilt(item, leaf) for item in arg]
            return items if isinstance(arg, list) else tuple(items)
        if isinstance(arg, dict):
            return {key: rebuilt(item, leaf) for key, item in arg.items()}
        return slice(*rebuilt((arg.start, arg.stop, arg.step), leaf)) if isinstance(arg, slice) else arg

    leaves: list[Any] = []
    rebuilt(args, leaves.append)

    def with_leaves(*others: Any) -> Any:
        left = iter(others)
        return rebuilt(args, lambda _: next(left))

    return leaves, with_leaves
