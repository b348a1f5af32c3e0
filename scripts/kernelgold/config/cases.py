"""The config's `cases`: sweeps, names and sheets, counted before they are expanded."""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from kernelgold.config.columns import read_columns
from kernelgold.config.completion import MODEL, TP, Completion, outside_keys
from kernelgold.config.document import Document, Entry, Invalid
from kernelgold.config.sheets import NAME, read_sheet
from kernelgold.families import Families
from kernelgold.operator.family import Case, Family, idle_options
from kernelgold.operator.field import Field, Value
from kernelgold.operator.model_keys import IGNORED
from kernelgold.operator.names import parse_case
from kernelgold.system.errors import Refusal, unknown
from kernelgold.system.paths import expanded
from kernelgold.system.tables import SUFFIXES

MOST_CASES = 100_000
_MOST_PROBLEMS = 20  # from one entry


@dataclass(frozen=True)
class _Source:
    """One entry: every row, completed by every combination of the swept values."""

    entry: Entry
    family: Family
    rows: list[tuple[str, dict[str, Value]]]
    sweep: dict[str, list[Value]]

    @property
    def count(self) -> int:
        return len(self.rows) * math.prod(map(len, self.sweep.values()))


def read_cases(document: Document, families: Families, notices: list[str]) -> list[Case]:
    """In the order written, each once. Problems go to the document."""
    sources: list[_Source] = []
    count = 0
    for name, entries in document.content.get("cases", {}).items():
        if name not in families:
            document.complain(("cases", name), unknown("family", name, families))
        elif entries is not Invalid:
            for index, written in enumerate(entries):
                try:
                    sources.append(_source(("cases", name, index), families[name], written, notices))
                except Refusal as refusal:
                    document.complain(("cases", name, index), *_capped(refusal.problems))
                    continue
                before, count = count, count + sources[-1].count
                if before <= MOST_CASES < count:
                    problem = f"this makes {count:,} cases in all; the limit is {MOST_CASES:,}"
                    document.complain(("cases", name, index), problem)
    if count > MOST_CASES:
        return []
    cases: dict[Case, None] = {}
    complete = Completion(captures_in(document))
    for source in sources:
        problems: list[str] = []
        cases |= dict.fromkeys(_expand(source, complete, problems))
        document.complain(source.entry, *_capped(problems))
    notices += dict.fromkeys(complete.notices)
    return list(cases)


def captures_in(document: Document) -> dict[str, str]:
    return {name: path for name, path in document.content.get("captures", {}).items() if path is not Invalid}


def _capped(problems: Iterable[str]) -> list[str]:
    distinct = list(dict.fromkeys(problems))
    more = len(distinct) - _MOST_PROBLEMS
    return distinct[:_MOST_PROBLEMS] + [f"and {more:,} more"] * (more > 0)


def _fields(family: Family) -> dict[str, Field]:
    """With those that stand in for another, such as expert_per_pe."""
    stand_ins = [replace(field, name=field.per[0]) for field in family.fields if field.per]
    return {field.name: field for field in (*family.fields, *stand_ins)}


def _read(
    fields: Mapping[str, Field], key: str, written: object, problems: list[str], place: str = ""
) -> Value:
    try:
        if not isinstance(written, str):
            raise Refusal(f"{key} must be one value or a list of values, not {written or 'empty'}")
        return fields[key].read(written)
    except Refusal as refusal:
        problems += [place + problem for problem in refusal.problems]
        return 0


