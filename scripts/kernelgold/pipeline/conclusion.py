"""The end of every invocation: write the reports and summaries, and decide the exit status."""

from collections.abc import Sequence

from kernelgold.operator.case import Case
from kernelgold.pipeline.ledger import Ledger
from kernelgold.pipeline.reports import rows_of, write_report
from kernelgold.reporting.closing_table import closing_table, passes
from kernelgold.reporting.rows import Row
from kernelgold.reporting.summaries import write_summaries
from kernelgold.system.paths import RESULTS


def conclude(
    ledger: Ledger, wanted: Sequence[Case], others: Sequence[Case], options: Sequence[str]
) -> tuple[bool, str]:
    """Whether the wanted cases pass, and the closing table. Other cases count in the summaries once run."""
    rows: list[Row] = []
    asked: list[Row] = []
    is_wanted = set(wanted)
    for case in dict.fromkeys((*others, *wanted)):
        if case in is_wanted or ledger.layout.report(case).exists():
            own = rows_of(ledger, case, "just built" if case in is_wanted else "unknown")
            if own and ledger.layout.case(case).is_dir():
                write_report(own)
            rows += [row for row in own if row.verdict or case in is_wanted]
            asked += own if case in is_wanted else []
    write_summaries(rows, RESULTS, options)
    ledger.digests.save()
    return passes(asked), closing_table(asked)
