"""A matrix product fused with a collective."""

from collections.abc import Iterator, Mapping

import numpy as np

from kernelgold import (
    Capture,
    Case,
    Family,
    Field,
    Folder,
    Host,
    Launch,
    Model,
    Output,
    Rows,
    Tensor,
    Work,
    lazy,
    paired,
)
from kernelgold.families.matmul.golden import (
    captured_tensors,
    from_capture,
    generate,
    generate_on_card,
    stored_dtype,
    tensors,
)
from kernelgold.families.matmul.ops import (
    OPS,
    differs_by_rank,
    gathers,
    keeps_gathered,
    result_rows,
    scatters,
)


def _constraints(case: Case) -> Iterator[str]:
    if scatters(case) and case.m % case.pes:
        yield f"pes ({case.pes}) must divide m ({case.m}) for {case.op}"
    if case.baseline == "npu" and "capture" in case.values:
        yield "a capture's torch_output.bin is emulated, so it takes no `baseline: npu`"


def _arguments(launch: Launch) -> list[object]:
    case, cards = launch.case, ",".join(map(str, launch.cards))
    return [
        case.pes,
        launch.rank,
        f"tcp://127.0.0.1:{launch.port}",
        case.m,
        case.n,
        case.k,
        launch.data,
        cards,
    ]


def _outputs(case: Case) -> Iterator[Output]:
    """A file per rank, or the vendor's one shared file."""
    widths = (stored_dtype(case), case.dtype, *(("float32",) if case.dtype == "bfloat16" else ()))

    def files(suffix: str, layout: str, rank: int | None, b_rank: int, note: str = "") -> Iterator[Output]:
        own_rows = scatters(case) and rank is not None
        rows = case.m // case.pes if own_rows else result_rows(case)
        yield Output(
            Tensor(f"aclshmem_output{suffix}.bin", widths[0], {"row": rows, "column": case.n}, name="c"),
            reference=f"c_{b_rank}" if differs_by_rank(case) else "c",
            golden=None if differs_by_rank(case) and b_rank else "golden.bin",
            first_row=rows * (rank or 0) if own_rows else 0,
            rank=rank,
            dtypes=(*widths, "output"),
            layout=layout,
            note=note,
        )
        if keeps_gathered(case):
            file, axes = f"aclshmem_gather_a{suffix}.bin", {"row": rows, "column": case.k}
            gathered = Tensor(file, widths[0], axes, name="gathered", holds=case.dtype)
            yield Output(gathered, golden="gather_a.bin", rank=rank, dtypes=widths, layout=layout)

    for rank in range(case.pes):
        yield from files(f"_{rank}", "per rank", rank, rank)
    last_wins = gathers(case) and not keeps_gathered(case)
    whose = "the last writer's" if last_wins else "rank 0's"
    note = f"aclshmem_output.bin holds only {whose} copy: the other ranks went unchecked"
    for writer in range(case.pes if last_wins and differs_by_rank(case) else 1):
        yield from files(
            "", f"shared by {writer}", None, writer, "" if scatters(case) or case.pes == 1 else note
        )


def _locate(case: Case, golden: Folder, output: Output, index: tuple[int, ...]) -> str:
    row = index[0] + output.first_row
    place = f"16×16 tile ({row // 16}, {index[1] // 16}) of the whole result"
    if gathers(case):
        return f"{place}, from row {row % case.m} of rank {row // case.m}'s A"
    return f"{place}, in the rows of rank {row // (case.m // case.pes)}" if scatters(case) else place


def _vendor_rule(case: Case, golden: Folder, output: Output, actual: Rows) -> bool:
    rtol, drift = (2.0**-8, 2.0**-10) if case.dtype == "float16" else (2.0**-7, 2.0**-7)
    files = (str(output.golden), "torch_output.bin" if output.reference else str(output.golden))
    largest, signed = 0.0, 0.0
    spread = np.zeros((2, 3))  # for the output and the baseline: largest, summed relative and squared errors
    for block in paired(actual, *(output.rows_of(golden[file]) for file in files)):
        got, wanted, baseline = (np.nan_to_num(part, nan=0, posinf=0, neginf=0) for part in block)
        scaled = (got - wanted) / np.maximum(1, np.abs(wanted))
        largest, signed = max(largest, np.abs(scaled).max()), signed + scaled.sum()
        for figures, error in zip(spread, (got - wanted, baseline - wanted), strict=True):
            relative = np.abs(error) / (np.abs(wanted) + 1e-7)
            figures[0] = max(figures[0], relative.max())
            figures[1:] += relative.sum(), np.square(error).sum()
    close = largest <= rtol * (2 if case.k >= 2048 else 1) and abs(signed) <= drift * output.tensor.size
    return bool(close or (spread[0] <= spread[1] * (10, 2, 2**2)).all())


def _vendor_limits(case: Case, tuning: object) -> Iterator[str]:
    if case.dtype != "float16":
        yield f"only float16, not {case.dtype}"
    if case.trans_a or case.trans_b:
        yield "no transposed operand"
    if case.pes > 8:
        yield f"only up to 8 ranks, not {case.pes}"


def _from_model(model: Model, given: Mapping[str, object]) -> Iterator[dict[str, int]]:
    """A dense layer's gate and up projections follow an all-gather, and its down projection is reduced."""
    model.require_known("dense layers")
    width = model.share(model.width, "columns")
    gathers = str(given.get("op")).startswith("allgather")
    yield {"pes": model.tp} | (
        {"k": model.hidden, "n": model.projections * width} if gathers else {"k": width, "n": model.hidden}
    )


FAMILY = Family(
    name="matmul",
    pattern="{op}_M_{m}_N_{n}_K_{k}_PE_{pes}",
    fields=(
        Field("op", choices=OPS),
        Field("m"),
        Field("n"),
        Field("k"),
        Field("pes"),
        Field("dtype", "float16", ("float16", "bfloat16")),
        Field("trans_a", False),
        Field("trans_b", False),
        Field("bf16_bytes", 4, (4, 2), needs=("dtype", "bfloat16")),
        Field("baseline", "emulated", ("emulated", "npu")),
        Field("seed", 0, minimum=0),
        Field("inputs", "normal", ("normal", "one_rank", "exact", "distinct_b", "positive", "outliers")),
    ),
    constraints=_constraints,
    ranks="pes",
    tensors=tensors,
    file_kinds=("pe_#_a.bin", "pe_#_b.bin", "gather_a.bin"),
    generate=generate,
    golden_cards=lambda case: int(case.baseline == "npu"),
    generate_on_card=generate_on_card,
    capture=Capture(tensors=captured_tensors, generate=from_capture),
    outputs=_outputs,
    reference=lazy(f"{__name__}.reference", "reference"),
    rounding={"accumulate": "float32", "partials": "float32", "reduce": "dtype", "output": "dtype"},
    host=Host(arguments=_arguments, usage="pes rank address m n k data_dir cards", output="data"),
    work=lambda case: Work(2 * result_rows(case) * case.n * case.k * case.pes, "flop"),
    from_model=_from_model,
    locate=_locate,
    terms=lazy(f"{__name__}.reference", "terms"),
    vendor_rule=_vendor_rule,
    vendor_limits=_vendor_limits,
    catalogue=lazy(f"{__name__}.catalogue", "catalogue"),
    probes=("inputs",),
)
