"""The record that describes an operator family, and its cases. Everything else is generic over these."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from dataclasses import field as default
from functools import cached_property
from importlib import import_module
from pathlib import Path
from string import Formatter
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, TypeVar

from kernelgold.numerics.formats import ROUNDINGS, Array
from kernelgold.numerics.tensors import Folder, Rows, Tensor
from kernelgold.operator.field import Field, Value
from kernelgold.operator.output import Output, Rounding
from kernelgold.system.errors import Refusal, unknown

if TYPE_CHECKING:
    from kernelgold.numerics.estimate import Estimate
    from kernelgold.operator.model import Model
    from kernelgold.rank.calling import Calling

Part = TypeVar("Part")
# Whole tensors by name, or a stream of such mappings in which each continues a tensor's rows.
Blocks: TypeAlias = Mapping[str, Part] | Iterable[Mapping[str, Part]]

CAPTURE = "capture"
MOST_RANKS = 1024
PER_RANK_NAMES = ("rank", "card", "device", "data")
# Each has a KERNELGOLD_ variable of its own, which a field or tuning key of that name would clash with.
VARIABLE_NAMES = (*PER_RANK_NAMES, "output", "port", "threads", "dumps", "python", "case", "group_id")
_RESERVED_FIELDS = {*VARIABLE_NAMES, "family", "values", "name", "stem", "ranks", "replace", "sheet"}


class Declined(Refusal):
    """The operator's own code does not take this case, though its constraints do."""


class Unjudgeable(Refusal):
    """The cause lies in the operator, so other cases that happen to pass would mean little."""


def stream(make: Callable[..., Blocks[Part]], *arguments: Any) -> Iterator[Mapping[str, Part]]:
    """The blocks that an operator's function gives."""
    yield from [made] if isinstance(made := make(*arguments), Mapping) else made


@dataclass(frozen=True)
class Launch:
    """What one rank's command line is made from."""

    case: Case
    rank: int
    cards: tuple[int, ...]  # by rank
    port: int
    data: Path
    output: Path


def _default_arguments(launch: Launch) -> list[object]:
    sizes = [launch.case.values[name] for name in pattern_fields(launch.case.family.pattern)]
    return [*sizes, launch.data, launch.output]


@dataclass(frozen=True, kw_only=True)
class Host:
    """How the program is called. Folders lie in the run's private folder; `{stem}` is the case's stem."""

    arguments: Callable[[Launch], Sequence[object]] = _default_arguments
    cwd: str = "."
    data: str = "data"
    output: str = "output"
    consecutive_cards: bool = False  # rank r must get the first card + r
    # What each of those words is: a field, or rank, address, card, cards, first_card, data_dir or output_dir.
    usage: str = ""
    tuning: Callable[[Case], Mapping[str, Value]] = lambda case: {}  # its defaults
    # Files for the build folder of a kernel with `build_per_case`, from the case and its tuning.
    build_files: Callable[[Case, Mapping[str, Value]], Mapping[str, str]] = lambda case, tuning: {}


@dataclass(frozen=True, kw_only=True)
class Capture:
    """What a family takes from a capture, and how it makes all its golden files of that."""

    tensors: Callable[[Case], Iterable[Tensor]]  # with the names that they have there for `file`
    generate: Callable[[Case, Mapping[str, Array]], Blocks[Array]]
    optional: Sequence[str] = ()


@dataclass(frozen=True)
class Work:
    amount: float
    unit: Literal["flop", "byte"]


@dataclass(frozen=True)
class Catalogue:
    """Kernels for `kernelgold audit`, by name. The faulty ones are the first right one, changed.

    Each gives its outputs by file name, before they are rounded to the output's format.
    """

    right: Mapping[str, Callable[[], Mapping[str, Array]]]
    faulty: Mapping[str, Callable[[], Mapping[str, Array]]]


def lazy(module: str, name: str) -> Callable[..., Any]:
    """A function whose module is imported when it is called, so that other steps do not depend on that."""
    return lambda *arguments: getattr(import_module(module), name)(*arguments)


@dataclass(frozen=True)
class Diagnosis:
    """What an operator can add to the explanation of a failure."""

    # Where the element at an index lies, in the operator's own terms.
    locate: Callable[[Case, Folder, Output, tuple[int, ...]], str] | None = None
    # Named arrays that add up to these rows, so that a missing one can be named.
    terms: Callable[[Case, Folder, Output, slice], Iterable[tuple[str, Array]]] | None = None
    # From the worst element's index, and its row as it is and as it should be: the cause, if one fits.
    explain: Callable[[Case, Folder, Output, tuple[int, ...], Array, Array], str | None] | None = None
    read_dumps: Callable[[Case, Folder, Path, Rounding], str] | None = None


@dataclass(frozen=True)
class Vendor:
    # Shown beside our verdict in place of CANN's default. `paired` reads output and golden in blocks.
    vendor_rule: Callable[[Case, Folder, Output, Rows], bool] | None = None
    # From the case and its tuning, each limit of the vendor's program that it is beyond: "only group 256".
    vendor_limits: Callable[[Case, Mapping[str, Value]], Iterable[str]] | None = None


@dataclass(frozen=True)
class Audit:
    catalogue: Callable[[Case, Folder, Rounding], Catalogue] | None = None
    probes: Sequence[str] = ()  # the fields whose choices are input profiles


