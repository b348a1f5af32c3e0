"""Text from logs and configs, made safe to show."""

import re
from collections.abc import Sequence
from decimal import ROUND_CEILING, Context

_CONTROL = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


def printable(text: str) -> str:
    """Without terminal codes, control characters, and what else XML cannot hold."""
    return _CONTROL.sub("", text)


def aligned(table: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return ["  ".join(map(str.ljust, line, widths)).rstrip() for line in table]


def percent(share: float) -> str:
    """With two digits, rounded up, so that a resolution claims no more than was found."""
    return f"{Context(prec=2, rounding=ROUND_CEILING).create_decimal(f'{100 * share:.12g}'):f}%"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
