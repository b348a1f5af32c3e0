"""Right and faulty attention kernels, emulated for the audit. One head is emulated as tfa's is."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from kernelgold import Array, Case, Catalogue, Folder
from kernelgold.emulation import assumed, cast_of, coarser, truncate
from kernelgold.families.attention.layout import (
    WRAP,
    Sequences,
    first_seen,
    keys_seen,
    query_axes,
    scale_of,
    value_size,
)
from kernelgold.families.tfa.catalogue import Method, attend


@dataclass(frozen=True)
class _Mistakes:
    heads_in_turn: bool = False
    more_keys: int = 0
    top_left: bool = False
    past_length: bool = False
    wrong_page: bool = False
    pages_in_order: bool = False
    divides_by_zero: bool = False
    stops_at_empty: bool = False
    base: float = np.e
    wider_window: int = 0
    sink_of_key_head: bool = False
    without_sink: str = ""  # in this output
    wraps: bool = False


def _sequence(sequences: Sequences, index: int, method: Method, wrong: _Mistakes) -> tuple[Array, Array]:
    case, q = sequences.case, sequences.queries(index).astype(np.float32)
    k, v = (x.astype(np.float32) for x in sequences.cache(index, more=int(wrong.past_length)))
    queries, length = np.arange(len(q)), sequences.kv_len[index]
    seen = np.minimum(queries + 1, length) if wrong.top_left else keys_seen(case, queries, len(q), length)
    seen = (
        np.where(seen == length, len(k), seen)
        if wrong.past_length
        else np.clip(seen + wrong.more_keys, 0, length)
    )
    first = first_seen(case.window + wrong.wider_window, keys_seen(case, queries, len(q), length))
    o, lse = np.zeros((*q.shape[:2], v.shape[2]), np.float32), np.full(q.shape[:2], -np.inf, np.float32)
    for head in range(case.heads) if len(q) and len(k) else ():
        own = head % case.kv_heads if wrong.heads_in_turn else head // (case.heads // case.kv_heads)
        o[:, head], lse[:, head] = attend(q[:, head], k[:, own].T, v[:, own], seen, method, case.dtype, first)
    if (sinks := sequences.sinks) is not None:
        heads = np.arange(case.heads) // (case.heads // case.kv_heads if wrong.sink_of_key_head else 1)
        with_sink = np.logaddexp(lse, sinks[heads])
        o *= 1 if wrong.without_sink == "o" else np.exp(lse - with_sink)[..., None]
        lse = lse if wrong.without_sink else with_sink
    o[seen == 0] = np.nan if wrong.divides_by_zero else 0
    return o, lse / np.float32(np.log(wrong.base))


def _run(case: Case, golden: Folder, method: Method, wrong: _Mistakes) -> dict[str, Array]:
    sequences, shape = Sequences(case, golden), tuple(query_axes(case).values())
    sequences.wraps = wrong.wraps
    if wrong.pages_in_order:
        sequences.table = np.arange(sequences.table.size).reshape(sequences.table.shape)
    if wrong.wrong_page:
        longest = int(np.argmax(np.multiply(sequences.q_len, sequences.kv_len)))
        sequences.table[longest, 0] = (sequences.table[longest, 0] + 1) % (sequences.table.size + 1)
    files = {
        "o.bin": np.zeros((*shape, value_size(case)), np.float32),
        "lse.bin": np.zeros(shape, np.float32),
    }
    for index, length in enumerate(sequences.q_len):
        if wrong.stops_at_empty and not (length and sequences.kv_len[index]):
            break
        for whole, own in zip(files.values(), _sequence(sequences, index, method, wrong), strict=True):
            if case.layout == "tnd":
                whole[sum(sequences.q_len[:index]) :][:length] = own
            else:
                (whole[index].swapaxes(0, 1) if case.layout == "bnsd" else whole[index])[:length] = own
    return files if case.lse else {"o.bin": files["o.bin"]}


def catalogue(case: Case, golden: Folder, rounding: Mapping[str, str]) -> Catalogue:
    gain = scale_of(case) * case.head_size**0.5 if case.scale else 1
    plain = Method(
        rounding["scores"], rounding["p"], rounding["accumulate"], 128, scale=gain, softcap=case.softcap
    )

    def kernel(**changes: Any) -> Callable[[], dict[str, Array]]:
        return partial(_run, case, golden, replace(plain, **changes), _Mistakes())

    def mistaken(**changes: Any) -> Callable[[], dict[str, Array]]:
        return partial(_run, case, golden, plain, _Mistakes(**changes))

    right = {
        "keys in tiles of 128": kernel(),
        "keys in tiles of 16, split four ways": kernel(tile=16, splits=4),
        "exp2 and lazy rescaling": kernel(exp2=True, lazy=5.5),
        "the sum taken from rounded p": kernel(sums_rounded_p=True),
        "float32 throughout": kernel(scores="float32", p="float32", accumulate="float32"),
    }
    if assumed().flushes or assumed().ties_away:
        right["p cast as the hardware may"] = kernel(cast=cast_of(assumed()), sums_rounded_p=True)
    faulty = {
        "the wrong key head for a query head": mistaken(heads_in_turn=True),
        "the mask hides one key too many": mistaken(more_keys=-1),
        "a key past the length": mistaken(past_length=True),
        "a row that sees no key is divided by zero": mistaken(divides_by_zero=True),
        "it stops at an empty sequence": mistaken(stops_at_empty=True),
        "the output is not rescaled": kernel(rescales=False),
        "the maximum is not subtracted": kernel(subtracts_maximum=False),
        "the scores scaled by 1.01": kernel(scale=1.01 * gain),
    }
    if case.causal:
        faulty["the mask shows one key too many"] = mistaken(more_keys=1)
        faulty["the mask is aligned top left"] = mistaken(top_left=True)
    if case.page:
        faulty["one wrong page"] = mistaken(wrong_page=True)
        faulty["block_table is not used"] = mistaken(pages_in_order=True)
    if case.page and math.prod(golden["k.bin"].shape) > WRAP:
        faulty["a page's offset overflows 32 bits"] = mistaken(wraps=True)
    if 0 < case.window < case.s1:
        faulty["the window is one key too wide"] = mistaken(wider_window=1)
    if 1 < case.window <= case.s1:
        faulty["the window is one key too narrow"] = mistaken(wider_window=-1)
    if case.softcap:
        faulty["the cap is left out"] = kernel(softcap=0)
    if case.softcap and case.causal and (case.s0 > 1 or 0 < case.window < case.s1):
        faulty["the mask comes before the cap"] = kernel(masks_before_cap=True)
    if not math.isclose(gain, 1):
        faulty["scale is not used"] = kernel(scale=1)
    if value_size(case) != case.head_size and not math.isclose(scale_of(case), case.head_size_v**-0.5):
        faulty["the scale is that of head_size_v"] = kernel(scale=(case.head_size / case.head_size_v) ** 0.5)
    if case.sinks:
        faulty["the sink is left out"] = mistaken(without_sink="o")
    if case.sinks and case.heads > case.kv_heads:
        faulty["the sink is taken by the key head's number"] = mistaken(sink_of_key_head=True)
    if case.sinks and case.lse:
        faulty["the sink is left out of the log-sum-exp"] = mistaken(without_sink="lse")
    if case.lse:
        faulty["the log-sum-exp is to base 2"] = mistaken(base=2)
    if plain.p != "float32":
        faulty["p truncated, not rounded"] = kernel(cast=truncate)
    if lower := coarser(plain.scores) and case.dtype:
        faulty[f"scores in {lower}"] = kernel(scores=lower)
    return Catalogue(right, faulty)
