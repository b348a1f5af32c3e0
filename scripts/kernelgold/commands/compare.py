"""`kernelgold compare`: print two summaries side by side, as text or as Markdown."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from kernelgold.reporting.comparison import Comparison, Pair, Result
from kernelgold.reporting.read_summary import read_summary
from kernelgold.system.errors import Refusal
from kernelgold.system.text import aligned, counted, printable

_Table = Sequence[Sequence[str]]


def _microseconds(time: float | None) -> str:
    return "-" if time is None else f"{time:,.{1 if time >= 10 else 3}f}"


def _time_of(result: Result | None) -> str:
    return _microseconds(result.kernel_us if result else None)


def _remark(pair: Pair, percent: float) -> str:
    if reason := pair.why_not_judged:
        return f"not judged: {reason}"
    if pair.is_slower(percent):
        return "SLOWER" + (", with no spread measured" if pair.spread_us is None else "")
    return "within the spread" if pair.is_beyond(percent) else ""


def _tables(comparison: Comparison) -> Iterator[tuple[str, _Table]]:
    def names(pair: Pair) -> list[str]:
        return [f"{pair.name.family}/{pair.name.case}", pair.name.kernel]

    times = [
        [
            *names(pair),
            *map(_time_of, (pair.old, pair.new)),
            f"{pair.ratio:.2f}" if pair.ratio else "-",
            _microseconds(pair.spread_us),
            _remark(pair, comparison.percent),
        ]
        for pair in comparison.pairs
        if pair.has_verdicts
    ]
    yield "Times", [["case", "kernel", "old µs", "new µs", "new/old", "spread µs", "remark"], *times]
    means = [[*kernel, str(count), f"{mean:.2f}"] for kernel, (count, mean) in comparison.means().items()]
    yield "Geometric means", [["family", "kernel", "runs", "new/old"], *means]
    changed = [
        [*names(pair), *pair.statuses, "NEW FAILURE" if pair.is_new_failure else ""]
        for pair in comparison.pairs
        if len(set(pair.statuses)) > 1 or pair.is_new_failure
    ]
    yield "Changed verdicts", [["case", "kernel", "old", "new", "remark"], *changed]


def _outcome(comparison: Comparison) -> Iterator[str]:
    reasons = Counter(pair.why_not_judged for pair in comparison.pairs if pair.has_verdicts)
    failures, judged = counted(len(comparison.new_failures), "new failure"), reasons.pop(None, 0)
    slower = f"{len(comparison.slowdowns):,} of {counted(judged, 'time')}"
    grew = f"{slower} grew by more than {comparison.percent:g}% and the spread"
    yield f"{failures}. {grew if judged else 'No time was judged'}."
    for reason, count in reasons.items():
        hint = "; `exclusive: true` gives a kernel's runs the machine" if "shared" in str(reason) else ""
        yield f"{counted(count, 'time')} not judged: {reason}{hint}."
    if comparison.lacks_times:
        yield "INCONCLUSIVE: no time of a kernel with `repeat` could be judged, so a slowdown would not show."


def _as_markdown(table: _Table) -> list[str]:
    def escaped(text: str) -> str:
        return re.sub(r"[\\|`*<>\[\]~&]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", text)

    head, *rows = (f"| {' | '.join(map(escaped, row))} |" for row in table)
    return [head, "|" + "---|" * len(table[0]), *rows]


def run_compare(old: Path, new: Path, percent: float, markdown: bool) -> int:
    if not 0 <= percent < math.inf:
        raise Refusal(f"--slower takes a percentage of 0 or more, not {percent:g}")
    comparison = Comparison.of(read_summary(old), read_summary(new), percent)
    if not (comparison.new_failures or any(pair.has_verdicts for pair in comparison.pairs)):
        raise Refusal(f"there is nothing to compare: no run has a verdict in both {old} and {new}")
    parts = [
        "\n".join([f"### {title}", "", *_as_markdown(table)] if markdown else [title, *aligned(table)])
        for title, table in _tables(comparison)
        if len(table) > 1
    ]
    outcome = ("\n\n" if markdown else "\n").join(_outcome(comparison))
    print(printable("\n\n".join([outcome, *parts] if markdown else [*parts, outcome])))
    return 1 if comparison.new_failures or comparison.slowdowns else 3 if comparison.lacks_times else 0
