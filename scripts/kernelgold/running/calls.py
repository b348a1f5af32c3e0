"""Describe its call to each rank of a kernel whose host is ours: a function, or a program on kernelgold.h."""

import mmap
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from kernelgold.building.program import Program
from kernelgold.config.kernel import Kernel
from kernelgold.machine.environment import named_file
from kernelgold.numerics.formats import PACKED, numpy_dtype
from kernelgold.numerics.tensors import Folder, Tensor, Writer
from kernelgold.operator.arguments import as_computed, by_rank, inputs_of, outputs_of
from kernelgold.operator.family import Case
from kernelgold.operator.inputs import write_inputs, write_other_inputs
from kernelgold.operator.ranges import Ranged
from kernelgold.rank.call import (
    CHANGING,
    FORMAT,
    INPUT,
    OUTPUT,
    PADDED,
    VARIABLE,
    Argument,
    Call,
    facts_file,
    stored,
)
from kernelgold.rank.contents import to_vary
from kernelgold.system.blocks import row_blocks
from kernelgold.system.errors import ERRORS
from kernelgold.system.files import read_json
from kernelgold.watching.journal import unwatched


@cache
@unwatched()
def _has_header(file: str, digest: str) -> bool:
    """`digest` keeps the answer from outliving the file's content."""
    with suppress(OSError, ValueError), open(file, "rb") as stream:
        return mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ).find(VARIABLE.encode() + b"\0") >= 0
    return False


def is_hosted(kernel: Kernel, program: Program) -> bool:
    if kernel.function or kernel.asks_for_guards:
        return True
    return any(_has_header(word, program["digest"]) for word in program["words"] if word in program["files"])


def computed_outputs(case: Case, kernel: Kernel) -> list[Tensor]:
    usual = case.family.rounding_for(case, {})
    return [as_computed(output, kernel.criteria.of(usual, output).rounding) for output in outputs_of(case)]


