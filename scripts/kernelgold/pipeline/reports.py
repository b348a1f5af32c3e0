"""How each run stands now, and the reports that say so."""

from collections.abc import Sequence
from pathlib import Path

from kernelgold.operator.case import Case
from kernelgold.pipeline.ledger import Builds, Ledger
from kernelgold.reporting.rows import Row
from kernelgold.reporting.text import case_report
from kernelgold.system.files import locked, write_whole


def rows_of(ledger: Ledger, case: Case, builds: Builds = "unknown") -> list[Row]:
    return [
        Row(
            case,
            kernel.name,
            kernel.device,
            ledger.verdict(case, kernel),
            ledger.why_verdict(case, kernel, builds),
        )
        for kernel in ledger.settings.kernels(case.family.name)
    ]


def write_report(rows: Sequence[Row]) -> None:
    replace_report(rows[0].report, case_report(rows), any(row.stale for row in rows))


def replace_report(path: Path, text: str, stale: bool) -> None:
    """Only if it changes. One that was marked stale for nothing comes back as it was, with its old mtime."""
    earlier = path.with_name(".report.before-stale")
    if path.is_file() and path.read_bytes() == text.encode(errors="backslashreplace"):
        return
    if earlier.is_file() and earlier.read_bytes() == text.encode(errors="backslashreplace"):
        earlier.replace(path)
        return
    if not stale:
        earlier.unlink(missing_ok=True)
    elif path.is_file() and not earlier.exists():
        path.replace(earlier)
    write_whole(path, text)


def refresh_report(ledger: Ledger, case: Case) -> None:
    """After a check, while those of the case's other kernels may be ending too."""
    with locked(ledger.layout.case(case) / ".report.lock"):
        write_report(rows_of(ledger.anew(), case, "trusted"))
