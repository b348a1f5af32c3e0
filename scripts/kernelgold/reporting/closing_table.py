"""The table that closes an invocation in the terminal."""

from collections import Counter
from collections.abc import Sequence

from kernelgold.checking.verdict import PROGRAM
from kernelgold.reporting.overview import device_with_chip
from kernelgold.reporting.rows import ACCEPTED, STATUSES, Row
from kernelgold.system.paths import RESULTS, SUMMARIES
from kernelgold.system.text import printable


def passes(rows: Sequence[Row]) -> bool:
    return all(row.status in ACCEPTED for row in rows) and any(row.status == "PASS" for row in rows)


def _aligned(table: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return ["  ".join(map(str.ljust, line, widths)).rstrip() for line in table]


def closing_table(rows: Sequence[Row]) -> str:
    statuses = sorted({row.status for row in rows}, key=STATUSES.index)
    counts: dict[tuple[str, str, str], Counter[str]] = {}
    for row in rows:
        own = row.current is not None and row.current["judge"] == PROGRAM
        device = device_with_chip(row) + ", by the program's own verdict" * own
        counts.setdefault((row.case.family.name, row.kernel, device), Counter())[row.status] += 1
    table = [[*key, *(str(count[status] or "-") for status in statuses)] for key, count in counts.items()]
    lines = _aligned([["family", "kernel", "device", *statuses], *table])
    failures = [row for row in rows if row.status not in ACCEPTED]
    for row in failures or ([] if passes(rows) else rows[:5]):
        lines += ["", f"{row.status} {row.report} ({row.kernel})", f"  {row.reason}"]
    passed = sum(row.status == "PASS" for row in rows)
    if failures:
        outcome = f"{len(failures):,} of {len(rows):,} runs did not pass"
    else:
        outcome = (
            f"{passed:,} of {len(rows):,} runs passed" if passed else "No run passed: all are UNSUPPORTED"
        )
    return printable("\n".join([*lines, "", f"{outcome}. See {RESULTS / SUMMARIES[-1]}"]))
