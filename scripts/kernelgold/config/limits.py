"""A kernel's `only`: which cases it can take."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from kernelgold.operator.family import Case, Family
from kernelgold.operator.field import Field, Value, spell
from kernelgold.system.errors import Refusal, unknown

VENDOR = "vendor"
_WORDS = {"multiple_of": "a multiple of", "min": "at least", "max": "at most"}


@dataclass(frozen=True)
class Among:
    field: str
    values: Sequence[Value]

    def broken_by(self, values: Mapping[str, Value]) -> str | None:
        if values[self.field] in self.values:
            return None
        return f"only {self.field} {' or '.join(map(spell, self.values))}, not {spell(values[self.field])}"


@dataclass(frozen=True)
class Bound:
    field: str
    kind: str  # a key of _WORDS
    size: int | str  # or the field or tuning key that has it

    def size_in(self, values: Mapping[str, Value]) -> int:
        return int(values[self.size]) if isinstance(self.size, str) else self.size

    def broken_by(self, values: Mapping[str, Value]) -> str | None:
        value, size = int(values[self.field]), self.size_in(values)
        holds = {
            "multiple_of": value % size == 0 if size else value == 0,
            "min": value >= size,
            "max": value <= size,
        }
        named = f"{self.size} ({size})" if isinstance(self.size, str) else size
        return (
            None
            if holds[self.kind]
            else f"only {self.field} that is {_WORDS[self.kind]} {named}, not {value}"
        )


@dataclass(frozen=True)
class Limits:
    rules: Sequence[Among | Bound] = ()
    vendor: bool = False

    def why_not(self, case: Case, tuning: Mapping[str, Value]) -> str | None:
        theirs = case.family.vendor.vendor_limits if self.vendor else None
        if theirs and (broken := next(iter(theirs(case, tuning)), None)):
            return f"the vendor's program takes {broken}"
        for rule in self.rules:
            if broken := rule.broken_by({**case.values, **tuning, rule.field: case.values[rule.field]}):
                return f"the kernel takes {broken}"
        return None

    def sizes_for(self, field: str, values: Mapping[str, Value]) -> set[int]:
        """Values and steps of a field that these limits make special."""
        own = [rule for rule in self.rules if rule.field == field]
        listed = (value for rule in own if isinstance(rule, Among) for value in rule.values)
        return {*map(int, listed), *(rule.size_in(values) for rule in own if isinstance(rule, Bound))}


def _is_number(field: Field) -> bool:
    return not (field.is_flag or field.is_real) and all(type(choice) is int for choice in field.choices)


def _bounds(field: Field, written: Mapping[str, Any], numbers: Sequence[str]) -> Iterator[Bound]:
    if not _is_number(field):
        raise Refusal(f"{field.name} is no {'whole ' * field.is_real}number, so list its values")
    if not written:
        raise Refusal(f"{field.name} needs one of {', '.join(_WORDS)}")
    sizes: dict[str, int | str] = {}
    for kind, size in written.items():
        if kind not in _WORDS:
            raise Refusal(unknown(f"limit on {field.name}", kind, _WORDS))
        if str(size) in numbers:
            sizes[kind] = str(size)
        elif str(size).isidentifier():
            raise Refusal(unknown("number field", size, numbers))
        else:
            sizes[kind] = int(Field(f"{kind} of {field.name}", minimum=int(kind == "multiple_of")).read(size))
    least, most = sizes.get("min"), sizes.get("max")
    if isinstance(least, int) and isinstance(most, int) and least > most:
        raise Refusal(f"{field.name} cannot be at least {least} and at most {most}")
    return (Bound(field.name, kind, size) for kind, size in sizes.items())


def _rules(family: Family, name: str, written: Any, numbers: Sequence[str]) -> list[Among | Bound]:
    if name not in (fields := [field.name for field in family.fields]):
        raise Refusal(unknown("field", name, fields))
    if isinstance(written, Mapping):
        return list(_bounds(family.field(name), written, numbers))
    if written == []:
        raise Refusal(f"{name} is an empty list, which allows no case")
    return [
        Among(name, list(map(family.field(name).read, written if isinstance(written, list) else [written])))
    ]


def read_limits(family: Family, written: Any, tuning: Mapping[str, Value]) -> Limits:
    """From `vendor`, a mapping of fields, or a list of those."""
    numbers = [field.name for field in family.fields if _is_number(field)]
    numbers += [name for name, value in tuning.items() if type(value) is int]
    parts, rules, problems = written if isinstance(written, list) else [written], [], list[str]()
    for part in (part for part in parts if part is not None):
        if part == VENDOR and not family.vendor.vendor_limits:
            problems.append(f"{family.name} has no vendor's program")
        elif part != VENDOR and not isinstance(part, Mapping):
            problems.append(f"must be `{VENDOR}`, a mapping of fields, or a list of those, not '{part}'")
        for name, value in part.items() if isinstance(part, Mapping) else ():
            try:
                rules += _rules(family, name, value, numbers)
            except Refusal as refusal:
                problems += refusal.problems
    if problems:
        raise Refusal(*problems)
    return Limits(rules, VENDOR in parts)