@dataclass(frozen=True)
class Data:
    """Other ways to a case's golden files than `generate`."""

    file_kinds: Sequence[str] = ()  # files that only some cases have, `#` being a number
    golden_cards: Callable[[Case], int] = lambda case: 0  # the NPUs that making it needs
    # Instead of `generate` where `golden_cards` asks for one, with the cards that the config declares.
    generate_on_card: Callable[[Case, Sequence[int] | None], Blocks[Array]] | None = None
    capture: Capture | None = None  # needed if the golden has more than inputs and results of the reference
    # From a model and the entry's own values, the fields of each case that it stands for.
    from_model: Callable[[Model, Mapping[str, Value]], Iterable[Mapping[str, Value]]] | None = None
    smaller_on_disk: Callable[[Case], Case] = lambda case: case


@dataclass(frozen=True, kw_only=True)
class Suite:
    """What a family has if it is a task of another test suite."""

    name: str
    task: str  # as the suite names it
    cases: Sequence[Mapping[str, Value]]
    solution: str  # the name that the suite looks for in a solution's file
    arrays: str
    uses_torch: bool
    timed: str  # FILE.py:NAME, against which speed is measured
    name_of: Callable[[Case], str]
    is_own: Callable[[Case], bool]  # the inputs are drawn as the suite draws them
    is_scaled: Callable[[Case], bool]
    why_skipped: Callable[[Case], str]
    key: Callable[[Case], str]  # a digest of all that the task says of the case
    calling: Callable[[Case], Calling]
    result: Callable[[Case, Folder, Output], Array]  # of its reference, in a plain run
    rule: Callable[[Case, Folder, Output, Rows], bool]


_GROUPS: dict[str, Any] = {"diagnosis": Diagnosis, "vendor": Vendor, "audit": Audit, "data": Data}
_GROUP_OF = {member.name: group for group, record in _GROUPS.items() for member in fields(record)}


@dataclass(frozen=True, kw_only=True, eq=False)
class _Members:
    name: str
    pattern: str
    fields: Sequence[Field]
    tensors: Callable[[Case], Iterable[Tensor]]
    generate: Callable[[Case], Blocks[Array]]
    outputs: Callable[[Case], Iterable[Output]]
    reference: Callable[[Case, Folder, Rounding], Blocks[Estimate]] | None = None
    rounding: Rounding = default(default_factory=dict)  # place → a format, or the field that names one
    constraints: Callable[[Case], Iterable[str]] = lambda case: ()
    ranks: str | None = None  # the field that counts the processes
    work: Callable[[Case], Work] | None = None  # for the throughput
    host: Host = default(default_factory=Host)
    suite: Suite | None = None
    diagnosis: Diagnosis
    vendor: Vendor
    audit: Audit
    data: Data


class Family(_Members):
    """An operator. The members of Diagnosis, Vendor, Audit and Data are keywords too."""

    def __init__(self, **members: Any) -> None:
        for group, record in _GROUPS.items():
            given = {name: members.pop(name) for name in list(members) if _GROUP_OF.get(name) == group}
            members[group] = replace(members.get(group) or record(), **given)
        super().__init__(**members)
        if problems := [f"family {self.name}: {problem}" for problem in self._problems()]:
            raise Refusal(*problems)

    def __getattr__(self, name: str) -> Any:
        if name not in _GROUP_OF:
            raise AttributeError(f"a family has no member '{name}'")
        return getattr(getattr(self, _GROUP_OF[name]), name)

    def _problems(self) -> Iterator[str]:
        names = [field.name for field in self.fields]
        if not re.fullmatch(r"[a-z][a-z0-9_]*", self.name) or self.name == "build":
            yield "the name must be lower-case letters, digits and underscores, and not 'build'"
        if not re.fullmatch(r"[\w{}-]+", self.pattern) or re.search(r"\}\d*\{", self.pattern):
            yield "the pattern may hold letters, digits, '_' and '-', and must keep its fields apart"
        for field in self.fields:
            if field.name in _RESERVED_FIELDS or not re.fullmatch(r"[a-z][a-z0-9_]*", field.name):
                hint = "" if field.name in _RESERVED_FIELDS else ": use lower-case letters, digits and '_'"
                yield f"a field cannot be named '{field.name}'{hint}"
            if names.count(field.name) > 1:
                yield f"the field {field.name} is listed twice"
            if isinstance(field.default, str) and field.default not in field.choices:
                yield f"the default of {field.name} must be among its choices"
            if field.default is True:
                yield f"the flag {field.name} must be off by default"
            if not all(re.fullmatch(r"[\w.]+", str(choice)) for choice in field.choices):
                yield f"the choices of {field.name} may hold only letters, digits, '_' and '.'"
        required = sorted(field.name for field in self.fields if field.default is None)
        if sorted(pattern_fields(self.pattern)) != required:
            yield f"the pattern must name each field that has no default once: {', '.join(required)}"
        if self.ranks and self.ranks not in names:
            yield f"ranks names an {unknown('field', self.ranks, names)}"
        for name in self.audit.probes:
            if name not in names:
                yield f"probes names an {unknown('field', name, names)}"
        if self.reference and "output" not in self.rounding:
            yield "rounding must have the place 'output'"
        for place, name in self.rounding.items():
            if name not in ROUNDINGS and name not in names:
                yield f"rounding at {place} has an {unknown('format or field', name, [*ROUNDINGS, *names])}"

    def field(self, name: str) -> Field:
        return next(field for field in self.fields if field.name == name)

    def rounding_for(self, case: Case, declared: Rounding) -> dict[str, str]:
        """The format at every place: what the kernel declares, else the default."""
        usual = {place: str(case.values.get(name, name)) for place, name in self.rounding.items()}
        return {**usual, **declared}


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
        if is_captured and is_set and field.name in ("seed", *family.audit.probes):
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
