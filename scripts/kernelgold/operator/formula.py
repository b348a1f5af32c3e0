"""A plain function as a family's reference."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

from kernelgold.numerics.formats import FORMATS, Array, numpy_dtype
from kernelgold.numerics.tensors import Folder, Rows, Tensor
from kernelgold.operator.arguments import inputs_of
from kernelgold.operator.family import Case, Family
from kernelgold.operator.output import Chosen, Rounding, TopK
from kernelgold.rank.arrays import Unfit
from kernelgold.rank.function import parameters_of, results_by_name
from kernelgold.rank.gradients import Backward
from kernelgold.system.errors import Refusal

if TYPE_CHECKING:
    from kernelgold.formulas.blocks import Evaluation, Wanted
    from kernelgold.numerics.estimate import Estimate


@dataclass(frozen=True)
class Bound:
    """A formula on one case. Its methods take the inputs by their files."""

    call: Callable[[Mapping[str, Any]], list[Any]]
    dtypes: Mapping[str, str]  # of the inputs that it reads
    wanted: Sequence[Wanted]
    arrays: str
    accumulate: str
    keeps_dtypes: bool

    def evaluation(self, inputs: Mapping[str, Rows]) -> Evaluation:
        from kernelgold.formulas.blocks import Evaluation

        given = {file: (inputs[file], dtype) for file, dtype in self.dtypes.items()}
        return Evaluation(self.call, given, self.wanted, self.arrays, self.accumulate, (), self.keeps_dtypes)

    def plain_run(self, inputs: Mapping[str, Rows]) -> list[Array]:
        return self.evaluation(inputs).plain_run()


@dataclass(frozen=True)
class Formula:
    """Its parameters are filled by name: inputs, fields and `rounding`. It returns the references."""

    function: Callable[..., Any]
    arrays: str = "numpy"
    keeps_dtypes: ClassVar[bool] = False  # NumPy's 16-bit arithmetic is meant as it is written

    def function_for(self, case: Case) -> Callable[..., Any]:
        return self.function

    def __call__(self, case: Case, golden: Folder, rounding: Rounding) -> Iterator[dict[str, Estimate]]:
        bound = bind(self, case, rounding)
        for block in bound.evaluation(golden).blocks():
            yield {own.name: estimate for own, (estimate, _) in zip(bound.wanted, block, strict=True)}


def formula_of(family: Family) -> Formula | None:
    reference = family.reference and inspect.unwrap(family.reference)
    return reference if isinstance(reference, Formula) else None


def bind(formula: Formula, case: Case, rounding: Rounding | None = None) -> Bound:
    from kernelgold.formulas.blocks import Wanted

    rounding, function = rounding or case.family.rounding_for(case, {}), formula.function_for(case)
    tensors: dict[str, list[Tensor]] = {}
    for tensor in inputs_of(case):
        tensors.setdefault(tensor.argument, []).append(tensor)
    values = {**case.values, "ranks": case.ranks, "rounding": rounding}
    by_position, by_keyword = parameters_of(function, {**tensors, **values})
    wanted: dict[str, Wanted] = {}
    for output in (output for output in case.family.outputs(case) if output.reference):
        chooses, dtype = isinstance(output.rule, TopK | Chosen), numpy_dtype(output.tensor.dtype).name
        formats = () if chooses else {dtype, *[rounding["output"]] * (dtype in FORMATS)}
        name = str(output.reference)
        wanted.setdefault(name, Wanted(output.tensor.shape, "" if chooses else dtype, formats, name))

    parameters = [*by_position, *by_keyword]
    backward = (
        Backward.by_names(list(tensors), list(wanted), parameters) if formula.arrays == "torch" else None
    )
    needed = list(dict.fromkeys([*parameters, *(backward.needs if backward else ())]))
    asked = [tensor for name in needed for tensor in tensors.get(name, ())]
    returns = [name for name in wanted if not (backward and name in backward.wanted.values())]

    def forward(given: Mapping[str, Any]) -> dict[str, Any]:
        returned = function(*map(given.get, by_position), **{name: given[name] for name in by_keyword})
        in_place = {name: given[name] for name in returns if name in parameters and name in tensors}
        return in_place | results_by_name(returned, returns, in_place)

    def call(arrays: Mapping[str, Any]) -> list[Any]:
        def argument(name: str) -> Any:
            """A tensor that each rank has comes as a list."""
            own = [arrays[tensor.file] for tensor in tensors.get(name, ())]
            return values[name] if not own else own[0] if tensors[name][0].rank is None else own

        given = {name: argument(name) for name in needed}
        try:
            results = backward.run(forward, given) if backward else forward(given)
        except Unfit as unfit:
            raise Refusal(f"the reference returned {unfit.finding['text']}") from None
        return [results[name] for name in wanted]

    dtypes = {tensor.file: tensor.holds or numpy_dtype(tensor.dtype).name for tensor in asked}
    return Bound(
        call,
        dtypes,
        list(wanted.values()),
        formula.arrays,
        rounding.get("accumulate", "float32"),
        formula.keeps_dtypes,
    )
