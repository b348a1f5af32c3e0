"""A plain function as a family's reference."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from kernelgold.numerics.formats import FORMATS, numpy_dtype
from kernelgold.numerics.tensors import Folder, Tensor
from kernelgold.operator.arguments import inputs_of
from kernelgold.operator.family import Case
from kernelgold.operator.output import Chosen, Rounding, TopK
from kernelgold.rank.arrays import Unfit
from kernelgold.rank.function import parameters_of, results_by_name
from kernelgold.rank.gradients import Backward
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
        wanted: dict[str, Wanted] = {}
        for output in (output for output in case.family.outputs(case) if output.reference):
            chooses, dtype = isinstance(output.rule, TopK | Chosen), numpy_dtype(output.tensor.dtype).name
            formats = () if chooses else {dtype, *[rounding["output"]] * (dtype in FORMATS)}
            name = str(output.reference)
            wanted.setdefault(name, Wanted(output.tensor.shape, "" if chooses else dtype, formats, name))

        parameters = [*by_position, *by_keyword]
        backward = (
            Backward.by_names(list(tensors), list(wanted), parameters) if self.arrays == "torch" else None
        )
        needed = list(dict.fromkeys([*parameters, *(backward.needs if backward else ())]))
        asked = [tensor for name in needed for tensor in tensors.get(name, ())]
        returns = [name for name in wanted if not (backward and name in backward.wanted.values())]

        def forward(given: Mapping[str, Any]) -> dict[str, Any]:
            returned = self.function(
                *map(given.get, by_position), **{name: given[name] for name in by_keyword}
            )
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

        inputs = {t.file: (golden[t.file], t.holds or numpy_dtype(t.dtype).name) for t in asked}
        evaluation = Evaluation(
            call, inputs, list(wanted.values()), self.arrays, rounding.get("accumulate", "float32")
        )
        for block in evaluation.blocks():
            yield {name: estimate for name, (estimate, _) in zip(wanted, block, strict=True)}
