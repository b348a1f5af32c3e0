"""The description of one rank's call. kernels/include/kernelgold.h reads the same file.

Each line is a keyword and its words, with tabs between them.
"""

from __future__ import annotations

import json
import math
import os
from dataclasses import dataclass, field, replace
from pathlib import Path

from kernelgold.system.errors import Refusal

FORMAT = 1
VARIABLE = "KERNELGOLD_CALL"  # has the file's path
READY = b"kernelgold is ready\n"
GUARDS = ("unwritten", "bounds", "inputs", "second_call")
INPUT, CHANGING, OUTPUT, PADDED = "input", "changing", "output", "padded"  # the last may have unused rows


def facts_file(rank: int) -> str:
    """What the guards found, in the output folder."""
    return f"guards_{rank}.json"


@dataclass(frozen=True)
class Argument:
    name: str
    role: str
    dtype: str
    shape: tuple[int, ...]
    poisons: tuple[bytes, bytes]  # one element each: NaN or a rare pattern, and a large number
    file: str = ""  # of an input
    other: str = ""  # that of the first call
    result: str = ""  # the file that an output goes to
    gap: int = 0  # bytes after each row

    @property
    def width(self) -> int:
        return len(self.poisons[0])

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def words(self) -> list[object]:
        poisons, files = [poison.hex() for poison in self.poisons], [self.file, self.other, self.result]
        return [self.name, self.role, self.dtype, *poisons, *files, self.gap, *self.shape]

    @staticmethod
    def read(words: list[str]) -> Argument:
        name, role, dtype, first, second, file, other, result, gap, *shape = words
        poisons = bytes.fromhex(first), bytes.fromhex(second)
        return Argument(name, role, dtype, tuple(map(int, shape)), poisons, file, other, result, int(gap))


@dataclass
class Call:
    arguments: list[Argument] = field(default_factory=list)
    values: dict[str, object] = field(default_factory=dict)  # fields, tuning keys, rank and ranks
    guards: list[str] = field(default_factory=list)
    function: str = ""  # FILE.py:NAME or module:NAME
    folders: list[str] = field(default_factory=list)  # where else its module may be
    arrays: str = "torch"
    has_ranks: bool = False
    meeting: str = ""  # a file of zeros through which the ranks agree
    warm_up: int = 0
    calls: int = 1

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
        lines: list[list[object]] = [["format", FORMAT]]
        lines += [
            ["setting", name, json.dumps(value, ensure_ascii=False)] for name, value in settings.items()
        ]
        lines += [
            ["value", name, json.dumps(value, ensure_ascii=False)] for name, value in self.values.items()
        ]
        lines += [["tensor", *argument.words()] for argument in self.arguments]
        path.write_text(
            "".join("\t".join(map(str, line)) + "\n" for line in lines), "utf-8", "surrogateescape"
        )

    @staticmethod
    def read(path: Path) -> Call:
        call = Call()
        for line in path.read_text("utf-8", "surrogateescape").split("\n")[:-1]:
            keyword, *words = line.split("\t")
            if keyword == "format" and words != [str(FORMAT)]:
                raise Refusal(f"{path} is of another release of kernelgold")
            if keyword == "tensor":
                call.arguments.append(Argument.read(words))
            elif keyword in ("setting", "value"):
                (vars(call) if keyword == "setting" else call.values)[words[0]] = json.loads(words[1])
        return call
