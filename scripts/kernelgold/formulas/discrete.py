"""Steps that jump. Each is exact, and tells the ledger what else a right kernel may have at a near-tie."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from kernelgold.formulas.alternatives import EachElement, Order
from kernelgold.formulas.ledger import Choice, Ledger
from kernelgold.formulas.operations import Operations, as_float, rounding
from kernelgold.formulas.replicas import Spread
from kernelgold.formulas.steps import Quantiser, Step, are_same, derived, widened
from kernelgold.numerics.arithmetic import assumed
from kernelgold.numerics.formats import (
    DOUBLE,
    FORMATS,
    QUANTISED,
    Array,
    half_step,
    numpy_dtype,
    quantise,
    round_to,
)

COMPARISON = "a comparison"
_SHARES = (1, -1, 0.5, -0.5, 0.25, -0.25)  # of the way to an end of a spread
_WIDER = 1.25  # than its σ, which a few replicas gave, is the noise that is drawn for a value
_MIXED, _MIXED_PLACES = 4, 48  # tries in which each element goes to an end of its own


def _points(spread: Spread, mixed: int) -> Iterator[Array]:
    """Values that a right kernel may have."""
    value, random = spread.value, np.random.default_rng(0)
    if not (spread.shift or np.any(spread.reach)):
        yield from [value] * (len(_SHARES) + mixed + 1)
        return
    up, down = (np.nan_to_num(end - value, posinf=0, neginf=0) for end in (spread.high, spread.low))
    yield from (value + abs(share) * (up if share > 0 else down) for share in _SHARES)
    yield from (value + np.where(random.integers(2, size=value.shape), up, down) for _ in range(mixed))
    yield np.choose(spread.overflow, [value, np.inf, -np.inf, np.nan]) if np.any(spread.overflow) else value


def _drawn(spread: Spread, random: np.random.Generator) -> Array:
    if not (spread.shift or np.any(spread.sigma)):
        return spread.value
    noise = _WIDER * spread.sigma * random.standard_normal(spread.value.shape)
    return np.asarray(
        spread.value + noise + random.uniform(spread.shift.low, spread.shift.high, spread.value.shape)
    )


def stepwise(
    ledger: Ledger,
    name: str,
    compute: Callable[..., Any],
    arguments: Sequence[Step],
    quantiser: Quantiser | None = None,
    others: Sequence[Array] = (),
) -> Step:
    """Any function that jumps. `others` are outcomes that are right whatever the arguments' errors."""
    if not (others or (quantiser and quantiser.format) or any(step.inexact for step in arguments)):
        return derived(compute, arguments)

    def outcome(*values: Array) -> Array:
        return widened(compute(*values))

    def alternatives(*spreads: Spread) -> EachElement:
        def outcomes() -> Iterator[Array]:
            yield from others
            mixed = _MIXED_PLACES if name.endswith("indices") else _MIXED
            for values in zip(*(_points(spread, mixed) for spread in spreads), strict=True):
                with suppress(Exception):  # it may need its values in order, say
                    yield outcome(*values)

        def nearest(hint: Array) -> Array:
            return outcome(np.clip(hint, spreads[0].low, spreads[0].high))

        def draw(random: np.random.Generator) -> Array:
            drawn = outcome(*(_drawn(spread, random) for spread in spreads))
            for other in others:
                drawn = np.where(are_same(other, exact) | (random.random(exact.shape) < 0.5), drawn, other)
            return drawn

        is_elementwise = [spread.value.shape for spread in spreads] == [exact.shape]
        return EachElement(exact, outcomes(), draw, nearest if is_elementwise else None)

    exact = outcome(*(step.value for step in arguments))
    return ledger.decide(Choice(name, exact, arguments, alternatives, quantiser))


