"""A result's error, from running its steps again with a right kernel's errors put in.

Noise is drawn at random, from a fixed seed. An error with a direction is put at each of its ends, by itself.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from kernelgold.formulas.sharing import Sample
from kernelgold.formulas.steps import Step, derived, finite, in_order, same
from kernelgold.formulas.tails import TAIL_ERROR
from kernelgold.numerics.estimate import DOWNWARD, UPWARD, Estimate
from kernelgold.numerics.formats import Array, format_of, half_step
from kernelgold.numerics.tensors import matrix_shape
from kernelgold.numerics.uncertainty import Amount, Shift, Variance

REPLICAS, _HEAVY_REPLICAS = 32, 4
_LOUDER = 4
_ALONE = 24  # steps whose errors are each put in by themselves
_SPARE_SIGNS = 1 << 16
_NEAR = 2.5  # times the furthest that a value was seen to move: a few roundings have a bounded sum
REACH, _HEAVY_REACH = 3.5, 8.0  # in σ, of an error that too many results share for it to be noise

Ends = tuple[Amount, Amount]
Change = Callable[[Array], Array]


class Spread(NamedTuple):
    """Where a right kernel's values of a step lie."""

    value: Array
    sigma: Amount = 0.0
    shift: Shift = Shift()
    reach: Amount = 0.0  # of the noise
    overflow: Array | int = 0

    @property
    def low(self) -> Array:
        return np.asarray(self.value + self.shift.low - self.reach)

    @property
    def high(self) -> Array:
        return np.asarray(self.value + self.shift.high + self.reach)


def _in_quadrature(a: Amount, b: Amount) -> Array:
    """`hypot` is slow, and only needed where a square overflows."""
    both = np.asarray(np.sqrt(np.square(a) + np.square(b)))
    return both if np.isfinite(both).all() else np.asarray(np.hypot(a, b))


@lru_cache(4)
def _sign_pool(size: int) -> Array:
    return np.asarray(np.random.default_rng(0).integers(0, 2, size, np.int8) * np.int8(2) - np.int8(1))


