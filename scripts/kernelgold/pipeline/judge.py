"""The verdict on a run, from how its ranks ended and from the files that they wrote."""

import re
import signal
from collections.abc import Iterator, Sequence
from pathlib import Path

from kernelgold.checking.criteria import Criteria
from kernelgold.checking.findings import check_outputs
from kernelgold.checking.guards import Guarded, read_guarded
from kernelgold.checking.references import References
from kernelgold.checking.repeats import differences
from kernelgold.checking.verdict import (
    FAILURES,
    OF_OUTPUTS,
    PROGRAM,
    Device,
    Environment,
    Findings,
    Guards,
    Status,
    Verdict,
    verdict_on,
)
from kernelgold.config.kernel import Kernel
from kernelgold.machine.logs import all_lines, library_errors, telling_lines
from kernelgold.operator.case import Case
from kernelgold.pipeline.timing import timing_of
from kernelgold.running.launch import log_name
from kernelgold.running.run import Repeat, RunFacts
from kernelgold.system.disk import readable_size
from kernelgold.system.paths import numbered

_MOST_LOGS = 3


def _without_files(case: Case, status: Status, reason: str) -> Verdict:
    verdict = verdict_on(case, Findings(outputs=[], judge="", rounding={}, vendor=None, notes=[]))
    verdict["status"], verdict["reason"] = status, reason
    return verdict


def _ranks(ranks: Sequence[int]) -> str:
    listed = ", ".join(map(str, ranks[:8])) + (f" and {len(ranks) - 8} more" if len(ranks) > 8 else "")
    return f"rank{'s' * (len(ranks) > 1)} {listed}"


def _how_ranks_failed(statuses: Sequence[int | None]) -> Iterator[str]:
    for status in sorted({status for status in statuses if status}):
        ranks = _ranks([rank for rank, own in enumerate(statuses) if own == status])
        if status < 0:
            yield f"{ranks} died of signal {-status} ({signal.strsignal(-status)})"
        else:
            yield f"{ranks} exited with status {status}"
    if ended := [rank for rank, status in enumerate(statuses) if status is None]:
        yield f"{_ranks(ended)} had to be ended"


def _log(logs: Path, statuses: Sequence[int | None]) -> list[str]:
    """From the ranks with most to tell: those that died, then those that failed, then those that hung."""

    def urgency(rank: int) -> int:
        status = statuses[rank]
        return 2 if status is None else 3 if status == 0 else int(status > 0)

    excerpts: dict[tuple[str, ...], int] = {}
    for rank in sorted(range(len(statuses)), key=urgency):
        if len(excerpts) < _MOST_LOGS and (lines := telling_lines(logs / log_name(rank))):
            excerpts.setdefault(tuple(lines), rank)
    shown = [f"rank {rank}: {line}" for lines, rank in excerpts.items() for line in lines]
    return shown + library_errors(logs)


def _why_no_success(pattern: str, logs: Path, ranks: int) -> str | None:
    """A rank that prints nothing at all leaves the word to the others."""
    files = [logs / log_name(rank) for rank in range(ranks)]
    speaking = [rank for rank, file in enumerate(files) if any(line.strip() for line in all_lines(file))]
    lacking = [
        rank for rank in speaking if not any(re.search(pattern, line) for line in all_lines(files[rank]))
    ]
    if speaking and not lacking:
        return None
    return f"{_ranks(lacking) if lacking else 'the program'} did not print /{pattern}/"


def judge_repeat(
    references: References,
    criteria: Criteria,
    folder: Path,
    index: int,
    statuses: Sequence[int | None],
    timeout: str,
) -> Verdict:
    """`timeout` is the limit that ended this run, if one did."""
    case, output, logs = references.case, folder / numbered("output", index), folder / numbered("logs", index)
    failure = "; ".join(_how_ranks_failed(statuses))
    guarded = read_guarded(case, output)
    if timeout:
        running = _ranks([rank for rank, status in enumerate(statuses) if status is None])
        verdict = _without_files(case, "TIMEOUT", f"{running} still running after {timeout}")
    elif any(status and status < 0 for status in statuses):
        verdict = _without_files(case, "CRASH", failure)
    elif criteria.success and not any(
        (output / file.tensor.file).exists() for file in case.family.outputs(case)
    ):
        verdict = _without_files(case, "CRASH" if failure else "PASS", failure)
        verdict["judge"] = PROGRAM
        verdict["notes"].append(
            "the verdict is the program's own: it wrote no output file, so none was checked"
        )
    else:
        verdict = verdict_on(case, check_outputs(references, output, criteria, folder / "heat", guarded))
        states = {file["state"] for file in verdict["outputs"]}
        if failure and ("wrong" not in states or states & {"short", "missing"}):
            verdict["status"], verdict["reason"] = "CRASH", failure
        elif failure:
            verdict["notes"].append(failure)
    accepted = criteria.success and verdict["status"] in ("PASS", "INCONCLUSIVE")
    if accepted and (reason := _why_no_success(str(criteria.success), logs, case.ranks)):
        verdict["status"], verdict["reason"] = "FAIL", reason
    if guarded:
        _apply_guards(verdict, guarded)
    verdict["log"] = _log(logs, statuses)
    return verdict


