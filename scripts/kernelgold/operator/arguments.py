"""What a kernel that is called, and not started, gets on each rank."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from kernelgold.numerics.formats import MX
from kernelgold.numerics.tensors import Tensor
from kernelgold.operator.family import Case
from kernelgold.operator.output import Output
from kernelgold.system.errors import Refusal


def inputs_of(case: Case) -> list[Tensor]:
    answers = {output.golden for output in case.family.outputs(case)}
    return [t for t in case.family.tensors(case) if t.staged and t.input and t.file not in answers]


def outputs_of(case: Case) -> list[Output]:
    """Those of the first layout."""
    outputs = list(case.family.outputs(case))
    return [output for output in outputs if output.layout == outputs[0].layout]


def as_computed(output: Output, rounding: Mapping[str, str]) -> Tensor:
    """With the dtype that the kernel computes it in."""
    tensor = output.tensor
    declared = MX.get(name := rounding["output"], name) if "output" in output.dtypes else None
    dtype = declared or tensor.holds or tensor.dtype
    return replace(tensor, dtype=tensor.dtype if f"{dtype}_x2" == tensor.dtype else dtype)


def by_rank(case: Case, tensors: list[tuple[int | None, Tensor]]) -> list[list[Tensor]]:
    """One of no rank is every rank's."""
    ranks: list[dict[str, Tensor]] = [{} for _ in range(case.ranks)]
    for rank, tensor in tensors:
        for own in ranks if rank is None else [ranks[rank]]:
            if (other := own.setdefault(tensor.argument, tensor)) is not tensor:
                files = f"{Path(other.file)} and {Path(tensor.file)}"
                raise Refusal(f"{files} are both called {tensor.argument}: give each a `name` or a `rank`")
    return [list(own.values()) for own in ranks]
