"""Run an audit and print it."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress

import numpy as np

from kernelgold.checking.choices import Choice
from kernelgold.checking.criteria import rounding_problems
from kernelgold.checking.outputs import Judged
from kernelgold.commands.audit.trial import Outcome, probes_of, trial_of
from kernelgold.numerics.arithmetic import IEEE, Arithmetic
from kernelgold.operator.case import Case
from kernelgold.operator.family import Rounding
from kernelgold.operator.profiled import IdleProfile
from kernelgold.system.errors import Refusal


def _exposing_probes(
    case: Case, declared: Rounding, arithmetic: Arithmetic, faults: Collection[str]
) -> dict[str, list[str]]:
    """For each fault, the profiles on which it fails."""
    found: dict[str, list[str]] = {name: [] for name in faults}
    for profile, probe in probes_of(case) if faults else ():
        with suppress(IdleProfile), trial_of(probe, declared, arithmetic) as trial:
            for name in faults:
                if name in trial.faulty and not ((outcome := trial.run(name)).passed or outcome.inconclusive):
                    found[name].append(f"`{profile}`")
    return found


def _sensitivity(files: list[Judged]) -> Iterator[str]:
    """The smallest error in one element that fails, from the limits that a right output was held to."""
    comparisons = [file.comparison for file in files if file.comparison]
    blocks = [
        block
        for comparison in comparisons
        if not comparison.is_copy
        for block in comparison.map(lambda errors: np.stack([errors.allowed, errors.expected]).reshape(2, -1))
    ]
    if any(comparison.is_copy and not isinstance(comparison, Choice) for comparison in comparisons):
        yield "in a copy or an integer: any bit"
    if not blocks:
        return
    allowed, expected = np.hstack(blocks)
    if not allowed.any():
        yield "in a computed output: any, since nothing is rounded before it"
        return
    rms = np.sqrt(np.square(expected).mean())
    for place, share in (("the most sensitive element", 0), ("the median one", 0.5), ("any element", 1)):
        size = np.quantile(allowed, share)
        yield f"at {place}: above {size:.3g} ({100 * size / rms:.2g}% of the output's RMS)"


def _margin(outcome: Outcome) -> str:
    if not outcome.passed:
        return next(file.problem for file in outcome.files if file.problem)
    return "exactly" if outcome.score is None else f"at {outcome.score:.2f} of the limit"


def run_audit(
    case: Case,
    declared_rounding: Mapping[str, str],
    arithmetic: Arithmetic = IEEE,
    captures: Mapping[str, str] | None = None,
) -> int:
    """Print the audit. The exit status is 1 if a right kernel does not pass."""
    if problems := list(rounding_problems(case.family, declared_rounding)):
        raise Refusal(*problems)
    with trial_of(case, declared_rounding, arithmetic, captures) as trial:
        rounding = case.family.rounding_for(case, declared_rounding)
        print(f"audit {case}: emulated kernels, judged as a real one is; no device was run", flush=True)
        if any(output.reference for output in trial.outputs):
            print("rounding: " + ", ".join(f"{place} {name}" for place, name in rounding.items()))
        if departures := arithmetic.departures():
            print("arithmetic: " + ", ".join(f"{key} {value}" for key, value in departures.items()))
        right = {name: trial.run(name) for name in trial.right}
        faulty = {name: trial.run(name) for name in trial.faulty}
        # An outcome reads the files that were written last, so this needs a run of its own.
        sensitivity = list(_sensitivity(trial.run(next(iter(right))).files))
    missed = [name for name, outcome in faulty.items() if outcome.passed or outcome.inconclusive]
    probes = _exposing_probes(case, declared_rounding, arithmetic, missed)
    width = max(map(len, [*right, *faulty]))

    accepted = sum(outcome.passed for outcome in right.values())
    print(f"\nright kernels: {accepted} of {len(right)} accepted")
    for name, outcome in right.items():
        status = "accepted" if outcome.passed else "UNJUDGED" if outcome.inconclusive else "REJECTED"
        print(f"  {status:<10} {name:<{width}}  {_margin(outcome)}")
    print(f"\nfaults: {len(faulty) - len(missed)} of {len(faulty)} caught")
    for name, outcome in faulty.items():
        if name not in missed:
            print(f"  {'caught':<10} {name:<{width}}  {_margin(outcome)}")
    for name in missed:
        status, why = "MISSED", f"passes {_margin(faulty[name])}"
        if faulty[name].inconclusive:
            status, why = "UNJUDGED", "it is INCONCLUSIVE, as a right kernel is"
        if faulty[name].unchanged:
            status, why = "no effect", "leaves the output unchanged"
        advice = f"caught with {' or '.join(probes[name])}" if probes[name] else "no input profile catches it"
        print(f"  {status:<10} {name:<{width}}  {why}; {advice}")
    print("\nsmallest error in a single element that fails", *sensitivity, sep="\n  ")
    return int(accepted < len(right))
