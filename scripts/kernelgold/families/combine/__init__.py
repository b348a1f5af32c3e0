"""Mixture-of-experts combine: dispatch's rows go back, and each token's are added with their scales."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from kernelgold import (
    PROFILES,
    Array,
    Capture,
    Case,
    Family,
    Field,
    Folder,
    Output,
    Rows,
    Tensor,
    lazy,
    paired,
)
from kernelgold.families import dispatch
from kernelgold.families.combine.golden import STEMS, captured_tensors, from_capture, generate, tensors
from kernelgold.families.dispatch.golden import token_counts


def _outputs(case: Case) -> Iterator[Output]:
    for rank in range(case.pes):

        def past_count(golden: Folder, rank: int = rank) -> Array:
            return np.asarray(np.arange(case.bs)[:, None] >= golden[f"rank_{rank}/token_count.bin"][:])

        yield Output(
            Tensor(f"x_out_{rank}.bin", case.dtype, {"token": case.bs, "column": case.h}, name="x_out"),
            reference=None if case.dtype == "int32" else f"x_out_{rank}",
            golden=f"rank_{rank}/golden_x_out.bin",
            unjudged=None if case.load == "even" else past_count,
            rank=rank,
        )


def _locate(case: Case, golden: Folder, output: Output, index: tuple[int, ...]) -> str:
    experts = golden[f"rank_{output.rank}/expert_ids.bin"][index[0] : index[0] + 1][0]
    return "back from experts " + (", ".join(str(expert) for expert in experts if expert >= 0) or "none")


def _vendor_rule(case: Case, golden: Folder, output: Output, actual: Rows) -> bool:
    tolerance, used = 0 if case.dtype == "int32" else 1e-2, token_counts(case)[output.rank]
    pairs = paired(actual if used == case.bs else actual[:used], golden[str(output.golden)])
    return all((np.abs(got - wanted) <= tolerance).all() for got, wanted in pairs)


def _vendor_limits(case: Case, tuning: object) -> Iterator[str]:
    yield from dispatch.vendor_limits(case, tuning)
    if case.dtype == "bfloat16":
        yield "no bfloat16"


FAMILY = Family(
    name="combine",
    pattern=dispatch.FAMILY.pattern,
    fields=(
        *(
            replace(field, choices=field.choices[:3]) if field.name == "dtype" else field
            for field in dispatch.FIELDS
        ),
        Field("inputs", "normal", PROFILES),
        Field("expert_compute", "identity", ("identity", "affine")),
    ),
    constraints=dispatch.constraints,
    ranks="pes",
    tensors=tensors,
    file_kinds=[f"rank_#/{stem}.bin" for stem in STEMS],
    generate=generate,
    capture=Capture(tensors=captured_tensors, generate=from_capture),
    outputs=_outputs,
    reference=lazy(f"{__name__}.reference", "reference"),
    rounding={"accumulate": "float32", "output": "dtype"},
    host=dispatch.HOST,
    from_model=dispatch.from_model,
    work=dispatch.bytes_moved,
    locate=_locate,
    terms=lazy(f"{__name__}.reference", "terms"),
    vendor_rule=_vendor_rule,
    vendor_limits=_vendor_limits,
    catalogue=lazy(f"{__name__}.catalogue", "catalogue"),
    probes=("routing", "inputs", "load", "expert_compute"),
)
