"""Read a summary.csv of any release, also after a spreadsheet has saved it. Import this late."""

import io
import math
from collections.abc import Callable
from pathlib import Path

import pandas as pd

from kernelgold.reporting.rows import STATUSES
from kernelgold.system.encoding import read_text
from kernelgold.system.errors import Refusal, unknown

RUN = ["family", "case", "kernel"]
_NEEDED = (*RUN, "device", "status", "chip", "kernel_us", "kernel_spread_us", "shared")
_NUMBERS = dict.fromkeys(("kernel_us", "kernel_spread_us", "wall_s", "reference_us"), "time") | {
    "runs": "count"
}
_NUMBERS |= dict.fromkeys(("score", "rate", "resolution"), "number")


def read_summary(path: Path) -> pd.DataFrame:
    """A row for each run. An empty number is NaN."""
    text = read_text(path).lstrip()
    delimiter = max(",;\t", key=text.partition("\n")[0].count)
    options = {
        "keep_default_na": False,
        "skip_blank_lines": False,
        "skipinitialspace": True,
        "engine": "python",
    }
    try:
        cells = pd.read_csv(io.StringIO(text or "-"), sep=delimiter, header=None, dtype=str, **options)
    except pd.errors.ParserError as error:
        raise Refusal(f"{path}: {error}") from None
    cells = cells.apply(lambda column: column.str.strip())
    headers = list(cells.iloc[0].str.lower())
    if odd := [column for column in _NEEDED if headers.count(column) != 1]:
        raise Refusal(f"{path}:1: this is no summary.csv, which has one column for each of {', '.join(odd)}")
    table = cells.iloc[1:].set_axis(headers, axis=1)
    table = table[table.fillna("").ne("").any(axis=1)]

    def refuse(is_bad: pd.Series, problem: Callable[[pd.Series], str]) -> None:
        for line, row in table[is_bad].iterrows():
            raise Refusal(f"{path}:{line + 1}: {problem(row)}")

    refuse(table.isna().any(axis=1), lambda row: f"{row.count()} cells under {len(headers)} headers")
    table, truth = table.loc[:, ~table.columns.duplicated()], table.shared.str.lower()
    refuse(table.duplicated(RUN), lambda row: f"{row.family}/{row.case} on {row.kernel} stands twice")
    refuse(~table.status.isin(STATUSES), lambda row: unknown("status", row.status, STATUSES))
    refuse(~truth.isin(["", "true", "false"]), lambda row: f"shared is '{row.shared}', not true or false")

    def numbers(column: str) -> pd.Series:
        written = table[column].str.replace(",", ".") if delimiter == ";" else table[column]
        values = pd.to_numeric(written, errors="coerce").astype(float)
        is_bad = (written != "") & ~values.between(0, math.inf, "left")
        refuse(is_bad, lambda row: f"{column} is '{row[column]}', which is no {_NUMBERS[column]}")
        return values

    typed = {column: numbers(column) for column in _NUMBERS if column in table}
    return table.assign(shared=truth == "true", **typed).reset_index(drop=True)
