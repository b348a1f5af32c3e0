"""Say where a failing output is wrong and why, and which declaration fits it, if one does."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from kernelgold.checking.criteria import Criteria
from kernelgold.checking.deciding.noise_tests import RMS
from kernelgold.checking.deciding.statistics import NOT_FINITE
from kernelgold.checking.diagnosing.behaviours import (
    Keys,
    approximate_function,
    lost_tail,
    undeclared_behaviours,
)
from kernelgold.checking.diagnosing.evidence import OR_A_BUG, Evidence
from kernelgold.checking.diagnosing.guesses import (
    Resolves,
    mixed_precision,
    one_more_rounding,
    single_for_double,
)
from kernelgold.checking.diagnosing.patterns import LOST_TAIL, NEVER_WRITTEN, find_patterns
from kernelgold.checking.diagnosing.precision import likely_roundings
from kernelgold.numerics.arithmetic import Guess
from kernelgold.numerics.remarks import Spent, limited_to

_MAY_BE_HARDWARE = (NEVER_WRITTEN, LOST_TAIL, "a constant factor", "a bias", "a finite number")
_COARSEST_ADVISED = 0.05  # the resolution that a looser declaration must leave
_ALWAYS_AFFORDED = 2e9  # work, as `spend` counts it
_NOT_ALL_TRIED = "some causes were not sought, since the reference is costly: try a smaller case"
_LARGE = 1 << 20  # elements, above which a second reference is not made for a fault that has a place


def diagnose(evidence: Evidence, criteria: Criteria, resolves: Resolves | None) -> list[str]:
    """Without `resolves` no declaration is sought.

    Each guess evaluates the reference again. Where that is costly, only the likeliest ones are tried.
    """
    work = evidence.subject.remarks.work
    with limited_to(max(_ALWAYS_AFFORDED, work / 4)) as left:
        (region, cause), comparison = find_patterns(evidence), evidence.comparison
    found = [pattern for pattern in (region, cause) if pattern]
    is_large = evidence.subject.output.tensor.size > _LARGE
    if resolves is None or comparison.is_copy or comparison.tolerance or (region and is_large):
        return found
    if cause and not cause.startswith(_MAY_BE_HARDWARE):
        return found

    def passes(other: Criteria) -> bool:
        """And could still fail."""
        return (resolution := resolves(other)) is not None and resolution <= _COARSEST_ADVISED

    try:
        with limited_to(left[0]):
            found = _declarations(evidence, criteria, passes, region, cause)
    except Spent:
        found.append(_NOT_ALL_TRIED)
    return [*filter(None, [*found, mixed_precision(evidence, criteria, resolves, is_large)])]


def _declarations(
    evidence: Evidence,
    criteria: Criteria,
    passes: Callable[[Criteria], bool],
    region: str | None,
    cause: str | None,
) -> list[str]:
    found = [pattern for pattern in (region, cause) if pattern]

    def accepts(keys: Keys) -> bool:
        return passes(replace(criteria, arithmetic=criteria.arithmetic.declaring(keys)))

    if behaviour := undeclared_behaviours(evidence, accepts):
        return [behaviour, *([cause] if cause and not cause.startswith((NEVER_WRITTEN, LOST_TAIL)) else [])]
    measurement = evidence.measurement
    may_be_a_tail = measurement.wrong and (not cause or cause.startswith(LOST_TAIL))
    if may_be_a_tail and (tail := lost_tail(evidence, accepts)):
        return [*found, tail]
    if region or measurement.failed(NOT_FINITE) or (measurement.wrong == 1 and not measurement.failed(RMS)):
        return found

    def accepts_guess(guess: Guess) -> bool:
        return passes(replace(criteria, arithmetic=replace(criteria.arithmetic, guess=guess)))

    coarser = [] if found else list(_lower_precision(evidence, criteria, passes))
    more = None if found else single_for_double(evidence) or one_more_rounding(evidence, accepts_guess)
    function = approximate_function(evidence, accepts, is_unexplained=not (found or coarser or more))
    return [*filter(None, [function, *found, *([] if function else coarser), more])]


def _lower_precision(
    evidence: Evidence, criteria: Criteria, passes: Callable[[Criteria], bool]
) -> Iterator[str]:
    declarations = ({**criteria.rounding, place: name} for place, name in likely_roundings(evidence.subject))
    lines = [
        f"`rounding: {{{', '.join(map(': '.join, rounding.items()))}}}`"
        for rounding in declarations
        if passes(replace(criteria, rounding=rounding))
    ]
    if lines:
        yield f"noise of a lower precision than declared: {' or '.join(lines)} would accept it{OR_A_BUG}"
