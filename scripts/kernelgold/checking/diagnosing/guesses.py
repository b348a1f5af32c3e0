"""Tell whether an output is right for a reference with one step less, or one rounding more."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from itertools import product

import numpy as np

from kernelgold.checking.criteria import Criteria
from kernelgold.checking.deciding.allowance import Errors
from kernelgold.checking.deciding.statistics import NOT_FINITE, measure
from kernelgold.checking.deciding.subject import Subject
from kernelgold.checking.diagnosing.evidence import OR_A_BUG, Evidence
from kernelgold.checking.diagnosing.precision import DECISIVE, advantage, fits_in_size, is_small_and_white
from kernelgold.numerics.arithmetic import FUNCTIONS, Guess
from kernelgold.numerics.formats import DOUBLE, FORMATS, SINGLE, Array
from kernelgold.system.text import percent

Accepts = Callable[[Guess], bool]
Resolves = Callable[[Criteria], float | None]  # judges all the run's outputs again: None unless they pass
_NEAR_IDENTITY = {"tanh": "tanh, as in a soft cap,", "sin": "sin"}  # without them, errors look like noise
_NARROW = ("bfloat16", "float16")
_MOST_EXPRESSIONS, _MOST_ROUNDINGS, _MOST_TRIED, _FEWEST = 40, 3, 3, 32
_GROSS = 0.1  # of the largest result: no rounding of intermediates gives such an error
_REMEDY = f". If the kernel is meant to round there, add that cast to the reference{OR_A_BUG}"


def function_left_out(evidence: Evidence) -> str | None:
    comparison, subject = evidence.comparison, evidence.subject
    if comparison.is_copy or comparison.tolerance or evidence.measurement.failed(NOT_FINITE):
        return None
    sample, used = subject.first_rows
    for name in (name for name in _NEAR_IDENTITY if name in used):
        if measure(subject.guessing(Guess(left_out=name)).sample()[0]).passed and not measure(sample).passed:
            return f"{_NEAR_IDENTITY[name]} is left out: this is the right output without it"
    return None


def single_for_double(evidence: Evidence) -> str | None:
    storage, errors = evidence.comparison.storage, _first_errors(evidence.subject)
    if not (storage and storage.has_format == DOUBLE and errors and (usable := _usable(errors)).any()):
        return None
    error, size = (np.abs(x[usable]).mean() for x in (errors.actual - errors.expected, errors.expected))
    if 1 / 64 < error / size / FORMATS[SINGLE].unit < 1024:
        return f"errors as large as float32's, where the reference computes in float64{OR_A_BUG}"
    return None


def _first_errors(subject: Subject) -> Errors | None:
    sample = subject.first_rows[0]
    with np.errstate(all="ignore"):
        return sample.errors(slice(0, sample.rows))


def _usable(errors: Errors) -> Array:
    return np.asarray(np.isfinite(errors.actual) & np.isfinite(errors.expected) & ~np.asarray(errors.excused))


def _effects(subject: Subject) -> tuple[Array, dict[tuple[str, str], Array]]:
    """The first rows' errors, and what really rounding each expression to each format does to those rows."""
    expressions = sorted(subject.first_rows[1].difference(FUNCTIONS))
    if not (0 < len(expressions) <= _MOST_EXPRESSIONS and (errors := _first_errors(subject))):
        return np.zeros(0), {}
    if (usable := _usable(errors)).sum() < _FEWEST:
        return np.zeros(0), {}
    # Where nothing rounds there is no σ, and an error is taken relative to the result.
    scale = np.where(errors.sigma > 0, errors.sigma, FORMATS[SINGLE].unit * np.abs(errors.expected) + 1e-38)

    def values(roundings: Mapping[str, str]) -> Array:
        sample = subject.guessing(Guess(roundings=roundings, is_literal=True)).sample()[0]
        return sample.expected_values(errors.rows)

    with np.errstate(all="ignore"):
        plain = values({})
        effects = {
            own: ((values(dict([own])) - plain) / scale)[usable] for own in product(expressions, _NARROW)
        }
        z = ((errors.actual - plain) / scale)[usable]
    # A rounding touches most elements. One that fits only a few, as by losing a tail, is not the cause.
    most = 16 * np.median(np.abs(z))
    finite = {own: effect for own, effect in effects.items() if np.isfinite(effect).all() and effect.any()}
    return z, {own: effect for own, effect in finite.items() if np.median(np.abs(effect)) <= most}