def comparison(ledger: Ledger, compute: np.ufunc, a: Step, b: Step) -> Step:
    """It goes by the margin, in which the errors that both sides share cancel."""

    def as_compared(x: Step, other: Step) -> Array:
        """A library rounds a number to the array's format first, and a kernel may or may not."""
        is_rounded = x.is_float and not x.value.ndim and other.format in FORMATS
        return round_to(x.value, str(other.format)) if is_rounded else x.value

    def alternatives(margin: Spread) -> EachElement:
        is_open = (margin.low <= 0) & (margin.high >= 0) & (margin.low < margin.high)

        def draw(random: np.random.Generator) -> Array:
            is_across = is_open & (_drawn(margin, random) * margin.value <= 0)
            is_doubtful = (rounded != exact) | (is_open & (margin.value == 0))
            return np.asarray(exact ^ np.where(is_doubtful, random.random(exact.shape) < 0.5, is_across))

        return EachElement(exact, [np.asarray(exact ^ is_open), rounded], draw)

    exact = np.asarray(compute(a.use(), b.use()))
    rounded = np.asarray(compute(as_compared(a, b), as_compared(b, a)))
    if not (a.inexact or b.inexact or (rounded != exact).any()):
        return Step(exact)
    margin = derived(np.subtract, [as_float(a), as_float(b)])
    return ledger.decide(Choice(COMPARISON, exact, [margin], alternatives))


def ordering(
    ledger: Ledger,
    name: str,
    exact: Array,
    x: Step,
    axis: int | None,
    is_falling: bool,
    is_sorted: bool = True,
) -> Step:
    """`exact` has the places of the first few of `x` along an axis. NaN is the largest, but for argmin."""
    if not (exact.size and x.value.ndim):
        return Step(exact)

    def alternatives(spread: Spread) -> Order:
        if x.inexact:
            values = [spread.low, x.value, spread.high]
        else:  # float64 cannot tell all integers apart
            values = [
                np.unique(x.value, return_inverse=True)[1].reshape(x.value.shape).astype(np.float64)
            ] * 3
        values = [np.where(np.isnan(x.value), -np.inf if name == "argmin" else np.inf, own) for own in values]
        values = [-own for own in values[::-1]] if is_falling else values
        if axis is None:
            return Order(exact.shape, 0, [own.ravel() for own in values], is_sorted)
        return Order(exact.shape, axis % x.value.ndim, values, is_sorted)

    return ledger.decide(Choice(name, exact, [x], alternatives))


def cast(ledger: Ledger, x: Step, format: str) -> Step:
    """To a float. One of 8 bits or fewer is part of the operator, and a wider one is noise."""
    x, to = as_float(x), QUANTISED.get(format)
    if format == DOUBLE or x.format == format:
        return x
    if format in FORMATS:
        return rounding(x, format)
    name = f"the cast to {format}"
    if not to or to.floors:  # as the library casts, which does not round down
        return stepwise(ledger, name, lambda values: values.astype(numpy_dtype(format)), [x])
    others = [quantise(x.value, to, ties_away=True)] if assumed().ties_away else []
    if (beyond := np.abs(x.value) >= to.largest + half_step(np.array(to.largest), to)).any():  # or clamped
        lost = np.nan if format == "float8_e4m3fn" else np.copysign(np.inf, x.value)
        others.append(np.where(beyond, lost, quantise(x.value, to)))
    return stepwise(ledger, name, lambda values: quantise(values, to), [x], Quantiser(format), others)


def to_integer(ledger: Ledger, x: Step, dtype: Any) -> Step:
    def truncate(values: Array) -> Array:
        return values.astype(dtype)

    if np.dtype(dtype) == bool:
        return comparison(ledger, np.not_equal, x, Step(np.zeros(())))
    if x.quantisers and not (x.value % 1).any():
        return derived(truncate, [x], kind="rounding")
    return stepwise(ledger, "the cast to an integer", truncate, [x])


def division(
    own: Operations, name: str, compute: Callable[..., Any], a: Step, b: Step, by_the_library: Array
) -> Step:
    """`name` is floor_divide, trunc_divide, remainder or fmod. `compute` is that function."""
    is_exact, whole = (
        not (a.inexact or b.inexact),
        np.floor if name in ("floor_divide", "remainder") else np.trunc,
    )
    if "divide" not in name:
        if is_exact:
            return derived(compute, [a, b])
        times = stepwise(own.ledger, name, whole, [own.quotient(a, b)])
        return own.arithmetic(np.subtract, a, own.arithmetic(np.multiply, times, b))
    # The library rounds the quotient first.
    function, arguments = (compute, [a, b]) if is_exact else (whole, [own.quotient(a, b)])
    return stepwise(own.ledger, name, function, arguments, others=[by_the_library])
