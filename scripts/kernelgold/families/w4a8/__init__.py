"""A product of int4 weights and int8 activations that are split into two int4 halves."""

from collections.abc import Iterator

import numpy as np

from kernelgold import (
    Capture,
    Case,
    Family,
    Field,
    Folder,
    Host,
    Model,
    Output,
    Rows,
    Tensor,
    Work,
    lazy,
    paired,
)
from kernelgold.families.w4a8.golden import captured_tensors, from_capture, generate, tensors

_DATA = "examples/36_w4a8_matmul_msd/data"


def _constraints(case: Case) -> Iterator[str]:
    if case.k % case.group:
        yield f"group ({case.group}) must divide k ({case.k})"
    if case.layout == "zn" and case.k % 16:
        yield f"layout zn needs k ({case.k}) to be a multiple of 16"
    if case.layout == "zn" and case.n % 64:
        yield f"layout zn needs n ({case.n}) to be a multiple of 64"


def _outputs(case: Case) -> Iterator[Output]:
    tensor = Tensor("output.dat", "bfloat16", {"token": case.m, "column": case.n}, name="y")
    yield Output(tensor, reference="y", golden="expected.dat", dtypes=("output",))


def _vendor_rule(case: Case, golden: Folder, output: Output, actual: Rows) -> bool:
    pairs = paired(actual, golden["expected.dat"])
    close = sum(int(np.isclose(got, wanted, rtol=0.005, atol=0.005).sum()) for got, wanted in pairs)
    return close > 0.9 * output.tensor.size


def _vendor_limits(case: Case, tuning: object) -> Iterator[str]:
    if case.layout != "zn":
        yield f"only layout zn, not {case.layout}"
    if case.group != 256:
        yield f"only group 256, not {case.group}"


def _from_model(model: Model, given: object) -> Iterator[dict[str, int]]:
    model.require_known("dense layers")
    yield {"k": model.hidden, "n": model.projections * model.share(model.width, "columns")}


FAMILY = Family(
    name="w4a8",
    pattern="w4a8_M_{m}_N_{n}_K_{k}_G_{group}",
    fields=(
        Field("m"),
        Field("n", multiple_of=2),
        Field("k", multiple_of=2),
        Field("group"),
        Field("layout", "row_major", ("row_major", "zn")),
        Field("seed", 0, minimum=0),
        Field("inputs", "normal", ("normal", "exact", "extreme", "positive", "outliers")),
    ),
    constraints=_constraints,
    tensors=tensors,
    generate=generate,
    capture=Capture(tensors=captured_tensors, generate=from_capture),
    outputs=_outputs,
    reference=lazy(f"{__name__}.reference", "reference"),
    rounding={"accumulate": "float16", "output": "bfloat16"},
    host=Host(
        arguments=lambda launch: [
            launch.case.group,
            launch.case.m,
            launch.case.n,
            launch.case.k,
            launch.cards[0],
        ],
        usage="group m n k card",
        cwd="build/bin",
        data=_DATA,
        output=_DATA,
    ),
    work=lambda case: Work(2 * case.m * case.n * case.k, "flop"),
    locate=lambda case, golden, output, index: f"16×16 tile ({index[0] // 16}, {index[1] // 16})",
    from_model=_from_model,
    vendor_rule=_vendor_rule,
    vendor_limits=_vendor_limits,
    catalogue=lazy(f"{__name__}.catalogue", "catalogue"),
    probes=("inputs",),
)
