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
from kernelgold.formulas.agreement import Misruled, difference, find_another_value
from kernelgold.formulas.alternatives import Alternatives
from kernelgold.formulas.discrete import COMPARISON
from kernelgold.formulas.following import Attempt, Search, Target
from kernelgold.formulas.last_steps import Wanted, before_quantising, estimate_for
from kernelgold.formulas.ledger import Choice, Imposed, Ledger
from kernelgold.formulas.replicas import REPLICAS, spreads_of
from kernelgold.formulas.retracing import Nudge, with_exits, with_larger_error, with_noise
from kernelgold.formulas.steps import Result, Step, are_same, in_order, random_refused
from kernelgold.formulas.tracing import Call, Tracing
from kernelgold.numerics.arithmetic import assumed
from kernelgold.numerics.estimate import IS_UNTRACED, Estimate
from kernelgold.numerics.formats import DOUBLE, FORMATS, ROUNDINGS, SINGLE, Array, format_of, half_step
from kernelgold.numerics.remarks import Remarks
from kernelgold.numerics.tensors import matrix_shape
from kernelgold.system.errors import Refusal

_OUTSIDE = "what the reference computes on plain arrays"
_MOST_KINKS = 4
_RARE_SEED = 0x5EED_A5A5
_BEYOND, _MOST_EXITS = 8, 64
_VAGUE = 0.25  # of a row's results: noise that could hide a wrong choice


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
        self._function, self._inputs, self._tracing = function, inputs, tracing
        with suppress(Exception):
            self.trace = self._traced()
            if not self._is_a_plain_loop():
                return
        self._tracing = replace(tracing, follows_numpy=False)
        try:
            self.trace = self._traced()
        except Exception as error:
            if isinstance(error, Refusal) or all(isinstance(run, Exception) for run in self._plain_runs()):
                raise  # the function's own
            raise Refusal(
                f"the reference runs, but cannot be traced: {type(error).__name__}: {error}"
            ) from None

    def _is_a_plain_loop(self) -> bool:
        """One that fills a plain array runs far faster untraced, and is measured anyway."""
        exits = self.trace.ledger.exits
        is_so = (
            self._function.arrays == "numpy" and len(exits) > _MOST_EXITS and not self._tracing.intermediates
        )
        return is_so and {step.format for step in in_order(exits)} <= {None, SINGLE, DOUBLE}

    def _traced(self, imposed: Imposed | None = None, nudge: Nudge | None = None, **changes: Any) -> Trace:
        """float64 work is the kernel's own if it takes float64, or gives that result in float64."""
        function, ledger = self._function, Ledger({} if imposed is None else imposed, nudge)

        @cache
        def traced(has_doubles: bool) -> list[Result]:
            own = replace(self._tracing, has_doubles=has_doubles, ledger=ledger, **changes)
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

    def _again(self, like: Trace, imposed: Imposed, nudge: Nudge | None = None) -> Trace | None:
        """None if the function does not take these changes, or its results then have other shapes."""
        with suppress(Exception):
            if (trace := self._traced(imposed, nudge)).shapes == like.shapes:
                return trace
        return None

    def _with_sizes(self, sizes: Sequence[int]) -> Trace:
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
                    seen.append(list(map(math.prod, (trace := self._traced({key: outcome})).shapes)))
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
            return list(map(estimate_for, trace.results, self._function.wanted))

    def _whole(self, trace: Trace, replicated: list[Estimate] | None = None) -> list[Estimate]:
        """With what happens to values outside the tracer."""

        def retrace(nudge: Nudge | None) -> list[Array] | None:
            return again.values if (again := self._again(trace, trace.ledger.imposed, nudge)) else None

        estimates, guess = replicated or self.replicated(trace), assumed().guess
        if not trace.ledger.exits or (guess and guess.is_literal):
            return estimates
        if not _are_alike(retrace(None) or [], trace.values):
            raise Refusal("the reference cannot be judged: it gives another result on each call")
        estimates, trace.ledger.jumps = with_exits(
            estimates, trace.ledger.exits, retrace, self._tracing.intermediates
        )
        return estimates

    def _following(
        self, first: Trace, estimates: list[Estimate], outputs: Sequence[Array | None], remarks: Remarks
    ) -> tuple[Trace, list[Estimate]]:
        """With the choices that suit these outputs best."""
        known = [
            at for at, own in enumerate(outputs) if own is not None and own.size == estimates[at].value.size
        ]
        latest: list[Any] = [first, estimates]

        def joined(parts: Sequence[Any]) -> Array:
            return np.concatenate([_held(parts[at], self._function.wanted[at]) for at in known], axis=None)

        def attempt(imposed: Imposed) -> Attempt | None:
            trace = self._again(first, imposed)
            return trace and Attempt(imposed, joined(trace.values), trace.choices)

        def target_of(best: Attempt) -> Target:
            if best.imposed is not latest[0].ledger.imposed and (trace := self._again(first, best.imposed)):
                latest[:] = trace, self._whole(trace)
            parts = (_allowance(latest[1][at], outputs[at], self._function.wanted[at]) for at in known)
            return Target(joined(outputs), *map(np.concatenate, zip(*parts, strict=True)))

        def at_random() -> list[Array] | None:
            imposed = dict(trace.ledger.imposed)
            for key, rows in crowded.items():
                outcome = imposed.get(key, trace.choices[key].exact)
                imposed[key] = np.where(rows, search.alternatives[key].at_random(random), outcome)
            return again.values if (again := self._again(first, imposed)) else None

        if not (known and first.choices):
            return first, estimates
        hints = [own for own in outputs if own is not None]
        hints += [
            np.argsort(own) for own in hints if own.dtype.kind in "iu" and own.ndim
        ]  # of an inverse order
        search = Search(attempt, Attempt(first.ledger.imposed, joined(first.values), first.choices), hints)
        crowded, random = search.improve(target_of), np.random.default_rng(0)
        trace, estimates = latest
        for key in trace.ledger.imposed.keys() & trace.choices.keys():
            remarks.followed += int(
                np.count_nonzero(~are_same(trace.ledger.imposed[key], trace.choices[key].exact))
            )
        for key in list(crowded):  # an output that is the choice itself has been tried whole
            outcome = trace.ledger.imposed.get(key, trace.choices[key].exact)
            if any(np.array_equal(trace.values[at], outcome) for at in known):
                del crowded[key]
        if not search.is_settled():
            estimates = self._past_kinks(trace, estimates, search.alternatives)
        if not crowded:
            return trace, estimates
        wider = with_noise(estimates, (at_random() for _ in range(REPLICAS)))
        if any(a is not b for a, b in zip(estimates, wider, strict=True)):
            remarks.unfollowed = [
                *dict.fromkeys([*remarks.unfollowed, *(trace.choices[key].name for key in crowded)])
            ]
            if any(map(_is_vague, estimates, wider)):
                names = ", ".join(remarks.unfollowed)
                remarks.doubt = f"near-ties of {names} are too many to follow: return those choices too"
        return trace, wider

    def _past_kinks(
        self, trace: Trace, estimates: list[Estimate], alternatives: Mapping[bytes, Alternatives]
    ) -> list[Estimate]:
        """A comparison may change a result's error and hardly its value, as in x · (x > 0)."""
        near = [key for key, own in trace.choices.items() if own.name == COMPARISON and key in alternatives]
        for key in [key for key in near if alternatives[key].count][:_MOST_KINKS]:
            outcome = next(alternatives[key].sweeping())(
                trace.ledger.imposed.get(key, trace.choices[key].exact)
            )
            if other := self._again(trace, {**trace.ledger.imposed, key: outcome}):
                estimates = list(map(with_larger_error, estimates, self.replicated(other)))
        return estimates

    def _plain_runs(self) -> Iterator[list[Array] | Exception]:
        """On inputs of each width in turn. A function may not take wide ones, or may go by their dtype."""
        function, tried = self._function, []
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

    def _disagreement(self, trace: Trace, estimates: list[Estimate]) -> str | None:
        """Unless one of the plain runs agrees, with its own choices."""

        def of(plain: list[Array], trace: Trace, estimates: list[Estimate]) -> str | None:
            parts = zip(
                plain,
                trace.given,
                trace.results,
                _with_jumps(trace, estimates),
                self._function.wanted,
                strict=True,
            )
            found = (difference(x, a.step, b.step, own, wanted.formats) for x, a, b, own, wanted in parts)
            return next(filter(None, found), None)

        problems, runs = [], []
        for outcome in self._plain_runs():
            if isinstance(outcome, Exception):
                problems.append(f"raises {type(outcome).__name__}: {outcome}")
            elif text := of(outcome, trace, estimates):
                problems.append(f"gives {text}")
                runs.append(outcome)
            else:
                return None
        if runs and trace is self.trace:
            sized = self._with_sizes([plain.size for plain in runs[0]])
            estimates = estimates if sized is trace else self._whole(sized)
            if not of(runs[0], *self._following(sized, estimates, runs[0], Remarks())):
                return None
        return min(problems)

    def _agreed(self, replicated: list[Estimate] | None) -> list[Estimate]:
        """Where the trace is at fault, more of the function is measured."""
        # A module that the function builds draws its first weights, and may then get others.
        random = self.trace.ledger.random
        if random and not _are_alike(self._traced(seed=_RARE_SEED).values, self.trace.values):
            raise random_refused(random[-1])
        estimates, tracing = self._whole(self.trace, replicated), self._tracing
        if assumed().guess or not (problem := self._disagreement(self.trace, estimates)):
            return estimates
        try:
            self._traced(inspect=find_another_value)
        except Misruled as misruled:
            self._tracing = replace(tracing, distrusted=tracing.distrusted | {str(misruled)})
        else:
            # Widened inputs do not reach a weight or a cast, after which the library may even add in 16 bits.
            steps = in_order(result.step for result in self.trace.results)
            formats = {own.format for step in steps for own in (step, *step.arguments)}
            if narrow := next((name for name in ("bfloat16", "float16") if name in formats), None):
                for changes in ({"accumulate": narrow, "working": narrow}, {"rounds_within": True}):
                    if not self._disagreement(coarse := self._traced(**changes), self._whole(coarse)):
                        return estimates
        if self._tracing == tracing:
            self._tracing = replace(tracing, follows_numpy=False)
        if self._tracing == tracing:
            raise Refusal(
                f"the reference cannot be judged: run by itself and not traced, it {problem}. "
                "Is it random, or does it go by earlier calls?"
            )
        self.trace = self._traced()
        return self._agreed(None)

    def _is_the_library_s(self, outputs: Sequence[Array | None]) -> bool:
        """Whether an output is far nearer to the function's own run than to its float64 values."""

        def is_so(actual: Array | None, plain: Array, exact: Array, wanted: Wanted) -> bool:
            if actual is None or not actual.size == plain.size == exact.size:
                return False
            actual, plain, exact = (_held(own, wanted).ravel() for own in (actual, plain, exact))
            step = half_step(actual, format_of(_grid(wanted)))
            near, far = (
                np.fmin(np.abs(own - actual) / step, 8).sum(where=~are_same(own, actual))
                for own in (plain, exact)
            )
            return bool(2 * near < far)

        if all(own is None for own in outputs) or isinstance(plain := next(self._plain_runs()), Exception):
            return False
        return any(map(is_so, outputs, plain, self.trace.values, self._function.wanted))

    def estimates(
        self, replicated: list[Estimate], outputs: Sequence[Array | None], remarks: Remarks, is_whole: bool
    ) -> list[Estimate]:
        """`outputs` are the kernel's, where its choices are to be followed."""
        with np.errstate(all="ignore"):
            estimates, wanted = self._agreed(replicated), self._function.wanted
            if self.trace.ledger.rounds_within and self._is_the_library_s(outputs):
                self._tracing = replace(self._tracing, rounds_within=True)
                self.trace = self._traced()
                estimates = self._whole(self.trace)
            is_sized = is_whole and all(own.dtype for own in wanted)
            trace = self._with_sizes([math.prod(own.shape) for own in wanted]) if is_sized else self.trace
            estimates = estimates if trace is self.trace else self._whole(trace)
            trace, estimates = self._following(trace, estimates, outputs, remarks)
            if any(trace.ledger.jumps) and any(map(_is_beyond, estimates, outputs, wanted)):
                estimates = _with_jumps(trace, estimates)
                remarks.doubt = (
                    "near-ties cannot be followed outside the reference's arrays: keep them inside"
                )
        ledger = trace.ledger
        outside = [_OUTSIDE] if any(step.value.size > 1 for step in ledger.exits) else []
        remarks.measured = [*dict.fromkeys([*remarks.measured, *ledger.measured, *outside])]
        remarks.has_choices |= bool(trace.choices) or ledger.rounds_within or any(ledger.jumps)
        if ledger.unsteady:
            remarks.doubt = (
                f"rounding alone changes {', '.join(ledger.unsteady)} so much: use better conditioned inputs"
            )
        return estimates