class _Replicas:
    def __init__(self, result: Step) -> None:
        self._result, self._steps, self._random = result, in_order([result]), np.random.default_rng(0)
        self._errors = {step: step.error() for step in self._steps if step.error}
        self._last_use = {argument: step for step in self._steps for argument in step.arguments}
        size = max(step.value.size for step in self._steps) + _SPARE_SIGNS
        self._pool = _sign_pool(-(-size // _SPARE_SIGNS) * _SPARE_SIGNS)
        self._users = Counter(argument for step in self._steps for argument in step.arguments)
        self.overflow = np.zeros(result.value.shape, np.uint8)

    def _signs(self, like: Array) -> Array:
        """±1, with which one error alone gives its σ exactly."""
        first = int(self._random.random() * _SPARE_SIGNS)
        return self._pool[first : first + like.size].reshape(like.shape)

    def _deviation(self, changes: Mapping[Step, Change]) -> Array:
        """Of the result, with these steps' values changed. An infinity or NaN that it gives is excused."""
        values: dict[Step, Array] = {}
        for step in self._steps:
            if not values.keys().isdisjoint(step.arguments):
                assert step.compute
                values[step] = step.compute(*[values.get(one, one.value) for one in step.arguments])
                for argument in step.arguments:
                    if self._last_use[argument] is step:
                        values.pop(argument, None)
            if step in changes:
                values[step] = np.asarray(changes[step](values.get(step, step.value)))
        exact = self._result.value
        deviation = np.asarray(
            np.subtract(changed := values.get(self._result, exact), exact, dtype=np.float64)
        )
        if not (finite := np.isfinite(deviation)).all():
            bits = np.select([changed == np.inf, changed == -np.inf], [UPWARD, DOWNWARD], UPWARD | DOWNWARD)
            self.overflow |= np.where(~finite & np.isfinite(exact), bits, 0).astype(np.uint8)
            deviation = np.where(finite, deviation, 0)
        return deviation

    def _merged(self, sigmas: Mapping[Step, Amount]) -> dict[Step, Amount]:
        """Errors that fall on one value in turn, as those of a sum and its roundings do, need one draw."""
        merged = {step: sigma for step, sigma in sigmas.items() if np.any(sigma)}
        for step in (step for step in self._steps if step.compute is same):
            is_alone = (before := step.arguments[0]) in merged and self._users[before] == 1
            if is_alone and not (self._spread_of(before) or self._spread_of(step)):
                earlier, own = merged.pop(before), merged.get(step)
                merged[step] = earlier if own is None else _in_quadrature(earlier, own)
        return merged

    def _spread_of(self, step: Step) -> Change | None:
        return self._errors[step].spread if step in self._errors else None

    def _noisy(self, sigmas: Mapping[Step, Amount], count: int) -> Iterator[Array]:
        """Every other one is louder, and scaled back. It shows what lies past a kink, such as relu's."""

        def change(step: Step, louder: int, values: Array) -> Array:
            signs = self._signs(step.value)
            noise = sigmas[step] * (signs if louder == 1 else signs * np.int8(louder))
            noise = spread(noise) if (spread := self._spread_of(step)) else noise
            noise += values
            return noise

        changes = [{step: partial(change, step, louder) for step in sigmas} for louder in (1, _LOUDER)]
        for at in range(count if sigmas else 0):
            deviation = self._deviation(changes[at % 2])
            deviation *= 1 / _LOUDER if at % 2 else 1
            yield deviation

    def _variance(self, sigmas: Mapping[Step, Amount], count: int, sample: Sample | None = None) -> Array:
        """The result's own error needs no replica, since nothing is computed from it."""
        result, merged = self._result, self._merged(sigmas)
        own = 0.0 if self._spread_of(result) else merged.pop(result, 0.0)
        variance, own_part = np.zeros(result.value.shape), sample.part(own) if sample else np.zeros(())
        for deviation in self._noisy(merged, count):
            if sample:
                sample.add_part(sample.part(deviation) + own_part * self._signs(own_part))
            variance += np.square(deviation, out=deviation)
        variance /= count
        variance += np.square(own)
        return variance

    def _ends(self, step: Step, ends: Ends, tail_ends: Ends | None) -> Ends:
        """A tail matters only if a result is made of it. Added to something larger, it may be lost."""
        if tail_ends is None:
            return ends
        moved = np.abs(self._deviation({step: lambda values: values + (ends[0] - tail_ends[0])}))
        size = np.abs(self._result.value)
        return tail_ends if (moved > size / 2).any() or np.mean(moved > TAIL_ERROR * size) > 0.5 else ends

    def _directed(self, step: Step, ends: Ends) -> tuple[Shift, bool]:
        """Its shift, and whether its elements' errors meet in a result, which makes them noise too."""
        a, b = (self._deviation({step: lambda values, end=end: values + end}) for end in ends)
        mixed = self._deviation({step: lambda values: values + np.where(self._signs(step.value) > 0, *ends)})
        slack = 1e-3 * np.abs(a - b) + 1e-15 * np.abs(finite(self._result.value))
        at_a, at_b = np.abs(mixed - a) <= slack, np.abs(mixed - b) <= slack
        if not (at_a | at_b).all():
            return Shift.up_to(a, b), True
        rows, columns = matrix_shape(a.shape)
        is_one_for_each_row = (at_a.reshape(rows, -1).all(axis=1) | at_b.reshape(rows, -1).all(axis=1)).all()
        if not (
            columns > 1 and step.value.size <= rows and is_one_for_each_row and np.allclose(a, -b, 0.1, 0)
        ):
            return Shift.up_to(a, b), False
        # The error repeats from binade to binade, so only the digits count.
        phases = np.exp(2j * np.pi * np.log2(np.abs(step.value[np.isfinite(step.value) & (step.value != 0)])))
        varies = phases.size >= 16 and bool(np.abs(phases.mean()) < 0.5)
        return Shift(by_row=(a - b) / 2, varies=varies) + Shift.up_to((a + b) / 2), False

    def _as_shift(self, step: Step) -> Shift:
        error = self._errors[step]
        reach = np.copysign(error.sigma * (_HEAVY_REACH if np.any(error.heavy) else REACH), step.value)
        if step.kind == "rounding" and step.format:  # which is bounded
            reach = np.copysign(
                np.minimum(np.abs(reach), half_step(step.value, format_of(step.format))), reach
            )
        deviation = self._deviation({step: lambda values: values + reach})
        return Shift.up_to(deviation, -deviation)

    def _overflows(self) -> list[Shift]:
        overflows = {step: e.overflowed for step, e in self._errors.items() if e.overflowed is not None}
        return [
            Shift.up_to(self._deviation({step: lambda _, values=values: values}))
            for step, values in overflows.items()
        ]

    def _noise_and_shifts(self) -> tuple[dict[Step, Amount], list[Shift]]:
        sigmas, shifts = {step: error.sigma for step, error in self._errors.items()}, list[Shift]()
        directed = {step: error.ends for step, error in self._errors.items() if error.ends}
        for group in np.array_split(np.array(list(directed)), min(len(directed), _ALONE)) if directed else ():
            if len(group) == 1:
                step = group[0]
                directed[step] = self._ends(step, directed[step], self._errors[step].tail_ends)
                shift, is_noise_too = self._directed(step, directed[step])
            else:  # as in a recurrence, where each by itself would take too long
                ends = ({step: partial(np.add, directed[step][end]) for step in group} for end in (0, 1))
                shift, is_noise_too = Shift.up_to(*map(self._deviation, ends)), True
            shifts.append(shift)
            for step in (step for step in group if is_noise_too and not self._errors[step].spread):
                sigmas[step] = np.sqrt(np.square(sigmas[step]) + np.square(np.subtract(*directed[step])) / 12)
        return sigmas, shifts

    def spread(self) -> Spread:
        value, (sigmas, shifts) = self._result.value, self._noise_and_shifts()
        variance, furthest = np.zeros(value.shape), np.zeros(value.shape)
        for deviation in self._noisy({step: own for step, own in sigmas.items() if np.any(own)}, REPLICAS):
            variance += np.square(deviation) / REPLICAS
            np.maximum(furthest, np.abs(deviation), out=furthest)
        shift = sum([*shifts, *self._overflows()], Shift()).loose()
        return Spread(value, np.sqrt(variance), shift, _NEAR * furthest, self.overflow)

    def estimate(self) -> Estimate:
        value, (sigmas, shifts) = self._result.value, self._noise_and_shifts()
        single = [
            step for step, error in self._errors.items() if step.value.size == 1 and np.any(error.sigma)
        ]
        for step in single if len(single) <= _ALONE and value.size > 1 else ():
            shifts.append(self._as_shift(step))
            sigmas[step] = 0.0
        variance = self._variance(sigmas, REPLICAS, sample := Sample(value))
        by_row, by_column, widely = sample.shares()
        shifts += [Shift.up_to(reach := REACH * widely * np.sqrt(variance), -reach)] if widely else []
        shifts.sort(key=lambda shift: -np.abs(shift.by_row).sum())  # only the first keeps its rows together
        parts = Variance(
            variance, *(variance * share for share in (self._heavy_share(variance), by_row, by_column))
        )
        shift = sum([*shifts, *self._overflows()], Shift())
        return Estimate(value, parts, self.overflow, shift=shift)

    def _heavy_share(self, variance: Array) -> Amount:
        """Of each row, since a few replicas cannot tell it for an element."""
        heavy = {step: error.heavy for step, error in self._errors.items() if np.any(error.heavy)}
        if not (heavy and variance.any()):
            return 0.0
        own = self._variance(heavy, _HEAVY_REPLICAS)
        shares = np.divide(own, variance, out=np.zeros_like(variance), where=variance > 0)
        axis = -1 if variance.ndim > 1 else None
        mean = shares.sum(axis, keepdims=True) / np.maximum((variance > 0).sum(axis, keepdims=True), 1)
        return np.asarray(np.minimum(np.maximum(mean, shares.mean()), 1))


def estimate_of(result: Step) -> Estimate:
    return _Replicas(result).estimate() if result.inexact and result.value.size else Estimate(result.value)


def spreads_of(steps: Sequence[Step]) -> dict[Step, Spread]:
    """All from one set of replicas, since they may have most of their steps in common."""
    inexact = [step for step in dict.fromkeys(steps) if step.inexact and step.value.size]
    spreads = {step: Spread(step.value) for step in steps}
    if inexact:
        whole = _Replicas(derived(lambda *values: np.concatenate(values, axis=None), inexact)).spread()
        for step, end in zip(inexact, np.cumsum([step.value.size for step in inexact]), strict=True):

            def own(part: Any, like: Array = step.value, end: int = end) -> Any:
                return part[end - like.size : end].reshape(like.shape)

            sigma, reach, overflow = map(own, (whole.sigma, whole.reach, whole.overflow))
            spreads[step] = Spread(step.value, sigma, whole.shift.map(own), reach, overflow)
    return spreads
