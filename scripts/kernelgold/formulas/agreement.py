"""Hold a traced result against what the function gives without the tracer."""

from __future__ import annotations

from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import replace

import numpy as np

from kernelgold.formulas.block import Block, Trace, are_alike, with_jumps
from kernelgold.formulas.following import followed
from kernelgold.formulas.steps import Step, are_same, in_order, random_refused
from kernelgold.numerics.arithmetic import assumed
from kernelgold.numerics.estimate import Estimate
from kernelgold.numerics.formats import DOUBLE, ROUNDINGS, SINGLE, Array, format_of, half_step, round_to
from kernelgold.numerics.remarks import Remarks
from kernelgold.system.errors import Refusal

_RARE_SEED = 0x5EED_A5A5
_SIGMAS, _LIBRARY_ULPS = 16, 32  # a library may be less exact than a right kernel, and is not on trial
_CANCELLED = 1e-12  # what float64 leaves of terms that cancel
_IN_FLOAT64 = 1e-6  # of the results' size: no operation on float64 is that far from its rule by rounding


def _size(values: Array) -> float:
    return float(np.abs(values, dtype=np.float64).max(where=np.isfinite(values), initial=0))


class _Misruled(Exception):
    """Its text is the operation whose rule gives another value than the library does."""


def _difference(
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


def _find_another_value(name: str, step: Step, by_the_library: Callable[[], Array]) -> Step:
    """Inspects a trace for the operation whose rule is at fault."""
    own, ours = None, step.value
    with suppress(Exception):  # it may not take float64
        own = by_the_library()
    if own is not None and not step.quantisers:
        slack = (_IN_FLOAT64 * _size(ours) + _CANCELLED) * step.is_float
        if own.shape != ours.shape or not (are_same(own, ours) | (np.abs(own - 1.0 * ours) < slack)).all():
            raise _Misruled(name)
    return step


def _disagreement(block: Block, trace: Trace, estimates: list[Estimate]) -> str | None:
    """Unless one of the plain runs agrees, with its own choices."""

    def of(plain: list[Array], trace: Trace, estimates: list[Estimate]) -> str | None:
        parts = zip(
            plain,
            trace.given,
            trace.results,
            with_jumps(trace, estimates),
            block.function.wanted,
            strict=True,
        )
        found = (_difference(x, a.step, b.step, own, wanted.formats) for x, a, b, own, wanted in parts)
        return next(filter(None, found), None)

    problems, runs = [], []
    for outcome in block.plain_runs():
        if isinstance(outcome, Exception):
            problems.append(f"raises {type(outcome).__name__}: {outcome}")
        elif text := of(outcome, trace, estimates):
            problems.append(f"gives {text}")
            runs.append(outcome)
        else:
            return None
    if runs and trace is block.trace:
        sized = block.with_sizes([plain.size for plain in runs[0]])
        estimates = estimates if sized is trace else block.whole(sized)
        if not of(runs[0], *followed(block, sized, estimates, runs[0], Remarks())):
            return None
    return min(problems)


def agreed(block: Block, replicated: list[Estimate] | None) -> list[Estimate]:
    """Where the trace is at fault, more of the function is measured."""
    # A module that the function builds draws its first weights, and may then get others.
    random = block.trace.ledger.random
    if random and not are_alike(block.traced(seed=_RARE_SEED).values, block.trace.values):
        raise random_refused(random[-1])
    estimates, tracing = block.whole(block.trace, replicated), block.tracing
    if assumed().guess or not (problem := _disagreement(block, block.trace, estimates)):
        return estimates
    try:
        block.traced(inspect=_find_another_value)
    except _Misruled as misruled:
        block.tracing = replace(tracing, distrusted=tracing.distrusted | {str(misruled)})
    else:
        # Widened inputs do not reach a weight or a cast, after which the library may even add in 16 bits.
        steps = in_order(result.step for result in block.trace.results)
        formats = {own.format for step in steps for own in (step, *step.arguments)}
        if narrow := next((name for name in ("bfloat16", "float16") if name in formats), None):
            for changes in ({"accumulate": narrow, "working": narrow}, {"rounds_within": True}):
                if not _disagreement(block, coarse := block.traced(**changes), block.whole(coarse)):
                    return estimates
    if block.tracing == tracing:
        block.tracing = replace(tracing, follows_numpy=False)
    if block.tracing == tracing:
        raise Refusal(
            f"the reference cannot be judged: run by itself and not traced, it {problem}. "
            "Is it random, or does it go by earlier calls?"
        )
    block.trace = block.traced()
    return agreed(block, None)
