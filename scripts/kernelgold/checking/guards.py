"""What the host's guards found, in words."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from kernelgold.checking.deciding.allowance import Errors
from kernelgold.checking.deciding.axes import span
from kernelgold.checking.deciding.comparison import Comparison
from kernelgold.checking.expecting.golden import Golden
from kernelgold.numerics.formats import PACKED, Array
from kernelgold.numerics.tensors import Tensor
from kernelgold.rank.contents import poisons

Finding = Mapping[str, Any]
_SIDES = {"after": "past the end of", "before": "before the start of", "between": "between the rows of"}
_EXPLANATIONS = {
    "state": "a second call breaks: the same inputs gave another result than in the first call, "
    "so state is left over, or there is a race",
    "cached": "a second call breaks: it gave the first call's result, though its inputs were others",
    "initial": "it adds to or reads {tensor} without writing it first",
}
_SAME_BY_CHANCE = "it gave the same result on other inputs, which may be chance or a kept result"
_TRIPS = {
    "returned": "the function returned {text}",
    "reshaped": "the kernel changed the shape, strides or storage of its input {tensor}",
    "shared": "the kernel changed something that the reference reads, such as a weight that they share",
}


@dataclass
class Guarded:
    """Of all ranks."""

    on: list[str] = field(default_factory=list)
    returned: list[str] = field(default_factory=list)  # outputs whose memory was the kernel's own
    trips: list[str] = field(default_factory=list)  # each fails the run
    explanations: list[str] = field(default_factory=list)  # for an output that is wrong anyway
    errors: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    broke_in: int = 0  # the first call that some rank did not finish, from 1
    torch: list[str] | None = None  # the operations that computed for it, if they were watched


def _place(tensor: Tensor, flat: int) -> str:
    index = np.unravel_index(flat * (2 if tensor.dtype in PACKED else 1), tensor.shape)
    return ", ".join(span(axis, at, at) for axis, at in zip(tensor.axes, map(int, index), strict=True))


def _count(count: int) -> str:
    return f"{count:,} element{'s' * (count != 1)}"


def _trip(finding: Finding, tensors: Mapping[str, Tensor]) -> str:
    if finding["kind"] in _TRIPS:
        return _TRIPS[finding["kind"]].format_map(finding)
    name, side = finding["tensor"] or "a tensor that it allocated", finding["side"]
    if finding["kind"] == "spoiled":
        ends = dict.fromkeys(_place(tensors[name], finding[end]) for end in ("first", "last"))
        return f"the kernel changed its input {name}: {_count(finding['count'])}, at {' to '.join(ends)}"
    shape = finding["shape"] if "shape" in finding else tensors[name].shape
    what, size = f"{_SIDES[side]} {name} {list(shape)}", math.prod(shape)
    if "first" not in finding:
        return f"it reads {what}, and what lies there reaches the result"
    first, last = finding["first"], finding.get("last", finding["first"])
    places = {"after": (size + first, size + last), "before": (-1 - last, -1 - first)}
    where = f"after {span('row', first, last)}"
    if side in places:
        where = f"at flat index {' to '.join(dict.fromkeys(f'{at:,}' for at in places[side]))}"
    if finding["kind"] == "read":
        return f"it reads {what}, {where}"
    return f"it writes {what}: {_count(finding['count'])}, {where}"


def _merged(golden: Golden, by_text: Mapping[str, Sequence[int]]) -> list[str]:
    def whose(ranks: Sequence[int]) -> str:
        more = f" and {len(ranks) - 1} more" if len(ranks) > 1 else ""
        return f" (rank {ranks[0]}{more})" if ranks and golden.ranks > 1 else ""

    return [text + whose(ranks) for text, ranks in by_text.items()]


def guarded_by(golden: Golden, found: Mapping[int, Mapping[str, Any]]) -> Guarded | None:
    """From each rank's facts. None if the host was not ours."""
    if not found:
        return None
    outputs = [output for output in golden.outputs if output.layout == golden.outputs[0].layout]
    tensors = [(t.rank, t) for t in golden.tensors.tensors.values() if t.staged and t.input]
    tensors += [(output.rank, output.tensor) for output in outputs]
    texts: dict[str, dict[str, list[int]]] = {"trips": {}, "explanations": {}, "errors": {}}
    is_cached = all(any(f["kind"] == "cached" for f in facts["findings"]) for facts in found.values())
    for rank, facts in found.items():
        own = {tensor.argument: tensor for whose, tensor in tensors if whose in (None, rank)}
        written = {(f["tensor"], f["side"]) for f in facts["findings"] if f["kind"] == "write"}
        for finding in facts["findings"]:
            if finding["kind"] == "read" and (finding["tensor"], finding["side"]) in written:
                continue  # a write of the poison's own value looks like a read
            if finding["kind"] == "cached" and not is_cached:
                continue
            template = _EXPLANATIONS.get(finding["kind"])
            template = template if finding.get("is_telling", True) else _SAME_BY_CHANCE
            text = template.format_map(finding) if template else _trip(finding, own)
            # What only another call shows may have been caused by any rank.
            is_own = "first" in finding or finding["kind"] in _TRIPS
            texts["explanations" if template else "trips"].setdefault(text, []).extend([rank] * is_own)
        if "error" in facts:
            texts["errors"].setdefault(facts["error"], []).append(rank)
    first = next(iter(found.values()))
    is_spoiled = any(own["kind"] == "spoiled" for facts in found.values() for own in facts["findings"])
    remedy = (
        "have the reference change that input too"
        if golden.takes_any_outputs
        else "give an output that input's name"
    )
    return Guarded(
        first["on"],
        first.get("returned", []),
        **{kind: _merged(golden, by_text) for kind, by_text in texts.items()},
        notes=[f"if it is meant to work in place, {remedy}"] if is_spoiled else [],
        torch=sorted({name for facts in found.values() for name in facts["torch"]})
        if all("torch" in facts for facts in found.values())
        else None,
        broke_in=min(
            (facts["calls"] + 1 for facts in found.values() if not facts.get("finished")), default=0
        ),
    )


