"""The record that describes an operator family. Everything else is generic over it."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from dataclasses import field as default
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, TypeVar

from kernelgold.numerics.formats import ROUNDINGS, Array
from kernelgold.numerics.tensors import Folder, Rows, Tensor, TensorFile, matrix_shape
from kernelgold.operator.case import Case, Field, Value, pattern_fields
from kernelgold.operator.rules import Rule
from kernelgold.system.errors import Refusal, unknown

if TYPE_CHECKING:
    from kernelgold.numerics.estimate import Estimate
    from kernelgold.operator.model import Model

Rounding: TypeAlias = Mapping[str, str]
Part = TypeVar("Part")
# Whole tensors by name, or a stream of such mappings in which each continues a tensor's rows.
Blocks: TypeAlias = Mapping[str, Part] | Iterable[Mapping[str, Part]]

PER_RANK_NAMES = ("rank", "card", "device", "data")
# Each has a KERNELGOLD_ variable of its own, which a field or tuning key of that name would clash with.
VARIABLE_NAMES = (*PER_RANK_NAMES, "output", "port", "threads", "dumps", "python", "case", "group_id")
_RESERVED_FIELDS = {*VARIABLE_NAMES, "family", "values", "name", "stem", "ranks", "replace", "sheet"}


def stream(make: Callable[..., Blocks[Part]], *arguments: Any) -> Iterator[Mapping[str, Part]]:
    """The blocks that an operator's function gives."""
    yield from [made] if isinstance(made := make(*arguments), Mapping) else made


@dataclass(frozen=True)
class Output:
    """A file that the program writes.

    Unless `rule` says otherwise: with `reference` it is judged against that result of the family's
    reference, and without, it must equal the golden file `golden` bit for bit.
    """

    tensor: Tensor
    _: KW_ONLY
    reference: str | None = None
    golden: str | None = None
    rule: Rule | None = None
    unjudged: Callable[[Folder], Array] | None = None  # a mask that broadcasts to the tensor's shape
    first_row: int = 0  # where its rows begin in the reference and the golden file
    rank: int | None = None
    dtypes: tuple[str, ...] = ()  # what it may be stored as, told by size; "output" is the declared format
    layout: str = ""  # a program writes all the files of one layout; the first is asked for if it wrote none
    used_rows: Callable[[Folder], int] | None = None  # the rows after these are padding
    # What the places along its first axis belong to, such as ("expert", each token's), for the diagnosis.
    groups: Callable[[Folder], tuple[str, Array]] | None = None
    note: str = ""  # stands in every report that judges this file

    def stored_as(self, rounding: Rounding) -> list[str]:
        """The dtypes that the file may have, the usual one first."""
        return [
            rounding["output"] if name == "output" else name for name in self.dtypes or (self.tensor.dtype,)
        ]

    def rows_of(self, whole: TensorFile) -> TensorFile:
        """This output's part of a golden file or reference, as a matrix."""
        return whole.matrix().window(self.first_row, matrix_shape(self.tensor.shape)[0])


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
    consecutive_cards: bool = False
    # What each of those words is: a field, or rank, address, card, cards, first_card, data_dir or output_dir.
    usage: str = ""
    tuning: Callable[[Case], Mapping[str, Value]] = lambda case: {}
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


@dataclass(frozen=True, kw_only=True, eq=False)
class Family:
    """An operator. docs/operator-api.md describes each member."""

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
    host: Host = default(default_factory=Host)
    work: Callable[[Case], Work] | None = None
    locate: Callable[[Case, Folder, Output, tuple[int, ...]], str] | None = None
    terms: Callable[[Case, Folder, Output, slice], Iterable[tuple[str, Array]]] | None = None
    # From the worst element's index, and its row as it is and as it should be: the cause, if one fits.
    explain: Callable[[Case, Folder, Output, tuple[int, ...], Array, Array], str | None] | None = None
    vendor_rule: Callable[[Case, Folder, Output, Rows], bool] | None = None
    # From the case and its tuning, each limit of the vendor's program that it is beyond: "only group 256".
    vendor_limits: Callable[[Case, Mapping[str, Value]], Iterable[str]] | None = None
    read_dumps: Callable[[Case, Folder, Path, Rounding], str] | None = None
    catalogue: Callable[[Case, Folder, Rounding], Catalogue] | None = None
    probes: Sequence[str] = ()  # the fields whose choices are input profiles, which an audit tries
    file_kinds: Sequence[str] = ()  # files that only some cases have, `#` being a number
    golden_cards: Callable[[Case], int] = lambda case: 0
    # Instead of `generate` where `golden_cards` asks for one, with the cards that the config declares.
    generate_on_card: Callable[[Case, Sequence[int] | None], Blocks[Array]] | None = None
    capture: Capture | None = None  # needed if the golden has more than inputs and results of the reference
    # From a model and the entry's own values, the fields of each case that it stands for.
    from_model: Callable[[Model, Mapping[str, Value]], Iterable[Mapping[str, Value]]] | None = None
    smaller_on_disk: Callable[[Case], Case] = lambda case: case

    def __post_init__(self) -> None:
        if problems := [f"family {self.name}: {problem}" for problem in self._problems()]:
            raise Refusal(*problems)

    def _problems(self) -> Iterator[str]:
        names = [field.name for field in self.fields]
        if not re.fullmatch(r"[a-z][a-z0-9_]*", self.name) or self.name == "build":
            yield "the name must be lower-case letters, digits and underscores, and not 'build'"
        if not re.fullmatch(r"[\w{}-]+", self.pattern) or re.search(r"\}\d*\{", self.pattern):
            yield "the pattern may hold letters, digits, '_' and '-', and must keep its fields apart"
        for field in self.fields:
            if field.name in _RESERVED_FIELDS or not re.fullmatch(r"[a-z][a-z0-9_]*", field.name):
                yield f"a field cannot be named '{field.name}'"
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
        for name in self.probes:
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
