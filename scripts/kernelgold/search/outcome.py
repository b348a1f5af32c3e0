"""What a search has come to, as JSON and in words. docs/search.md describes both."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import TypedDict

from kernelgold.checking.verdict import Status, VerdictRecord, resolution_of
from kernelgold.operator.family import Case
from kernelgold.operator.field import Value, spell
from kernelgold.search.finding import Finding
from kernelgold.search.rules import in_words
from kernelgold.search.search import Searcher
from kernelgold.search.trials import Trial
from kernelgold.system.text import counted, percent
from kernelgold.trial.text import labelled, verdict_lines

FORMAT = 1


class Named(TypedDict):
    case: str
    fields: dict[str, Value]


class Found(TypedDict):
    kind: str
    smallest: Named
    after: Named | None  # an earlier call that it needs
    confirmed: bool  # it failed again in a fresh process
    shrunk: bool
    failures: int
    has_rule: bool  # with no condition, every case fails
    failures_share: list[str]
    verdict: VerdictRecord


class Covered(TypedDict):
    ranges: dict[str, list[int]]  # the least and the largest size that passed
    values: dict[str, list[Value]]
    layouts: list[str]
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
    verdict: VerdictRecord | None  # without a finding, that of the trial that says least
    findings: list[Found]
    covered: Covered
    notes: list[str]


def _named(case: Case) -> Named:
    return Named(case=case.name, fields=dict(case.values))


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
        failures=len(set(finding.failing)),
        has_rule=bool(finding.rule or finding.after),
        failures_share=_shared(finding),
        verdict=finding.trial.verdict,
    )


def _resolution(trial: Trial) -> float:
    return (trial.verdict and resolution_of(trial.verdict["outputs"])) or 0


def _covered(searcher: Searcher, passed: Sequence[Trial]) -> Covered:
    axes = searcher.space.axes.values() if passed else ()
    seen = {axis: {trial.case.values[axis] for trial in passed} for axis in (own.name for own in axes)}
    guards = (trial.verdict["guards"] for trial in passed if trial.verdict and "guards" in trial.verdict)
    return Covered(
        ranges={
            own.name: [end(map(int, seen[own.name])) for end in (min, max)] for own in axes if not own.listed
        },
        values={own.name: [v for v in own.listed if v in seen[own.name]] for own in axes if own.listed},
        layouts=list(dict.fromkeys(layout for own in guards for layout in own.get("layouts", ()))),
        resolution=max(map(_resolution, passed), default=0) or None,
    )


def _first_reason(trials: Sequence[Trial], status: str) -> str:
    trial = [trial for trial in trials if trial.status == status][-1]
    return f"{trial.case.name}: {trial.verdict['reason']}" if trial.verdict else trial.declined


def _notes(searcher: Searcher, statuses: Mapping[str, int]) -> Iterator[str]:
    words = {
        "INCONCLUSIVE": "inconclusive",
        "DECLINED": "left out, since the operator does not take them",
        "UNSUPPORTED": "unsupported",
        "KNOWN_FAILURE": "known failures",
    }
    for status in (status for status in words if status in statuses):
        yield f"{statuses[status]:,} {words[status]}, such as {_first_reason(searcher.drawn, status)}"
    if slow := searcher.too_slow:
        yield f"cases larger than {slow[0].name} were left out, since the kernel is slow on them"
    if held := [name for name in searcher.space.held if name in searcher.space.axes]:
        yield f"{', '.join(held)} did not vary, since each value needs a build; name one under `search` to vary it"
    if searcher.ending:
        yield f"it ended early: {searcher.ending}"


def _status(searcher: Searcher, statuses: Counter[str], is_whole: bool) -> tuple[Status, str]:
    passed, open_ = statuses["PASS"], statuses["INCONCLUSIVE"]
    if not is_whole:
        return "INCONCLUSIVE", "it was interrupted before any failure"
    if searcher.ending == "the operator declines most cases":
        return "INCONCLUSIVE", searcher.ending
    if passed and passed >= open_:
        is_empty = not any(
            t.verdict and any(own["elements"] for own in t.verdict["outputs"]) for t in searcher.drawn
        )
        is_own = any(trial.verdict and trial.verdict["judge"] == "program" for trial in searcher.drawn)
        return ("INCONCLUSIVE", "no output had an element") if is_empty and not is_own else ("PASS", "")
    if open_:
        return (
            "INCONCLUSIVE",
            f"{open_:,} of {counted(passed + open_, 'trial')} could not tell right from wrong",
        )
    status = next((own for own in ("KNOWN_FAILURE", "UNSUPPORTED") if statuses[own]), "DECLINED")
    reason = _first_reason(searcher.drawn, status) if statuses[status] else "no trial ended in time"
    return {"KNOWN_FAILURE": "KNOWN_FAILURE", "UNSUPPORTED": "UNSUPPORTED"}.get(
        status, "INCONCLUSIVE"
    ), reason  # type: ignore[return-value]


def outcome_of(searcher: Searcher, is_whole: bool = True) -> Outcome:
    in_order = sorted(
        searcher.findings, key=lambda own: (not own.is_smallest, searcher.space.cost_of(own.trial.case))
    )
    findings, drawn = list(map(_found, in_order)), searcher.drawn
    statuses, passed = (
        Counter(trial.status for trial in drawn),
        [own for own in drawn if own.status == "PASS"],
    )
    status, reason = ("FAIL", "") if findings else _status(searcher, statuses, is_whole)
    if first := findings[0] if findings else None:
        reason = f"{first['kind']} on {first['smallest']['case']}"
        reason += (
            f"; the failures share: {in_words(first['failures_share'])}" if first["failures_share"] else ""
        )
    telling = max((own for own in drawn if own.status == status), key=_resolution, default=None)
    telling = telling or next((own for own in drawn if own.verdict), None)
    return Outcome(
        format=FORMAT,
        status=status,
        reason=reason,
        trials=len(drawn) - statuses["DECLINED"],
        further_trials=sum(not own.is_idle for own in searcher.trials.done) - len(drawn),
        statuses=dict(statuses),
        seed=searcher.asked.seed,
        smallest=first["smallest"] if first else None,
        failures_share=first["failures_share"] if first else [],
        verdict=first["verdict"] if first else telling.verdict if telling else None,
        findings=findings,
        covered=_covered(searcher, passed),
        notes=[*_notes(searcher, statuses), *([] if is_whole else ["it was interrupted"])],
    )


def without_trials(status: Status, reason: str, seed: int, verdict: VerdictRecord | None = None) -> Outcome:
    """Of a kernel that cannot run."""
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
        covered=Covered(ranges={}, values={}, layouts=[], resolution=None),
        notes=verdict.get("log", []) if verdict else [],
    )


def _fields(named: Named, outcome: Outcome) -> str:
    return " ".join(
        f"{name}={spell(value)}"
        for name, value in named["fields"].items()
        if name != "seed" or outcome["covered"]["values"].get(name)
    )


def finding_lines(found: Found, outcome: Outcome) -> Iterator[str]:
    """Without its diagnosis."""
    yield f"{'smallest' if found['shrunk'] else 'case':<9} {_fields(found['smallest'], outcome)}"
    if found["after"]:
        yield f"after     a call on {_fields(found['after'], outcome)}; alone, the case passes"
    if not found["confirmed"]:
        yield "once      it did not fail again in a fresh process: it needs several earlier calls, or is a race"
    elif found["shrunk"] and not found["after"]:
        words = in_words(found["failures_share"]) or ("every case fails" if found["has_rule"] else "no simple rule")
        yield f"share     {words} ({counted(found['failures'], 'failure')})"


def coverage_lines(outcome: Outcome) -> Iterator[str]:
    covered = outcome["covered"]
    parts = [
        f"{name} {low:,}" + f"..{high:,}" * (high > low) for name, (low, high) in covered["ranges"].items()
    ]
    parts += [f"{name} {', '.join(map(spell, values))}" for name, values in covered["values"].items()]
    parts += [f"layouts {', '.join(covered['layouts'])}"] if covered["layouts"] else []
    further = f", and {outcome['further_trials']:,} more to follow up" if outcome["further_trials"] else ""
    passed = f"{outcome['statuses'].get('PASS', 0):,} passed"
    yield f"trials    {outcome['trials']:,} drawn with seed {outcome['seed']}, of which {passed}{further}"
    yield from labelled("covered", parts if not outcome["findings"] else ())
    if covered["resolution"] and not outcome["findings"]:
        yield f"resolves  each pass would have failed with an error of scale of {percent(covered['resolution'])}"
    yield from (f"note      {note}" for note in outcome["notes"])


def outcome_lines(outcome: Outcome, next_steps: Sequence[Sequence[str]]) -> Iterator[str]:
    """What stands under the status. `next_steps` has some lines for each finding."""
    if not outcome["findings"] and outcome["reason"]:
        yield f"  {outcome['reason']}"
    for index, found in enumerate(outcome["findings"]):
        yield from ("", found["kind"])
        lines = [*finding_lines(found, outcome), *verdict_lines(found["verdict"], ""), *next_steps[index]]
        yield from (f"  {line}" for line in lines)
    yield from [""] * bool(outcome["findings"])
    yield from (f"  {line}" for line in coverage_lines(outcome))
