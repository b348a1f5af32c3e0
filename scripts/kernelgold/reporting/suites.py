"""What a kernel's runs come to for each task, and for a whole suite."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import geometric_mean

from kernelgold.checking.verdict import BROKE_WHEN_SCALED, FAILURES, Status, VerdictRecord
from kernelgold.reporting.rows import Row
from kernelgold.system.text import counted

_MOST_NAMED = 8


@dataclass(frozen=True)
class TaskRuns:
    """The verdicts of one solution on one task's cases."""

    verdicts: Sequence[VerdictRecord]

    def _having(self, *statuses: Status) -> list[VerdictRecord]:
        return [own for own in self.verdicts if own["status"] in statuses]

    @property
    def deciding(self) -> VerdictRecord:
        """A few cases that cannot tell right from wrong do not spoil the others' pass."""
        passed, open_ = self._having("PASS"), self._having("INCONCLUSIVE")
        bad = self._having(*FAILURES, "BUILD_ERROR", "KNOWN_FAILURE")
        broke = [own for own in open_ if own["reason"].startswith(BROKE_WHEN_SCALED)]
        return (bad or broke or (open_ if len(open_) > len(passed) else passed) or self.verdicts)[0]

    @property
    def status(self) -> Status:
        return "FAIL" if (status := self.deciding["status"]) in FAILURES else status

    @property
    def by_suite(self) -> Status | None:
        """By its own rule, on its own inputs."""
        own = [one for one in self.verdicts if one.get("suite", {}).get("own_inputs")]
        if any(one["vendor"] == "FAIL" or (one["status"] in FAILURES and not one["vendor"]) for one in own):
            return "FAIL"
        return "PASS" if any(one["vendor"] for one in own) else None

    @property
    def speedup(self) -> float | None:
        timings = (own.get("timing") for own in self._having("PASS"))
        ratios = [
            own["reference_us"] / own["kernel_us"]
            for own in timings
            if own and own["kernel_us"] and "reference_us" in own
        ]
        return geometric_mean(ratios) if ratios and self.status == "PASS" else None


def _named(what: str, names: Sequence[str]) -> Iterator[str]:
    if names:
        more = f" and {len(names) - _MOST_NAMED:,} more" if len(names) > _MOST_NAMED else ""
        yield f"{len(names):,} {what}: {', '.join(names[:_MOST_NAMED])}{more}"


def _share(count: int, whole: int) -> str:
    return f"{count:,} of {counted(whole, 'task')} ({100 * count // whole}%)"


def by_task(rows: Sequence[Row]) -> dict[str, list[Row]]:
    by_family: dict[str, list[Row]] = {}
    for row in rows:
        by_family.setdefault(row.case.family.name, []).append(row)
    return by_family


def task_runs(rows: Sequence[Row]) -> TaskRuns | None:
    """None if any is stale."""
    verdicts = [row.current for row in rows if row.current]
    return TaskRuns(verdicts) if len(verdicts) == len(rows) else None


def suite_lines(rows: Sequence[Row]) -> Iterator[str]:
    by_family = by_task(rows)
    tasks = {name: task for name, own in by_family.items() if (task := task_runs(own))}
    stale = [name for name in by_family if name not in tasks]
    count, statuses = len(by_family), Counter(task.status for task in tasks.values())
    by_suite = sum(task.by_suite == "PASS" for task in tasks.values())
    yield f"{_share(statuses['PASS'], count)} pass"
    yield f"{_share(by_suite, count)} pass by the suite's own rule"
    for ours, theirs in (("FAIL", "PASS"), ("PASS", "FAIL")):
        names = [name for name, task in tasks.items() if (task.status, task.by_suite) == (ours, theirs)]
        yield from _named(f"where the two disagree, with {ours} here and {theirs} by the suite's rule", names)
    if speedups := [task.speedup for task in tasks.values() if task.speedup]:
        faster, mean = sum(own > 1 for own in speedups), geometric_mean(speedups)
        yield f"{_share(faster, count)} pass and are faster than the reference (fast_1)"
        yield f"{mean:.3g} times the reference's speed, as the geometric mean of those that pass"
    if scaled := sum(row.current["suite"]["scaled"] for row in rows if row.current):
        yield f"{scaled:,} of {counted(len(rows), 'case')} scaled down, and so not as the suite has them"
    yield from _named("inconclusive", [name for name, task in tasks.items() if task.status == "INCONCLUSIVE"])
    not_run: dict[str, list[str]] = {}
    for name, task in tasks.items():
        if task.status == "UNSUPPORTED":
            reason = task.deciding["reason"].partition(":")[0]
            known = reason if reason.endswith(("no solution", "cannot be read")) else "no case can be run"
            not_run.setdefault(known, []).append(name)
    for reason, names in not_run.items():
        yield from _named(f"not run, as {reason}", names)
    yield from _named("stale", stale)


def by_suite_and_kernel(rows: Sequence[Row]) -> dict[str, list[Row]]:
    groups: dict[str, list[Row]] = {}
    for row in rows:
        if (suite := row.case.family.suite) and not row.search and row.case.values:
            groups.setdefault(f"{suite.name}, {row.kernel} on {row.device}", []).append(row)
    return groups


def suite_summaries(rows: Sequence[Row]) -> dict[str, list[str]]:
    """For each suite and kernel, a heading and its lines."""
    return {heading: list(suite_lines(own)) for heading, own in by_suite_and_kernel(rows).items()}
