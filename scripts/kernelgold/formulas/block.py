"""A formula on one block of rows: its trace, and the estimates of its results."""

from __future__ import annotations

import math
import warnings
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from kernelgold.formulas import libraries
from kernelgold.formulas.last_steps import Wanted, before_quantising, estimate_for
from kernelgold.formulas.ledger import Choice, Imposed, Ledger
from kernelgold.formulas.replicas import spreads_of
from kernelgold.formulas.retracing import Nudge, with_exits
from kernelgold.formulas.steps import Result, Step, are_same, in_order
from kernelgold.formulas.tracing import Call, Tracing
from kernelgold.numerics.arithmetic import assumed
from kernelgold.numerics.estimate import IS_UNTRACED, Estimate
from kernelgold.numerics.formats import DOUBLE, FORMATS, SINGLE, Array
from kernelgold.system.errors import Refusal

_MOST_EXITS = 64


@contextmanager
def untraced() -> Iterator[None]:
    token = IS_UNTRACED.set(True)
    try:
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            yield
    finally:
        IS_UNTRACED.reset(token)


@dataclass(frozen=True)
class Function:
    """`call` takes the inputs by their keys, and gives a result for each of `wanted`."""

    call: Call
    arrays: str
    wanted: Sequence[Wanted]
    floats: Collection[str]  # the dtypes of its inputs that are no single numbers
    leaves: Collection[Any]  # the inputs that require a gradient


class Trace(NamedTuple):
    given: list[Result]  # as the function returns them
    results: list[Result]  # as they are judged
    ledger: Ledger

    @property
    def values(self) -> list[Array]:
        return [result.step.value for result in self.results]

    @property
    def shapes(self) -> list[tuple[int, ...]]:
        return [result.step.value.shape for result in self.results]

    @property
    def choices(self) -> dict[bytes, Choice]:
        """Without the quantisers that the check allows for by itself."""
        return {
            key: own for key, own in self.ledger.choices.items() if not own.quantiser or own.quantiser.is_used
        }


