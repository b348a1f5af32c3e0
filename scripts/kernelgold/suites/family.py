"""The family of a task that has been surveyed."""

from __future__ import annotations

import inspect
import json
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from kernelgold.checking.expecting.golden import NoVerdict
from kernelgold.machine.torch_loading import load_torch
from kernelgold.numerics.formats import DOUBLE, FORMATS, SINGLE, Array
from kernelgold.numerics.remarks import exchange
from kernelgold.numerics.tensors import Folder, Rows, Tensor
from kernelgold.operator.family import VARIABLE_NAMES, Case, Declined, Family, Host, Suite
from kernelgold.operator.field import Field, Value
from kernelgold.operator.formula import Formula, bind
from kernelgold.operator.output import Output, Rounding
from kernelgold.rank.calling import Slot, leaves, replaced
from kernelgold.suites.survey import Planned, Survey, cause_of, tensor_of
from kernelgold.suites.task import OWN, Row, Run
from kernelgold.suites.tensors import as_numpy, copied
from kernelgold.suites.trying import are_alike, drawn, quietly, tried, with_slots
from kernelgold.system.digests import digest
from kernelgold.system.errors import ERRORS, Refusal

if TYPE_CHECKING:
    from kernelgold.numerics.estimate import Estimate

DESCRIPTION = "case.json"  # for a program
_FORMAT = 1
_NOISE, _TINY = 0.05, 1e-10  # what may be left of a result that cancels: in its own dtype, and in float64


def _description(planned: Planned) -> bytes:
    def listed(tensors: Sequence[Tensor]) -> list[dict[str, object]]:
        return [
            {"name": own.argument, "file": own.file, "dtype": own.dtype, "shape": own.shape}
            for own in tensors
        ]

    def plain(value: Any) -> Any:
        if isinstance(value, Slot):
            return {"tensor": value.name}
        return str(value) if isinstance(value, float) and not math.isfinite(value) else value

    content = {
        "format": _FORMAT,
        "inputs": listed([*planned.inputs, *planned.weights]),
        "outputs": listed([own.tensor for own in _outputs(planned)]),
        "arguments": {name: replaced(value, plain) for name, value in planned.calling.arguments.items()},
        "model": replaced(list(planned.calling.model.arguments), plain) if planned.calling.model else None,
    }
    return json.dumps(content, indent=2, default=str).encode()


def _outputs(planned: Planned) -> Iterator[Output]:
    row, inputs = planned.row, {own.argument: own for own in planned.inputs}
    notes = [
        f"the task does not compare {own.name}, so it is not judged"
        for own in planned.returned
        if not own.is_judged
    ]
    if row and row.scale:
        notes.append(f"the case is scaled down: {', '.join(f'{a:,} to {b:,}' for a, b in row.scale.items())}")
    notes += [own.note for own in planned.returned if own.note]
    for own in (own for own in planned.returned if own.is_judged):
        tensor = tensor_of(own.name, inputs[own.name].shape if own.name in inputs else own.shape, own.dtype)
        note = "; ".join([*notes, *(row.notes if row else ())])
        yield Output(tensor, reference=None if own.rule else own.name, rule=own.rule, note=note)


def _values(planned: Planned, taken: Sequence[str]) -> dict[str, Value]:
    """The attributes that are single values, as a program's tuning."""
    return {
        name: value
        for name, value in planned.calling.arguments.items()
        if isinstance(value, int | float | str) and re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII)
        if name.lower() not in (*VARIABLE_NAMES, *taken, "ranks", "call", "worker", "journal")
    }


