"""What the page says of several runs together: of a sweep's failures, a search and a suite."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from kernelgold.operator.layout import searched_kernel
from kernelgold.reporting.overview import rounded, shared_rule
from kernelgold.reporting.rows import Row
from kernelgold.reporting.sharing import outcome_key
from kernelgold.reporting.suites import by_suite_and_kernel, by_task, suite_lines, task_runs


def sharing_of(rows: Sequence[Row]) -> Iterator[dict[str, object]]:
    """For each row. `alike` counts its kernel's failures of its kind."""
    counts = Counter(keys := list(map(outcome_key, rows)))
    for row, key in zip(rows, keys, strict=True):
        if not key or key[2] == row.status:
            yield {}
        else:
            is_every_case = not counts[(*key[:2], "PASS")]
            yield {
                "kind": key[2],
                "rule": shared_rule(row),
                "alike": counts[key],
                "isEveryCase": is_every_case,
            }


def _joined(facts: Iterable[tuple[str, list[str]]]) -> list[tuple[str, str]]:
    return [(label, "\n".join(lines)) for label, lines in facts]


def search_of(row: Row) -> dict[str, object] | None:
    if not (row.search and row.current):
        return {"findings": [], "coverage": []} if searched_kernel(row.case) else None
    from kernelgold.search.text import coverage_facts, finding_facts

    findings = [
        {"kind": found["kind"], "smallest": found["smallest"]["case"], "facts": _joined(finding_facts(found))}
        for found in row.search["findings"]
    ]
    return {"findings": findings, "coverage": _joined(coverage_facts(row.search))}


def _task(family: str, rows: Sequence[Row]) -> dict[str, object]:
    task = task_runs(rows)
    return {
        "family": family,
        "status": task.status if task else "STALE",
        "bySuite": task and task.by_suite,
        "speedup": rounded(task.speedup) if task else None,
        "passed": sum(row.status == "PASS" for row in rows),
        "cases": len(rows),
    }


def suites_of(rows: Sequence[Row]) -> list[dict[str, object]]:
    return [
        {
            "heading": heading,
            "kernel": own[0].kernel,
            "lines": list(suite_lines(own)),
            "tasks": [_task(*task) for task in by_task(own).items()],
        }
        for heading, own in by_suite_and_kernel(rows).items()
    ]