def unwritten(name: str, dtype: str, comparison: Comparison, wrong: int) -> str | None:
    """Where elements that are wrong, or should be NaN, still hold the poison. A byte can do so by chance."""
    columns, width = comparison.shape[1], comparison.actual.dtype.itemsize
    poison = np.frombuffer(poisons(dtype, width)[0].to_bytes(width, "little"), np.uint8)
    if dtype in PACKED:
        poison = np.resize([poison[0] & 15, poison[0] >> 4], (columns, 1))
    if not wrong and not (
        width > 1
        and any(
            (comparison.actual[rows].view(f"u{width}") == poisons(dtype, width)[0]).any()
            for rows in comparison.blocks()
        )
    ):
        return None

    def left(errors: Errors) -> tuple[slice, Array]:
        raw = (
            np.ascontiguousarray(comparison.actual[errors.rows])
            .view(np.uint8)
            .reshape(*errors.wrong.shape, -1)
        )
        is_nan = np.isnan(errors.expected) & (width > 1) & ~np.asarray(comparison.skipped(errors.rows))
        return errors.rows, (raw == poison).all(axis=2) & (errors.wrong | is_nan)

    by_row, by_column = np.zeros(comparison.rows, int), np.zeros(columns, bool)
    for rows, mask in comparison.map(left):
        by_row[rows], by_column = mask.sum(axis=1), by_column | mask.any(axis=0)
    if not (count := int(by_row.sum())) or (comparison.actual.dtype.itemsize == 1 and 2 * count < wrong):
        return None
    axes, (top, bottom), (first, last) = (
        comparison.axes,
        *(map(int, np.flatnonzero(x)[[0, -1]]) for x in (by_row, by_column)),
    )
    where = axes.rows(top, bottom) + (f", {axes.columns(first, last)}" if last - first + 1 < columns else "")
    return f"{_count(count)} of {name} {'was' if count == 1 else 'were'} never written: {where}"
