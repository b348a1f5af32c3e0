"""Read a summary.csv of any release, also after a spreadsheet has saved it."""

import csv
import io
import math
from collections.abc import Mapping
from pathlib import Path

from kernelgold.config.encoding import read_text
from kernelgold.reporting.comparison import Result, RunName
from kernelgold.reporting.rows import STATUSES
from kernelgold.system.errors import Refusal, unknown

_NEEDED = (*RunName._fields, "device", "status", "chip", "kernel_us", "kernel_spread_us", "shared")
_TRUTH = {"": False, "false": False, "true": True}


def _number(row: Mapping[str, str], column: str, delimiter: str) -> float | None:
    if not (text := row[column]):
        return None
    try:
        time = float(text.replace(",", ".") if delimiter == ";" else text)
    except ValueError:
        time = math.nan
    if not 0 <= time < math.inf:
        raise Refusal(f"{column} is '{text}', which is no {'count' if column == 'runs' else 'time'}")
    return time


def _result(row: Mapping[str, str], delimiter: str) -> Result:
    if row["status"] not in STATUSES:
        raise Refusal(unknown("status", row["status"], STATUSES))
    if row["shared"].lower() not in _TRUTH:
        raise Refusal(f"shared is '{row['shared']}', not true or false")
    time, spread = (_number(row, column, delimiter) for column in ("kernel_us", "kernel_spread_us"))
    device, shared = f"{row['device']} ({row['chip']})", _TRUTH[row["shared"].lower()]
    is_repeated = "runs" in row and (_number(row, "runs", delimiter) or 0) > 1
    wall_s = _number(row, "wall_s", delimiter) if "wall_s" in row else None
    return Result(row["status"], device, time, spread, shared, is_repeated, wall_s)


def read_summary(path: Path) -> dict[RunName, Result]:
    text = read_text(path).lstrip()
    delimiter = max(",;\t", key=text.partition("\n")[0].count)
    reader = csv.reader(
        io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True, strict=True
    )
    results: dict[RunName, Result] = {}
    try:
        headers = [header.strip().lower() for header in next(reader, [])]
        if odd := [column for column in _NEEDED if headers.count(column) != 1]:
            raise Refusal(f"this is no summary.csv, which has one column for each of {', '.join(odd)}")
        for cells in (cells for cells in reader if any(map(str.strip, cells))):
            if len(cells) != len(headers):
                raise Refusal(f"{len(cells)} cells under {len(headers)} headers")
            row = dict(zip(headers, map(str.strip, cells), strict=True))
            if (name := RunName(*(row[column] for column in RunName._fields))) in results:
                raise Refusal(f"{name.family}/{name.case} on {name.kernel} stands twice")
            results[name] = _result(row, delimiter)
    except (Refusal, csv.Error) as error:
        raise Refusal(f"{path}:{max(1, reader.line_num)}: {error}") from None
    return results