def _spelled(roundings: Mapping[str, str]) -> str:
    return " and ".join(f"{expression} rounded to {format}" for expression, format in roundings.items())


def _reproducing(subject: Subject, z: Array, effects: Mapping[tuple[str, str], Array]) -> Guess | None:
    """The roundings that give a part of the very errors."""
    chosen: dict[str, str] = {}
    while len(chosen) < _MOST_ROUNDINGS:
        fits = {
            own: (z @ effect) / (effect @ effect) for own, effect in effects.items() if own[0] not in chosen
        }
        gains = {own: fit * (z @ effects[own]) for own, fit in fits.items() if 0.25 < fit < 1.5}
        if not gains or gains[best := max(gains, key=gains.__getitem__)] < (z @ z) * max(0.1, 16 / len(z)):
            break
        chosen, z = chosen | dict([best]), z - fits[best] * effects[best]
    guess = Guess(roundings=chosen)
    return guess if chosen and measure(subject.guessing(guess).sample()[0]).passed else None


def _resembling(subject: Subject, z: Array, effects: Mapping[tuple[str, str], Array]) -> Guess | None:
    """A kernel may round a multiple of an expression, such as p before it is normalised."""
    if not ((declared := _first_errors(subject)) and is_small_and_white(declared)):
        return None
    distances = {own: abs(np.log((effect @ effect) / (z @ z))) for own, effect in effects.items()}
    found: list[tuple[float, Guess]] = []
    for own in sorted(distances, key=distances.__getitem__)[:_MOST_TRIED]:
        sample = subject.guessing(guess := Guess(roundings=dict([own]))).sample()[0]
        if (coarser := sample.errors(declared.rows)) and fits_in_size(sample, declared):
            found.append((advantage(declared, coarser), guess))
    best = max(found, key=lambda pair: pair[0], default=None)
    return best[1] if best and best[0] >= DECISIVE else None


def one_more_rounding(evidence: Evidence, accepts: Accepts) -> str | None:
    """Of a plain reference, whose expressions have names."""
    subject = evidence.subject
    z, effects = _effects(subject)
    if not effects or measure(subject.first_rows[0]).passed:
        return None
    with np.errstate(all="ignore"):
        if (guess := _reproducing(subject, z, effects)) and accepts(guess):
            return f"more rounding than the reference has: {_spelled(guess.roundings)} explains it{_REMEDY}"
        if (guess := _resembling(subject, z, effects)) and accepts(guess):
            return f"noise as of one more rounding: it would pass with {_spelled(guess.roundings)}{_REMEDY}"
    return None


def mixed_precision(evidence: Evidence, criteria: Criteria, resolves: Resolves, is_large: bool) -> str | None:
    """The finer format first, unless the inputs have the other. A large output's first rows come first."""
    subject = evidence.subject
    with np.errstate(all="ignore"):
        errors = (
            evidence.comparison.errors(evidence.comparison.blocks()[0]) if subject.remarks.is_plain else None
        )
    if criteria.arithmetic.intermediates or not errors or evidence.measurement.failed(NOT_FINITE):
        return None
    worst, sizes = evidence.measurement.worst, np.abs(errors.expected[_usable(errors)])
    is_gross = worst and abs(worst.actual - worst.expected) > _GROSS * max(
        abs(worst.expected), sizes.max(initial=0)
    )
    if is_gross and not subject.remarks.has_choices:
        return None
    own = {tensor.dtype for tensor in subject.golden.tensors.tensors.values()}
    for format in [name for name in _NARROW if name in own][:1] or _NARROW[::-1]:
        arithmetic = replace(criteria.arithmetic, intermediates=format)
        if is_large and not subject.remarks.has_choices:
            coarser = subject.declaring(replace(subject.declared, arithmetic=arithmetic))
            if measure(subject.first_rows[0]).passed or not measure(coarser.sample()[0]).passed:
                continue
        if (resolution := resolves(replace(criteria, arithmetic=arithmetic))) is not None:
            then = f", and an error of scale of {percent(resolution)} would still fail" if resolution else ""
            return f"errors of mixed precision: `intermediates: {format}` would accept it{then}{OR_A_BUG}"
    return None
