"""The one way to a verdict."""

import signal
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, nullcontext
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, TypeAlias, cast

from kernelgold.checking.criteria import Criteria
from kernelgold.checking.deciding.outputs import judge_outputs
from kernelgold.checking.expecting.golden import Golden, Mismatch, NoVerdict
from kernelgold.checking.guards import Guarded, guarded_by
from kernelgold.checking.verdict import FORMAT, PROGRAM, Findings, Guards, Status, VerdictRecord
from kernelgold.numerics.tensors import Folder
from kernelgold.rank.call import FIRST_CALL, LATER_CALL, TIMED_CALL
from kernelgold.system.errors import Refusal
from kernelgold.system.progress import progress
from kernelgold.trial.findings import explain, findings_of, seek_poison
from kernelgold.trial.verdict import Verdict

_IF_WRONG = {
    FIRST_CALL: "its first call is wrong, on other inputs, and a later call on those is right",
    LATER_CALL: "a second call breaks: it is wrong on inputs that its first call had right",
}


@dataclass(frozen=True)
class Run:
    """What a kernel left, and how it ended."""

    outputs: Folder = field(default_factory=lambda: Folder(Path(), (), {}))
    statuses: Sequence[int | None] = (0,)  # by rank: negative for a signal, None for a rank that we ended
    timeout: str = ""  # the limit that ended it, if one did
    guards: Mapping[int, Mapping[str, Any]] = field(default_factory=dict)  # by rank, if the host was ours
    # The outputs of other calls that need a verdict, and the golden of the first call's inputs.
    calls: Mapping[str, Folder] = field(default_factory=dict)
    other_golden: Callable[[], AbstractContextManager[Golden | None]] = nullcontext
    when: str = ""  # how it differs from the usual run, such as "with transposed inputs"


def with_layout(layout: str) -> str:
    return layout and f"with {layout} inputs"


Kernel: TypeAlias = Callable[[Golden], Run]


def wrote(folder: Path) -> Kernel:
    """One of which only its files are known."""
    return lambda golden: Run(Folder(folder, ()))


def named_ranks(ranks: Sequence[int]) -> str:
    listed = ", ".join(map(str, ranks[:8])) + (f" and {len(ranks) - 8} more" if len(ranks) > 8 else "")
    return f"rank{'s' * (len(ranks) > 1)} {listed}"


def _how_ranks_failed(statuses: Sequence[int | None]) -> Iterator[str]:
    for status in sorted({status for status in statuses if status}):
        ranks = named_ranks([rank for rank, own in enumerate(statuses) if own == status])
        if status < 0:
            yield f"{ranks} died of signal {-status} ({signal.strsignal(-status)})"
        else:
            yield f"{ranks} exited with status {status}"
    if ended := [rank for rank, status in enumerate(statuses) if status is None]:
        yield f"{named_ranks(ended)} had to be ended"


def record_of(golden: Golden, status: Status, reason: str, findings: Findings | None = None) -> VerdictRecord:
    found = findings or Findings(outputs=[], judge="", rounding={}, vendor=None, notes=[])
    heading = {"format": FORMAT, "status": status, "reason": reason}
    return cast(VerdictRecord, heading | {"family": golden.family, "case": golden.case} | found)


def _by_outputs(golden: Golden, findings: Findings) -> VerdictRecord:
    open_ = [output for output in findings["outputs"] if output["state"] == "inconclusive"]
    wrong = [output for output in findings["outputs"] if output["state"] not in ("right", "inconclusive")]
    if not (bad := wrong or open_):
        return record_of(golden, "PASS", "", findings)
    more = f" (and {len(bad) - 1} more)" if len(bad) > 1 else ""
    return record_of(
        golden, "FAIL" if wrong else "INCONCLUSIVE", f"{bad[0]['file']}: {bad[0]['problem']}{more}", findings
    )


def _apply_guards(verdict: VerdictRecord, guarded: Guarded) -> None:
    tripped = guarded.trips + guarded.explanations * (verdict["status"] == "FAIL")
    verdict["guards"] = Guards(on=guarded.on, returned=guarded.returned, tripped=tripped)
    if verdict["status"] in ("CRASH", "TIMEOUT"):
        verdict["outputs"] = []  # they are written last, so they are only missing
        verdict["reason"] = "; ".join([*guarded.errors[:1], verdict["reason"]])
        if guarded.broke_in > 1:
            verdict["reason"] = f"a second call breaks, after the first ended well: {verdict['reason']}"
        verdict["notes"] += [verdict["reason"]] * bool(tripped)
    verdict["notes"] += guarded.notes
    if tripped:
        verdict["status"], verdict["reason"] = "FAIL", tripped[0]


