"""Hold a traced result against what the function gives without the tracer."""

from collections.abc import Callable, Collection
from contextlib import suppress

import numpy as np

from kernelgold.formulas.steps import Step, are_same
from kernelgold.numerics.estimate import Estimate
from kernelgold.numerics.formats import DOUBLE, ROUNDINGS, SINGLE, Array, format_of, half_step, round_to

_SIGMAS, _LIBRARY_ULPS = 16, 32  # a library may be less exact than a right kernel, and is not on trial
_CANCELLED = 1e-12  # what float64 leaves of terms that cancel
_IN_FLOAT64 = 1e-6  # of the results' size: no operation on float64 is that far from its rule by rounding


def _size(values: Array) -> float:
    return float(np.abs(values, dtype=np.float64).max(where=np.isfinite(values), initial=0))


class Misruled(Exception):
    """Its text is the operation whose rule gives another value than the library does."""


def difference(
    plain: Array, step: Step, judged: Step, estimate: Estimate, formats: Collection[str]
) -> str | None:
    """Beyond the plain run's own rounding. `formats` are the last ones, which the estimate leaves out."""
    traced = step.value
    if plain.shape != traced.shape:
        return f"the shape {list(plain.shape)}, not {list(traced.shape)}"
    if (agrees := are_same(plain, traced)).all():
        return None
    if step.inexact or judged is not step or estimate.shift or np.any(estimate.variance.total):
        shift, working = estimate.shift.loose(), format_of(DOUBLE if estimate.format == DOUBLE else SINGLE)
        reach = _SIGMAS * np.sqrt(estimate.variance.total) + np.maximum(shift.high, -shift.low)
        reach = reach + (judged is not step and not step.is_float) + np.abs(estimate.value - judged.value)
        wide, largest = plain.astype(np.float64), working.largest
        if step.is_float:
            reach = reach + 2 * _LIBRARY_ULPS * half_step(np.asarray(_size(traced)), working)
            for name in {*formats, str(step.format)} & ROUNDINGS.keys():
                if (are_same(round_to(wide, name), wide) | np.isinf(wide)).all():
                    reach = reach + 2 * half_step(np.abs(traced) + reach, format_of(name))
                    largest = min(largest, format_of(name).largest)
        else:  # a cast of what lies beyond its range has no one result
            agrees |= ~(np.abs(estimate.value - traced) <= 1)
        agrees |= (np.abs(wide - traced) <= reach) | np.not_equal(estimate.overflow, 0)
        agrees |= np.isfinite(traced) & (np.abs(estimate.value) + reach > largest) & ~(np.abs(wide) < largest)
    if agrees.all():
        return None
    at = np.unravel_index(agrees.argmin(), agrees.shape)
    return f"{plain[at]}, not {traced[at]}"


def find_another_value(name: str, step: Step, by_the_library: Callable[[], Array]) -> Step:
    """Inspects a trace for the operation whose rule is at fault."""
    own, ours = None, step.value
    with suppress(Exception):  # it may not take float64
        own = by_the_library()
    if own is not None and not step.quantisers:
        slack = (_IN_FLOAT64 * _size(ours) + _CANCELLED) * step.is_float
        if own.shape != ours.shape or not (are_same(own, ours) | (np.abs(own - 1.0 * ours) < slack)).all():
            raise Misruled(name)
    return step
