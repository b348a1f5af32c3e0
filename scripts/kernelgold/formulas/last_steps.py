"""Leave an output's own rounding out of its reference. The check knows it exactly, and replicas would not."""

from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache

from kernelgold.formulas.replicas import estimate_of
from kernelgold.formulas.steps import Quantiser, Result, Step, derived
from kernelgold.numerics.estimate import Estimate, rounded
from kernelgold.numerics.formats import DOUBLE, FORMATS, SINGLE


@dataclass(frozen=True)
class Wanted:
    """A result as the kernel stores it. The reference may have more columns, to choose from."""

    shape: tuple[int, ...]
    dtype: str  # empty if a choice is made from it
    formats: Collection[str]  # that the check rounds it to
    name: str = ""  # of the reference

    def is_made_by(self, quantiser: Quantiser) -> bool:
        return quantiser.format in self.formats if quantiser.format else "int" in self.dtype


def _without(result: Step, is_dropped: Callable[[Step], bool], is_passed: Callable[[Step], bool]) -> Step:
    @cache
    def before(step: Step) -> Step:
        if is_dropped(step):
            return before(step.arguments[0])
        if not (step.compute and is_passed(step)):
            return step
        arguments = [before(argument) for argument in step.arguments]
        if all(a is b for a, b in zip(arguments, step.arguments, strict=True)):
            return step
        formats = {argument.format for argument in arguments if argument.is_float}
        format = formats.pop() if len(formats) == 1 else None
        return derived(step.compute, arguments, kind=step.kind, error=step.error, format=format)

    return before(result)


def _before_rounding(result: Step, formats: Collection[str]) -> Step:
    return _without(
        result,
        lambda step: step.inexact and step.kind == "rounding" and step.format in formats,
        lambda step: step.inexact and step.kind == "move",
    )


def before_quantising(results: Sequence[Result], wanted: Sequence[Wanted]) -> list[Result]:
    """The real value, where a quantiser is followed only by casts, clamps, moves and a zero point.

    Any other quantiser is a choice, which all that is made of it must agree on.
    """

    def real(result: Result) -> Result:
        ours = result.step.quantisers
        if ours and not any(quantiser.is_used for quantiser in ours):
            with suppress(IndexError, TypeError, RuntimeError):  # it was an index
                step = _without(
                    result.step,
                    lambda step: bool(step.quantisers & ours) and step.kind in ("rounding", "choice"),
                    lambda step: bool(step.quantisers & ours),
                )
                return replace(result, step=step, is_double=step.format == DOUBLE)
        result.step.use()
        return result

    for result, own in zip(results, wanted, strict=True):
        if not all(map(own.is_made_by, result.step.quantisers)):
            result.step.use()
    return list(map(real, results))


def is_exact(result: Result, wanted: Wanted) -> bool:
    """But for the output's own rounding."""
    return not _before_rounding(result.step, wanted.formats).inexact


def estimate_for(result: Result, wanted: Wanted) -> Estimate:
    step, is_whole = result.step, "int" in wanted.dtype
    if result.is_double and (wanted.dtype in (DOUBLE, "") or is_whole) and step.format not in FORMATS:
        return replace(estimate_of(step), format=DOUBLE)
    step = _before_rounding(step, set(wanted.formats) - {SINGLE})
    # The last step in float32 stays, since a kernel may take another way to it.
    earlier = _before_rounding(step, [SINGLE])
    if earlier is step or step.kind != "rounding":
        return estimate_of(step)
    return rounded(estimate_of(earlier), SINGLE)
