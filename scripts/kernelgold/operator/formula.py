"""A plain function as a family's reference, and a whole family from one."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from kernelgold.numerics.formats import FORMATS, dtype_name, numpy_dtype
from kernelgold.numerics.tensors import Folder, Tensor
from kernelgold.operator.arguments import inputs_of
from kernelgold.operator.family import Case, Family, Work
from kernelgold.operator.field import Field, Value
from kernelgold.operator.inputs import ALL_PROFILES, drawn, profiled
from kernelgold.operator.output import Chosen, Output, Rounding, Rule, TopK
from kernelgold.rank.arrays import Unfit
from kernelgold.rank.function import parameters_of, results_by_name
from kernelgold.system.errors import Refusal

if TYPE_CHECKING:
    from kernelgold.numerics.estimate import Estimate


@dataclass(frozen=True)
class Formula:
    """Its parameters are filled by name: inputs, fields and `rounding`. It returns the references."""

    function: Callable[..., Any]
    arrays: str = "numpy"

    def __call__(self, case: Case, golden: Folder, rounding: Rounding) -> Iterator[dict[str, Estimate]]:
        from kernelgold.formulas.blocks import Evaluation, Wanted

        tensors: dict[str, list[Tensor]] = {}
        for tensor in inputs_of(case):
            tensors.setdefault(tensor.argument, []).append(tensor)
        values = {**case.values, "ranks": case.ranks, "rounding": rounding}
        by_position, by_keyword = parameters_of(self.function, {**tensors, **values})
        asked = [tensor for name in (*by_position, *by_keyword) for tensor in tensors.get(name, ())]
        wanted: dict[str, Wanted] = {}
        for output in (output for output in case.family.outputs(case) if output.reference):
            chooses, dtype = isinstance(output.rule, TopK | Chosen), numpy_dtype(output.tensor.dtype).name
            formats = () if chooses else {dtype, *[rounding["output"]] * (dtype in FORMATS)}
            name = str(output.reference)
            wanted.setdefault(name, Wanted(output.tensor.shape, "" if chooses else dtype, formats, name))

        def call(arrays: Mapping[str, Any]) -> list[Any]:
            def argument(name: str) -> Any:
                """A tensor that each rank has comes as a list."""
                own = [arrays[tensor.file] for tensor in tensors.get(name, ())]
                return values[name] if not own else own[0] if tensors[name][0].rank is None else own

            given = {name: argument(name) for name in (*by_position, *by_keyword)}
            returned = self.function(
                *map(given.get, by_position), **{name: given[name] for name in by_keyword}
            )
            in_place = {name: given[name] for name in wanted if name in given and name in tensors}
            try:
                results = in_place | results_by_name(returned, list(wanted), in_place)
                return [results[name] for name in wanted]
            except Unfit as unfit:
                raise Refusal(f"the reference returned {unfit}") from None

        inputs = {t.file: (golden[t.file], t.holds or numpy_dtype(t.dtype).name) for t in asked}
        evaluation = Evaluation(
            call, inputs, list(wanted.values()), self.arrays, rounding.get("accumulate", "float32")
        )
        for block in evaluation.blocks():
            yield {name: estimate for name, (estimate, _) in zip(wanted, block, strict=True)}


@dataclass(frozen=True)
class _Declared:
    """From such a text as `tokens 2*width: int8`."""

    name: str
    axes: Sequence[str]
    dtype: str

    @staticmethod
    def read(name: str, text: str) -> _Declared:
        axes, _, dtype = text.partition(":")
        if not axes.split():
            raise Refusal(f"{name} needs axes, such as 'tokens width', or '1' for one number")
        return _Declared(name, axes.split(), dtype and numpy_dtype(dtype_name(dtype)) and dtype_name(dtype))

    @property
    def sizes(self) -> list[str]:
        return [word for axis in self.axes for word in axis.split("*") if not word.isdecimal()]

    def tensor(self, case: Case) -> Tensor:
        axes: dict[str, int] = {}
        for from_end, axis in zip(range(len(self.axes), 0, -1), self.axes, strict=True):
            words = axis.split("*")
            name = "_".join(word for word in words if not word.isdecimal()) or "place"
            name = name[:-1] if name.endswith("s") else {1: "column", 2: "row"}.get(from_end, name)
            length = math.prod(int(word if word.isdecimal() else case.values[word]) for word in words)
            axes[name + "'" * sum(other.rstrip("'") == name for other in axes)] = length
        return Tensor(f"{self.name}.bin", self.dtype or case.dtype, axes)


def family_of(
    function: Callable[..., Any],
    inputs: Mapping[str, str],
    outputs: Mapping[str, str | tuple[str, Rule]],
    *,
    arrays: str = "numpy",
    **members: Any,
) -> Family:
    """The family whose reference this is. docs/adding-an-operator.md describes it."""
    given = [_Declared.read(name, text) for name, text in inputs.items()]
    rules = {name: None if isinstance(own, str) else own[1] for name, own in outputs.items()}
    made = [_Declared.read(name, own if isinstance(own, str) else own[0]) for name, own in outputs.items()]
    sizes = list(dict.fromkeys(size for declared in (*given, *made) for size in declared.sizes))
    defaults: dict[str, Value] = {
        name: parameter.default
        for name, parameter in inspect.signature(function).parameters.items()
        if isinstance(parameter.default, int | float) and name not in inputs
    }
    fields = [
        *map(Field, sizes),
        *(
            Field(name, value, minimum=min(1, value) if type(value) is int else 1)
            for name, value in defaults.items()
            if name not in sizes
        ),
        Field("dtype", "float32", tuple(FORMATS)),
        Field("seed", 0, minimum=0),
        Field("inputs", "normal", ALL_PROFILES),
    ]
    by_name = {field.name: field for field in (*fields, *members.pop("fields", ()))}
    name = members.pop("name", function.__name__)

    def tensors(case: Case) -> list[Tensor]:
        return [declared.tensor(case) for declared in given]

    def outputs_of(case: Case) -> Iterator[Output]:
        by_indices = {f"{declared.name}.bin": declared.name for declared in made}
        for declared in made:
            rule = rules[declared.name]
            reference = by_indices.get(rule.indices) if isinstance(rule, Chosen) else declared.name
            yield Output(declared.tensor(case), reference=reference, rule=rule)

    usual: dict[str, Any] = {
        "pattern": "_".join(
            [name, *(f"{size}_{{{size}}}" for size, field in by_name.items() if field.default is None)]
        ),
        "tensors": tensors,
        "generate": partial(profiled, members.pop("generate", lambda case: drawn(case, tensors(case)))),
        "outputs": outputs_of,
        "reference": Formula(function, arrays),
        "probes": ["inputs"],
        "work": lambda case: Work(sum(declared.tensor(case).nbytes for declared in (*given, *made)), "byte"),
    }
    rounding = {"accumulate": "float32", "output": "dtype", **members.pop("rounding", {})}
    return Family(name=name, fields=list(by_name.values()), rounding=rounding, **usual | members)
