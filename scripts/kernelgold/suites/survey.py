"""Find out what a task's cases are: their inputs, their outputs and their call. This runs the task's code."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from importlib import import_module
from typing import Any

import numpy as np

from kernelgold.machine.torch_loading import load_torch
from kernelgold.numerics.formats import FORMATS, SINGLE, dtype_name
from kernelgold.numerics.tensors import Tensor
from kernelgold.rank.calling import Calling, Result, Shape
from kernelgold.rank.function import error_line
from kernelgold.suites.entries import READERS, Entry
from kernelgold.suites.listed import dtype_in
from kernelgold.suites.scaling import can_rehearse, fitted
from kernelgold.suites.task import Returned, Row, Task
from kernelgold.suites.tensors import dtype_of, shape_of
from kernelgold.suites.trying import Tried, are_alike, rehearsed, tried
from kernelgold.system.errors import ERRORS, Refusal, unknown

_MOST_TRIED = 1 << 22  # elements of a tensor, beyond which shapes come from a rehearsal
_SAMPLE = 1 << 18  # the size at which a profile is then tried


@dataclass(frozen=True)
class Planned:
    """One case."""

    id: str
    row: Row | None
    problem: str = ""  # why it is skipped
    calling: Calling = field(default_factory=Calling)
    inputs: Sequence[Tensor] = ()
    weights: Sequence[Tensor] = ()
    returned: Sequence[Returned] = ()
    has_one_seed: bool = False  # its shapes depend on its data


@dataclass(frozen=True)
class Survey:
    name: str  # of the family
    entry: Entry
    task: Task  # without its rows
    cases: Sequence[Planned]
    problem: str = ""  # why it cannot be read; it then has one case, which says so


def unread(name: str, entry: Entry, cause: str) -> Survey:
    task = Task(rows=(), arrays="torch", solution="solution", uses_torch=False)
    return Survey(name, entry, task, [Planned("unread", None, f"the task cannot be read: {cause}")], cause)


def cause_of(error: BaseException) -> str:
    return "; ".join(error.problems) if isinstance(error, Refusal) else error_line(error)


def tensor_of(stem: str, shape: Shape, dtype: str, **more: Any) -> Tensor:
    axes = ("row", "column") if len(shape) == 2 else (f"axis {at}" for at in range(max(1, len(shape))))
    return Tensor(f"{stem}.bin", dtype_in(dtype), dict(zip(axes, shape or (1,), strict=True)), **more)


def _outline(row: Row, run: Tried) -> tuple[list[Shape], list[Returned]]:
    return list(map(shape_of, run.inputs.values())), row.returned(run.results, run.arguments)


def _apart(own: Returned, inputs: Mapping[str, Tensor]) -> Returned:
    """Only an output that works in place has an input's name."""
    same = inputs.get(name := re.sub(r"\W", "_", own.name))
    is_in_place = own.in_place and same and (same.size, same.dtype) == (math.prod(own.shape), own.dtype)
    return replace(own, name=f"{name}_out" if same and not is_in_place else name)


def _planned(id: str, row: Row, task: Task) -> Planned:
    is_large = can_rehearse(row, task.arrays) and max(rehearsed(row).sizes, default=0) > _MOST_TRIED
    run = rehearsed(row) if is_large else tried(row, task.arrays)
    outline = _outline(row, run)
    changed = [*run.changed, *(own.name for own in outline[1] if own.in_place)]
    inputs = {
        name: tensor_of(name, shape_of(own), dtype_of(own), changes=name in changed)
        for name, own in run.inputs.items()
    }
    weights = [
        tensor_of(f"weights/{name}", shape_of(own), dtype_of(own), name=re.sub(r"\W", "_", f"weights.{name}"))
        for name, own in run.weights.items()
    ]
    returned = [_apart(own, inputs) for own in outline[1]]
    if not [dtype_in(own.dtype) for own in returned if own.is_judged]:
        raise Refusal("it has no output to compare")
    results = [
        Result(
            own.name if own.is_judged else "",
            [own.shape, *([] if own.other_shape is None else [own.other_shape])],
            own.own_dtype,
        )
        for own in returned
    ]
    try:
        has_one_seed = not is_large and _outline(row, tried(row, task.arrays, seed=1)) != outline
    except ERRORS:
        has_one_seed = True
    calling = replace(run.calling, results=results)
    return Planned(id, row, "", calling, list(inputs.values()), weights, returned, has_one_seed)


