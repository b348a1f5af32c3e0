"""`kernelgold test` on a suite's task: it runs the task's own cases, and does not search."""

import argparse
import glob
import math
import os
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from kernelgold.checking.verdict import FAILURES, VerdictRecord, resolution_of
from kernelgold.config.kernel import Kernel
from kernelgold.config.operators import NOT_FOR_TASKS, task_entry
from kernelgold.families import BUILT_IN
from kernelgold.operator.family import Case, Family, Suite, make_case
from kernelgold.pipeline.bench import Bench
from kernelgold.reporting.suites import TaskRuns
from kernelgold.search.outcome import without_trials
from kernelgold.search.trials import CannotRun
from kernelgold.suites.entries import Entry, family_name, task_at
from kernelgold.system.errors import Refusal
from kernelgold.system.paths import TASK_SUFFIX, expanded
from kernelgold.system.progress import status_line
from kernelgold.system.text import aligned, counted, percent
from kernelgold.trial.text import describe_torch, labelled, verdict_lines

_MOST_SHOWN = 30  # lines of cases that passed or were skipped


def _absolute(path: str) -> str:
    return os.path.abspath(expanded(path))


def entry_of(call: argparse.Namespace, fields: Mapping[str, Any]) -> Entry | None:
    """None unless `--against` names a task."""
    keys = {"sheet": call.sheet and _absolute(call.sheet), "cases": call.cases, "at_most": call.at_most}
    path, flags = Path(_absolute(call.against)), [f"--{key.replace('_', '-')}" for key in keys if keys[key]]
    is_family = call.against in BUILT_IN and not (path / "proto.yaml").exists()
    if is_family or not (path.exists() and task_at(path, bool(call.sheet), bool(flags))):
        cause = "is none" if is_family or path.exists() or ":" in call.against else "does not exist"
        if flags:
            raise Refusal(f"{flags[0]} is for a suite's task, and {call.against} {cause}")
        return None
    words = [*call.tensors, *(f"--field {name}" for name in fields if name != "dtype")]
    if words or call.gradients:
        raise Refusal(
            f"{call.against} is a task, and has its own cases: drop {(words or ['--gradients'])[0]}"
        )
    return task_entry(path, keys | {"dtype": fields.get("dtype")})


def surveyed(entry: Entry, folder: Path) -> tuple[Path, str]:
    """The file that defines its family, and the usual name of a solution."""
    from kernelgold.suites.store import keep_surveyed, stored
    from kernelgold.suites.survey import is_chosen

    keep_surveyed({(file := folder / f"task{TASK_SUFFIX}"): (family_name(entry, NOT_FOR_TASKS, ()), entry)})
    if (found := stored(file)).problem:
        raise Refusal(found.problem)
    for pattern in entry.cases:
        if not any(own.row and is_chosen(own.row, [pattern]) for own in found.cases):
            raise Refusal(f"--cases: no case of {entry.path.name} has the id or name {pattern}")
    return file, found.task.solution


