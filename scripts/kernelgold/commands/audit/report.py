"""Run an audit and print it."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress

import numpy as np

from kernelgold.checking.criteria import rounding_problems
from kernelgold.checking.deciding.choices import Choice
from kernelgold.checking.deciding.outputs import Judged
from kernelgold.commands.audit.emulator import emulator_of, probes_of
from kernelgold.numerics.arithmetic import IEEE, Arithmetic
from kernelgold.operator.family import Case
from kernelgold.operator.inputs import IdleProfile
from kernelgold.operator.output import Rounding
from kernelgold.system.errors import Refusal
from kernelgold.trial.verdict import Verdict


def _exposing_probes(
    case: Case, declared: Rounding, arithmetic: Arithmetic, faults: Collection[str]
) -> dict[str, list[str]]:
    """For each fault, the profiles on which it fails."""
    found: dict[str, list[str]] = {name: [] for name in faults}
    for profile, probe in probes_of(case) if faults else ():
        with suppress(IdleProfile), emulator_of(probe, declared, arithmetic) as emulator:
            for name in faults:
                if name in emulator.faulty and emulator.run(name).status == "FAIL":
                    found[name].append(f"`{profile}`")
    return found


def _sensitivity(files: Sequence[Judged]) -> Iterator[str]:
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


def _margin(verdict: Verdict) -> str:
    if not verdict.passed:
        return next(file.problem for file in verdict.files if file.problem)
    return "exactly" if verdict.score is None else f"at {verdict.score:.2f} of the limit"


def run_audit(
    case: Case,
    declared_rounding: Mapping[str, str],
    arithmetic: Arithmetic = IEEE,
    captures: Mapping[str, str] | None = None,
) -> int:
    """Print the audit. The exit status is 1 if a right kernel does not pass."""
    if problems := list(rounding_problems(case.family, declared_rounding)):
        raise Refusal(*problems)
    with emulator_of(case, declared_rounding, arithmetic, captures) as emulator:
        rounding = case.family.rounding_for(case, declared_rounding)
        print(f"audit {case}: emulated kernels, judged as a real one is; no device was run", flush=True)
        if any(output.reference for output in emulator.outputs):
            print("rounding: " + ", ".join(f"{place} {name}" for place, name in rounding.items()))
        if departures := arithmetic.departures():
            print("arithmetic: " + ", ".join(f"{key} {value}" for key, value in departures.items()))
        if arithmetic.intermediates:
            print(f"intermediates: {arithmetic.intermediates}")
        right = {name: emulator.run(name) for name in emulator.right}
        faulty = {name: emulator.run(name) for name in emulator.faulty}
        # A verdict reads the files that were written last, so this needs a run of its own.
        sensitivity = list(_sensitivity(emulator.run(next(iter(right))).files))
        missed = [name for name, verdict in faulty.items() if verdict.status != "FAIL"]
        unchanged = [name for name in missed if emulator.is_unchanged(emulator.emulate(name))]
    probes = _exposing_probes(case, declared_rounding, arithmetic, missed)
    width = max(map(len, [*right, *faulty]))

    accepted = sum(verdict.passed for verdict in right.values())
    print(f"\nright kernels: {accepted} of {len(right)} accepted")
    for name, verdict in right.items():
        status = "accepted" if verdict.passed else "REJECTED" if verdict.status == "FAIL" else "UNJUDGED"
        print(f"  {status:<10} {name:<{width}}  {_margin(verdict)}")
    print(f"\nfaults: {len(faulty) - len(missed)} of {len(faulty)} caught")
    for name, verdict in faulty.items():
        if name not in missed:
            print(f"  {'caught':<10} {name:<{width}}  {_margin(verdict)}")
    for name in missed:
        status, why = "MISSED", f"passes {_margin(faulty[name])}"
        if faulty[name].status == "INCONCLUSIVE":
            status, why = "UNJUDGED", "it is INCONCLUSIVE, as a right kernel is"
        if name in unchanged:
            status, why = "no effect", "leaves the output unchanged"
        advice = f"caught with {' or '.join(probes[name])}" if probes[name] else "no input profile catches it"
        print(f"  {status:<10} {name:<{width}}  {why}; {advice}")
    print("\nsmallest error in a single element that fails", *sensitivity, sep="\n  ")
    return int(accepted < len(right))
