"""CSV, TSV, xlsx, JSON and JSON Lines files as records, each with its place in the file."""

import csv
import io
import re
import unicodedata
import warnings
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, TypeAlias

from kernelgold.system.encoding import read_bytes, read_text
from kernelgold.system.errors import Refusal, unknown
from kernelgold.system.users_json import parse_json

WORKBOOKS = (".xlsx", ".xlsm")
SUFFIXES = (".csv", ".tsv", ".txt", ".json", ".jsonl", ".ndjson", *WORKBOOKS)
_DELIMITERS = ",;\t| "
_COMMENT = re.compile(r"(?!#[A-Z/0]+[!?]$|#N/A$|#{3,}$)#")  # but not a spreadsheet's #VALUE! and its like
_HEADER_WITHIN = 50  # lines
_MOST_UNPACKED, _MOST_CELLS = 128 << 20, 5_000_000

_Lines: TypeAlias = Callable[[], Iterator[tuple[int, list[str]]]]


@dataclass(frozen=True)
class Record:
    place: str
    headers: tuple[str, ...]
    cells: Sequence[Any]  # text; from JSON also numbers, lists and mappings


@dataclass(frozen=True)
class Table:
    path: Path
    part: str | None  # the worksheet, or the key in JSON, that holds the cases
    meaning: Callable[[str], str | None]  # of a header: equal for those that say the same, None if unknown
    wanted: str  # the headers that could be there, for a message
    problems: list[str]

    def records(self) -> Iterator[Record]:
        if self.path.suffix.lower() in WORKBOOKS:
            return self._from_workbook()
        text = _plain(read_text(self.path))
        if re.match(r'\s*\{\s*".*\}\s*(\n\s*\{|\Z)', text) and (
            self.path.suffix.lower() != ".json" or "\n" in text.strip()
        ):
            return self._from_json_lines(text)
        if self.path.suffix.lower() == ".json":
            return self._from_json(text)
        if self.part is not None:
            raise Refusal(f"{self.path} is plain text, and has no worksheet '{self.part}'")
        return self._under_header(str(self.path), {d: partial(self._csv, text, d) for d in _DELIMITERS})

    def _csv(self, text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=False)
        try:
            yield from ((reader.line_num, row) for row in reader)
        except csv.Error as error:
            raise Refusal(f"{self.path}:{reader.line_num}: {error}") from None

    def _fitness(self, cells: Iterable[str]) -> tuple[int, int]:
        names = [self.meaning(cell) for cell in cells if cell.strip()]
        return len(set(names) - {None}), -names.count(None)

    def _under_header(self, name: str, readings: Mapping[str, _Lines]) -> Iterator[Record]:
        """The header is the line, under any delimiter, that names the most fields and the least else."""
        candidates = [(d, *line) for d, lines in readings.items() for line in islice(lines(), _HEADER_WITHIN)]
        delimiter, start, headers = max(
            candidates, key=lambda found: self._fitness(found[2]), default=("", 0, [])
        )
        if not (named := self._fitness(headers)[0]):
            raise Refusal(f"{name} has no header row that names a field ({self.wanted}); see `columns`")
        for line, cells in readings[delimiter]():
            is_comment = bool(cells) and _COMMENT.match(cells[0].strip())
            if line < start and sum(cell.strip().isdecimal() for cell in cells) >= max(2, named):
                self.problems.append(
                    f"{name}:{line}: a row of numbers stands above the header in line {start}"
                )
            if line <= start or is_comment or cells == headers:
                continue
            if any(cell.strip() for cell in cells[len(headers) :]):
                self.problems.append(f"{name}:{line}: {len(cells)} cells under {len(headers)} headers")
            elif delimiter and any("\n" in c and c.count(delimiter) >= len(headers) - 1 > 0 for c in cells):
                self.problems.append(f"{name}:{line}: a quotation mark is left open, and swallows rows")
            else:
                yield Record(f"{name}:{line}", tuple(headers), cells)

    def _choose(self, what: str, parts: Mapping[str, Any], likely: Sequence[str]) -> str:
        if self.part is None and len(likely) != 1:
            names = ", ".join(likely or parts) or "none"
            raise Refusal(
                f"{self.path} has {len(likely)} {what}s with content: name one as `worksheet` ({names})"
            )
        if self.part is not None and self.part not in parts:
            raise Refusal(f"{self.path}: {unknown(what, self.part, parts)}")
        return likely[0] if self.part is None else self.part

    def _from_workbook(self) -> Iterator[Record]:
        values, formulas = (_workbook(self.path, data_only) for data_only in (True, False))
        sheets = {sheet.title: sheet for sheet in formulas.worksheets}
        shown = (sheet for sheet in sheets.values() if sheet.sheet_state == "visible")
        title = self._choose(
            "worksheet", sheets, [s.title for s in shown if s.dimensions != "A1:A1" or s["A1"].value]
        )
        sheet, name = values[title], f"{self.path}[{title}]"
        if sheet.max_row * sheet.max_column > _MOST_CELLS:
            raise Refusal(
                f"{name} spans {sheet.dimensions}, more than {_MOST_CELLS:,} cells; delete the unused ones"
            )
        rows = [list(row) for row in sheet.iter_rows(min_row=1, min_col=1, values_only=True)]
        for cell in (cell for row in formulas[title].iter_rows() for cell in row if cell.data_type == "f"):
            if sheet[cell.coordinate].value is None and sheet[cell.coordinate].data_type != "str":
                raise Refusal(
                    f"{name}: the formula in {cell.coordinate} has no saved value; save it in a spreadsheet"
                )
        # A value speaks for all its merged cells, and a header for the first.
        for merged in sheet.merged_cells.ranges:
            value = rows[merged.min_row - 1][merged.min_col - 1]
            width = 1 if self.meaning(_plain(str(value))) else merged.size["columns"]
            for row in rows[merged.min_row - 1 : merged.max_row]:
                row[merged.min_col - 1 : merged.min_col - 1 + width] = [value] * width
        lines = [
            (line, ["" if cell is None else _plain(str(cell)) for cell in row])
            for line, row in enumerate(rows, 1)
        ]
        return self._under_header(name, {"": lambda: iter(lines)})

    def _from_json_lines(self, text: str) -> Iterator[Record]:
        for number, line in enumerate(text.split("\n"), 1):
            if line.strip():
                if not isinstance(
                    entry := parse_json(line, Path(place := f"{self.path}:{number}"), parse_float=str), dict
                ):
                    raise Refusal(f"{place}: each line must be one object")
                yield Record(place, tuple(entry), list(entry.values()))

    def _from_json(self, text: str) -> Iterator[Record]:
        content = parse_json(text, self.path, parse_float=str)
        parts = content if isinstance(content, dict) else {}
        if lists := [key for key, value in parts.items() if _is_cases(value) and value]:
            content = parts[self._choose("list", parts, lists)]
        elif self.part is not None:
            raise Refusal(f"{self.path} is no object with a list '{self.part}'")
        if not _is_cases(content):
            raise Refusal(f"{self.path} must hold a list of objects, one for each case")
        for index, entry in enumerate(content):
            yield Record(f"{self.path}[{index}]", tuple(entry), list(entry.values()))


def _is_cases(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(item, dict) for item in value)


def _plain(text: str) -> str:
    return unicodedata.normalize("NFKC", text).replace("\u200b", "")


def _workbook(path: Path, data_only: bool) -> Any:
    import openpyxl

    content = io.BytesIO(read_bytes(path))
    try:
        if (
            size := sum(member.file_size for member in zipfile.ZipFile(content).infolist())
        ) <= _MOST_UNPACKED:
            with warnings.catch_warnings(action="ignore"):  # about styles and extensions that it leaves out
                return openpyxl.load_workbook(content, data_only=data_only)
    except Exception as error:  # a damaged file raises whatever its parser meets
        raise Refusal(f"{path} is no xlsx workbook, or is damaged or has a password ({error})") from None
    raise Refusal(f"{path} unpacks to {size:,} bytes; the limit is {_MOST_UNPACKED:,}")
