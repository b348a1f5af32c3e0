"""report.txt."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from kernelgold.checking.verdict import VerdictRecord
from kernelgold.reporting.advice import advice_on
from kernelgold.reporting.rows import Row, worst_status
from kernelgold.system.paths import RESULTS
from kernelgold.system.text import printable
from kernelgold.trial.text import labelled, verdict_lines

if TYPE_CHECKING:
    from kernelgold.search.outcome import Found


def device_name(verdict: VerdictRecord) -> str:
    device = verdict["device"]
    cards = f", card{'s' * (len(device['cards']) > 1)} {','.join(map(str, device['cards']))}"
    return f"{device['kind']} ({device['chip']}{cards * bool(device['cards'])})"


def _next_step(row: Row) -> Iterator[str]:
    if advice := advice_on(row):
        yield from labelled("next", filter(None, (advice.meaning, advice.step)))
        if (row.folder / "replay.sh").exists():
            yield f"replay    {row.folder}/replay.sh"


def _search_lines(row: Row) -> Iterator[str]:
    from kernelgold.search.text import outcome_lines

    def next_steps(found: Found) -> Iterator[str]:
        family, name = row.case.family.name, found["smallest"]["case"]
        yield f"report    {RESULTS / family / name}/report.txt"
        yield f"keep      to keep this case for good, add this line to the config, under cases.{family}:"
        yield f"          - {name}"

    assert row.search
    return outcome_lines(row.search, next_steps)


def run_lines(row: Row, verdict: VerdictRecord) -> Iterator[str]:
    if row.search:
        return _search_lines(row)
    return verdict_lines(verdict, str(row.folder), _next_step(row))


def case_report(rows: Sequence[Row]) -> str:
    """All kernels of one case. The first word is the status of the worst."""
    lines = [f"{worst_status(rows)} {rows[0].case}"]
    for row in rows:
        if verdict := row.current:
            lines += ["", f"{row.kernel}: {row.status} on {device_name(verdict)}"]
            lines += [f"  {line}" for line in run_lines(row, verdict)]
        else:
            lines += [
                "",
                f"{row.kernel}: STALE on {row.device}, with no verdict for today's sources",
                f"  {row.reason}",
            ]
    return printable("\n".join(lines)) + "\n"