def _argument(tensor: Tensor, role: str) -> Argument:
    shape = (*tensor.shape[:-1], tensor.shape[-1] // 2) if tensor.dtype in PACKED else tensor.shape
    return Argument(tensor.argument, role, tensor.dtype, shape, numpy_dtype(tensor.dtype).itemsize)


def _as_held(tensor: Tensor, folder: Path, scratch: Path) -> Path:
    """Its file, or a copy in the dtype of its numbers."""
    if tensor.holds in ("", tensor.dtype):
        return folder / tensor.file
    wide = Folder(folder, [tensor])[tensor.file]
    writer = Writer(scratch, [replace(tensor, dtype=tensor.holds)])
    for rows in row_blocks(tensor.shape[0], tensor.size // max(1, tensor.shape[0])):
        writer.append(tensor.file, np.asarray(wide[rows], numpy_dtype(tensor.holds)))
    writer.finish()
    return scratch / tensor.file


class Calls:
    """`scratch` takes the files that the calls need beside those in `data`. Paths are given from `cwd`."""

    def __init__(
        self, case: Case, kernel: Kernel, data: Path, output: Path, cwd: Path, scratch: Path
    ) -> None:
        self._case, self._kernel, self._data, self._output = case, kernel, data, output
        self._cwd, self._scratch, outputs = cwd, scratch, outputs_of(case)
        self._inputs = by_rank(case, [(tensor.rank, tensor) for tensor in inputs_of(case)])
        computed = zip(outputs, computed_outputs(case, kernel), strict=True)
        self._outputs = by_rank(case, [(output.rank, tensor) for output, tensor in computed])
        self._by_file = {output.tensor.file: output for output in outputs}
        self._held = cache(
            lambda file, folder: _as_held(self._tensors[file], folder, scratch / "held" / folder.name)
        )
        self._tensors = {tensor.file: tensor for own in self._inputs for tensor in own}

    def _path(self, path: Path) -> str:
        return os.path.relpath(path, self._cwd)

    def _input(self, tensor: Tensor) -> Argument:
        argument = _argument(
            replace(tensor, dtype=tensor.holds or tensor.dtype), CHANGING if tensor.changes else INPUT
        )
        has_other = "second_call" in self._kernel.guards
        return replace(
            argument,
            file=self._path(self._held(tensor.file, self._data)),
            other=self._path(self._held(tensor.file, self._scratch / "other")) if has_other else "",
        )

    def _arguments(self, rank: int) -> Mapping[str, Argument]:
        arguments = {tensor.argument: self._input(tensor) for tensor in self._inputs[rank]}
        for tensor in self._outputs[rank]:
            output = self._by_file[tensor.file]
            result = self._path(self._output / tensor.file) if (output.rank or 0) == rank else ""
            in_place = arguments.get(tensor.argument)
            own = (
                replace(in_place, role=CHANGING)
                if in_place
                else _argument(tensor, PADDED if output.used_rows else OUTPUT)
            )
            arguments[tensor.argument] = replace(own, result=result)
        return arguments

    def of(self, rank: int) -> Call:
        case, kernel = self._case, self._kernel
        where, _, name = kernel.function.rpartition(":")
        is_file = where.endswith(".py")
        return Call(
            arguments=list(self._arguments(rank).values()),
            values={**kernel.values_for(case), "rank": rank, "ranks": case.ranks},
            off=list(kernel.options_off(case)),
            guards=list(kernel.guards),
            function=f"{named_file(where, kernel.source) or where}:{name}" if is_file else kernel.function,
            folders=[
                os.path.abspath(folder) for folder in (kernel.source, None if is_file else ".") if folder
            ],
            arrays=kernel.arrays,
            has_ranks=case.family.ranks is not None,
            warm_up=kernel.warm_up,
            calls=kernel.calls,
            layout=kernel.layout,
            calling=suite.calling(case).packed() if kernel.function and (suite := case.family.suite) else "",
        )

    def _varied(self, call: Call) -> list[str]:
        inputs = (own for own in call.arguments if own.other and call.warm_up + call.calls > 1)
        return to_vary({own.name: (own.dtype, stored(own, str(self._cwd / own.other))) for own in inputs})

    def _of_other_shape(self, other: Case) -> list[str]:
        """A case that its generator refuses is left out."""
        scratch = self._scratch / "other_shape"
        guards = [guard for guard in self._kernel.guards if guard != "second_call"]
        try:
            write_inputs(other, scratch / "data")
            calls = Calls(
                other, replace(self._kernel, guards=guards), scratch / "data", scratch, self._cwd, scratch
            )
            return list(map(self._path, calls.write()))
        except ERRORS:
            return []

    def write(self, other: Case | None = None, varies: bool = True) -> list[Path]:
        """The descriptions, by rank, and all that they name. The kernel is called on `other` first."""
        self._scratch.mkdir(parents=True, exist_ok=True)
        if "second_call" in self._kernel.guards:
            write_other_inputs(self._case, self._data, self._scratch / "other")
        (meeting := self._scratch / "meeting").write_bytes(bytes(16 * self._case.ranks))
        files = [self._scratch / f"call_{rank}.txt" for rank in range(self._case.ranks)]
        befores = (other and self._of_other_shape(other)) or [""] * len(files)
        for rank, file in enumerate(files):
            call = self.of(rank)
            varied = self._varied(call) if varies else []
            ranged = [tensor.argument for tensor in self._inputs[rank] if isinstance(tensor, Ranged)]
            replace(
                call,
                meeting=self._path(meeting),
                varied=[name for name in varied if name not in ranged],
                moved=[name for name in varied if name in ranged],
                other_shape=befores[rank],
            ).write(file)
        return files


def layouts_for(case: Case, kernel: Kernel) -> list[str]:
    """Those of the kernel's that change one of the case's inputs."""
    inputs = [_argument(tensor, INPUT) for tensor in inputs_of(case)]
    layouts = (layout for layout in kernel.layouts if layout != kernel.layout)
    return [layout for layout in layouts if any(own.laid_out(layout) != own for own in inputs)]


def facts_in(output: Path, ranks: int) -> dict[int, dict[str, Any]]:
    """What the guards found, by rank. Empty if the host was not ours."""
    found = {rank: read_json(output / facts_file(rank), FORMAT) for rank in range(ranks)}
    return {rank: facts for rank, facts in found.items() if facts and "findings" in facts}
