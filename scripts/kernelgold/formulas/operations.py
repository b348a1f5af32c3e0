"""The steps that both kinds of formula are made of."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from kernelgold.formulas.ledger import Ledger
from kernelgold.formulas.steps import Error, Step, are_same, derived, finite, moved, same, some_of, widened
from kernelgold.formulas.tails import sparing_tails
from kernelgold.numerics import estimate, sums
from kernelgold.numerics.arithmetic import accuracy_of, assumed, is_left_out
from kernelgold.numerics.estimate import Estimate
from kernelgold.numerics.formats import DOUBLE, FORMATS, SINGLE, Array, accumulator, format_of, round_to
from kernelgold.numerics.uncertainty import Amount, Shift, Variance


class Function(NamedTuple):
    """What any right kernel's may be off by, beside the rounding of its result."""

    unit: str  # under which a kernel can declare more
    ulps: float
    absolute: float = 0.0  # in half ulps of 1, as where the function is the difference of two others
    scales_argument: bool = False  # as exp2(x · log2(e)) does
    crosses_zero: bool = True


FUNCTIONS = {
    **dict.fromkeys(("exp", "sinh", "cosh"), Function("exp", 2, scales_argument=True)),
    "exp2": Function("exp", 2),
    "expm1": Function("exp", 2, 4, scales_argument=True),
    **dict.fromkeys(("log", "log2", "log10", "log1p"), Function("log", 2, 4)),
    "sqrt": Function("rsqrt", 0.5),
    "rsqrt": Function("rsqrt", 1),
    "reciprocal": Function("reciprocal", 0),
    "tanh": Function("tanh", 2, 4),
    "erf": Function("erf", 0, 10),
    "erfc": Function("erf", 0, 10, crosses_zero=False),
    "sin": Function("sin", 1, 2),
    "cos": Function("cos", 1, 2),
}
_STATE, _FLUSHED_TERMS = 3, 4
_LOOKED_AT, _FEW = 256, 8  # so many of a step's values show whether each is there so many times


def stored(values: Array, dtype: str) -> Step:
    """An input, which the hardware may flush."""
    wide = widened(values)
    if assumed().flushes and dtype in FORMATS and ((wide != 0) & (np.abs(wide) < FORMATS[dtype].tiny)).any():
        error = Error(ends=(0.0, np.where(np.abs(wide) < FORMATS[dtype].tiny, -wide, 0)))
        return derived(same, [Step(wide)], error=lambda: error, format=dtype)
    return Step(wide, format=dtype if dtype in FORMATS else None)


def as_float(x: Step) -> Step:
    return x if x.is_float else derived(lambda values: values.astype(np.float64), [x], kind="move")


def rounding(x: Step, format: str) -> Step:
    """Noise, since a kernel may be more exact. Exact values that are all numbers of the format stay exact."""
    x, to = as_float(x), format_of(format)
    if x.format == format or (x.format and not to.quantised and to.holds(format_of(x.format))):
        return x
    shown_by = SINGLE if format == DOUBLE else format  # in float64 even a rounded result looks exact
    parts = () if x.inexact else (x.value,) if to.quantised else (some_of(x.value, _LOOKED_AT), x.value)
    if parts and all(are_same(round_to(part, shown_by), part).all() for part in parts):
        return derived(same, [x], kind="rounding", format=format, is_sum=x.is_sum)

    def error() -> Error:
        size, arithmetic = np.abs(x.value), assumed()
        is_usual = (
            not to.quantised and size.max(initial=0) < to.largest and size.min(initial=np.inf) >= to.tiny
        )
        if is_usual and not (arithmetic.ties_away and x.is_sum):
            own = Error(size * (to.unit / 3**0.5))
        else:
            own = Error.of(estimate.rounded(Estimate(x.value, is_sum=x.is_sum), format))
            own = replace(own, sigma=np.minimum(own.sigma, np.nan_to_num(size)))  # 0 is a number too
        if own.ends or to.quantised or not _has_few_values(x.value):
            return own
        # Equal values all round one way, which is no noise.
        return replace(own, ends=(0.0, finite(round_to(x.value, format) - x.value)))

    return derived(same, [x], kind="rounding", error=error, format=format, is_sum=x.is_sum)


def _has_few_values(values: Array) -> bool:
    some = np.abs(some_of(values, _LOOKED_AT))
    return bool(0 < _FEW * len(np.unique(some[some > 0])) <= np.count_nonzero(some))


def recomputed(x: Step, is_deep: bool = False) -> Step:
    """A sum of products that a kernel works out a second time has other errors than the first time.

    With `is_deep` it is sought behind scales and masks too.
    """
    if x.kind == "product":
        return replace(x)
    arrays = [step for step in x.arguments if step.inexact and step.value.ndim]
    if len(arrays) != 1 or not (x.kind in ("move", "rounding") or (is_deep and x.kind == "other")):
        return x
    if (before := recomputed(arrays[0], is_deep)) is arrays[0]:
        return x
    return replace(x, arguments=[before if step is arrays[0] else step for step in x.arguments])