def _apply_guards(verdict: Verdict, guarded: Guarded) -> None:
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


def _compare_repeats(
    verdict: Verdict, references: References, criteria: Criteria, folder: Path, runs: int
) -> None:
    """For runs that each passed."""
    if criteria.deterministic and verdict["judge"] == PROGRAM:
        verdict["status"] = "INCONCLUSIVE"
        verdict["reason"] = (
            "it wrote no output file to compare between runs; have it write one, or drop `deterministic`"
        )
    for index in range(1, runs):
        if found := list(
            differences(references, criteria, folder / "output", folder / numbered("output", index))
        ):
            more = f" (and {len(found) - 1} more)" * (len(found) > 1)
            text = f"runs 1 and {index + 1} are each right, but not the same: {found[0]}{more}"
            if criteria.deterministic:
                verdict["status"], verdict["reason"] = "FAIL", text
            else:
                verdict["notes"].append(f"{text}; `deterministic: true` would fail it")
            return


def judge_run(references: References, kernel: Kernel, folder: Path, facts: RunFacts) -> Verdict:
    """Every repeat must pass; the first that does not gives the verdict."""
    case, repeats, program = references.case, facts["repeats"], facts["program"]
    verdict = _without_files(case, facts["not_started"] or "CRASH", facts["reason"])
    verdict["log"] = facts["log"]
    for index, repeat in enumerate(repeats):
        timeout = f"{facts['timeout']:g} s" if repeat["timed_out"] else ""
        verdict = judge_repeat(references, kernel.criteria, folder, index, repeat["statuses"], timeout)
        if verdict["status"] != "PASS":
            if kernel.repeat > 1:
                runs = max(kernel.repeat, len(repeats))
                verdict["notes"].append(
                    f"this was run {index + 1} of {runs}, in {numbered('output', index)}/"
                )
            break
    if verdict["status"] == "PASS":
        _compare_repeats(verdict, references, kernel.criteria, folder, len(repeats))
    hardware = facts["hardware"]
    verdict["kernel"] = kernel.name
    verdict["device"] = Device(kind=kernel.device, chip=hardware["chip"], cards=facts["cards"])
    logged = kernel.criteria.time_from_log
    verdict["timing"] = timing_of(case, repeats, folder, logged) if verdict["status"] in OF_OUTPUTS else None
    if logged and verdict["timing"] and verdict["timing"]["kernel_us"] is None:
        verdict["notes"].append(f"it has no time, since /{logged.pattern}/ finds none in the log")
    verdict["environment"] = Environment(
        host=facts["host"],
        compiler=program["compiler"] if program else None,
        cann=hardware["cann"],
        driver=hardware["driver"],
        source_digest=program["source_digest"] if program else None,
    )
    verdict["notes"] += _cut_logs(repeats) + facts["notes"]
    if (missing := facts["missing_library"]) and verdict["status"] in FAILURES:
        verdict["reason"] = f"{missing} ({verdict['reason']})"
    verdict["notes"] += _program_notes(folder / "output" / "notes.txt")
    if known := kernel.criteria.known_failure(case):
        _apply_known_failure(verdict, *known)
    return verdict


def _apply_known_failure(verdict: Verdict, pattern: str, reason: str) -> None:
    if verdict["status"] in FAILURES:
        verdict["reason"] = f"{reason} ({verdict['status']}: {verdict['reason']})"
        verdict["status"] = "KNOWN_FAILURE"
    elif verdict["status"] == "PASS":
        verdict["notes"].append(f"it passes, so remove or narrow the entry '{pattern}' of `known_failures`")


def _cut_logs(repeats: Sequence[Repeat]) -> list[str]:
    if not (
        cut := {rank: size for repeat in repeats for rank, size in enumerate(repeat["left_out"]) if size}
    ):
        return []
    left_out = readable_size(sum(cut.values()))
    return [f"{_ranks(sorted(cut))} printed too much: {left_out} is left out of the middle of the log"]


def _program_notes(file: Path) -> list[str]:
    """What a program wants said beside its verdict, such as which operator it used."""
    return [f"the program says: {line}" for line in telling_lines(file, troubles=0, last=4)]
