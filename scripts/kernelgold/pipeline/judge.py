"""The verdict on a run, from how its ranks ended and from the files that they wrote."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal, TypeAlias

from kernelgold.checking.criteria import Criteria
from kernelgold.checking.deciding.repeats import differences
from kernelgold.checking.expecting.golden import Golden
from kernelgold.checking.verdict import (
    BROKE_WHEN_SCALED,
    FAILURES,
    NO_LONGER_FAILS,
    OF_OUTPUTS,
    PROGRAM,
    Device,
    Environment,
    OfSuite,
    VerdictRecord,
)
from kernelgold.config.kernel import Kernel
from kernelgold.machine.logs import all_lines, library_errors, telling_lines
from kernelgold.numerics.tensors import Folder
from kernelgold.operator.family import Case, Declined
from kernelgold.operator.golden import write_golden
from kernelgold.operator.inputs import with_another_seed
from kernelgold.pipeline.timing import timing_of
from kernelgold.rank.call import FIRST_CALL, LATER_CALL, TIMED_CALL
from kernelgold.running.calls import facts_in
from kernelgold.running.launch import log_name
from kernelgold.running.run import Repeat, RunFacts, is_plain
from kernelgold.search.kinds import OUT_OF_BOUNDS, kind_of
from kernelgold.system.disk import readable_size
from kernelgold.system.paths import numbered
from kernelgold.trial.trial import Run, named_ranks, record_of, run_trial, with_layout
from kernelgold.trial.verdict import Verdict

Detail: TypeAlias = Literal["status", "patterns", "pictures"]  # how far a failure is explained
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


@contextmanager
def _other_golden(case: Case) -> Iterator[Golden | None]:
    """Of the inputs that the first call had, if they were those of another seed."""
    with TemporaryDirectory(prefix="kernelgold-") as folder:
        golden = None
        if (other := with_another_seed(case)) and not other.family.data.golden_cards(other):
            with suppress(Declined):
                write_golden(other, Path(folder))
                golden = Golden.of(other, Path(folder))
        yield golden


def judge_repeat(
    case: Case,
    golden: Golden,
    criteria: Criteria,
    folder: Path,
    index: int,
    ending: Run,
    detail: Detail = "pictures",
) -> Verdict:
    """`ending` is the run without its files."""
    output, logs = folder / numbered("output", index), folder / numbered("logs", index)
    kept = {name: Folder(output / name, ()) for name in (TIMED_CALL, FIRST_CALL, LATER_CALL)}
    run = replace(
        ending,
        outputs=Folder(output, ()),
        guards=facts_in(output, case.ranks),
        calls={name: own for name, own in kept.items() if own.path.is_dir()},
        other_golden=partial(_other_golden, case),
    )
    pictures = folder / "heat" if detail == "pictures" else None
    record = (verdict := run_trial(golden, lambda _: run, criteria, pictures, detail != "status")).record
    accepted = criteria.success and verdict.status in ("PASS", "INCONCLUSIVE")
    if accepted and (reason := _why_no_success(str(criteria.success), logs, golden.ranks)):
        record["status"], record["reason"] = "FAIL", reason
    elif accepted and criteria.resolves and record["judge"] == PROGRAM:
        record["status"], record["reason"] = (
            "INCONCLUSIVE",
            "`resolves` needs an output file, and it wrote none",
        )
    record["log"] = _log(logs, run.statuses)
    return verdict


def _judge_repeats(
    case: Case, golden: Golden, kernel: Kernel, folder: Path, facts: RunFacts, detail: Detail
) -> VerdictRecord:
    """Every repeat must pass; the first that does not gives the verdict."""
    verdict = record_of(golden, facts["not_started"] or "CRASH", facts["reason"])
    verdict["log"], plain = facts["log"], list(filter(is_plain, facts["repeats"]))
    for index, repeat in enumerate(facts["repeats"]):
        timeout = f"{facts['timeout']:g} s" if repeat["timed_out"] else ""
        when = "in its first call" if repeat["is_one_call"] else with_layout(repeat["layout"])
        ending = Run(statuses=repeat["statuses"], timeout=timeout, when=when)
        own = judge_repeat(case, golden, kernel.criteria, folder, index, ending, detail).record
        if repeat["other_shape"] and "guards" in own:
            own["guards"]["other_shape"] = repeat["other_shape"]
        if repeat["layout"] and "guards" not in own and own["status"] == "PASS":
            own["status"], own["reason"] = (
                "INCONCLUSIVE",
                "`layouts` needs a function, or a program on kernelgold.h",
            )
        verdict = own if is_plain(repeat) or own["status"] != "PASS" else verdict
        if own["status"] != "PASS":
            if detail == "pictures":  # the others' files are not kept
                verdict["notes"] += _which_run(kernel, repeat, index, len(plain), own)
            return verdict
        if repeat["layout"] and "guards" in verdict:
            verdict["guards"].setdefault("layouts", []).append(repeat["layout"])
    if plain:
        _compare_repeats(verdict, golden, kernel.criteria, folder, len(plain))
    return verdict


def _which_run(
    kernel: Kernel, repeat: Repeat, index: int, runs: int, verdict: VerdictRecord
) -> Iterator[str]:
    if not is_plain(repeat):
        replay = f"--layout {repeat['layout']}" if repeat["layout"] else "--first-call"
        yield f"this was one more run, in {numbered('output', index)}/; `replay.sh {replay}` repeats it"
    elif kernel.repeat > 1:
        yield f"this was run {index + 1} of {max(kernel.repeat, runs)}, in {numbered('output', index)}/"
    if repeat["other_shape"] and verdict["status"] in FAILURES:
        yield (
            f"it was first called on {repeat['other_shape']}; if it passes with "
            "`guards: {other_shape: false}`, it keeps something from one shape for the next"
        )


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


def judge_run(
    case: Case, golden: Golden, kernel: Kernel, folder: Path, facts: RunFacts, detail: Detail = "pictures"
) -> VerdictRecord:
    repeats, program = facts["repeats"], facts["program"]
    verdict = _judge_repeats(case, golden, kernel, folder, facts, detail)
    hardware = facts["hardware"]
    verdict["kernel"] = kernel.name
    verdict["device"] = Device(kind=kernel.device, chip=hardware["chip"], cards=facts["cards"])
    logged = kernel.criteria.time_from_log
    verdict["timing"] = (
        timing_of(case, list(filter(is_plain, repeats)), folder, logged)
        if verdict["status"] in OF_OUTPUTS
        else None
    )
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
    if verdict["timing"] and "reference_us" in facts:
        verdict["timing"]["reference_us"] = facts["reference_us"]
    if suite := case.family.suite:
        verdict["suite"] = OfSuite(
            name=suite.name, scaled=suite.is_scaled(case), own_inputs=suite.is_own(case)
        )
        if suite.is_scaled(case) and _may_follow_from_sizes(verdict, folder):
            verdict["status"], verdict["reason"] = "INCONCLUSIVE", f"{BROKE_WHEN_SCALED}: {verdict['reason']}"
            verdict["vendor"] = None
    if known := kernel.criteria.known_failure(case):
        _apply_known_failure(verdict, *known)
    return verdict


def _may_follow_from_sizes(verdict: VerdictRecord, folder: Path) -> bool:
    is_loaded = not any("unloaded" in own for own in facts_in(folder / "output", 1).values())
    return (verdict["status"] == "CRASH" and is_loaded) or kind_of(verdict).startswith(OUT_OF_BOUNDS)


def _apply_known_failure(verdict: VerdictRecord, pattern: str, reason: str) -> None:
    if verdict["status"] in FAILURES:
        verdict["reason"] = f"{reason} ({verdict['status']}: {verdict['reason']})"
        verdict["status"] = "KNOWN_FAILURE"
    elif verdict["status"] == "PASS":
        verdict["notes"].append(f"{NO_LONGER_FAILS} '{pattern}' of `known_failures`")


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