class _Cases:
    def __init__(self, survey: Survey) -> None:
        self.survey, self._arrays = survey, survey.task.arrays
        self.values = [self._values_of(own) for own in survey.cases]
        self._by_key = dict(zip(map(self._key, self.values), survey.cases, strict=True))
        self._latest: tuple[Case, Run] | None = None

    def _values_of(self, planned: Planned) -> dict[str, Value]:
        row, values = planned.row, dict[str, Value](id=planned.id)
        values["at_most"] = self.survey.entry.at_most if row and row.scale else 0
        values |= {"inputs": row.profile} if row and self.survey.task.profiles else {}
        return values | ({"dtype": row.dtype} if row and self.survey.task.takes_dtype else {})

    @staticmethod
    def _key(values: Mapping[str, Value]) -> tuple[Value | None, ...]:
        return tuple(map(values.get, ("id", "at_most", "inputs", "dtype")))

    def __getitem__(self, case: Case) -> Planned:
        return self._by_key.get(self._key(case.values), Planned("", None, "the task has no such case"))

    def row(self, case: Case) -> Row:
        if self._arrays == "torch":
            load_torch("cpu", f"a task of {self.survey.entry.suite}")
        row = self[case].row
        assert row
        return row

    def constraints(self, case: Case) -> Iterator[str]:
        if not self[case].id:
            yield "it is not among the cases that the task's entry in `operators` gives"
        elif case.seed and self[case].has_one_seed:
            yield "its shapes depend on its data, so it has only seed 0"

    def tensors(self, case: Case) -> list[Tensor]:
        size = len(_description(planned := self[case]))
        return [*planned.inputs, *planned.weights, Tensor(DESCRIPTION, "uint8", {"byte": size}, input=False)]

    def generate(self, case: Case) -> Iterator[dict[str, Array]]:
        planned = self[case]
        if not planned.problem:
            row = self.row(case)
            try:
                made = {f"{name}.bin": own for name, own in with_slots(drawn(row, case.seed))[1].items()}
            except ERRORS as error:
                raise Declined(f"the inputs of {case.name} cannot be made: {cause_of(error)}") from None
            made |= {f"weights/{name}.bin": own for name, own in row.weights().items()}
            yield from ({file: np.atleast_1d(as_numpy(own))} for file, own in made.items())
        yield {DESCRIPTION: np.frombuffer(_description(planned), np.uint8)}

    def _plain_results(
        self, case: Case, golden: Folder, function: Callable[..., Any], in_float64: bool = False
    ) -> list[Array]:
        planned, given = self[case], {}
        for own in planned.inputs:
            array = golden[own.file][:]
            given[own.argument] = copied(
                array.astype(DOUBLE) if in_float64 and own.dtype in FORMATS else array, self._arrays
            )
        with quietly():
            return list(map(as_numpy, leaves(planned.calling.bound(function, given)())))

    def results(self, case: Case, golden: Folder) -> Run:
        if not self._latest or self._latest[0] != case:
            self._latest = case, cache(partial(self._plain_results, case, golden))
        return self._latest[1]

    def _index(self, case: Case, output: Output) -> int:
        return [own.name for own in self[case].returned].index(output.tensor.argument)

    def result(self, case: Case, golden: Folder, output: Output) -> Array:
        return self.results(case, golden)(self.row(case).reference())[self._index(case, output)]

    def rule(self, case: Case, golden: Folder, output: Output, actual: Rows) -> bool:
        return self.row(case).accepts(self._index(case, output), actual[:], self.results(case, golden))

    def function(self, case: Case) -> Callable[..., Any]:
        calling, reference = self[case].calling, self.row(case).reference()
        shapes = {own.tensor.argument: own.tensor.shape for own in _outputs(self[case])}

        def function(**tensors: Any) -> dict[str, Any]:
            with quietly():
                named = calling.named(calling.bound(reference, tensors)())
            return {
                name: own.reshape(shapes[name]) if np.ndim(own) and tuple(own.shape) != shapes[name] else own
                for name, own in named.items()
            }

        keywords = [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY) for name in calling.inputs]
        function.__signature__ = inspect.Signature(keywords)  # type: ignore[attr-defined]
        return function

    def doubt(self, case: Case, golden: Folder) -> str:
        """A plain run comes first anyway: a golden may import torch only when it is called."""
        own = self.results(case, golden)((row := self.row(case)).golden())
        if not self.survey.task.needs_variety or self[case].has_one_seed:
            return ""
        if not are_alike(own, self._plain_results(case, golden, row.golden())):
            raise Refusal("it gives another result on each call, so it is random or keeps a state")
        other = tried(row, self._arrays, case.seed ^ 1)
        if not are_alike(own, other.arrays, least=_NOISE):
            return ""
        inputs = {f"{name}.bin": np.atleast_1d(x) for name, x in other.inputs.items()}
        bound = bind(_TaskFormula(self.function, self._arrays), case)
        exact = (bound.evaluation(data).exact() for data in (golden, inputs))
        rounded = [[x.astype(y.dtype) for x, y in zip(run, own, strict=True)] for run in exact]
        if not are_alike(rounded[0], rounded[1], least=_TINY):
            return ""
        return "the task gives the same result on other inputs, so it cannot tell right from wrong"


@dataclass(frozen=True)
class _TaskFormula(Formula):
    """Its `function` gives that of a case."""

    doubt: Callable[[Case, Folder], str] = lambda case, golden: ""
    keeps_dtypes = True

    def function_for(self, case: Case) -> Callable[..., Any]:
        function: Callable[..., Any] = self.function(case)
        return function

    def __call__(self, case: Case, golden: Folder, rounding: Rounding) -> Iterator[dict[str, Estimate]]:
        try:
            doubt = self.doubt(case, golden)
            yield from super().__call__(case, golden, rounding)
        except (OSError, MemoryError):
            raise
        except ERRORS as error:
            raise NoVerdict(f"the task's reference cannot be judged: {cause_of(error)}") from None
        exchange().remarks.doubt = doubt or exchange().remarks.doubt


def family_of_task(survey: Survey) -> Family:
    cases, task = _Cases(survey), survey.task
    fields = [
        Field("id", choices=tuple(dict.fromkeys(own.id for own in survey.cases)) or ("none",)),
        Field("at_most", 0, minimum=0),
        Field("seed", 0, minimum=0),
        *([Field("inputs", OWN, (OWN, *task.profiles))] if task.profiles else []),
        *([Field("dtype", SINGLE, tuple(FORMATS))] if task.takes_dtype else []),
    ]
    return Family(
        name=survey.name,
        pattern="case_{id}",
        fields=fields,
        constraints=cases.constraints,
        tensors=cases.tensors,
        generate=cases.generate,
        outputs=lambda case: _outputs(cases[case]),
        reference=_TaskFormula(cases.function, task.arrays, cases.doubt),
        rounding={"accumulate": SINGLE, "output": SINGLE},
        host=Host(
            arguments=lambda launch: [launch.data, launch.output],
            usage="data_dir output_dir",
            tuning=lambda case: _values(cases[case], [field.name for field in fields]),
        ),
        suite=Suite(
            name=survey.entry.suite,
            task=survey.entry.folders[0],
            cases=cases.values,
            solution=task.solution,
            arrays=task.arrays,
            uses_torch=task.uses_torch,
            timed=task.timed,
            name_of=lambda case: row.name if (row := cases[case].row) else cases[case].id,
            is_own=lambda case: case.values.get("inputs", OWN) == OWN,
            is_scaled=lambda case: bool(case.at_most),
            why_skipped=lambda case: cases[case].problem,
            key=lambda case: digest(repr(cases[case])),
            calling=lambda case: cases[case].calling,
            result=cases.result,
            rule=cases.rule,
        ),
    )
