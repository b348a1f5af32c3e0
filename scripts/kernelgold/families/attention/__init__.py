"""Attention as LLM serving runs it: a batch of sequences, grouped key heads, and a paged cache."""

from collections.abc import Iterator

import numpy as np

from kernelgold import Array, Capture, Case, Family, Field, Folder, Output, Rounded, Tensor, Work, lazy
from kernelgold.families.attention.golden import captured_tensors, from_capture, generate
from kernelgold.families.attention.layout import (
    WRAP,
    Sequences,
    first_seen,
    keys_seen,
    lengths,
    pages_drawn,
    query_axes,
    scale_of,
    tensors,
    value_size,
)
from kernelgold.families.attention.models import from_model

_MOST_PAGES_NAMED = 4


def _constraints(case: Case) -> Iterator[str]:
    if case.heads % case.kv_heads:
        yield f"kv_heads ({case.kv_heads}) must divide heads ({case.heads})"
    if case.batch * max(case.s0, case.s1 + 1) >= 2**31:
        yield "batch × s0 and batch × s1 must be below 2³¹, since lengths and pages are int32"
    if case.latent and case.head_size_v > case.head_size:
        yield f"with latent, head_size_v ({case.head_size_v}) must be at most head_size ({case.head_size})"
    for name in (name for name in ("softcap", "scale") if case.values[name]):
        if not 1e-6 <= float(case.values[name]) <= 1e6:
            yield f"{name} must be 0 for off, or lie from 1e-6 to 1e6"
    if case.pool and not case.page:
        yield "pool counts pages, so it needs page"
    elif case.pool and not pages_drawn(case) <= case.pool < 2**31:
        yield f"pool ({case.pool}) must be from {pages_drawn(case)}, the pages drawn, to 2³¹ − 1"


def _outputs(case: Case) -> Iterator[Output]:
    def past_length(golden: Folder) -> Array:
        mask = np.arange(case.s0) >= golden["q_len.bin"][:][:, None]
        return np.asarray(mask[:, None] if case.layout == "bnsd" else mask[..., None])

    def sequences(golden: Folder) -> tuple[str, Array]:
        return "sequence", np.arange(case.batch).repeat(golden["q_len.bin"][:])

    is_packed, axes = case.layout == "tnd", query_axes(case)
    yield Output(
        Tensor("o.bin", case.dtype, axes | {"column": value_size(case)}),
        reference="o",
        dtypes=(case.dtype, "output"),
        unjudged=None if is_packed else lambda golden: past_length(golden)[..., None],
        groups=sequences if is_packed else None,
        note=f"a window of {case.window} hides none of {case.s1} keys" if case.window >= case.s1 else "",
    )
    if case.lse:
        yield Output(
            Tensor("lse.bin", "float32", axes),
            reference="lse",
            rule=Rounded(place=None),
            unjudged=None if is_packed else past_length,
            groups=sequences if is_packed else None,
        )


def _work(case: Case) -> Work:
    q_len, kv_len = (own.astype(np.float64) for own in lengths(case))

    def pairs(keys: Array) -> float:
        masked = np.minimum(q_len, keys)
        return float((masked * keys - masked * (masked - 1) / 2 if case.causal else q_len * keys).sum())

    hidden = pairs(np.maximum(kv_len - case.window, 0)) if case.window else 0
    return Work(2 * case.heads * (case.head_size + value_size(case)) * (pairs(kv_len) - hidden), "flop")


def _locate(case: Case, golden: Folder, output: Output, index: tuple[int, ...]) -> str:
    sequences = Sequences(case, golden)
    sequence, query, head = sequences.place(index)
    q_len, kv_len = sequences.q_len[sequence], sequences.kv_len[sequence]
    ends = keys_seen(case, np.array([query]), q_len, kv_len)
    first, seen = int(first_seen(case.window, ends)[0]), int(ends[0])
    text = f"sequence {sequence} has {q_len} queries and {kv_len} keys; query {query} sees "
    text += (
        f"keys {first}–{seen - 1} of key head {head // (case.heads // case.kv_heads)}" if seen else "no key"
    )
    if case.page and seen:
        pages = sequences.table[sequence, first // case.page : -(-seen // case.page)]
        text += f", in page{'s' * (len(pages) > 1)} {', '.join(map(str, pages[:_MOST_PAGES_NAMED]))}"
        text += ", …" if len(pages) > _MOST_PAGES_NAMED else ""
        if (int(pages.max()) + 1) * case.page * case.kv_heads * case.head_size > WRAP:
            text += f"; page {pages.max()} lies more than 2³¹ elements into the pool"
    return text


FAMILY = Family(
    name="attention",
    pattern="attention_B_{batch}_Q_{s0}_KV_{s1}_H_{heads}_G_{kv_heads}_D_{head_size}",
    fields=(
        *map(Field, ("batch", "s0", "s1", "heads", "kv_heads", "head_size")),
        Field("dtype", "bfloat16", ("bfloat16", "float16")),
        Field("causal", False),
        Field("lengths", "full", ("full", "ragged", "edges")),
        Field("padding", "random", ("random", "nan")),
        Field("page", 0, minimum=0),
        Field("layout", "bsnd", ("bsnd", "bnsd", "tnd")),
        Field("lse", False),
        Field("window", 0, minimum=0, needs=("causal", True), when_off=lambda case: 0),
        Field("softcap", 0.0, minimum=0.0, when_off=lambda case: 0.0),
        Field("scale", 0.0, minimum=0.0, when_off=scale_of),
        Field("sinks", False, when_off=lambda case: False),
        Field("head_size_v", 0, minimum=0, when_off=value_size),
        Field("latent", False, when_off=lambda case: False),
        Field("pool", 0, minimum=0, when_off=lambda case: pages_drawn(case) if case.page else 0),
        Field("seed", 7, minimum=0),
        Field("inputs", "normal", ("normal", "flat", "peaked", "positive", "outliers")),
    ),
    constraints=_constraints,
    tensors=tensors,
    file_kinds=["block_table.bin", "sinks.bin", "v.bin"],
    generate=generate,
    capture=Capture(tensors=captured_tensors, generate=from_capture, optional=("q_len", "kv_len")),
    from_model=from_model,
    outputs=_outputs,
    reference=lazy(f"{__name__}.reference", "reference"),
    rounding={"scores": "float32", "p": "dtype", "accumulate": "float32", "output": "dtype"},
    work=_work,
    locate=_locate,
    explain=lazy(f"{__name__}.causes", "explain"),
    catalogue=lazy(f"{__name__}.catalogue", "catalogue"),
    probes=("inputs", "lengths", "padding"),
)