def _are_alike(some: Sequence[Array], others: Sequence[Array]) -> bool:
    pairs = zip(some, others, strict=False)
    return len(some) == len(others) and all(a.shape == b.shape and are_same(a, b).all() for a, b in pairs)


def _grid(wanted: Wanted) -> str:
    names = [name for name in (*wanted.formats, wanted.dtype) if name in ROUNDINGS]
    return max(
        names, key=lambda name: format_of(name).unit, default="int64" if wanted.dtype == "bool" else SINGLE
    )


def _held(values: Array, wanted: Wanted) -> Array:
    """To the output's range, beyond which a kernel may clamp or overflow."""
    grid = format_of(_grid(wanted))
    return np.asarray(np.clip(values.astype(np.float64), grid.lowest, grid.largest))


def _allowance(estimate: Estimate, actual: Any, wanted: Wanted) -> tuple[Array, Array]:
    """The slack and the σ of a target. A result that is exactly 0 may have an error under another choice."""
    value, shift, sigma = (
        _held(estimate.value, wanted),
        estimate.shift.loose(),
        np.sqrt(estimate.variance.total),
    )
    size = np.nan_to_num(np.abs(_held(actual, wanted))).reshape(value.shape)
    step = half_step(size, format_of(_grid(wanted)))
    slack = np.where(estimate.overflow, np.inf, step + np.maximum(shift.high, -shift.low))
    return slack.ravel(), np.ravel(np.nan_to_num(sigma, posinf=0) + step / 20)


def _is_beyond(estimate: Estimate, actual: Array | None, wanted: Wanted) -> bool:
    if actual is None or actual.size != estimate.value.size:
        return False
    target = Target(_held(actual, wanted).ravel(), *_allowance(estimate, actual, wanted))
    return bool((target.z(_held(estimate.value, wanted).ravel()) > _BEYOND).any())


def _with_jumps(trace: Trace, estimates: list[Estimate]) -> list[Estimate]:
    pairs = zip(estimates, trace.ledger.jumps, strict=False)
    return [
        replace(own, shift=own.shift + jump, rest=None) if jump else own for own, jump in pairs
    ] or estimates


def _is_vague(before: Estimate, after: Estimate) -> bool:
    if before.rest is not None:
        return bool(np.any(after.shift.high - after.shift.low > 2))
    noise, size = (
        np.broadcast_to(np.nan_to_num(part, posinf=0), before.value.shape).reshape(
            matrix_shape(before.value.shape)
        )
        for part in (after.variance.total - before.variance.total, np.square(after.value))
    )
    size = np.maximum(size.mean(axis=1), size.mean())
    return bool((noise.mean(axis=1) > _VAGUE**2 * size).any())
