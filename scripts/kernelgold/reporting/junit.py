"""junit.xml: a suite for each kernel, with a test for each case."""

from collections import Counter
from collections.abc import Iterator, Sequence
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from kernelgold.checking.verdict import PROGRAM
from kernelgold.reporting.overview import device_with_chip, full_reason, shared_rule
from kernelgold.reporting.rows import Row
from kernelgold.reporting.text import device_name, run_lines
from kernelgold.system.text import printable

# Any other status is an error.
_TAGS = {
    "PASS": "system-out",
    "FAIL": "failure",
    "INCONCLUSIVE": "failure",
    "UNSUPPORTED": "skipped",
    "KNOWN_FAILURE": "skipped",
}


def _tag(row: Row) -> str:
    return _TAGS.get(row.status, "error")


def _seconds(row: Row) -> float:
    timing = row.current and row.current["timing"]
    return timing["wall_s"] if timing else 0.0


def _totals(rows: Sequence[Row]) -> dict[str, str]:
    tags = Counter(map(_tag, rows))
    return {
        "tests": str(len(rows)),
        "failures": str(tags["failure"]),
        "errors": str(tags["error"]),
        "skipped": str(tags["skipped"]),
        "time": f"{sum(map(_seconds, rows)):.3f}",
    }


def _test_name(row: Row) -> str:
    """Of a test that passes most CI systems show only the name, so it must say what the pass is worth."""
    own = row.current is not None and row.current["judge"] == PROGRAM
    return f"{row.case.name} on {device_with_chip(row)}" + (", by the program's own verdict" if own else "")


def _account(row: Row) -> Iterator[str]:
    if verdict := row.current:
        yield f"{row.status} on {device_name(verdict)}"
        yield from run_lines(row, verdict)
    else:
        yield f"{row.status} on {row.device}: {full_reason(row)}"
    if row.shares:
        yield f"share     {shared_rule(row)}"
    yield f"report    {row.report}"


def _test(suite: str, row: Row) -> Element:
    test = Element("testcase", classname=suite, name=printable(_test_name(row)), time=f"{_seconds(row):.3f}")
    outcome = SubElement(test, _tag(row))
    outcome.text = printable("\n".join(_account(row)))
    if row.status != "PASS":
        outcome.set("message", printable(full_reason(row)))
    if outcome.tag in ("failure", "error"):
        outcome.set("type", row.status)
    return test


def junit_xml(rows: Sequence[Row]) -> str:
    suites: dict[str, list[Row]] = {}
    for row in rows:
        suites.setdefault(printable(f"{row.case.family.name}.{row.kernel}"), []).append(row)
    root = Element("testsuites", {"name": "kernelgold", **_totals(rows)})
    for name, own in suites.items():
        SubElement(root, "testsuite", {"name": name, **_totals(own)}).extend([_test(name, r) for r in own])
    indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(root, "unicode")}\n'
