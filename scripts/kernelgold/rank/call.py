"""The description of one rank's call. kernels/include/kernelgold.h reads the same file.

Each line is a keyword and its columns, with tabs between them.
"""

from __future__ import annotations

import json
import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from kernelgold.rank.contents import Bits, poisons
from kernelgold.system.errors import Refusal, unknown

FORMAT = 1  # of the facts too
_WITH_LAYOUTS = 2  # the format of a call that an older header would lay out wrongly
VARIABLE = "KERNELGOLD_CALL"  # has the file's path
# A process that makes the calls of many runs has a folder in this variable, with these two pipes.
WORKER, REQUESTS, ANSWERS = "KERNELGOLD_WORKER", "requests", "answers"
READY = b"kernelgold is ready\n"
GUARDS = ("unwritten", "bounds", "inputs", "second_call")
LAYOUTS = ("padded", "transposed", "offset")
GAP = 64  # bytes between padded rows, which keeps their alignment
# Calls whose outputs go to a folder of that name, if they differ from another call's on the same data.
TIMED_CALL, FIRST_CALL, LATER_CALL = "timed_call", "first_call", "later_call"
INPUT, CHANGING, OUTPUT, PADDED = "input", "changing", "output", "padded"  # the last may have unused rows


def guards_named(written: bool | Mapping[str, bool]) -> list[str]:
    if isinstance(written, bool):
        return list(GUARDS) if written else []
    if not isinstance(written, Mapping):
        raise Refusal(f"`guards` is False, or a mapping such as {{'inputs': False}}, and not {written!r}")
    if wrong := [unknown("guard", name, GUARDS) for name in written if name not in (*GUARDS, "other_shape")]:
        raise Refusal(*wrong)
    return [guard for guard in GUARDS if written.get(guard, True)]


def layouts_named(written: str | Sequence[str]) -> list[str]:
    names = written if isinstance(written, (list, tuple, set)) else [str(written)]
    if wrong := [
        unknown("layout", name, [*LAYOUTS, "all"]) for name in names if name not in (*LAYOUTS, "all")
    ]:
        raise Refusal(*wrong)
    return [layout for layout in LAYOUTS if layout in names or "all" in names]


def facts_file(rank: int) -> str:
    """What the guards found, in the output folder."""
    return f"guards_{rank}.json"


@dataclass(frozen=True)
class Argument:
    name: str
    role: str
    dtype: str
    shape: tuple[int, ...]
    width: int  # an element's bytes
    file: str = ""  # of an input
    other: str = ""  # that of the first call
    result: str = ""  # the file that an output goes to
    strides: tuple[int, ...] = ()  # in elements, if it is not contiguous
    offset: int = 0  # elements between the start of its storage and its own

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_input(self) -> bool:
        return self.role in (INPUT, CHANGING)

    def laid_out(self, layout: str) -> Argument:
        """Only inputs change. Without a layout, or with one that its shape or dtype cannot have, it stays."""
        if not self.is_input or layout not in LAYOUTS:
            return self
        if layout == "offset":
            return replace(self, strides=(), offset=1)
        if len(self.shape) < 2 or (layout == "transposed" and self.dtype.endswith("_x2")):
            return self
        *_, rows, columns = self.shape
        last = (columns + GAP // self.width, 1) if layout == "padded" else (1, rows)
        matrix = rows * (last[0] if layout == "padded" else columns)
        return replace(self, strides=(*(matrix * n for n in contiguous(self.shape[:-2])), *last), offset=0)

    def columns(self, layout: str) -> list[object]:
        hexes = [poison.to_bytes(self.width, "little").hex() for poison in poisons(self.dtype, self.width)]
        gap = GAP if layout == "padded" and self.laid_out(layout) != self else 0
        return [
            self.name,
            self.role,
            self.dtype,
            *hexes,
            self.file,
            self.other,
            self.result,
            gap,
            *self.shape,
        ]

    @staticmethod
    def read(columns: list[str]) -> Argument:
        name, role, dtype, poison, _, file, other, result, _, *shape = columns
        return Argument(name, role, dtype, tuple(map(int, shape)), len(poison) // 2, file, other, result)


def contiguous(shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


@dataclass
class Call:
    arguments: list[Argument] = field(default_factory=list)
    values: dict[str, object] = field(default_factory=dict)  # fields, tuning keys, rank and ranks
    off: list[str] = field(default_factory=list)  # values that give way to a parameter's default
    guards: list[str] = field(default_factory=list)
    function: str = ""  # FILE.py:NAME or module:NAME
    folders: list[str] = field(default_factory=list)  # where else its module may be
    arrays: str = "torch"
    has_ranks: bool = False
    meeting: str = ""  # a file of zeros through which the ranks agree
    warm_up: int = 0
    calls: int = 1  # that are timed
    layout: str = ""
    varied: list[str] = field(default_factory=list)  # the inputs that differ from one timed call to the next
    moved: list[str] = field(default_factory=list)  # others that do, whose elements only change places
    calling: str = ""  # a suite's form of the call, packed
    other_shape: str = ""  # the description of a call to make before all others

    @property
    def rank(self) -> int:
        return int(str(self.values["rank"]))

    @property
    def ranks(self) -> int:
        return int(str(self.values["ranks"]))

    def anchored(self) -> Call:
        """With absolute paths, since the kernel may change the working folder."""

        def absolute(path: str) -> str:
            return path and os.path.abspath(path)

        arguments = [
            replace(own, file=absolute(own.file), other=absolute(own.other), result=absolute(own.result))
            for own in self.arguments
        ]
        return replace(self, arguments=arguments, meeting=absolute(self.meeting))

    def write(self, path: Path) -> None:
        settings = {name: value for name, value in vars(self).items() if name not in ("arguments", "values")}
        lines: list[list[object]] = [["format", FORMAT if self.layout in ("", "padded") else _WITH_LAYOUTS]]
        lines += [
            ["setting", name, json.dumps(value, ensure_ascii=False)] for name, value in settings.items()
        ]
        lines += [
            ["value", name, json.dumps(value, ensure_ascii=False)] for name, value in self.values.items()
        ]
        lines += [["tensor", *argument.columns(self.layout)] for argument in self.arguments]
        path.write_text(
            "".join("\t".join(map(str, line)) + "\n" for line in lines), "utf-8", "surrogateescape"
        )

    @staticmethod
    def read(path: Path) -> Call:
        call = Call()
        for line in path.read_text("utf-8", "surrogateescape").split("\n")[:-1]:
            keyword, *columns = line.split("\t")
            if keyword == "tensor":
                call.arguments.append(Argument.read(columns))
            elif keyword in ("setting", "value"):
                (vars(call) if keyword == "setting" else call.values)[columns[0]] = json.loads(columns[1])
        return call


def stored(argument: Argument, file: str) -> Bits:
    if (size := os.path.getsize(file)) != argument.size * argument.width:
        kind = f"{argument.dtype} {list(argument.shape)}"
        raise Refusal(f"{file} has {size:,} bytes, but {kind} takes {argument.size * argument.width:,}")
    dtype = f"u{argument.width}"
    return np.asarray(
        np.memmap(file, dtype, "r", shape=argument.shape) if size else np.empty(argument.shape, dtype)
    )