def _source(entry: Entry, family: Family, written: Any, notices: list[str]) -> _Source:
    if isinstance(written, str):
        if "/" not in written and not written.lower().endswith(SUFFIXES):
            return _Source(entry, family, [("", dict(parse_case(family, written.strip()).values))], {})
        written = {"sheet": written}
    if not isinstance(written, dict):
        raise Refusal("must be a mapping of fields, a case's name or a sheet's path")
    fields, sweep, rows = _fields(family), {}, [("", dict[str, Value]())]
    problems: list[str] = []
    # A family may have a field of either name.
    of_sheet = [
        key for key in ("columns", "worksheet") if key not in fields or isinstance(written.get(key), dict)
    ]
    options = {key: written[key] for key in of_sheet if key in written and "sheet" in written}
    written = {key: values for key, values in written.items() if key not in options}
    for key, values in written.items():
        if key == "sheet" and isinstance(values, str):
            rows = _sheet_rows(expanded(values), options, family, problems, notices)
        elif key in outside_keys(family):
            sweep[key] = values if isinstance(values, list) else [values]
            if not sweep[key] or not all(isinstance(word, str) and word for word in sweep[key]):
                problems.append(f"{key} must be one value or a list of values")
            elif key == IGNORED:  # one list, and no sweep
                sweep[key] = [" ".join(map(str, sweep[key]))]
            if key in (TP, IGNORED) and MODEL not in written:
                problems.append(f"{key} needs `{MODEL}`")
        elif key not in fields:
            problems.append(unknown("field", key, fields) if key != "sheet" else "sheet must be one path")
        elif values == []:
            problems.append(f"{key} is an empty sweep, which gives no case")
        else:
            listed = values if isinstance(values, list) else [values]
            sweep[key] = list(dict.fromkeys(_read(fields, key, value, problems) for value in listed))
    given = written.keys() | {key for _, row in rows for key in row}
    for field in () if given & outside_keys(family) else family.fields:
        if rows and field.default is None and not given & {field.name, field.per and field.per[0]}:
            problems.append(
                f"{field.name} is missing"
                + (" from both the sheet and the entry" if "sheet" in written else "")
            )
    if problems:
        raise Refusal(*problems)
    for key in [key for key in sweep if all(key in row for _, row in rows)]:
        notices.append(f"{written['sheet']} gives {key} in every row, so the entry's {key} is not used")
        del sweep[key]
    return _Source(entry, family, rows, sweep)


def _sheet_rows(
    path: Path, options: Mapping[str, Any], family: Family, problems: list[str], notices: list[str]
) -> list[tuple[str, dict[str, Value]]]:
    try:
        columns, worksheet = options.get("columns") or {}, options.get("worksheet")
        if not (isinstance(columns, dict) and isinstance(worksheet, str | None)):
            raise Refusal("`columns` must be a mapping of fields, and `worksheet` one name")
        sheet = read_sheet(
            path, family, MOST_CASES, read_columns(columns, [*_fields(family), NAME]), worksheet
        )
    except Refusal as refusal:
        problems += refusal.problems
        return []
    problems += sheet.problems
    notices += sheet.notices
    fields, rows = _fields(family), []
    has_sizes = any(key != NAME and fields[key].default is None for _, row in sheet.rows for key in row)
    for place, cells in sheet.rows:
        name, values = cells.pop(NAME, None), dict[str, Value]()
        if name and not has_sizes:
            try:
                named = parse_case(family, name).values
                values = {
                    key: value
                    for key, value in named.items()
                    if key not in fields or value != fields[key].default
                }
            except Refusal as refusal:
                problems += [f"{place}: {problem}" for problem in refusal.problems]
        values |= {key: _read(fields, key, cell, problems, f"{place}: ") for key, cell in cells.items()}
        if values:
            rows.append((f"{place}: ", values))
    return rows


def _without_stand_ins(family: Family, values: dict[str, Value]) -> dict[str, Value]:
    for field in family.fields:
        if field.per and field.per[0] in values and field.per[1] in values:
            share, count = values.pop(field.per[0]), values[field.per[1]]
            if values.setdefault(field.name, int(share) * int(count)) != int(share) * int(count):
                product = f"{field.per[0]} ({share}) × {field.per[1]} ({count})"
                raise Refusal(f"{field.name} ({values[field.name]}) is not {product}")
    return values


def _expand(source: _Source, complete: Completion, problems: list[str]) -> Iterator[Case]:
    """An option may lose its effect in some combinations of a sweep, but not in all."""
    family, effective = source.family, set[str]()
    dependent = [field for field in family.fields if field.needs]
    idle: dict[str, str] = {}
    for (place, row), combination in itertools.product(
        source.rows, itertools.product(*source.sweep.values())
    ):
        try:
            values = _without_stand_ins(family, dict(zip(source.sweep, combination, strict=True)) | row)
            idle |= idle_options(family, values)
            cases = complete(family, values)
        except Refusal as refusal:
            problems += [place + problem for problem in refusal.problems]
            continue
        effective.update(f.name for f in dependent for case in cases if case.values[f.name] != f.default)
        yield from cases
    if not problems:
        problems += [sentence for name, sentence in idle.items() if name not in effective]
