"""Case sheets, read into rows of fields."""

import difflib
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from kernelgold.config.columns import Column, as_text, folded
from kernelgold.numerics.formats import dtype_name
from kernelgold.operator.family import Family
from kernelgold.operator.field import read_flag
from kernelgold.system.errors import Refusal, unknown
from kernelgold.system.tables import Record, Table

NAME = "name"  # the column that gives a whole case by its name
_VENDOR_HEADERS = {
    "causalmask": "causal",
    "pesize": "pes",
    "moeexpertnum": "experts",
    "transposea": "trans_a",
    "transposeb": "trans_b",
    "datatype": "dtype",
}
# The tuner's columns, whose cells are such as `bf16:column`, with the flag that each sets.
_OPERANDS = {"a": "trans_a", "b": "trans_b", "c": None}
_ORDERS = {"row": "false", "column": "true"}
# Other tools' lists, by their keys.
_NESTED = {
    "ATK": ({"inputs", "api_type"}, '"inputs[0].shape[1]"'),
    "flashinfer-bench": ({"definition", "workload"}, "workload.axes.batch_size"),
}
_TOTALS = ("total", "合计", "总计")


@dataclass
class Sheet:
    rows: list[tuple[str, dict[str, str]]] = field(default_factory=list)  # where each stands, and its cells
    problems: list[str] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)


def _headers(family: Family) -> dict[str, str]:
    """Each header that is understood, folded, with its field. The letters in case names count too."""
    names = [entry.name for entry in family.fields] + [entry.per[0] for entry in family.fields if entry.per]
    letters = {
        label.lower(): name for label, name in re.findall(r"([A-Z][A-Z0-9]*)_\{(\w+)\}", family.pattern)
    }
    vendor = {header: name for header, name in _VENDOR_HEADERS.items() if name in names}
    return {"name": NAME, "case": NAME} | letters | vendor | {folded(name): name for name in names}


class _Reader:
    def __init__(self, path: Path, family: Family, mapped: Mapping[str, Column]) -> None:
        self.path, self.mapped, self.sheet = path, mapped, Sheet()
        self.known = {header: name for header, name in _headers(family).items() if name not in mapped}
        self.has_operands = {"dtype", "trans_a", "trans_b"} <= {entry.name for entry in family.fields}
        self.fields_of = cache(self._fields_of)
        self.found: set[str] = set()  # the fields of `mapped` whose header has been met

    def _is_mapped(self, header: str) -> bool:
        return any(column.steps_after(header) is not None for column in self.mapped.values())

    def meaning(self, header: str) -> str | None:
        return folded(header) if self._is_mapped(header) else self.known.get(folded(header))

    def _fields_of(self, headers: Sequence[str]) -> list[str | None]:
        """An unknown column is passed over, unless it looks like a mistyped field."""
        columns = [None if self._is_mapped(h) else self.known.get(folded(h)) for h in headers]
        absent = [header for header, name in self.known.items() if name not in columns and name != NAME]
        for header, name in zip(map(str.strip, headers), columns, strict=True):
            if name and columns.count(name) > 1:
                self.sheet.problems.append(f"{self.path}: more than one column gives {name}")
            elif name or not header or self._is_mapped(header) or self._is_operand(header):
                continue
            elif near := difflib.get_close_matches(folded(header), absent, n=1, cutoff=0.8):
                meant = self.known[near[0]]
                self.sheet.problems.append(
                    f"{self.path}: the column '{header}' is no field; did you mean '{meant}'?"
                )
            else:
                self._pass_over(header)
        return columns

    def _pass_over(self, header: str) -> None:
        if (
            notice := f"{self.path}: the column '{header}' is no field, and is passed over"
        ) not in self.sheet.notices:
            self.sheet.notices.append(notice)

    def _is_operand(self, header: str) -> bool:
        return self.has_operands and folded(header) in _OPERANDS and not self.meaning(header)

    def _operand(self, header: str, cell: str) -> Iterator[tuple[str, str]]:
        if not (parts := re.fullmatch(r"(\w+)\s*:\s*(\w+)", cell)):
            self._pass_over(header.strip())
            return
        flag, order = _OPERANDS[folded(header)], parts[2].lower()
        if order not in (orders := list(_ORDERS) if flag else ["row"]):
            raise Refusal(f"{header.strip()} is '{cell}', and can only be stored by {' or '.join(orders)}")
        yield "dtype", dtype_name(parts[1])
        yield from [(flag, _ORDERS[order])] if flag else []

    def meet_other_lists(self, record: Record) -> None:
        for tool, (keys, example) in _NESTED.items():
            if keys <= set(record.headers) and not all(isinstance(cell, str) for cell in record.cells):
                if not self.mapped:
                    raise Refusal(
                        f"{self.path} is a case list of {tool}, whose sizes are nested: "
                        f"say where each field stands, as in `columns: {{FIELD: {example}}}`"
                    )
                self.known = {header: name for header, name in self.known.items() if name != NAME}
                notice = f"{self.path}: only what `columns` names is taken, and not the inputs' values"
                self.sheet.notices += [] if notice in self.sheet.notices else [notice]

    def row(self, record: Record) -> dict[str, str]:
        cells = list(
            zip(record.headers, self.fields_of(record.headers), map(as_text, record.cells), strict=False)
        )
        if any(folded(cell) in _TOTALS and not self.meaning(header) for header, _, cell in cells[:1]):
            self.sheet.notices.append(f"{record.place}: a row of totals is no case, and is passed over")
            return {}
        row = {name: cell for _, name, cell in cells if name and cell}
        for header, _, cell in cells:
            for name, value in self._operand(header, cell) if cell and self._is_operand(header) else ():
                if name not in self.mapped and _differ(row.setdefault(name, value), value):
                    raise Refusal(
                        f"{header.strip()} is '{cell}', but another column gives {name} {row[name]}"
                    )
        for name, column in self.mapped.items():
            if (text := column.read(record)) is not None:
                self.found.add(name)
                row |= {name: text} if text else {}
        return row


def _differ(written: str, value: str) -> bool:
    flag = read_flag(written)
    return (dtype_name(written) if flag is None else str(flag).lower()) != value


def read_sheet(
    path: Path, family: Family, most_rows: int, mapped: Mapping[str, Column], worksheet: str | None
) -> Sheet:
    reader = _Reader(path, family, mapped)
    sheet, headers = reader.sheet, dict[str, None]()
    fields = dict.fromkeys(name for name in reader.known.values() if name != NAME)
    wanted = ", ".join([*(column.source for column in mapped.values()), *fields])
    for record in Table(path, worksheet, reader.meaning, wanted, sheet.problems).records():
        headers |= dict.fromkeys(filter(None, map(str.strip, record.headers)))
        reader.meet_other_lists(record)
        try:
            if row := reader.row(record):
                sheet.rows.append((record.place, row))
        except Refusal as refusal:
            sheet.problems.append(f"{record.place}: {refusal}")
        if len(sheet.rows) > most_rows:
            raise Refusal(f"{path} has more than {most_rows:,} cases, which is the limit")
    for name in (name for name in mapped if name not in reader.found and headers and not sheet.problems):
        raise Refusal(f"{path}: {unknown(f'column for {name}', mapped[name].source, headers)}")
    if not sheet.rows and not sheet.problems:
        raise Refusal(f"{path} holds no case")
    return sheet
