"""A field of a family's cases, and how its values are read and spelled."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

from kernelgold.numerics.formats import dtype_name
from kernelgold.system.errors import Refusal, unknown

Value: TypeAlias = int | float | str | bool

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
    # For an option whose default means "off": from the case, what a kernel is told then.
    when_off: Callable[[Any], Value] | None = None

    @property
    def is_real(self) -> bool:
        return not self.choices and (self.real or isinstance(self.default, float))

    def spelled(self, value: Value) -> str:
        """As case names have it."""
        return repr(float(value)).replace("+", "").removesuffix(".0") if self.is_real else str(value)

    @property
    def is_flag(self) -> bool:
        return isinstance(self.default, bool)

    @property
    def is_count(self) -> bool:
        return not (self.choices or self.is_real or self.is_flag)

    @property
    def is_size(self) -> bool:
        return self.default is None and self.is_count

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
        if text in self.choices:
            return text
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