@dataclass
class TaskTest:
    family: Family
    verdicts: dict[Case, VerdictRecord] = field(default_factory=dict)
    skipped: dict[Case, str] = field(default_factory=dict)
    is_whole: bool = True

    @property
    def suite(self) -> Suite:
        assert self.family.suite
        return self.family.suite

    def _run(self, case: Case, kernel: Kernel, bench: Bench) -> None:
        if reason := kernel.why_unsupported(case):
            self.skipped[case] = reason
            return
        trial = bench.timed(case, diagnoses=not self.failures)
        if trial.verdict and trial.status != "UNSUPPORTED":
            self.verdicts[case] = trial.verdict
        else:
            self.skipped[case] = trial.verdict["reason"] if trial.verdict else trial.declined

    def run(self, kernel: Kernel, bench: Bench, call: argparse.Namespace) -> None:
        cases, start = [make_case(self.family, own) for own in self.suite.cases], time.monotonic()
        try:
            with status_line(
                lambda: f"{len(self.verdicts) + len(self.skipped)} of {counted(len(cases), 'case')}"
            ):
                for case in cases:
                    is_late = self.verdicts and time.monotonic() - start > (call.seconds or math.inf)
                    if is_late or len(self.verdicts) >= (call.trials or math.inf):
                        self.skipped[case] = (
                            f"--{'seconds' if is_late else 'trials'} ended the test before it"
                        )
                        continue
                    try:
                        self._run(case.replace(seed=call.seed), kernel, bench)
                    except Refusal as refusal:
                        self.skipped[case] = "; ".join(refusal.problems)
        except CannotRun as broken:
            raise Refusal(f"no case could be run: {broken}", *broken.verdict.get("log", ())) from None
        except KeyboardInterrupt:
            self.is_whole = False
        if self.is_whole and not self.verdicts:
            reasons = list(dict.fromkeys(self.skipped.values()))
            raise Refusal(f"no case could be run: {reasons[0]}", *reasons[1:5])

    @property
    def failures(self) -> list[Case]:
        return [case for case, verdict in self.verdicts.items() if verdict["status"] in FAILURES]

    def as_config(self, entry: Entry) -> dict[str, Any]:
        """For the cases that failed, or else for all."""
        names = [glob.escape(self.suite.name_of(case)).replace(",", "?") for case in self.failures]
        keys: dict[str, Any] = {
            "file": str(entry.path),
            "sheet": entry.sheet and str(entry.sheet),
            "at_most": entry.at_most,
        }
        keys |= {"cases": list(dict.fromkeys(names or entry.cases)), "dtype": list(entry.dtypes)}
        seeded = {self.family.name: [case.name for case in self.failures if case.seed]}
        return {
            "operators": [{key: own for key, own in keys.items() if own}],
            "cases": seeded if any(seeded.values()) else {},
        }

    def _name(self, case: Case) -> str:
        return self.suite.name_of(case) + ("" if self.suite.is_own(case) else f"+inputs-{case.inputs}")

    def outcome(self, seed: int) -> dict[str, Any]:
        runs = TaskRuns(list(self.verdicts.values()))
        if self.is_whole or self.failures:
            outcome = without_trials(runs.status, runs.deciding["reason"], seed, runs.deciding)
        else:
            outcome = without_trials("INCONCLUSIVE", "it was interrupted before any failure", seed)
        outcome["trials"], outcome["notes"] = len(runs.verdicts), []
        outcome["statuses"] = dict(Counter(own["status"] for own in runs.verdicts))
        for case in self.failures[:1]:
            outcome["smallest"] = {"case": case.name, "fields": dict(case.values)}
        passed = (own for own in runs.verdicts if own["status"] == "PASS")
        outcome["covered"]["resolution"] = resolution_of([file for own in passed for file in own["outputs"]])
        cases = [
            {"name": self._name(case), "case": case.name, "scaled": self.suite.is_scaled(case)}
            | {"status": verdict["status"], "reason": verdict["reason"], "suite_rule": verdict["vendor"]}
            | {"speedup": TaskRuns([verdict]).speedup}
            for case, verdict in self.verdicts.items()
        ]
        skipped = [{"name": self._name(case), "reason": reason} for case, reason in self.skipped.items()]
        more = {"suite": self.suite.name, "suite_rule": runs.by_suite, "speedup": runs.speedup}
        return {**outcome, **more, "cases": cases, "skipped": skipped}


def _capped(lines: Sequence[str]) -> Iterator[str]:
    yield from lines[:_MOST_SHOWN]
    if len(lines) > _MOST_SHOWN:
        yield f"and {len(lines) - _MOST_SHOWN:,} more"


def task_lines(outcome: dict[str, Any], at_most: int) -> Iterator[str]:
    """What stands under the status."""
    cases, verdict = sorted(outcome["cases"], key=lambda own: own["status"] == "PASS"), outcome["verdict"]
    table = [
        [
            own["name"],
            own["status"],
            own["suite_rule"] or "-",
            "yes" if own["scaled"] else "no",
            own["reason"][:100],
        ]
        for own in cases
    ]
    yield from _capped(aligned([["case", "status", "suite's rule", "scaled", ""], *table]))
    if outcome["status"] != "PASS" and verdict:
        yield verdict["case"]
        yield from (f"  {line}" for line in verdict_lines(verdict, ""))
    elif verdict:
        yield from (f"note      {note}" for note in verdict["notes"] if "scaled down" not in note)
        yield from labelled("torch", filter(None, [describe_torch(verdict)]))
    else:
        yield outcome["reason"]
    yield from _capped([f"skipped   {own['name']}: {own['reason']}" for own in outcome["skipped"]])
    passed, skipped = outcome["statuses"].get("PASS", 0), len(outcome["skipped"])
    yield f"cases     {passed:,} of {len(cases):,} passed" + (
        f", and {skipped:,} more skipped" if skipped else ""
    )
    if scaled := sum(own["scaled"] for own in cases):
        yield f"scaled    {counted(scaled, 'case')}, to at most {at_most:,} elements in a tensor"
    if outcome["status"] == "PASS" and (resolution := outcome["covered"]["resolution"]):
        yield f"resolves  an error of scale of {percent(resolution)} would have failed in each"
    if outcome["suite_rule"]:
        yield f"suite     {outcome['suite_rule']} by {outcome['suite']}'s own rule"
    if outcome["speedup"]:
        yield f"speed     {outcome['speedup']:.3g} times the reference's"
