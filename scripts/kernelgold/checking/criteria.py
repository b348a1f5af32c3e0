"""What a kernel declares about how it is to be judged."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Literal

from kernelgold.numerics.formats import FORMATS, dtype_name
from kernelgold.operator.family import Family
from kernelgold.system.errors import Refusal, unknown


@dataclass(frozen=True)
class Tolerance:
    rtol: float = 0.0
    atol: float = 0.0

    def __str__(self) -> str:
        return f"rtol {self.rtol:g}, atol {self.atol:g}"


@dataclass(frozen=True)
class Criteria:
    rounding: Mapping[str, str] = field(default_factory=dict)
    judge: Literal["kernelgold", "vendor"] | Tolerance = "kernelgold"
    ignore_padding: bool = False
    dumps: bool = False
    success: str | None = None


def rounding_problems(family: Family, declared: Mapping[str, str]) -> Iterator[str]:
    for place, name in declared.items():
        if place not in family.rounding:
            yield unknown(f"rounding place of {family.name}", place, family.rounding)
        if name not in FORMATS:
            yield unknown("format", name, FORMATS)


def read_rounding(family: Family, words: Iterable[str]) -> dict[str, str]:
    """From a command line's KEY=FORMAT words."""
    declared = {}
    for word in words:
        place, equals, name = word.partition("=")
        if not equals:
            raise Refusal(f"--rounding takes KEY=FORMAT, not '{word}'")
        declared[place] = dtype_name(name)
    if problems := list(rounding_problems(family, declared)):
        raise Refusal(*problems)
    return declared
