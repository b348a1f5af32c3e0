"""The steps that both kinds of formula are made of. Each computes in float32, as a kernel does at least."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from kernelgold.formulas.steps import Error, Step, derived, moved, unmodelled, widened
from kernelgold.numerics import estimate, sums
from kernelgold.numerics.arithmetic import ULP, accuracy_of, assumed
from kernelgold.numerics.estimate import Estimate
from kernelgold.numerics.formats import FORMATS, Array, accumulator, format_of, round_to
from kernelgold.numerics.uncertainty import Amount, Shift

SINGLE = "float32"
_UNIT = FORMATS[SINGLE].unit


class Function(NamedTuple):
    """What any right kernel's may be off by, beside the rounding of its result."""

    unit: str  # under which a kernel can declare more
    ulps: float
    absolute: float = 0.0
    scales_argument: bool = False  # as exp2(x · log2(e)) does


FUNCTIONS = {
    **dict.fromkeys(("exp", "sinh", "cosh"), Function("exp", 2, scales_argument=True)),
    "exp2": Function("exp", 2),
    "expm1": Function("exp", 2, 4 * _UNIT, scales_argument=True),
    **dict.fromkeys(("log", "log2", "log10", "log1p"), Function("log", 2, 4 * _UNIT)),
    "sqrt": Function("rsqrt", 0),
    "rsqrt": Function("rsqrt", 1),
    "reciprocal": Function("reciprocal", 0),
    "tanh": Function("tanh", 2, 4 * _UNIT),
    **dict.fromkeys(("erf", "erfc"), Function("erf", 0, 10 * _UNIT)),
    "sin": Function("sin", 1, 2 * _UNIT),
    "cos": Function("cos", 1, 2 * _UNIT),
}
NEAR_TIES = "near-ties may go either way, so give the scores as the reference, and the output the rule TopK"
LAST_STEP = "give the value that precedes it as the reference of an integer output"


def stored(values: Array, dtype: str) -> Step:
    """An input, which the hardware may flush."""
    wide = widened(values)
    if assumed().flushes and dtype in FORMATS and ((wide != 0) & (np.abs(wide) < FORMATS[dtype].tiny)).any():
        lost = np.where(np.abs(wide) < FORMATS[dtype].tiny, -wide, 0)
        return derived(lambda same: same, [Step(wide)], error=lambda: Error(ends=(0.0, lost)), format=dtype)
    return Step(wide, format=dtype if dtype in FORMATS else None)


def constant(values: Any) -> Step:
    """A kernel holds it in float32."""
    step = Step(widened(values))
    return rounding(step, SINGLE) if step.is_float else step


def as_float(x: Step) -> Step:
    return x if x.is_float else derived(lambda values: values.astype(np.float64), [x], kind="move")


def rounding(x: Step, format: str) -> Step:
    """Exact values that are all numbers of the format stay exact."""
    x, to = as_float(x), format_of(format)
    if x.format == format or (x.format and not to.quantised and to.holds(format_of(x.format))):
        return x
    if not x.inexact and np.array_equal(round_to(x.value, format), x.value, equal_nan=True):
        return Step(x.value, format=format, is_sum=x.is_sum)

    def error() -> Error:
        own = Error.of(estimate.rounded(Estimate(x.value, is_sum=x.is_sum), format))
        return replace(own, sigma=np.minimum(own.sigma, np.abs(np.nan_to_num(x.value))))  # 0 is a number too

    return derived(lambda same: same, [x], kind="rounding", error=error, format=format, is_sum=x.is_sum)


def arithmetic(compute: Callable[..., Array], a: Step, b: Step) -> Step:
    """np.add, np.subtract or np.multiply."""
    is_sum = compute is not np.multiply
    others = [x for x in (a, b) if not x.refusal]
    is_offset = is_sum and len(others) == 1 and not others[0].inexact and not (others[0].value % 1).any()
    step = derived(compute, [a, b], kind="offset" if is_offset else "other", is_sum=is_sum)
    return rounding(step, SINGLE) if step.is_float else step


def function(name: str, compute: Callable[[Array], Array], x: Step) -> Step:
    own, x = FUNCTIONS[name], as_float(x)
    declared = accuracy_of(own.unit)
    ulps, absolute = max(own.ulps, declared.ulps), max(own.absolute, declared.absolute)
    relative = ulps * ULP + (_UNIT * np.abs(x.value) if own.scales_argument else 0)
    return _approximate(derived(compute, [x]), relative, absolute)


def _approximate(exact: Step, relative: Amount, absolute: float) -> Step:
    def error() -> Error:
        reach = np.nan_to_num(relative * exact.value + np.copysign(absolute, exact.value), posinf=0, neginf=0)
        return Error(ends=(reach, -reach))

    has_error = absolute or np.any(relative)
    return rounding(derived(lambda same: same, [exact], error=error) if has_error else exact, SINGLE)


def quotient(a: Step, b: Step) -> Step:
    """A kernel may multiply by the reciprocal."""
    if not (whole := rounding(derived(np.divide, [a, b]), SINGLE)).inexact:
        return whole
    is_constant = not (b.inexact or b.value.ndim)
    inverse = constant(1 / b.value) if is_constant else function("reciprocal", np.reciprocal, b)
    return arithmetic(np.multiply, as_float(a), inverse)