def _hold_to_torch_operations(verdict: VerdictRecord, allowed: Sequence[str]) -> None:
    seen = verdict.get("torch_operations")
    used = [name for name in seen or () if not any(fnmatchcase(name, pattern) for pattern in allowed)]
    if used and verdict["status"] in ("PASS", "INCONCLUSIVE"):
        verdict["status"] = "FAIL"
        verdict["reason"] = (
            f"torch computed for it, which `torch_operations` does not allow: {', '.join(used)}"
        )
    elif seen is None and verdict["status"] == "PASS":
        verdict["status"] = "INCONCLUSIVE"
        verdict["reason"] = (
            "`torch_operations` could not be watched: that needs a function on torch tensors, "
            "the guard `bounds` or `unwritten`, and a torch that can guard what it allocates"
        )


def _on_outputs(golden: Golden, outputs: Folder, criteria: Criteria) -> Verdict:
    golden = golden.fitted_to(outputs)
    try:
        judged = judge_outputs(golden, outputs, criteria)
    except Mismatch as mismatch:
        return Verdict(record_of(golden, "FAIL", str(mismatch)))
    except NoVerdict as refusal:
        return Verdict(record_of(golden, "INCONCLUSIVE", str(refusal)))
    return Verdict(_by_outputs(golden, findings_of(golden, judged, outputs, criteria)), judged)


def _other_calls(
    golden: Golden, run: Run, criteria: Criteria, guarded: Guarded | None
) -> Generator[tuple[str, Verdict], None, None]:
    """Those that are wrong, and why. The first call's inputs may not suit the kernel.

    So one of two calls on them must pass, unless they show a state in a kernel that is otherwise steady.
    """
    if (
        TIMED_CALL in run.calls
        and (timed := _on_outputs(golden, run.calls[TIMED_CALL], criteria)).status == "FAIL"
    ):
        yield "a second call breaks: of two calls on the same inputs, only one is right", timed
    with run.other_golden() if {FIRST_CALL, LATER_CALL} <= run.calls.keys() else nullcontext() as other:
        try:
            both = [_on_outputs(other, run.calls[name], criteria) for name in _IF_WRONG] if other else []
        except Refusal:  # by the reference, on inputs that nobody asked it to take
            return
        wrong = [pair for pair in zip(_IF_WRONG.values(), both, strict=False) if pair[1].status == "FAIL"]
        if len(wrong) == 1:
            yield wrong[0]
        elif wrong and guarded and guarded.explanations and TIMED_CALL not in run.calls:
            yield guarded.explanations.pop(0), wrong[0][1]


def run_trial(
    golden: Golden, kernel: Kernel, criteria: Criteria, pictures: Path | None = None, diagnoses: bool = True
) -> Verdict:
    """Heat maps of the outputs that fail go into `pictures`."""
    run = kernel(golden)
    golden = golden.fitted_to(run.outputs)
    failure, guarded = "; ".join(_how_ranks_failed(run.statuses)), guarded_by(golden, run.guards)
    if run.timeout:
        running = named_ranks([rank for rank, status in enumerate(run.statuses) if status is None])
        verdict = Verdict(record_of(golden, "TIMEOUT", f"{running} still running after {run.timeout}"))
    elif any(status and status < 0 for status in run.statuses):
        verdict = Verdict(record_of(golden, "CRASH", failure))
    elif criteria.success and all(run.outputs.size_of(own.tensor.file) is None for own in golden.outputs):
        verdict = Verdict(record_of(golden, "CRASH" if failure else "PASS", failure))
        verdict.record["judge"] = PROGRAM
        verdict.record["notes"].append(
            "the verdict is the program's own: it wrote no output file, so none was checked"
        )
    else:
        with (
            progress(f"check {golden}"),
            closing(_other_calls(golden, run, criteria, guarded)) as wrong_calls,
        ):
            verdict = _on_outputs(golden, run.outputs, criteria)
            if (
                guarded
                and not guarded.trips
                and verdict.status != "FAIL"
                and (wrong := next(wrong_calls, None))
            ):
                guarded.explanations.insert(0, wrong[0])
                verdict = wrong[1]
                verdict.record["case"] = golden.case
            if guarded and "unwritten" in guarded.on:
                seek_poison(verdict.files, guarded)
            if diagnoses:
                explain(verdict.files, verdict.record, criteria, pictures, guarded)
        states = {file.state for file in verdict.files}
        if failure and ("wrong" not in states or states & {"short", "missing"}):
            verdict.record["status"], verdict.record["reason"] = "CRASH", failure
        elif failure:
            verdict.record["notes"].append(failure)
    if guarded:
        _apply_guards(verdict.record, guarded)
        if guarded.torch is not None and (
            "suite_rule" in golden.hooks or criteria.torch_operations is not None
        ):
            verdict.record["torch_operations"] = guarded.torch
    if criteria.torch_operations is not None:
        _hold_to_torch_operations(verdict.record, criteria.torch_operations)
    if run.when and not verdict.passed:
        verdict.record["reason"] = f"{run.when}: {verdict.record['reason']}"
    return verdict
