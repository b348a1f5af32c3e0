"""What a kernel declares about how it is to be judged."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from typing import Any, Literal, TypeAlias

from kernelgold.numerics.arithmetic import IEEE, Arithmetic
from kernelgold.numerics.formats import ROUNDINGS, dtype_name
from kernelgold.operator.family import Case, Family
from kernelgold.operator.formula import formula_of
from kernelgold.operator.output import Output, Rounding
from kernelgold.system.errors import Refusal, unknown

_INTERMEDIATES = ("float16", "bfloat16")


@dataclass(frozen=True)
class Tolerance:
    rtol: float = 0.0
    atol: float = 0.0

    def __str__(self) -> str:
        return f"rtol {self.rtol:g}, atol {self.atol:g}"


@dataclass(frozen=True)
class LoggedTime:
    pattern: str  # its one group is the number
    unit: str


Judge: TypeAlias = Literal["kernelgold", "vendor"] | Tolerance


@dataclass(frozen=True)
class ForOutput:
    """What some outputs have in place of the kernel's own."""

    rounding: Rounding = field(default_factory=dict)
    judge: Judge | None = None


@dataclass(frozen=True)
class Declared:
    """All that holds for one output of one case, with the format at every place."""

    rounding: Rounding
    arithmetic: Arithmetic
    judge: Judge
    ignore_padding: bool
    empty_is_plus_inf: bool = False  # where the reference is −inf

    def with_rounding(self, place: str, format: str) -> Declared:
        return replace(self, rounding={**self.rounding, place: format})


@dataclass(frozen=True)
class Criteria:
    rounding: Rounding = field(default_factory=dict)
    judge: Judge = "kernelgold"
    ignore_padding: bool = False
    empty_lse: str = "-inf"  # what the output lse has in a row that sees no key
    dumps: bool = False
    success: str | None = None
    arithmetic: Arithmetic = IEEE
    deterministic: bool = False
    resolves: float | None = None  # an error of scale that must show, or a pass is inconclusive
    torch_operations: Sequence[str] | None = None  # patterns of those that may compute for it, if not all
    time_from_log: LoggedTime | None = None
    outputs: Mapping[str, ForOutput] = field(default_factory=dict)  # by what `names_output` takes
    known_failures: Mapping[str, str] = field(default_factory=dict)  # reasons, by a pattern of case names

    def known_failure(self, case: Case) -> tuple[str, str] | None:
        """The first entry that names the case, with or without its family."""
        entries = self.known_failures.items()
        return next(
            (e for e in entries if fnmatchcase(case.name, e[0]) or fnmatchcase(str(case), e[0])), None
        )

    def of(self, usual: Rounding, output: Output) -> Declared:
        """Where several entries of `outputs` name it, the later ones count."""
        rounding, judge = {**usual, **self.rounding}, self.judge
        for pattern, own in self.outputs.items():
            if names_output(pattern, output):
                rounding, judge = {**rounding, **own.rounding}, own.judge or judge
        is_plus = output.reference == "lse" and self.empty_lse != "-inf"
        return Declared(rounding, self.arithmetic, judge, self.ignore_padding, is_plus)


def names_output(pattern: str, output: Output) -> bool:
    """By its file's name, with or without the suffix, and with shell wildcards."""
    file = output.tensor.file
    return fnmatchcase(file, pattern) or fnmatchcase(file.rpartition(".")[0], pattern)


def rounding_problems(family: Family, declared: Rounding) -> Iterator[str]:
    for place, name in declared.items():
        if place not in family.rounding:
            yield unknown(f"rounding place of {family.name}", place, family.rounding)
        if name not in ROUNDINGS:
            yield unknown("format", name, ROUNDINGS)


def with_intermediates(arithmetic: Arithmetic, written: object, family: Family | None = None) -> Arithmetic:
    """`written` is a dtype of torch or NumPy, a spelling of one, or None."""
    if written is None:
        return arithmetic
    if family and not formula_of(family):
        places = f", whose places are {', '.join(family.rounding)}" if family.rounding else ""
        raise Refusal(
            f"`intermediates` needs a reference that is a plain function, and that of {family.name} is not: "
            f"use `rounding`{places}"
        )
    if (name := dtype_name(getattr(written, "__name__", str(written)))) not in _INTERMEDIATES:
        raise Refusal(unknown("format of intermediates", written, _INTERMEDIATES))
    return replace(arithmetic, intermediates=name)


def _pairs(flag: str, form: str, words: Iterable[str]) -> Iterator[tuple[str, str]]:
    for word in words:
        key, equals, value = word.partition("=")
        if not equals:
            raise Refusal(f"{flag} takes {form}, not '{word}'")
        yield key, value


def read_criteria(
    family: Family, rounding: Iterable[str], arithmetic: Iterable[str], intermediates: str | None = None
) -> Criteria:
    """From a command line's words, such as `p=bfloat16`, and `ties=away` or `erf.absolute=1e-6`."""
    formats = {place: dtype_name(name) for place, name in _pairs("--rounding", "KEY=FORMAT", rounding)}
    if problems := list(rounding_problems(family, formats)):
        raise Refusal(*problems)
    keys: dict[str, Any] = {}
    for key, value in _pairs("--arithmetic", "KEY=VALUE", arithmetic):
        function, dot, part = key.partition(".")
        before = keys.get(function, {})
        before = before if isinstance(before, dict) else {"ulps": before}
        keys[function] = {**before, part: value} if dot else value
    return Criteria(formats, arithmetic=with_intermediates(IEEE.declaring(keys), intermediates, family))
