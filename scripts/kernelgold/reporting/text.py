"""report.txt."""

from collections.abc import Iterator, Sequence

from kernelgold.checking.verdict import VerdictRecord
from kernelgold.reporting.advice import advice_on
from kernelgold.reporting.rows import Row, worst_status
from kernelgold.system.paths import RESULTS
from kernelgold.system.text import printable
from kernelgold.trial.text import labelled, verdict_lines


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
    from kernelgold.search.outcome import outcome_lines

    assert row.search
    family = row.case.family.name
    steps = [
        [
            f"report    {RESULTS / family / name}/report.txt",
            f"keep      to keep it for good, add under cases.{family}:  - {name}",
        ]
        for name in (found["smallest"]["case"] for found in row.search["findings"])
    ]
    return (
        line.removeprefix("  ") if not row.search["findings"] else line
        for line in outcome_lines(row.search, steps)
    )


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
            lines += [f"  {line}".rstrip() for line in run_lines(row, verdict)]
        else:
            lines += [
                "",
                f"{row.kernel}: STALE on {row.device}, with no verdict for today's sources",
                f"  {row.reason}",
            ]
    return printable("\n".join(lines)) + "\n"
