"""The step between dispatch and combine: tokens sorted by expert, each times its expert's weights."""

from collections.abc import Iterator

import numpy as np

from kernelgold import (
    PROFILES,
    Array,
    Capture,
    Case,
    Family,
    Field,
    Folder,
    Model,
    Output,
    Tensor,
    Work,
    lazy,
)
from kernelgold.families.grouped_matmul.golden import (
    MX_BLOCK,
    captured_tensors,
    from_capture,
    generate,
    group_ends,
    tensors,
)


def _constraints(case: Case) -> Iterator[str]:
    if case.quant == "w4a8" and case.k % case.group:
        yield f"group ({case.group}) must divide k ({case.k})"
    if case.quant == "w4a8" and case.n % 8:
        yield f"w4a8 needs n ({case.n}) to be a multiple of 8"
    if case.quant == "mxfp8" and case.k % (2 * MX_BLOCK):
        yield f"mxfp8 needs k ({case.k}) to be a multiple of {2 * MX_BLOCK}"


def _experts(case: Case, golden: Folder) -> Array:
    """Each token's. Those after the last group have one that does not exist."""
    return np.asarray(np.searchsorted(group_ends(case, golden), np.arange(case.m), side="right"))


def _outputs(case: Case) -> Iterator[Output]:
    yield Output(
        Tensor("y.bin", "bfloat16", {"token": case.m, "column": case.n}),
        reference="y",
        dtypes=("output",),
        unjudged=lambda golden: (_experts(case, golden) == case.experts)[:, None],
        groups=lambda golden: ("expert", _experts(case, golden)),
    )


def _locate(case: Case, golden: Folder, output: Output, index: tuple[int, ...]) -> str:
    edges, expert = [0, *group_ends(case, golden), case.m], _experts(case, golden)[index[0]]
    if expert == case.experts:
        return "after the last group"
    return f"expert {expert}, whose tokens are {edges[expert]}–{edges[expert + 1] - 1}"


def _work(case: Case) -> Work:
    return Work(2 * (max(1, case.m * 3 // 4) if case.groups == "short" else case.m) * case.n * case.k, "flop")


def _from_model(model: Model, given: object) -> Iterator[dict[str, int]]:
    """The gate and up projections together, and the down projection, of the experts on one rank."""
    model.require_known("experts")
    experts = {"experts": model.share(model.experts, "experts")}
    yield experts | {"k": model.expert_hidden, "n": model.projections * model.expert_width}
    yield experts | {"k": model.expert_width, "n": model.expert_hidden}


FAMILY = Family(
    name="grouped_matmul",
    pattern="grouped_matmul_M_{m}_N_{n}_K_{k}_E_{experts}",
    fields=(
        *map(Field, ("m", "n", "k", "experts")),
        Field("quant", "none", ("none", "w8a8", "w4a8", "mxfp8")),
        Field("group", 256, needs=("quant", "w4a8")),
        Field("groups", "even", ("even", "skewed", "empty", "short")),
        Field("group_list_type", 0, (0, 1)),
        Field("seed", 0, minimum=0),
        Field("inputs", "normal", PROFILES),
    ),
    constraints=_constraints,
    tensors=tensors,
    file_kinds=("scale.bin", "bias.bin", "per_token_scale.bin"),
    generate=generate,
    capture=Capture(tensors=captured_tensors, generate=from_capture),
    from_model=_from_model,
    outputs=_outputs,
    reference=lazy(f"{__name__}.reference", "reference"),
    rounding={"accumulate": "float32", "output": "bfloat16"},
    work=_work,
    locate=_locate,
    explain=lazy(f"{__name__}.reference", "explain"),
    catalogue=lazy(f"{__name__}.catalogue", "catalogue"),
    probes=("groups", "inputs"),
)