def _reshaped(x: Estimate, shape: tuple[int, ...]) -> Estimate:
    def change(part: Any) -> Any:
        return np.broadcast_to(part, x.value.shape).reshape(shape)

    return Estimate(change(x.value), x.variance.map(change), change(x.overflow), shift=x.shift.map(change))


@dataclass(frozen=True)
class Operations:
    """Those that round, in a kernel that computes in `working`: at least float32."""

    working: str
    declared_sums: str  # the kernel's `accumulate`
    ledger: Ledger
    factors: str = ""  # a format that the operands of a sum of products may have
    intermediates: str = ""  # one that such a sum may have, and the operands of any product

    @property
    def _ulp(self) -> float:
        return 2 * format_of(self.working).unit

    @property
    def _sums(self) -> str:
        return self.working if self.declared_sums == SINGLE else self.declared_sums

    def constant(self, values: Any) -> Step:
        step = Step(widened(values))
        return rounding(step, SINGLE) if step.is_float and self.working == SINGLE else step

    def passed_on(self, x: Step, format: str | None = None) -> Step:
        """A single number stays in a register."""
        format = self.intermediates if format is None else format
        return rounding(x, format) if format and x.is_float and x.value.ndim else x

    def product(self, a: Step, b: Step) -> Step:
        """Elementwise. What is scaled again and again is a state, which a kernel keeps in float32."""
        if not self.intermediates:
            return self.arithmetic(np.multiply, a, b)
        has_state = (scalings := max(a.scalings, b.scalings)) >= _STATE

        def is_kept(x: Step) -> bool:
            return x.scalings >= _STATE or (has_state and x.value.shape[-2:] == (1, 1))

        step = self.arithmetic(np.multiply, *(x if is_kept(x) else self.passed_on(x) for x in (a, b)))
        step.scalings = scalings + 1
        return step

    def arithmetic(self, compute: Callable[..., Array], a: Step, b: Step) -> Step:
        """np.add, np.subtract or np.multiply."""
        is_sum = compute is not np.multiply
        if (
            not is_sum
            and a.is_float
            and b.is_float
            and any(not x.inexact and (x.value == 1).all() for x in (a, b))
        ):
            return moved(compute, [a, b])
        others = [x for x in (a, b) if not x.quantisers]
        is_offset = is_sum and len(others) == 1 and not others[0].inexact and not (others[0].value % 1).any()
        a = recomputed(a) if compute is np.subtract and b.inexact and b.kind != "move" else a
        step = derived(compute, [a, b], kind="offset" if is_offset else "other", is_sum=is_sum)
        return rounding(step, self.working) if step.is_float else step

    def function(self, name: str, compute: Callable[[Array], Array], x: Step) -> Step:
        own, x = FUNCTIONS[name], as_float(x)
        if is_left_out(own.unit):
            return x
        declared, exact = accuracy_of(own.unit), derived(compute, [x])
        relative = (
            max(own.ulps, declared.ulps) + (np.abs(x.value) / 2 if own.scales_argument else 0)
        ) * self._ulp
        usual = own.absolute * self._ulp / 2
        in_tails = np.maximum(
            usual and sparing_tails(usual, exact.value, own.crosses_zero), declared.absolute
        )
        return self._approximate(exact, relative, max(usual, declared.absolute), in_tails)

    def _approximate(self, exact: Step, relative: Amount, absolute: float, in_tails: Amount = np.inf) -> Step:
        def ends(absolute: Amount) -> tuple[Array, Array]:
            reach = finite(relative * exact.value + np.copysign(absolute, exact.value))
            return reach, -reach

        def error() -> Error:
            return Error(
                ends=ends(absolute), tail_ends=ends(in_tails) if np.any(in_tails < absolute) else None
            )

        has_error = np.any(absolute) or np.any(relative)
        return rounding(derived(same, [exact], error=error) if has_error else exact, self.working)

    def quotient(self, a: Step, b: Step) -> Step:
        """A kernel may multiply by the reciprocal."""
        if not (whole := rounding(derived(np.divide, [a, b]), self.working)).inexact:
            return whole
        is_constant = not (b.inexact or b.value.ndim)
        inverse = self.constant(1 / b.value) if is_constant else self.function("reciprocal", np.reciprocal, b)
        return self.arithmetic(np.multiply, as_float(a), inverse)

    def power(self, a: Step, b: Step) -> Step:
        exponent = None if b.inexact or b.value.ndim else float(b.value)
        if not (a.is_float or b.is_float):
            return derived(np.power, [a, b])
        if exponent == 1:
            return a
        if exponent in (2, 3, 4):
            return self.arithmetic(np.multiply, self.power(a, Step(b.value - 1)), as_float(a))
        if name := {0.5: "sqrt", -0.5: "rsqrt", -1: "reciprocal"}.get(exponent or 0):
            return self.function(name, lambda x: x ** float(b.value), a)
        exact = derived(np.power, [as_float(a), b])
        if not (whole := rounding(exact, self.working)).inexact:
            return whole
        # As exp(b · log a), in which the product's error is the result's relative one.
        by_product = np.abs(np.nan_to_num(np.log(np.abs(exact.value)), posinf=0, neginf=0))
        ulps = 2 + accuracy_of("exp").ulps + (1 + accuracy_of("log").ulps) * by_product
        return self._approximate(exact, self._ulp * ulps, 0)

    def sigmoid(self, x: Step) -> Step:
        one, decay = self.constant(1.0), self.function("exp", np.exp, moved(np.negative, [as_float(x)]))
        result, declared = self.quotient(one, self.arithmetic(np.add, one, decay)), accuracy_of("sigmoid")
        return self._approximate(result, declared.ulps * self._ulp, declared.absolute)

    def total(self, x: Step, axes: Sequence[int] | None, keepdims: bool) -> Step:
        ndim = x.value.ndim
        summed = tuple(range(ndim)) if axes is None else tuple(axis % max(1, ndim) for axis in axes)[:ndim]

        def error() -> Error:
            terms = np.moveaxis(x.value, summed, range(-len(summed), 0)).reshape(step.value.size, -1)
            return Error.of(_reshaped(sums.row_sum(Estimate(terms), self._sums), step.value.shape))

        is_float = x.is_float and x.value.size > 0
        compute = partial(np.sum, axis=summed, keepdims=keepdims)
        step = derived(compute, [x], kind="product", error=error if is_float else None)
        return self.passed_on(step) if x.scalings and not keepdims else step

    def mean(self, x: Step, axes: Sequence[int] | None, keepdims: bool) -> Step:
        added = self.total(as_float(x), axes, keepdims)
        return self.quotient(added, self.constant(x.value.size // max(1, added.value.size)))

    def products(
        self, compute: Callable[..., Any], arguments: Sequence[Step], count: Amount | None = None
    ) -> Step:
        """Sums of products with one factor from each argument, or of one term from any, in any order."""
        to, arguments = accumulator(self._sums), [self.passed_on(x, self.factors) for x in arguments]

        def of(change: Callable[[Array], Array]) -> Array:
            return np.asarray(compute(*(change(x.value.astype(np.float64)) for x in arguments)))

        def error() -> Error:
            squares, terms = np.abs(of(np.square)), of(np.ones_like) if count is None else count
            variance, shift = sums.dot_variance(step.value, squares, terms, to), Shift()
            if assumed().truncates and self.working == SINGLE:
                more, shift = sums.truncation(step.value, squares, terms, of(np.sign))
                variance += more
            if assumed().flushes:  # any product or partial sum may be lost by itself
                variance += Variance(np.where(squares > 0, _FLUSHED_TERMS * FORMATS[SINGLE].tiny ** 2, 0))
            return Error.of(sums.in_range(Estimate(step.value, variance, shift=shift), squares, terms, to))

        step = derived(compute, arguments, kind="product", error=error)
        return self.passed_on(step)

    def atomic(
        self, total: Step, compute: Callable[..., Any], terms: Sequence[Step], count: Array, format: str
    ) -> Step:
        """With the roundings of so many partial sums to a narrower format. The last is the result's own."""

        def error() -> Error:
            squares = np.asarray(compute(*(np.square(x.value) for x in terms)))
            partials = np.maximum(count - 2, 0) * (squares / 2 + np.square(total.value) / 3)
            return Error(format_of(format).unit * np.nan_to_num(np.sqrt(partials / 3), posinf=0))

        return derived(same, [total], error=error) if (count > 2).any() else total

    def matmul(self, a: Step, b: Step) -> Step:
        return self.products(np.matmul, [a, b], a.value.shape[-1])

    def scan(self, x: Step, axis: int) -> Step:
        """Each partial sum's rounding stays in all later ones. Terms that are alike round alike."""
        unit, length = accumulator(self._sums).unit, x.value.shape[axis]

        def error() -> Error:
            squares = np.square(x.value).cumsum(axis)
            count = np.arange(1, length + 1).reshape([-1] + [1] * (x.value.ndim - 1 - axis % x.value.ndim))
            # In another order, partial sums are differences of these, which are about as large as √Σt².
            sigma = np.nan_to_num(unit * np.sqrt((np.square(step.value) + squares / 2) / 3), posinf=0)
            drift = np.nan_to_num(np.sqrt(3 * sums.drift(step.value, squares, count, unit)), posinf=0)
            if assumed().ties_away:
                drift += np.nan_to_num(unit * np.abs(step.value) * 2, posinf=0)
            ends = (np.copysign(drift, step.value), -np.copysign(drift, step.value)) if drift.any() else None
            return Error(sigma, ends=ends, spread=lambda noise: noise.cumsum(axis))

        step = derived(lambda values: values.cumsum(axis), [x], error=error if x.is_float else None)
        return step
