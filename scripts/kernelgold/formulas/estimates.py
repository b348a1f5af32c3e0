"""The estimates that a check gets for one block, and the remarks on them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from kernelgold.formulas.agreement import agreed
from kernelgold.formulas.block import Block, with_jumps
from kernelgold.formulas.following import followed
from kernelgold.formulas.last_steps import Wanted
from kernelgold.formulas.steps import are_same
from kernelgold.formulas.targets import grid_of, held, is_beyond
from kernelgold.numerics.estimate import Estimate
from kernelgold.numerics.formats import Array, format_of, half_step
from kernelgold.numerics.remarks import Remarks

_OUTSIDE = "what the reference computes on plain arrays"


def _is_the_library_s(block: Block, outputs: Sequence[Array | None]) -> bool:
    """Whether an output is far nearer to the function's own run than to its float64 values."""

    def is_so(actual: Array | None, plain: Array, exact: Array, wanted: Wanted) -> bool:
        if actual is None or not actual.size == plain.size == exact.size:
            return False
        actual, plain, exact = (held(own, wanted).ravel() for own in (actual, plain, exact))
        step = half_step(actual, format_of(grid_of(wanted)))
        near, far = (
            np.fmin(np.abs(own - actual) / step, 8).sum(where=~are_same(own, actual))
            for own in (plain, exact)
        )
        return bool(2 * near < far)

    if all(own is None for own in outputs) or isinstance(plain := next(block.plain_runs()), Exception):
        return False
    return any(map(is_so, outputs, plain, block.trace.values, block.function.wanted))


def estimates_of(
    block: Block,
    replicated: list[Estimate],
    outputs: Sequence[Array | None],
    remarks: Remarks,
    is_whole: bool,
) -> list[Estimate]:
    """`outputs` are the kernel's, where its choices are to be followed."""
    with np.errstate(all="ignore"):
        estimates, wanted = agreed(block, replicated), block.function.wanted
        if block.trace.ledger.rounds_within and _is_the_library_s(block, outputs):
            block.tracing = replace(block.tracing, rounds_within=True)
            block.trace = block.traced()
            estimates = block.whole(block.trace)
        is_sized = is_whole and all(own.dtype for own in wanted)
        trace = block.with_sizes([math.prod(own.shape) for own in wanted]) if is_sized else block.trace
        estimates = estimates if trace is block.trace else block.whole(trace)
        trace, estimates = followed(block, trace, estimates, outputs, remarks)
        if any(trace.ledger.jumps) and any(map(is_beyond, estimates, outputs, wanted)):
            estimates = with_jumps(trace, estimates)
            remarks.doubt = "near-ties cannot be followed outside the reference's arrays: keep them inside"
    ledger = trace.ledger
    outside = [_OUTSIDE] if any(step.value.size > 1 for step in ledger.exits) else []
    remarks.measured = [*dict.fromkeys([*remarks.measured, *ledger.measured, *outside])]
    remarks.has_choices |= bool(trace.choices) or ledger.rounds_within or any(ledger.jumps)
    if ledger.unsteady:
        remarks.doubt = (
            f"rounding alone changes {', '.join(ledger.unsteady)} so much: use better conditioned inputs"
        )
    return estimates
