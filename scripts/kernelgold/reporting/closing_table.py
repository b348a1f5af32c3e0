"""The table that closes an invocation in the terminal."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from kernelgold.checking.verdict import PROGRAM
from kernelgold.operator.layout import searched_kernel
from kernelgold.reporting.overview import device_with_chip, shared_rule
from kernelgold.reporting.rows import ACCEPTED, STATUSES, Row
from kernelgold.reporting.sharing import with_what_failures_share
from kernelgold.reporting.suites import suite_summaries
from kernelgold.search.kinds import kind_of
from kernelgold.system.paths import RESULTS, SUMMARIES
from kernelgold.system.text import aligned, printable

_MOST_NAMED = 3
_NUMBER = re.compile(r"\d[\d,.e+–-]*")


def passes(rows: Sequence[Row]) -> bool:
    return all(row.status in ACCEPTED for row in rows) and any(row.status == "PASS" for row in rows)


def _family(row: Row) -> str:
    """The tasks of a suite count as one."""
    return (row.case.family.suite or row.case.family).name


def _diagnosis(row: Row) -> list[str]:
    outputs = row.current["outputs"] if row.current else []
    return next((output["patterns"] for output in outputs if output["patterns"]), [])


def _kind_of_failure(row: Row) -> tuple[str, ...]:
    """Failures are alike if their words are, whatever the numbers."""
    words = [pattern.partition(":")[0] for pattern in _diagnosis(row)] or [row.reason]
    return (
        row.status,
        _family(row),
        row.kernel,
        *(_NUMBER.sub("#", text) for text in words),
    )


def _failure_lines(group: Sequence[Row]) -> Iterator[str]:
    first, *others = group
    yield f"{first.status} {first.report} ({first.kernel})"
    yield from (f"  {text}" for text in (first.reason, *_diagnosis(first)))
    if others:
        named = (str(row.case) if row.case.family.suite else row.case.name for row in others[:_MOST_NAMED])
        names = ", ".join(named)
        yield f"  and {len(others):,} more like it: {names}{', …' * (len(others) > _MOST_NAMED)}"


def _shared(rows: Sequence[Row]) -> list[str]:
    counts = Counter(
        (row.case.family.name, row.kernel, kind_of(row.current), shared_rule(row))
        for row in with_what_failures_share(rows)
        if row.shares and row.current
    )
    lines = [
        f"{family} on {kernel}: the {count:,} failures with {kind} share: {rule}"
        for (family, kernel, kind, rule), count in counts.items()
    ]
    return ["", *lines] if lines else []


def closing_table(rows: Sequence[Row]) -> str:
    statuses = sorted({row.status for row in rows}, key=STATUSES.index)
    counts: dict[tuple[str, str, str], Counter[str]] = {}
    for row in rows:
        own = row.current is not None and row.current["judge"] == PROGRAM
        device = device_with_chip(row) + (", by the program's own verdict" if own else "")
        kernel = f"{row.kernel}, search" if searched_kernel(row.case) else row.kernel
        counts.setdefault((_family(row), kernel, device), Counter())[row.status] += 1
    table = [[*key, *(str(count[status] or "-") for status in statuses)] for key, count in counts.items()]
    lines = aligned([["family", "kernel", "device", *statuses], *table])
    failures = [row for row in rows if row.status not in ACCEPTED]
    alike: dict[tuple[str, ...], list[Row]] = {}
    for row in failures or ([] if passes(rows) else rows):
        alike.setdefault(_kind_of_failure(row), []).append(row)
    for group in alike.values():
        lines += ["", *_failure_lines(group)]
    lines += _shared(rows) if failures else []
    for heading, own_lines in suite_summaries(rows).items():
        lines += ["", heading, *(f"  {line}" for line in own_lines)]
    passed = sum(row.status == "PASS" for row in rows)
    if failures:
        outcome = f"{len(failures):,} of {len(rows):,} runs did not pass"
    else:
        outcome = (
            f"{passed:,} of {len(rows):,} runs passed"
            if passed
            else f"No run passed: all are {' or '.join(statuses)}"
        )
    return printable("\n".join([*lines, "", f"{outcome}. See {RESULTS / SUMMARIES[-1]}"]))
