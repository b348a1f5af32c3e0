"""The one way to a verdict."""

import signal
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeAlias, cast

from kernelgold.checking.criteria import Criteria
from kernelgold.checking.deciding.outputs import judge_outputs
from kernelgold.checking.expecting.golden import Golden
from kernelgold.checking.guards import Guarded, guarded_by
from kernelgold.checking.verdict import FORMAT, PROGRAM, Findings, Guards, Status, VerdictRecord
from kernelgold.numerics.tensors import Folder
from kernelgold.operator.output import Output
from kernelgold.system.progress import progress
from kernelgold.trial.findings import explain, findings_of
from kernelgold.trial.verdict import Verdict


@dataclass(frozen=True)
class Run:
    """What a kernel left, and how it ended."""

    outputs: Folder
    statuses: Sequence[int | None] = (0,)  # by rank: negative for a signal, None for a rank that we ended
    timeout: str = ""  # the limit that ended it, if one did
    guards: Mapping[int, Mapping[str, Any]] = field(default_factory=dict)  # by rank, if the host was ours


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
    if tripped:
        verdict["status"], verdict["reason"] = "FAIL", tripped[0]


def run_trial(
    golden: Golden, kernel: Kernel, criteria: Criteria, pictures: Path | None = None, diagnoses: bool = True
) -> Verdict:
    """Heat maps of the outputs that fail go into `pictures`."""
    run, judged = kernel(golden), []
    if golden.takes_any_outputs:
        golden = replace(golden, outputs=[Output(t, reference=t.file) for t in run.outputs.tensors.values()])
    failure, guarded = "; ".join(_how_ranks_failed(run.statuses)), guarded_by(golden, run.guards)
    if run.timeout:
        running = named_ranks([rank for rank, status in enumerate(run.statuses) if status is None])
        record = record_of(golden, "TIMEOUT", f"{running} still running after {run.timeout}")
    elif any(status and status < 0 for status in run.statuses):
        record = record_of(golden, "CRASH", failure)
    elif criteria.success and all(run.outputs.size_of(own.tensor.file) is None for own in golden.outputs):
        record = record_of(golden, "CRASH" if failure else "PASS", failure)
        record["judge"] = PROGRAM
        record["notes"].append(
            "the verdict is the program's own: it wrote no output file, so none was checked"
        )
    else:
        with progress(f"check {golden}"):
            judged = judge_outputs(golden, run.outputs, criteria)
            record = _by_outputs(golden, findings_of(golden, judged, run.outputs, criteria))
            if diagnoses:
                explain(judged, record, criteria, pictures, guarded)
        states = {file.state for file in judged}
        if failure and ("wrong" not in states or states & {"short", "missing"}):
            record["status"], record["reason"] = "CRASH", failure
        elif failure:
            record["notes"].append(failure)
    if guarded:
        _apply_guards(record, guarded)
    return Verdict(record, judged)
