"""Ends a pytest run with a table of its checks. Every run loads this, so it imports the rest late."""

from collections.abc import Generator
from typing import Any

import pytest

_SHOWN = 5  # of each kind
_Check = tuple[str, float | None, float | None]  # a status, a score and a resolution
checks: list[_Check] = []  # since the last report


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport() -> Generator[None, Any, None]:
    """On the report, which reaches the main process from a worker of xdist."""
    report = (yield).get_result()
    if checks:
        report.kernelgold, checks[:] = [list(check) for check in checks], []


def pytest_terminal_summary(terminalreporter: Any) -> None:
    rows: list[Any] = []
    for report in (report for reports in terminalreporter.stats.values() for report in reports):
        own = getattr(report, "kernelgold", ())
        rows += [
            (*check, report.nodeid + (f" (check {at + 1})" if len(own) > 1 else ""))
            for at, check in enumerate(own)
        ]
    if not rows:
        return
    from kernelgold.system.text import aligned, percent

    passed = [row for row in rows if row[0] == "PASS"]
    terminalreporter.section(f"kernelgold: {len(passed)} of {len(rows)} checks passed")
    table: list[list[str]] = []
    for title, column in (("closest to their limit", 1), ("that resolve least", 2)):
        ranked = sorted(
            (row for row in passed if row[column] is not None), key=lambda row: (-row[column], row[3])
        )
        table += [["score", "resolves", f"checks {title}"]] if ranked else []
        table += [
            ["exact" if score is None else f"{score:.2f}", percent(resolution) if resolution else "-", name]
            for _, score, resolution, name in ranked[:_SHOWN]
        ]
    for line in aligned(table):
        terminalreporter.line(line)
