"""An entry's `columns`: where in a sheet's record each field stands, and how its values are spelled."""

import ast
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from kernelgold.system.errors import Refusal, unknown
from kernelgold.system.tables import Record


def folded(header: str) -> str:
    return re.sub(r"[\W_]", "", header).lower()


@dataclass(frozen=True)
class Column:
    source: str  # a header, and then keys and indices into its cell: `input_desc[0].shape[1]`
    values: Mapping[str, str] = field(default_factory=dict)  # by the sheet's spelling, in lower case

    def steps_after(self, header: str) -> list[str] | None:
        """None if it is not this header that it begins with."""
        ends = (len(self.source), *(found.start() for found in re.finditer(r"[.\[]", self.source)))
        end = next((end for end in ends if folded(self.source[:end]) == folded(header) != ""), None)
        return None if end is None else re.findall(r"[^.\[\]]+", self.source[end:])

    def read(self, record: Record) -> str | None:
        """None if the record has no such header, and empty if it has nothing there."""
        found = [
            (len(steps), index, steps)
            for index, h in enumerate(record.headers)
            if (steps := self.steps_after(h)) is not None
        ]
        if not found:
            return None
        fewest, index, steps = min(found)
        if sum(count == fewest for count, *_ in found) > 1:
            raise Refusal(f"more than one column is named '{record.headers[index].strip()}'")
        value = record.cells[index] if index < len(record.cells) else None
        for step in steps if as_text(value) else ():
            value = self._inside(value, step)
        if not (text := as_text(value)) or not self.values:
            return text
        if (spelling := text.lower().removesuffix(".0")) not in self.values:
            raise Refusal(unknown(f"value of {self.source}", text, self.values))
        return self.values[spelling]

    def _inside(self, value: Any, step: str) -> Any:
        try:
            if isinstance(value, str):  # a cell such as ((16, 32), (32, 48))
                value = ast.literal_eval(value.strip())
            if isinstance(value, dict):
                return value[step]
            if isinstance(value, list | tuple):
                return value[int(step)]
        except (ValueError, SyntaxError, LookupError, TypeError, RecursionError, MemoryError):
            pass
        raise Refusal(f"{self.source} leads nowhere: there is no '{step}' in {as_text(value)[:60]}")


def as_text(cell: object) -> str:
    return "" if cell is None else str(cell).strip()


def _column(name: str, written: Any) -> Column:
    parts = written if isinstance(written, dict) else {"from": written}
    for key in parts.keys() - {"from", "values"}:
        raise Refusal(unknown(f"key of the column {name}", key, ("from", "values")))
    source, values = parts.get("from", name), parts.get("values", {})
    if not (isinstance(source, str) and folded(source)):
        raise Refusal(f"the column of {name} must be a header, or a mapping with `from` and `values`")
    if not (isinstance(values, dict) and all(isinstance(value, str) for value in values.values())):
        raise Refusal(f"the `values` of {name} must map each of the sheet's spellings to one value")
    return Column(source, {spelling.strip().lower(): value for spelling, value in values.items()})


def read_columns(written: Mapping[str, Any], fields: Collection[str]) -> dict[str, Column]:
    if problems := [
        f"`columns` has an {unknown('field', name, fields)}" for name in written if name not in fields
    ]:
        raise Refusal(*problems)
    return {name: _column(name, own) for name, own in written.items()}