def power(a: Step, b: Step) -> Step:
    exponent = None if b.inexact or b.value.ndim else float(b.value)
    if not (a.is_float or b.is_float):
        return derived(np.power, [a, b])
    if exponent in (1, 2, 3, 4):
        return a if exponent == 1 else arithmetic(np.multiply, power(a, Step(b.value - 1)), as_float(a))
    if name := {0.5: "sqrt", -0.5: "rsqrt", -1: "reciprocal"}.get(exponent or 0):
        return function(name, lambda x: x ** float(b.value), a)
    exact = derived(np.power, [as_float(a), b])
    if not (whole := rounding(exact, SINGLE)).inexact:
        return whole
    # As exp(b · log a), in which the product's error is the result's relative one.
    by_product = np.abs(np.nan_to_num(np.log(np.abs(exact.value)), posinf=0, neginf=0))
    return _approximate(
        exact, ULP * (2 + accuracy_of("exp").ulps + (1 + accuracy_of("log").ulps) * by_product), 0
    )


def comparison(compute: Callable[..., Array], a: Step, b: Step) -> Step:
    """Its argument is the margin, so that the replicas can see how near it is to going the other way."""
    if not (a.inexact or b.inexact):
        return derived(compute, [a, b])
    margin = derived(np.subtract, [as_float(a), as_float(b)])
    return Step(np.asarray(compute(a.value, b.value)), None, [margin], "comparison")


def stepwise(name: str, compute: Callable[..., Any], arguments: Sequence[Step], remedy: str = "") -> Step:
    """A function that jumps, and so can only take exact values."""
    is_inexact = any(step.inexact and step.is_float for step in arguments)
    refusal = str(unmodelled(f"{name} of values that are not exact", remedy)) if is_inexact else ""
    return derived(compute, arguments, kind="whole" if name == "round" else "other", refusal=refusal)


def to_integer(x: Step, dtype: Any) -> Step:
    def cast(values: Array) -> Array:
        return values.astype(dtype)

    if np.dtype(dtype) == bool:
        return comparison(np.not_equal, x, Step(np.zeros(())))
    if x.refusal and not (x.value % 1).any():
        return derived(cast, [x], kind="rounding")
    return stepwise("a cast to an integer, which truncates,", cast, [x], "put round() before it")


def total(x: Step, axes: Sequence[int] | None, keepdims: bool, format: str) -> Step:
    ndim = x.value.ndim
    summed = tuple(range(ndim)) if axes is None else tuple(axis % max(1, ndim) for axis in axes)[:ndim]

    def error() -> Error:
        terms = np.moveaxis(x.value, summed, range(-len(summed), 0)).reshape(step.value.size, -1)
        own = sums.row_sum(Estimate(terms), format)
        return Error.of(_reshaped(own, step.value.shape))

    is_float = x.is_float and x.value.size > 0
    step = derived(
        lambda values: values.sum(summed, keepdims=keepdims), [x], error=error if is_float else None
    )
    return step


def _reshaped(x: Estimate, shape: tuple[int, ...]) -> Estimate:
    def change(part: Any) -> Any:
        return np.broadcast_to(part, x.value.shape).reshape(shape)

    return Estimate(change(x.value), x.variance.map(change), change(x.overflow), shift=x.shift.map(change))


def mean(x: Step, axes: Sequence[int] | None, keepdims: bool, format: str) -> Step:
    added = total(as_float(x), axes, keepdims, format)
    return quotient(added, constant(x.value.size // max(1, added.value.size)))


def products(
    compute: Callable[..., Any], arguments: Sequence[Step], format: str, count: int | None = None
) -> Step:
    """Sums of products with one factor from each argument, or of one term from any, in any order."""
    to, values = accumulator(format), [step.value for step in arguments]

    def of(change: Callable[[Array], Array]) -> Array:
        return np.asarray(compute(*(change(x.astype(np.float64)) for x in values)))

    def error() -> Error:
        squares, terms = of(np.square), of(np.ones_like) if count is None else count
        variance, shift = sums.dot_variance(step.value, squares, terms, to), Shift()
        if assumed().truncates:
            more, shift = sums.truncation(step.value, squares, terms, of(np.sign))
            variance += more
        return Error.of(sums.in_range(Estimate(step.value, variance, shift=shift), squares, terms, to))

    step = derived(compute, arguments, error=error if any(x.is_float for x in arguments) else None)
    return step


def matmul(a: Step, b: Step, format: str) -> Step:
    return products(np.matmul, [a, b], format, a.value.shape[-1])


def scan(x: Step, axis: int, format: str) -> Step:
    """Each partial sum's rounding stays in all later ones. Terms that are alike round alike."""
    unit, length = accumulator(format).unit, x.value.shape[axis]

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


def sigmoid(x: Step) -> Step:
    one = constant(1.0)
    result = quotient(
        one, arithmetic(np.add, one, function("exp", np.exp, moved(np.negative, [as_float(x)])))
    )
    declared = accuracy_of("sigmoid")
    return _approximate(result, declared.ulps * ULP, declared.absolute)
