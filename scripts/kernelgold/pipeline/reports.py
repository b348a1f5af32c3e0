"""Keep the reports and summaries on disk true to the ledger."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from kernelgold.operator.family import Case
from kernelgold.operator.layout import case_or_search, searched_kernel
from kernelgold.pipeline.ledger import Ledger
from kernelgold.pipeline.targets import Run, runs_of
from kernelgold.reporting.rows import ACCEPTED, Row
from kernelgold.reporting.summaries import remove_summaries, set_aside_foreign, vouched_for, write_summaries
from kernelgold.reporting.text import case_report
from kernelgold.system.errors import Refusal
from kernelgold.system.files import locked, remove, write_whole
from kernelgold.system.paths import PASSED, RESULTS, SEARCH, SEARCH_OUTCOME, SUMMARIES

_SIGNS = ("runs", "golden.log", SEARCH_OUTCOME, "search.log")


def row_of(ledger: Ledger, run: Run, trusts_build: bool = False) -> Row:
    if searched_kernel(run.case):
        from kernelgold.pipeline.search_records import search_row

        return search_row(ledger, run, trusts_build)
    kernel = ledger.settings.kernel(run.case.family.name, run.kernel)
    verdict, stale = ledger.verdict(run.case, kernel), ledger.why_verdict(run.case, kernel, trusts_build)
    return Row(run.case, kernel.name, kernel.device, verdict, stale)


def rows_of(ledger: Ledger, case: Case, trusted: str = "") -> list[Row]:
    return [row_of(ledger, run, run.kernel == trusted) for run in runs_of(ledger.settings, case)]


def write_report(rows: Sequence[Row]) -> None:
    _replace_report(rows[0].report, case_report(rows), any(row.stale for row in rows))


def _replace_report(path: Path, text: str, stale: bool) -> None:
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
    try:
        write_whole(path, text)
    except OSError:  # on a full disk, no report is as good as a stale one, and the others must follow
        path.unlink(missing_ok=True)
        if not stale:
            raise


def refresh_report(ledger: Ledger, case: Case, trusted: str = "") -> list[Row]:
    """From a job, while those of the case's other kernels may be ending too.

    `trusted` is the kernel whose build this job has waited for.
    """
    with locked(ledger.layout.case(case) / ".report.lock"):
        write_report(rows := rows_of(ledger.anew(), case, trusted))
    return rows


def reports_on_disk() -> list[Path]:
    """Ours, and not what a user's rule has written under that name."""
    reports = (*RESULTS.glob("*/*/report.txt"), *RESULTS.glob(f"*/{SEARCH}/*/report.txt"))
    return [path for path in reports if any(path.with_name(name).exists() for name in _SIGNS)]


def _reported_cases(ledger: Ledger) -> list[Case]:
    """Those that this config can speak for. Other configs may share the workspace."""
    cases = []
    for path in reports_on_disk():
        with suppress(Refusal):
            family, _, name = str(path.parent.relative_to(RESULTS)).partition("/")
            case = case_or_search(ledger.settings.families.named(family), name)
            cases += [case] if runs_of(ledger.settings, case) else []
    return cases


def withdraw_summaries() -> None:
    remove_summaries(RESULTS)
    remove(PASSED)


def retire(ledger: Ledger) -> None:
    """Mark every stale report, so that no PASS for older sources is left however an invocation ends."""
    set_aside_foreign(RESULTS)
    stale = set()
    for case in _reported_cases(ledger):
        rows = rows_of(ledger, case)
        if own := {(str(case), row.kernel) for row in rows if row.stale}:
            write_report(rows)
            stale |= own
    if stale and (not (RESULTS / SUMMARIES[0]).exists() or stale & vouched_for(RESULTS)):
        withdraw_summaries()
    ledger.detector.note_edits()
    ledger.digests.save()


def retire_all(why: str) -> None:
    """Without a config nobody can say which reports still hold. They return if they do."""
    for path in reports_on_disk():
        _replace_report(path, f"STALE {path.parent.relative_to(RESULTS)}\n\n{why}\n", stale=True)
    withdraw_summaries()


def remove_orphaned_reports(cases: Iterable[Case], ledger: Ledger) -> None:
    """After `--delete-all-output`, which knows only of the reports that were asked for."""
    for case in cases:
        if not ledger.layout.golden(case).exists():
            remove(ledger.layout.report(case))
            withdraw_summaries()


def publish(ledger: Ledger, asked: Sequence[Run], others: Iterable[Case], options: Sequence[str]) -> None:
    """Write all reports and the summaries, in which `others` count once they have run."""
    rows, is_asked = dict[Run, Row](), set(asked)
    listed = dict.fromkeys((*others, *(run.case for run in asked)))
    cases_asked = {run.case for run in asked}
    reported = set(_reported_cases(ledger))
    for case in [*listed, *reported.difference(listed)]:
        if case in cases_asked or case in reported:
            runs = runs_of(ledger.settings, case)
            own = [row_of(ledger, run) for run in runs]
            if ledger.layout.case(case).is_dir():
                write_report(own)
            if case in listed:
                rows |= {
                    run: row for run, row in zip(runs, own, strict=True) if row.verdict or run in is_asked
                }
    if write_summaries(list(rows.values()), RESULTS, options) and any(
        row.status not in ACCEPTED for row in rows.values()
    ):
        remove(PASSED)
    ledger.digests.save()
