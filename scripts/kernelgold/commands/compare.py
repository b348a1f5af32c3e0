"""`kernelgold compare`: print two summaries side by side, as text or as Markdown."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import pandas as pd

from kernelgold.reporting.comparison import compared, lacks_times
from kernelgold.reporting.read_summary import read_summary
from kernelgold.system.errors import Refusal
from kernelgold.system.text import aligned, counted, printable

_Table = Sequence[Sequence[str]]


def _microseconds(time: float) -> str:
    return "-" if math.isnan(time) else f"{time:,.{1 if time >= 10 else 3}f}"


def _remark(pair: Any) -> str:
    if pair.why_not:
        return f"not judged: {pair.why_not}"
    if pair.is_slower:
        return "SLOWER, with no spread measured" if math.isnan(pair.spread_us) else "SLOWER"
    return "within the spread" if pair.is_beyond else ""


def _tables(pairs: pd.DataFrame) -> Iterator[tuple[str, _Table]]:
    times = [["case", "kernel", "old µs", "new µs", "new/old", "spread µs", "remark"]]
    changed = [["case", "kernel", "old", "new", "remark"]]
    for pair in pairs.itertuples():
        names, ratio = (
            [f"{pair.family}/{pair.case}", pair.kernel],
            "-" if math.isnan(pair.ratio) else f"{pair.ratio:.2f}",
        )
        old, new, spread = map(_microseconds, (pair.old_us, pair.new_us, pair.spread_us))
        if pair.has_verdicts:
            times.append([*names, old, new, ratio, spread, _remark(pair)])
        if pair.old != pair.new or pair.is_new_failure:
            changed.append([*names, pair.old, pair.new, "NEW FAILURE" if pair.is_new_failure else ""])
    judged = pairs[pairs.why_not == ""].groupby(["family", "kernel"], sort=False).ratio
    means = [[*kernel, str(len(own)), f"{geometric_mean(own):.2f}"] for kernel, own in judged]
    yield "Times", times
    yield "Geometric means", [["family", "kernel", "runs", "new/old"], *means]
    yield "Changed verdicts", changed


def _outcome(pairs: pd.DataFrame, percent: float) -> Iterator[str]:
    reasons = Counter(pairs.why_not[pairs.has_verdicts])
    failures, judged = counted(pairs.is_new_failure.sum(), "new failure"), reasons.pop("", 0)
    slower = f"{pairs.is_slower.sum():,} of {counted(judged, 'time')}"
    grew = f"{slower} grew by more than {percent:g}% and the spread"
    yield f"{failures}. {grew if judged else 'No time was judged'}."
    for reason, count in reasons.items():
        hint = "; `exclusive: true` gives a kernel's runs the machine" if "shared" in reason else ""
        yield f"{counted(count, 'time')} not judged: {reason}{hint}."
    if lacks_times(pairs):
        yield "INCONCLUSIVE: no time of a kernel with `repeat` could be judged, so a slowdown would not show."


def _as_markdown(table: _Table) -> list[str]:
    def escaped(text: str) -> str:
        return re.sub(r"[\\|`*<>\[\]~&]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", text)

    head, *rows = (f"| {' | '.join(map(escaped, row))} |" for row in table)
    return [head, "|" + "---|" * len(table[0]), *rows]


def run_compare(old: Path, new: Path, percent: float, markdown: bool) -> int:
    if not 0 <= percent < math.inf:
        raise Refusal(f"--slower takes a percentage of 0 or more, not {percent:g}")
    pairs = compared(read_summary(old), read_summary(new), percent)
    if not (pairs.is_new_failure | pairs.has_verdicts).any():
        raise Refusal(f"there is nothing to compare: no run has a verdict in both {old} and {new}")
    parts = [
        "\n".join([f"### {title}", "", *_as_markdown(table)] if markdown else [title, *aligned(table)])
        for title, table in _tables(pairs)
        if len(table) > 1
    ]
    outcome = ("\n\n" if markdown else "\n").join(_outcome(pairs, percent))
    print(printable("\n\n".join([outcome, *parts] if markdown else [*parts, outcome])))
    return 1 if (pairs.is_new_failure | pairs.is_slower).any() else 3 if lacks_times(pairs) else 0
