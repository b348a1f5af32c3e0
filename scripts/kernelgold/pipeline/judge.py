"""The verdict on a run, from how its ranks ended and from the files that they wrote."""

import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from kernelgold.checking.criteria import Criteria
from kernelgold.checking.deciding.repeats import differences
from kernelgold.checking.expecting.golden import Golden
from kernelgold.checking.verdict import FAILURES, OF_OUTPUTS, PROGRAM, Device, Environment, VerdictRecord
from kernelgold.config.kernel import Kernel
from kernelgold.machine.logs import all_lines, library_errors, telling_lines
from kernelgold.numerics.tensors import Folder
from kernelgold.operator.family import Case
from kernelgold.pipeline.timing import timing_of
from kernelgold.rank.call import FORMAT, facts_file
from kernelgold.running.launch import log_name
from kernelgold.running.run import Repeat, RunFacts
from kernelgold.system.disk import readable_size
from kernelgold.system.paths import numbered
from kernelgold.trial.trial import Run, named_ranks, record_of, run_trial
from kernelgold.trial.verdict import Verdict

_MOST_LOGS = 3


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
    return f"{named_ranks(lacking) if lacking else 'the program'} did not print /{pattern}/"


def _facts(folder: Path, ranks: int) -> Iterator[tuple[int, dict[str, Any]]]:
    for rank in range(ranks):
        try:
            facts = json.loads((folder / facts_file(rank)).read_bytes())
        except (OSError, ValueError):
            continue
        if isinstance(facts, dict) and facts.get("format") == FORMAT and "findings" in facts:
            yield rank, facts


def judge_repeat(
    golden: Golden, criteria: Criteria, folder: Path, index: int, statuses: Sequence[int | None], timeout: str
) -> Verdict:
    """`timeout` is the limit that ended this run, if one did."""
    output, logs = folder / numbered("output", index), folder / numbered("logs", index)
    run = Run(Folder(output, ()), statuses, timeout, dict(_facts(output, golden.ranks)))
    record = (verdict := run_trial(golden, lambda _: run, criteria, folder / "heat")).record
    accepted = criteria.success and verdict.status in ("PASS", "INCONCLUSIVE")
    if accepted and (reason := _why_no_success(str(criteria.success), logs, golden.ranks)):
        record["status"], record["reason"] = "FAIL", reason
    record["log"] = _log(logs, statuses)
    return verdict


def _compare_repeats(
    verdict: VerdictRecord, golden: Golden, criteria: Criteria, folder: Path, runs: int
) -> None:
    """For runs that each passed."""
    if criteria.deterministic and verdict["judge"] == PROGRAM:
        verdict["status"] = "INCONCLUSIVE"
        verdict["reason"] = (
            "it wrote no output file to compare between runs; have it write one, or drop `deterministic`"
        )
    for index in range(1, runs):
        first, other = (Folder(folder / numbered("output", at), ()) for at in (0, index))
        if found := list(differences(golden, criteria, first, other)):
            more = f" (and {len(found) - 1} more)" if len(found) > 1 else ""
            text = f"runs 1 and {index + 1} are each right, but not the same: {found[0]}{more}"
            if criteria.deterministic:
                verdict["status"], verdict["reason"] = "FAIL", text
            else:
                verdict["notes"].append(f"{text}; `deterministic: true` would fail it")
            return


def judge_run(case: Case, golden: Golden, kernel: Kernel, folder: Path, facts: RunFacts) -> VerdictRecord:
    """Every repeat must pass; the first that does not gives the verdict."""
    repeats, program = facts["repeats"], facts["program"]
    verdict = record_of(golden, facts["not_started"] or "CRASH", facts["reason"])
    verdict["log"] = facts["log"]
    for index, repeat in enumerate(repeats):
        timeout = f"{facts['timeout']:g} s" if repeat["timed_out"] else ""
        verdict = judge_repeat(golden, kernel.criteria, folder, index, repeat["statuses"], timeout).record
        if verdict["status"] != "PASS":
            if kernel.repeat > 1:
                runs = max(kernel.repeat, len(repeats))
                verdict["notes"].append(
                    f"this was run {index + 1} of {runs}, in {numbered('output', index)}/"
                )
            break
    if verdict["status"] == "PASS":
        _compare_repeats(verdict, golden, kernel.criteria, folder, len(repeats))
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


def _apply_known_failure(verdict: VerdictRecord, pattern: str, reason: str) -> None:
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
    return [f"{named_ranks(sorted(cut))} printed too much: {left_out} is left out of the middle of the log"]


def _program_notes(file: Path) -> list[str]:
    """What a program wants said beside its verdict, such as which operator it used."""
    return [f"the program says: {line}" for line in telling_lines(file, troubles=0, last=4)]