def _takes_profile(row: Row, profile: str, task: Task) -> bool:
    """If it changes the inputs, and the results stay finite and depend on them."""
    with suppress(*ERRORS):
        row = fitted(row, task.arrays, _SAMPLE) if max(rehearsed(row).sizes) > _MOST_TRIED else row
    try:
        own = tried(row, task.arrays)
        one, other = (tried(replace(row, profile=profile), task.arrays, seed) for seed in (0, 1))
        is_changed = any(x.tobytes() != own.inputs[name].tobytes() for name, x in one.inputs.items())
        is_finite = all(np.isfinite(x.astype(np.float64)).all() for x in one.arrays)
        return is_changed and is_finite and not are_alike(one.arrays, other.arrays)
    except ERRORS:
        return False


def _cases_of(id: str, row: Row, task: Task, at_most: int) -> Iterator[Planned]:
    try:
        if row.problem:
            raise Refusal(row.problem)
        row = fitted(row, task.arrays, at_most) if at_most else row
        yield (own := _planned(id, row, task))
    except ERRORS as error:
        cause = cause_of(error) if isinstance(error, Refusal) else f"the reference fails: {error_line(error)}"
        yield Planned(id, replace(row, scale={}), cause)
        return
    for profile in task.profiles if not own.has_one_seed else ():
        if _takes_profile(row, profile, task):
            yield replace(own, row=replace(row, profile=profile))


def _by_id(rows: Sequence[Row]) -> dict[str, Row]:
    """Each is a folder's name, in which case may not count."""
    by_id: dict[str, Row] = {}
    taken = set()
    for number, row in enumerate(rows, 1):
        id = re.sub(r"[^\w.]", "_", row.name, flags=re.ASCII)[:120].removesuffix(".0")
        by_id[id := f"{id}_{number}" if id.lower() in taken else id] = row
        taken.add(id.lower())
    return by_id


def is_chosen(row: Row, patterns: Sequence[str]) -> bool:
    """A name such as 19_ReLU has the id 19."""
    names = (row.name, f"case_{row.name}", *re.findall(r"^\d+(?=_)", row.name))
    return not patterns or any(fnmatchcase(name, pattern) for name in names for pattern in patterns)


def _surveyed(name: str, entry: Entry) -> Survey:
    if entry.suite != "TTK":
        load_torch("cpu", f"a task of {entry.suite}")
    task: Task = import_module(f"kernelgold.suites.{READERS[entry.suite]}").read(entry.path, entry.sheets)
    if entry.sheet and entry.suite != "TTK":
        raise Refusal(f"only a golden of TTK takes a sheet, and {entry.path} is a task of {entry.suite}")
    if entry.dtypes and not task.takes_dtype:
        raise Refusal(f"each case of {entry.suite} has its own dtypes, so `dtype` cannot be given")
    for dtype in (own for own in entry.dtypes if dtype_name(own) not in FORMATS):
        raise Refusal(unknown("dtype", dtype, FORMATS))
    if not task.rows:
        raise Refusal(f"{entry.path} has no case")
    cases = [
        case
        for id, row in _by_id(task.rows).items()
        if is_chosen(row, entry.cases)
        for dtype in dict.fromkeys(map(dtype_name, entry.dtypes or [SINGLE]))
        for case in _cases_of(id, replace(row, dtype=dtype), task, entry.at_most)
    ]
    return Survey(name, entry, replace(task, rows=()), cases)


def survey(name: str, entry: Entry) -> Survey:
    try:
        return _surveyed(name, entry)
    except ERRORS as error:
        return unread(name, entry, cause_of(error))
