"""Case sheets: CSV, TSV and JSON, read into rows of fields."""

import csv
import difflib
import io
import json
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from kernelgold.config.encoding import read_text
from kernelgold.operator.family import Family
from kernelgold.system.errors import Refusal

SUFFIXES = (".csv", ".tsv", ".txt", ".json")
NAME = "name"  # the column that gives a whole case by its name
_DELIMITERS = ",;\t| "
_COMMENT = re.compile(r"(?!#[A-Z/0]+[!?]$|#N/A$|#{3,}$)#")  # but not a spreadsheet's #VALUE! and its like
_HEADER_WITHIN = 50  # lines
_VENDOR_HEADERS = {"causalmask": "causal", "pesize": "pes", "moeexpertnum": "experts"}


@dataclass
class Sheet:
    rows: list[tuple[str, dict[str, str]]] = field(default_factory=list)  # where each stands, and its cells
    problems: list[str] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)


def _folded(header: str) -> str:
    return re.sub(r"[\W_]", "", header).lower()


def _headers(family: Family) -> dict[str, str]:
    """Each header that is understood, folded, with its field. The letters in case names count too."""
    names = [entry.name for entry in family.fields] + [entry.per[0] for entry in family.fields if entry.per]
    letters = {
        label.lower(): name for label, name in re.findall(r"([A-Z][A-Z0-9]*)_\{(\w+)\}", family.pattern)
    }
    vendor = {header: name for header, name in _VENDOR_HEADERS.items() if name in names}
    return {"name": NAME, "case": NAME} | letters | vendor | {_folded(name): name for name in names}


def read_sheet(path: Path, family: Family, most_rows: int) -> Sheet:
    text = unicodedata.normalize("NFKC", read_text(path)).replace("\u200b", "")
    known, sheet = _headers(family), Sheet()
    is_json = path.suffix.lower() == ".json"
    records = _json_records(path, text) if is_json else _table_records(path, text, known, sheet)
    seen: dict[tuple[str, ...], list[str | None]] = {}
    for place, headers, cells in records:
        if headers not in seen:
            seen[headers] = _columns(path, headers, known, sheet)
        row = {
            name: cell.strip()
            for name, cell in zip(seen[headers], cells, strict=False)
            if name and cell.strip()
        }
        if row:
            sheet.rows.append((place, row))
        if len(sheet.rows) > most_rows:
            raise Refusal(f"{path} has more than {most_rows:,} cases, which is the limit")
    if not sheet.rows and not sheet.problems:
        raise Refusal(f"{path} holds no case")
    return sheet


def _columns(path: Path, headers: Sequence[str], known: dict[str, str], sheet: Sheet) -> list[str | None]:
    """The field of each column. An unknown one is passed over, unless it looks like a mistyped field."""
    columns = [known.get(_folded(header)) for header in headers]
    absent = [header for header, name in known.items() if name not in columns and name != NAME]
    for header, name in zip(headers, columns, strict=True):
        if name and columns.count(name) > 1:
            sheet.problems.append(f"{path}: more than one column gives {name}")
        elif not name and (near := difflib.get_close_matches(_folded(header), absent, n=1, cutoff=0.8)):
            meant = known[near[0]]
            sheet.problems.append(
                f"{path}: the column '{header.strip()}' is no field; did you mean '{meant}'?"
            )
        elif not name and header.strip():
            sheet.notices.append(f"{path}: the column '{header.strip()}' is no field, and is passed over")
    return columns


_Record = tuple[str, tuple[str, ...], Sequence[str]]


def _table_records(path: Path, text: str, known: dict[str, str], sheet: Sheet) -> Iterator[_Record]:
    def table(delimiter: str) -> Iterator[tuple[int, list[str]]]:
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=False)
        try:
            yield from ((reader.line_num, row) for row in reader)
        except csv.Error as error:
            raise Refusal(f"{path}:{reader.line_num}: {error}") from None

    def fitness(cells: Iterable[str]) -> tuple[int, int]:
        names = [known.get(_folded(cell)) for cell in cells if cell.strip()]
        return len(set(names) - {None}), -names.count(None)

    # The header is the line, under any delimiter, that names the most fields and the least else.
    candidates = [(d, line, row) for d in _DELIMITERS for line, row in islice(table(d), _HEADER_WITHIN)]
    delimiter, start, headers = max(candidates, key=lambda found: fitness(found[2]), default=(",", 0, []))
    if not fitness(headers)[0]:
        fields = ", ".join(dict.fromkeys(name for name in known.values() if name != NAME))
        raise Refusal(f"{path} has no header row that names a field ({fields})")
    for line, cells in table(delimiter):
        is_comment = bool(cells) and _COMMENT.match(cells[0].strip())
        if line < start and sum(cell.strip().isdecimal() for cell in cells) >= max(2, fitness(headers)[0]):
            sheet.problems.append(f"{path}:{line}: a row of numbers stands above the header in line {start}")
        if line <= start or is_comment or cells == headers:
            continue
        if any(cell.strip() for cell in cells[len(headers) :]):
            sheet.problems.append(f"{path}:{line}: {len(cells)} cells under {len(headers)} headers")
        elif any("\n" in cell and cell.count(delimiter) >= len(headers) - 1 > 0 for cell in cells):
            sheet.problems.append(f"{path}:{line}: a quotation mark is left open, and swallows rows")
        else:
            yield f"{path}:{line}", tuple(headers), cells


def _json_records(path: Path, text: str) -> Iterator[_Record]:
    try:
        content = json.loads(text, object_pairs_hook=tuple, parse_float=str)
    except json.JSONDecodeError as error:
        raise Refusal(f"{path}:{error.lineno}: not valid JSON: {error.msg}") from None
    if not isinstance(content, list) or not all(isinstance(pairs, tuple) for pairs in content):
        raise Refusal(f"{path} must hold a list of objects, one for each case")
    for index, pairs in enumerate(content):
        cells = ["" if value is None else str(value) for _, value in pairs]
        yield f"{path}[{index}]", tuple(key for key, _ in pairs), cells
