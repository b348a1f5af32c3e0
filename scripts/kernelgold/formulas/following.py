"""A block's estimates with the kernel's own choices at near-ties."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from kernelgold.formulas.alternatives import Alternatives
from kernelgold.formulas.block import Block, Trace
from kernelgold.formulas.discrete import COMPARISON
from kernelgold.formulas.ledger import Imposed
from kernelgold.formulas.replicas import REPLICAS
from kernelgold.formulas.retracing import with_larger_error, with_noise
from kernelgold.formulas.search import Attempt, Search
from kernelgold.formulas.steps import are_same
from kernelgold.formulas.targets import Target, allowance, held
from kernelgold.numerics.estimate import Estimate
from kernelgold.numerics.formats import Array
from kernelgold.numerics.remarks import Remarks
from kernelgold.numerics.tensors import matrix_shape

_MOST_KINKS = 4
_VAGUE = 0.25  # of a row's results: noise that could hide a wrong choice


def _is_vague(before: Estimate, after: Estimate) -> bool:
    if before.rest is not None:
        return after is not before
    noise, size = (
        np.broadcast_to(np.nan_to_num(part, posinf=0), before.value.shape).reshape(
            matrix_shape(before.value.shape)
        )
        for part in (after.variance.total - before.variance.total, np.square(after.value))
    )
    size = np.maximum(size.mean(axis=1), size.mean())
    return bool((noise.mean(axis=1) > _VAGUE**2 * size).any())


def _past_kinks(
    block: Block, trace: Trace, estimates: list[Estimate], alternatives: Mapping[bytes, Alternatives]
) -> list[Estimate]:
    """A comparison may change a result's error and hardly its value, as in x · (x > 0)."""
    near = [key for key, own in trace.choices.items() if own.name == COMPARISON and key in alternatives]
    for key in [key for key in near if alternatives[key].count][:_MOST_KINKS]:
        outcome = next(alternatives[key].sweeping())(trace.ledger.imposed.get(key, trace.choices[key].exact))
        if other := block.again(trace, {**trace.ledger.imposed, key: outcome}):
            estimates = list(map(with_larger_error, estimates, block.replicated(other)))
    return estimates


def followed(
    block: Block, first: Trace, estimates: list[Estimate], outputs: Sequence[Array | None], remarks: Remarks
) -> tuple[Trace, list[Estimate]]:
    """With the choices that suit these outputs best."""
    known = [at for at, own in enumerate(outputs) if own is not None and own.size == estimates[at].value.size]
    latest: list[Any] = [first, estimates]

    def joined(parts: Sequence[Any]) -> Array:
        return np.concatenate([held(parts[at], block.function.wanted[at]) for at in known], axis=None)

    def attempt(imposed: Imposed) -> Attempt | None:
        trace = block.again(first, imposed)
        return trace and Attempt(imposed, joined(trace.values), trace.choices)

    def target_of(best: Attempt) -> Target:
        if best.imposed is not latest[0].ledger.imposed and (trace := block.again(first, best.imposed)):
            latest[:] = trace, block.whole(trace)
        parts = (allowance(latest[1][at], outputs[at], block.function.wanted[at]) for at in known)
        return Target(joined(outputs), *map(np.concatenate, zip(*parts, strict=True)))

    def at_random() -> list[Array] | None:
        imposed = dict(trace.ledger.imposed)
        for key, rows in crowded.items():
            outcome = imposed.get(key, trace.choices[key].exact)
            imposed[key] = np.where(rows, search.alternatives[key].at_random(random), outcome)
        return again.values if (again := block.again(first, imposed)) else None

    if not (known and first.choices):
        return first, estimates
    hints = [own for own in outputs if own is not None]
    # An order may be given as its inverse.
    hints += [np.argsort(own) for own in hints if own.dtype.kind in "iu" and own.ndim]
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
        estimates = _past_kinks(block, trace, estimates, search.alternatives)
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
