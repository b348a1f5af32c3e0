"""A case is a family and a value for each of its fields; its name says them all."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from string import Formatter
from typing import TYPE_CHECKING, Any, TypeAlias

from kernelgold.numerics.formats import dtype_name
from kernelgold.system.errors import Refusal, unknown

if TYPE_CHECKING:
    from kernelgold.operator.family import Family

Value: TypeAlias = int | float | str | bool

CAPTURE = "capture"
MOST_RANKS = 1024
_LARGEST_NUMBER = 2**32 - 1
_FLAGS = {"1": True, "true": True, "yes": True, "on": True, "y": True}
_FLAGS |= {"0": False, "false": False, "no": False, "off": False, "n": False}


def read_flag(written: object) -> bool | None:
    return _FLAGS.get(str(written).strip().lower().removesuffix(".0"))


def spell(value: Value) -> str:
    """A value as programs get it: flags are 0 or 1."""
    return str(int(value) if isinstance(value, bool) else value)


@dataclass(frozen=True)
class Field:
    """One value that affects a case's data: a number, one of `choices`, or a flag (default False).

    A field without a default stands in the family's name pattern; one with a default is an option.
    """

    name: str
    default: Value | None = None
    choices: tuple[Value, ...] = ()
    minimum: int | float = 1  # of a real number, only if it is a float
    multiple_of: int = 1
    needs: tuple[str, Value] | None = None  # it has an effect only when that field has that value
    per: tuple[str, str] | None = None  # config may give the first name instead: this ÷ the second field
    real: bool = False  # any finite number, as with a float for its default

    @property
    def is_real(self) -> bool:
        return not self.choices and (self.real or isinstance(self.default, float))

    def spelled(self, value: Value) -> str:
        """As case names have it."""
        return repr(float(value)).replace("+", "").removesuffix(".0") if self.is_real else str(value)

    @property
    def is_flag(self) -> bool:
        return isinstance(self.default, bool)

    def read(self, written: object) -> Value:
        """The value that a person means by `written`."""
        if self.is_real:
            return self._read_real(str(written).strip())
        if type(written) is int and not (self.is_flag or self.choices):
            return self._in_range(written)
        text = str(written).strip()
        if self.is_flag:
            if (flag := read_flag(text)) is None:
                raise Refusal(f"{self.name} must be true or false, not '{text}'")
            return flag
        if not self.choices:
            return self._read_number(text)
        for choice in self.choices:
            if str(choice).lower() in (text.lower().removesuffix(".0"), dtype_name(text)):
                return choice
        raise Refusal(unknown(self.name, text, self.choices))

    def _read_real(self, text: str) -> float:
        is_number = re.fullmatch(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?", text)
        if not (is_number and math.isfinite(number := float(text) + 0.0)):
            raise Refusal(f"{self.name} must be a number such as 0.5 or 1e-6, not '{text}'")
        if isinstance(self.minimum, float) and number < self.minimum:
            raise Refusal(f"{self.name} must be at least {self.minimum}, not {number}")
        return number

    def _read_number(self, text: str) -> int:
        if re.fullmatch(r"[1-9]\d{0,2}[.,]\d{3}", text):
            whole = re.sub("[.,]", "", text)
            raise Refusal(f"{self.name} '{text}' is ambiguous: if it means {whole}, write that")
        # A spreadsheet's 1.28E+02 has all its digits, but 1.02E+03 may have been 1024.
        if (short := re.fullmatch(r"([1-9])[.,]([0-9]+)[eE]\+?([0-9]{1,2})", text)) and len(short[2]) >= int(
            short[3]
        ):
            text = f"{short[1]}{short[2][: int(short[3])]}.{short[2][int(short[3]) :]}"
        if not (digits := re.fullmatch(r"([+-]?[0-9]{1,30})([.,]0*)?", text)):
            raise Refusal(f"{self.name} must be a whole number in plain digits, not '{text}'")
        return self._in_range(int(digits[1]))

    def _in_range(self, number: int) -> int:
        if number < self.minimum:
            raise Refusal(f"{self.name} must be at least {self.minimum}, not {number}")
        if number > _LARGEST_NUMBER:
            raise Refusal(f"{self.name} must be at most {_LARGEST_NUMBER}, not {number}")
        if number % self.multiple_of:
            raise Refusal(f"{self.name} must be a multiple of {self.multiple_of}, not {number}")
        return number


@dataclass(frozen=True, eq=False)
class Case:
    """Fields are attributes: `case.m`, `case.dtype`."""

    family: Family
    values: Mapping[str, Value]

    def __getattr__(self, field: str) -> Any:
        try:
            return self.__dict__["values"][field]
        except KeyError:
            raise AttributeError(f"a case of this family has no field '{field}'") from None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Case) and str(self) == str(other)

    def __hash__(self) -> int:
        return hash(str(self))

    def __repr__(self) -> str:
        return f"{self.family.name}/{self.name}"

    @property
    def stem(self) -> str:
        """The name without its options."""
        reals = {f.name: f.spelled(self.values[f.name]) for f in self.family.fields if f.is_real}
        return self.family.pattern.format_map({**self.values, **reals})

    @cached_property
    def name(self) -> str:
        options = {
            field.name: "" if field.is_flag else f"-{field.spelled(self.values[field.name])}"
            for field in self.family.fields
            if field.default is not None and self.values[field.name] != field.default
        }
        options |= {CAPTURE: f"-{capture}"} if (capture := capture_of(self)) else {}
        return self.stem + "".join(f"+{name}{options[name]}" for name in sorted(options))

    @property
    def ranks(self) -> int:
        return int(self.values[self.family.ranks]) if self.family.ranks else 1

    def replace(self, **changes: Value) -> Case:
        """The case with other values. Options that lose their effect return to their defaults."""
        return make_case(self.family, without_idle_options(self.family, {**self.values, **changes}))


def takes_captures(family: Family) -> bool:
    """Unless it has a field of that name."""
    return all(field.name != CAPTURE for field in family.fields)


def capture_of(case: Case) -> str:
    """The name of the capture that its inputs come from, if any."""
    return str(case.values[CAPTURE]) if CAPTURE in case.values and takes_captures(case.family) else ""


def generated(case: Case) -> Case:
    """The same case on generated inputs."""
    return case.replace(capture="") if capture_of(case) else case


def idle_options(family: Family, values: Mapping[str, Value]) -> dict[str, str]:
    """The options that are set but have no effect, each with the sentence that says so."""
    idle, is_captured = {}, values.get(CAPTURE) and takes_captures(family)
    for field in family.fields:
        is_set = field.default is not None and values.get(field.name, field.default) != field.default
        if is_captured and is_set and field.name in ("seed", *family.probes):
            idle[field.name] = f"{field.name} has no effect on a capture"
        if field.needs and values.get(field.name, field.default) != field.default:
            other, wanted = field.needs
            if values.get(other, family.field(other).default) != wanted:
                condition = other if wanted is True else f"{other} {wanted}"
                idle[field.name] = f"{field.name} has no effect without {condition}"
    return idle


def without_idle_options(family: Family, values: Mapping[str, Value]) -> dict[str, Value]:
    idle = idle_options(family, values)
    return {name: value for name, value in values.items() if name not in idle}


def make_case(family: Family, written: Mapping[str, object]) -> Case:
    """The case with these values and defaults for the rest, or a Refusal that lists every broken rule."""
    names = [field.name for field in family.fields]
    problems = [unknown("field", key, names) for key in written if key not in (*names, CAPTURE)]
    values: dict[str, Value] = {}
    if written.get(CAPTURE) and takes_captures(family):
        values[CAPTURE] = str(written[CAPTURE])
        if not re.fullmatch(r"\w[\w.-]{0,59}", str(written[CAPTURE])):
            problems.append("a capture's name is up to 60 letters, digits, '_', '.' and '-'")
    for field in family.fields:
        if field.name in written:
            try:
                values[field.name] = field.read(written[field.name])
            except Refusal as refusal:
                problems += refusal.problems
        elif field.default is None:
            problems.append(f"{field.name} is missing")
        else:
            values[field.name] = field.default
    if problems:
        raise Refusal(*problems)
    case = Case(family, values)
    if case.ranks > MOST_RANKS:
        raise Refusal(f"{family.ranks} is {case.ranks}; the limit is {MOST_RANKS:,} ranks")
    if problems := list(family.constraints(case)):
        raise Refusal(*problems)
    return case


def pattern_fields(pattern: str) -> list[str]:
    return [name for _, name, _, _ in Formatter().parse(pattern) if name]


@cache
def _stem_regex(family: Family) -> re.Pattern[str]:
    parts = []
    for literal, name, _, _ in Formatter().parse(family.pattern):
        parts.append(re.escape(literal))
        if name:
            parts.append(f"(?P<{name}>{r'.+?' if family.field(name).choices else '[^_]+?'})")
    return re.compile("".join(parts), re.IGNORECASE)


def parse_case(family: Family, name: str) -> Case:
    """The case of that name. Any other spelling is refused, so that one case has one folder."""
    stem, *options = name.split("+")
    match = _stem_regex(family).fullmatch(stem)
    if not match:
        shape = family.pattern.replace("{", "<").replace("}", ">")
        raise Refusal(f"'{name}' is no {family.name} case: names look like {shape}")
    written: dict[str, object] = dict(match.groupdict())
    for option in options:
        key, dash, value = (
            re.split("([-=])", option, maxsplit=1) if re.search("[-=]", option) else (option, "", "")
        )
        if key in written:
            raise Refusal(f"'{name}' gives {key} twice")
        written[key] = value if dash else "true"
    try:
        case = make_case(family, written)
    except Refusal as refusal:
        raise Refusal(*(f"'{name}': {problem}" for problem in refusal.problems)) from None
    if idle := idle_options(family, case.values):
        raise Refusal(f"'{name}': {'; '.join(idle.values())}; the case is spelled {case.replace().name}")
    if case.name != name:
        raise Refusal(f"'{name}' is spelled {case.name}")
    return case
