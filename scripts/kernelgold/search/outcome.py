"""What a search has come to, as `kernelgold test --json` and search.json hold it.

For a suite's task, the JSON adds `suite`, `suite_rule`, `speedup`, `skipped` and `cases`. Each of those
cases has its `name`, `case`, `status`, `reason`, `scaled`, `suite_rule` and `speedup`.
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TypedDict

from kernelgold.checking.verdict import PROGRAM, Status, VerdictRecord, resolution_of
from kernelgold.operator.family import Case
from kernelgold.operator.field import Value
from kernelgold.search.finding import Finding
from kernelgold.search.rules import in_words
from kernelgold.search.search import MOST_DECLINE, Searcher
from kernelgold.search.trials import DECLINED, Trial
from kernelgold.system.text import counted

FORMAT = 1
_NEITHER = {
    "INCONCLUSIVE": "inconclusive",
    "KNOWN_FAILURE": "known to fail",
    "UNSUPPORTED": "unsupported",
    "BUILD_ERROR": "not built",
    DECLINED: "declined by the operator",
}


class Named(TypedDict):
    case: str
    fields: dict[str, Value]


class Found(TypedDict):
    kind: str
    smallest: Named
    after: Named | None  # an earlier call that it needs
    confirmed: bool  # it failed again in a fresh process
    shrunk: bool
    needs_its_data: bool  # it passes with another seed
    failures: int
    has_rule: bool  # if that has no condition, every case fails
    failures_share: list[str]
    verdict: VerdictRecord


class Covered(TypedDict):
    """By the trials that passed."""

    ranges: dict[str, list[int]]  # each size's least and largest
    values: dict[str, list[Value]]
    layouts: list[str]
    largest: dict[str, int]  # the sizes of the case in which their product is largest
    resolution: float | None  # the coarsest


class Outcome(TypedDict):
    format: int
    status: Status
    reason: str
    trials: int  # that were drawn
    further_trials: int  # to confirm, to shrink and to test rules
    statuses: dict[str, int]  # of those that were drawn
    seed: int
    smallest: Named | None  # this and the next two are the first finding's
    failures_share: list[str]
    verdict: VerdictRecord | None  # without a finding, that of the trial which resolves least
    findings: list[Found]
    covered: Covered
    notes: list[str]


def without_trials(status: Status, reason: str, seed: int, verdict: VerdictRecord | None = None) -> Outcome:
    return Outcome(
        format=FORMAT,
        status=status,
        reason=reason,
        trials=0,
        further_trials=0,
        statuses={},
        seed=seed,
        smallest=None,
        failures_share=[],
        verdict=verdict,
        findings=[],
        covered=Covered(ranges={}, values={}, layouts=[], largest={}, resolution=None),
        notes=verdict.get("log", []) if verdict else [],
    )


def _named(case: Case) -> Named:
    off = [own.name for own in case.family.fields if own.when_off and case.values[own.name] == own.default]
    return Named(case=case.name, fields={name: own for name, own in case.values.items() if name not in off})


def _shared(finding: Finding) -> list[str]:
    if after := finding.after:
        other = [name for name, value in finding.trial.case.values.items() if after.values.get(name) != value]
        return [f"an earlier call had another {' or '.join(other)}"]
    return finding.rule.texts if finding.rule else []


def _found(finding: Finding) -> Found:
    assert finding.trial.verdict
    return Found(
        kind=finding.trial.kind,
        smallest=_named(finding.trial.case),
        after=_named(finding.after) if finding.after else None,
        confirmed=finding.is_confirmed,
        shrunk=finding.is_smallest,
        needs_its_data=finding.needs_its_data,
        failures=len(set(finding.failing)),
        has_rule=bool(finding.rule or finding.after),
        failures_share=_shared(finding),
        verdict=finding.trial.verdict,
    )


def _resolution(trial: Trial) -> float:
    return (trial.verdict and resolution_of(trial.verdict["outputs"])) or 0


def _covered(searcher: Searcher, passed: Sequence[Trial]) -> Covered:
    covered = Covered(
        ranges={},
        values={},
        layouts=[],
        largest={},
        resolution=max(map(_resolution, passed), default=0) or None,
    )
    for axis in searcher.space.axes.values() if passed else ():
        seen = {trial.case.values[axis.name] for trial in passed}
        if axis.listed:
            covered["values"][axis.name] = [value for value in axis.listed if value in seen]
        else:
            covered["ranges"][axis.name] = [min(map(int, seen)), max(map(int, seen))]
    sizes = ({name: int(trial.case.values[name]) for name in covered["ranges"]} for trial in passed)
    covered["largest"] = max(sizes, key=lambda own: math.prod(own.values()), default={})
    guards = (trial.verdict["guards"] for trial in passed if trial.verdict and "guards" in trial.verdict)
    covered["layouts"] = list(dict.fromkeys(layout for own in guards for layout in own.get("layouts", ())))
    return covered


def _example(trials: Sequence[Trial], status: str) -> str:
    """The last is the largest, so the cause is least likely to be its size."""
    trial = [trial for trial in trials if trial.status == status][-1]
    return f"{trial.case.name}: {trial.verdict['reason']}" if trial.verdict else trial.declined


def _notes(searcher: Searcher) -> Iterator[str]:
    trials = [trial for trial in searcher.drawn if not trial.is_idle]
    for status, count in Counter(trial.status for trial in trials).items():
        if status in _NEITHER:
            yield f"{count:,} {_NEITHER[status]}, such as {_example(trials, status)}"
    if searcher.slow:
        yield f"the kernel is slow on {searcher.slow[0].name}, so larger cases were left out"
    if held := [name for name in searcher.space.held if name in searcher.space.axes]:
        yield f"each {', '.join(held)} needs a build, so only those of listed cases ran; name one to vary it"
    if searcher.ending:
        yield f"it ended early: {searcher.ending}"


def _without_failures(searcher: Searcher, statuses: Counter[str]) -> tuple[Status, str]:
    passed, open_ = statuses["PASS"], statuses["INCONCLUSIVE"]
    verdicts = [trial.verdict for trial in searcher.drawn if trial.verdict and trial.status == "PASS"]
    if statuses["BUILD_ERROR"]:
        return "BUILD_ERROR", _example(searcher.drawn, "BUILD_ERROR")
    if open_ > passed:
        return (
            "INCONCLUSIVE",
            f"{open_:,} of {counted(passed + open_, 'trial')} could not tell right from wrong",
        )
    if passed and searcher.ending == MOST_DECLINE:
        return "INCONCLUSIVE", MOST_DECLINE
    if any(own["judge"] == PROGRAM or any(file["elements"] for file in own["outputs"]) for own in verdicts):
        return "PASS", ""
    if passed:
        return "INCONCLUSIVE", "no output had an element"
    accepted: tuple[Status, ...] = ("KNOWN_FAILURE", "UNSUPPORTED")
    for status in (status for status in accepted if statuses[status]):
        return status, _example(searcher.drawn, status)
    return "INCONCLUSIVE", _example(searcher.drawn, DECLINED)


def outcome_of(searcher: Searcher, is_whole: bool = True) -> Outcome:
    drawn, cost_of = searcher.drawn, searcher.space.cost_of
    statuses = Counter(trial.status for trial in drawn)
    in_order = sorted(searcher.findings, key=lambda own: (not own.is_smallest, cost_of(own.trial.case)))
    if findings := list(map(_found, in_order)):
        first = findings[0]
        shared = (
            f"; the failures share: {in_words(first['failures_share'])}" if first["failures_share"] else ""
        )
        reason = f"{first['kind']} on {first['smallest']['case']}{shared}"
        outcome = without_trials("FAIL", reason, searcher.asked.seed, first["verdict"])
        outcome["smallest"], outcome["failures_share"] = first["smallest"], first["failures_share"]
    else:
        unfinished: tuple[Status, str] = ("INCONCLUSIVE", "it was interrupted before any failure")
        status, reason = _without_failures(searcher, statuses) if is_whole else unfinished
        judged = (trial for trial in drawn if trial.verdict)
        least = max(judged, key=lambda trial: (trial.status == status, _resolution(trial)), default=None)
        outcome = without_trials(status, reason, searcher.asked.seed, least.verdict if least else None)
    return outcome | {
        "trials": len(drawn) - statuses[DECLINED],
        "further_trials": len(searcher.trials.done) - len(drawn),
        "statuses": dict(statuses),
        "findings": findings,
        "covered": _covered(searcher, [trial for trial in drawn if trial.status == "PASS"]),
        "notes": [*_notes(searcher), *([] if is_whole else ["it was interrupted"])],
    }
