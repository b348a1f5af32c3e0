"""Leave an output's own rounding out of its reference. The check knows it exactly, and replicas would not."""

from collections.abc import Callable, Collection
from functools import cache

from kernelgold.formulas.steps import Step, derived, in_order
from kernelgold.numerics.formats import DOUBLE
from kernelgold.system.errors import Refusal


def _without(result: Step, is_dropped: Callable[[Step], bool], is_passed: Callable[[Step], bool]) -> Step:
    @cache
    def before(step: Step) -> Step:
        if is_dropped(step):
            return before(step.arguments[0])
        if not (step.compute and is_passed(step)):
            return step
        arguments = [before(argument) for argument in step.arguments]
        is_same = all(a is b for a, b in zip(arguments, step.arguments, strict=True))
        return step if is_same else derived(step.compute, arguments, kind=step.kind)

    return before(result)


def before_rounding(result: Step, formats: Collection[str]) -> Step:
    return _without(
        result,
        lambda step: step.kind == "rounding" and step.format in formats,
        lambda step: step.kind == "move" and step.is_float,
    )


def before_quantising(result: Step) -> Step:
    """The real value, where round() is followed only by casts, clamps, moves and a zero point."""
    try:
        return _without(
            result,
            lambda step: (
                bool(step.refusal)
                and (step.kind == "rounding" or (step.kind == "whole" and not step.arguments[0].refusal))
            ),
            lambda step: bool(step.refusal) and step.kind in ("move", "offset"),
        )
    except (IndexError, TypeError, RuntimeError):  # it was an index
        raise Refusal(result.refusal) from None


def rounds_doubles(result: Step) -> bool:
    """Whether all that round() is given on the way to it is float64 work."""
    return {step.arguments[0].format for step in in_order([result]) if step.kind == "whole"} == {DOUBLE}