class Block:
    def __init__(self, function: Function, inputs: Mapping[Any, tuple[Step, str]], tracing: Tracing) -> None:
        self.function, self._inputs, self.tracing = function, inputs, tracing
        with suppress(Exception):
            self.trace = self.traced()
            if not self._is_a_plain_loop():
                return
        self.tracing = replace(tracing, follows_numpy=False)
        try:
            self.trace = self.traced()
        except Exception as error:
            if isinstance(error, Refusal) or all(isinstance(run, Exception) for run in self.plain_runs()):
                raise  # the function's own
            raise Refusal(
                f"the reference runs, but cannot be traced: {type(error).__name__}: {error}"
            ) from None

    def _is_a_plain_loop(self) -> bool:
        """One that fills a plain array runs far faster untraced, and is measured anyway."""
        exits = self.trace.ledger.exits
        is_so = (
            self.function.arrays == "numpy" and len(exits) > _MOST_EXITS and not self.tracing.intermediates
        )
        return is_so and {step.format for step in in_order(exits)} <= {None, SINGLE, DOUBLE}

    def traced(self, imposed: Imposed | None = None, nudge: Nudge | None = None, **changes: Any) -> Trace:
        """float64 work is the kernel's own if it takes float64, or gives that result in float64."""
        function, ledger = self.function, Ledger({} if imposed is None else imposed, nudge)

        @cache
        def traced(has_doubles: bool) -> list[Result]:
            own = replace(self.tracing, has_doubles=has_doubles, ledger=ledger, **changes)
            return libraries.trace(function.arrays, function.call, self._inputs, own, function.leaves)

        def result(at: int, dtype: str) -> Result:
            """For a narrower output, a float64 result or a float64 mask stands for a float32 kernel."""
            takes_doubles = function.floats == {DOUBLE} if dtype in FORMATS else DOUBLE in function.floats
            may_be_double = takes_doubles or dtype == DOUBLE
            if may_be_double and not (traced(True)[at].is_double and dtype in FORMATS):
                return traced(True)[at]
            return replace(traced(False)[at], is_double=False)

        given = [result(at, own.dtype) for at, own in enumerate(function.wanted)]
        return Trace(given, before_quantising(given, function.wanted), ledger)

    def again(self, like: Trace, imposed: Imposed, nudge: Nudge | None = None) -> Trace | None:
        """None if the function does not take these changes, or its results then have other shapes."""
        with suppress(Exception):
            if (trace := self.traced(imposed, nudge)).shapes == like.shapes:
                return trace
        return None

    def with_sizes(self, sizes: Sequence[int]) -> Trace:
        """A shape may hang on near-ties. All are tried as the library takes them, and all one way."""
        choices, seen = self.trace.choices, [list(map(math.prod, self.trace.shapes))]
        if seen[0] == sizes or not choices:
            return self.trace
        spreads = spreads_of([step for choice in choices.values() for step in choice.arguments])
        for key, choice in choices.items():
            if not (own := choice.among(spreads)).count:
                continue
            random, hinted = np.random.default_rng(0), (own.like(hint, choice.exact) for hint in choice.hints)
            for outcome in (
                *hinted,
                *(change(choice.exact) for change in own.sweeping()),
                own.at_random(random),
            ):
                with suppress(Exception):
                    seen.append(list(map(math.prod, (trace := self.traced({key: outcome})).shapes)))
                    if seen[-1] == sizes:
                        return trace
        if (np.min(seen, axis=0) <= sizes).all() and (np.max(seen, axis=0) >= sizes).all():
            raise Refusal(
                "the output's shape hangs on near-ties: have the reference keep its shape, with where"
            )
        return self.trace

    def replicated(self, trace: Trace | None = None) -> list[Estimate]:
        """It does not call the function, so any thread can do it."""
        trace = trace or self.trace
        if (guess := assumed().guess) and guess.is_literal:
            return list(map(Estimate, trace.values))
        with np.errstate(all="ignore"):
            return list(map(estimate_for, trace.results, self.function.wanted))

    def whole(self, trace: Trace, replicated: list[Estimate] | None = None) -> list[Estimate]:
        """With what happens to values outside the tracer."""

        def retrace(nudge: Nudge | None) -> list[Array] | None:
            return again.values if (again := self.again(trace, trace.ledger.imposed, nudge)) else None

        estimates, guess = replicated or self.replicated(trace), assumed().guess
        if not trace.ledger.exits or (guess and guess.is_literal):
            return estimates
        if not are_alike(retrace(None) or [], trace.values):
            raise Refusal("the reference cannot be judged: it gives another result on each call")
        estimates, trace.ledger.jumps = with_exits(
            estimates, trace.ledger.exits, retrace, self.tracing.intermediates
        )
        return estimates

    def plain_runs(self) -> Iterator[list[Array] | Exception]:
        """On inputs of each width in turn. A function may not take wide ones, or may go by their dtype."""
        function, tried = self.function, []
        for least in libraries.PLAIN_WIDTHS[function.arrays]:
            inputs = {
                key: (step.value, least if least and dtype != DOUBLE else dtype)
                for key, (step, dtype) in self._inputs.items()
            }
            if (dtypes := [dtype for _, dtype in inputs.values()]) not in tried:
                tried.append(dtypes)
                try:
                    with untraced():
                        outcome: Any = libraries.run(function.arrays, function.call, inputs, function.leaves)
                except Exception as error:
                    outcome = error
                yield outcome


def are_alike(some: Sequence[Array], others: Sequence[Array]) -> bool:
    pairs = zip(some, others, strict=False)
    return len(some) == len(others) and all(a.shape == b.shape and are_same(a, b).all() for a, b in pairs)


def with_jumps(trace: Trace, estimates: list[Estimate]) -> list[Estimate]:
    pairs = zip(estimates, trace.ledger.jumps, strict=False)
    return [
        replace(own, shift=own.shift + jump, rest=None) if jump else own for own, jump in pairs
    ] or estimates
