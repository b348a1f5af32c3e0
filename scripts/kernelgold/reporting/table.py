"""summary.csv. Its columns are a promise to users: add new ones at the end, and rename none."""

import csv
import io
import re
from collections.abc import Sequence

from kernelgold.reporting.overview import full_reason, rounded, run_resolution, run_score, shared_rule
from kernelgold.reporting.rows import Row
from kernelgold.system.text import printable

COLUMNS = (
    *("family", "case", "kernel", "device", "status"),
    *("chip", "judge", "score", "vendor", "reason", "last_status"),
    *("kernel_us", "kernel_spread_us", "runs", "wall_s", "rate", "rate_unit", "shared"),
    *("host", "report", "resolution", "failures_share", "reference_us"),
)
# In many locales a spreadsheet starts a new cell at a semicolon, whatever the quotes say.
_FORMULA_START = re.compile(r"""(^|;)(?=[\s"]*[=+\-@])""")


def cell(value: object) -> object:
    if isinstance(value, str):
        return _FORMULA_START.sub(r"\1'", " ".join(printable(value).split()))
    if isinstance(value, bool):
        return str(value).lower()
    return rounded(value) if isinstance(value, float) else value


def _record(row: Row) -> list[object]:
    values: dict[str, object] = {
        "family": row.case.family.name,
        "case": row.case.name,
        "kernel": row.kernel,
        "device": row.device,
        "status": row.status,
        "score": run_score(row),
        "reason": full_reason(row),
        "report": str(row.report),
        "failures_share": shared_rule(row),
    }
    if verdict := row.current:
        values |= {"chip": verdict["device"]["chip"], "host": verdict["environment"]["host"]}
        values["resolution"] = run_resolution(row)
        values |= {"judge": verdict["judge"], "vendor": verdict["vendor"], **(verdict["timing"] or {})}
    elif row.verdict:
        values["last_status"] = row.verdict["status"]
    return [cell(values.get(column)) for column in COLUMNS]


def summary_csv(rows: Sequence[Row]) -> str:
    csv.writer(text := io.StringIO(), lineterminator="\n").writerows([COLUMNS, *map(_record, rows)])
    return text.getvalue()
