"""Mixture-of-experts dispatch: every rank sends each of its tokens to `topk` experts."""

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
    Value,
    Work,
    lazy,
    numpy_dtype,
    paired,
)
from kernelgold.families.dispatch.golden import (
    RESULTS,
    captured_tensors,
    from_capture,
    generate,
    result_tensors,
    tensors,
    token_counts,
)

_LARGEST_INT32 = 2**31 - 1
FIELDS = (
    Field("bs"),
    Field("h"),
    Field("topk"),
    Field("experts", per=("expert_per_pe", "pes")),
    Field("pes"),
    Field("dtype", "int32", ("int32", "float16", "bfloat16", "int8")),
    Field("seed", 42, minimum=0),
    Field("routing", "uniform", ("uniform", "distinct", "hot", "skewed", "dropped")),
    Field("load", "even", ("even", "ragged", "idle")),
)


def constraints(case: Case) -> Iterator[str]:
    if case.experts % case.pes:
        yield f"pes ({case.pes}) must divide experts ({case.experts})"
    for name, size in (("experts", case.experts), ("pes × bs × topk", case.pes * case.bs * case.topk)):
        if size > _LARGEST_INT32:
            yield f"{name} ({size}) must be at most {_LARGEST_INT32}, since ids and counts are int32"
    if case.load == "idle" and case.pes == 1:
        yield "load idle needs a second rank, which has tokens"
    if case.routing == "distinct" and case.topk > case.experts:
        yield f"distinct routing needs topk ({case.topk}) to be at most experts ({case.experts})"


def vendor_limits(case: Case, tuning: object) -> Iterator[str]:
    if case.routing == "dropped":
        yield "no expert id of −1, which `routing: dropped` has"
    if case.load != "even":
        yield "only the same number of tokens on every rank"
    if case.dtype == "int8":
        yield "no int8"
    if (local := case.experts // case.pes) > 1024:
        yield f"only up to 1,024 experts on a rank, not {local:,}"
    if bytes_moved(case).amount > 1 << 30:
        yield "only rows that fit in its heap of 1 GiB"


def _arguments(launch: Launch) -> list[object]:
    case, first_card = launch.case, launch.cards[0]
    ranks = [case.pes, launch.rank, f"tcp://127.0.0.1:{launch.port}", case.pes, 0, first_card]
    return [*ranks, f"{case.dtype}_t", case.bs, case.h, case.topk, case.experts // case.pes]


HOST = Host(
    arguments=_arguments,
    usage="pes rank address cards_here first_rank first_card dtype bs h topk expert_per_pe",
    data="golden/{stem}",
    consecutive_cards=True,
)


def bytes_moved(case: Case) -> Work:
    return Work(int(token_counts(case).sum()) * case.topk * case.h * numpy_dtype(case.dtype).itemsize, "byte")


def _received(golden: Folder, rank: int | None) -> int:
    return int(golden[f"rank_{rank}/golden_ep_recv_count.bin"][-1:][0])


def _outputs(case: Case) -> Iterator[Output]:
    for rank in range(case.pes):

        def used_rows(golden: Folder, rank: int = rank) -> int:
            return _received(golden, rank)

        for stem, golden in zip(RESULTS, result_tensors(case, f"rank_{rank}/golden_"), strict=False):
            yield Output(
                Tensor(f"{stem}_{rank}.bin", golden.dtype, golden.axes, name=stem),
                golden=golden.file,
                rank=rank,
                used_rows=used_rows if "row" in golden.axes else None,
            )


def _locate(case: Case, golden: Folder, output: Output, index: tuple[int, ...]) -> str:
    first_expert = (output.rank or 0) * (case.experts // case.pes)
    if output.tensor.file.startswith("expert_token_nums"):
        return f"expert {first_expert + index[0]}"
    if output.tensor.file.startswith("ep_recv_count"):
        return f"expert {first_expert + index[0] // case.pes}, source rank {index[0] % case.pes}"
    row, folder = index[0], f"rank_{output.rank}"
    if row >= (received := _received(golden, output.rank)):
        return f"padding after the {received} rows received"
    totals = golden[f"{folder}/golden_ep_recv_count.bin"][:]
    expert = first_expert + int(np.searchsorted(totals, row, side="right")) // case.pes
    source, token, slot = golden[f"{folder}/golden_assist_info.bin"][row : row + 1][0]
    return f"expert {expert}, source rank {source}, token {token}, slot {slot}"


def _vendor_rule(case: Case, golden: Folder, output: Output, actual: Rows) -> bool:
    tolerance = 0 if "int" in output.tensor.dtype else 1e-3
    pairs = paired(actual, output.rows_of(golden[str(output.golden)]))
    return all(np.allclose(got, wanted, rtol=tolerance, atol=tolerance) for got, wanted in pairs)


def from_model(model: Model, given: Mapping[str, Value]) -> Iterator[dict[str, Value]]:
    """The experts are shared out among the ranks."""
    model.require_known("experts")
    yield {"experts": model.experts, "h": model.expert_hidden, "topk": model.topk, "pes": model.tp}


FAMILY = Family(
    name="dispatch",
    pattern="shape_{bs}_{h}_{topk}_{experts}_{pes}",
    fields=FIELDS,
    constraints=constraints,
    ranks="pes",
    tensors=tensors,
    file_kinds=[
        f"rank_#/{stem}.bin"
        for stem in ("x", "expert_ids", "x_scales", "token_count", *(f"golden_{r}" for r in RESULTS))
    ],
    generate=generate,
    capture=Capture(tensors=captured_tensors, generate=from_capture),
    outputs=_outputs,
    host=HOST,
    from_model=from_model,
    work=bytes_moved,
    locate=_locate,
    vendor_rule=_vendor_rule,
    vendor_limits=vendor_limits,
    catalogue=lazy(f"{__name__}.catalogue", "catalogue"),
    probes=("routing", "load"),
)
