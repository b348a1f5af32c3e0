"""The fastest right kernel for each case, and fastest.csv. Add new columns at the end, and rename none."""

import csv
import io
from collections.abc import Sequence
from dataclasses import dataclass

from kernelgold.checking.verdict import Timing
from kernelgold.reporting.rows import Row
from kernelgold.reporting.table import cell

COLUMNS = (
    *("family", "case", "device", "chip", "kernel", "judge"),
    *("kernel_us", "kernel_spread_us", "runs", "rate", "rate_unit", "shared"),
    *("runner_up", "runner_up_us", "ranked", "unranked", "others_shared"),
)


@dataclass(frozen=True)
class Entry:
    """A current PASS that reported its kernel's time."""

    row: Row
    chip: str
    judge: str
    kernel_us: float
    timing: Timing


@dataclass(frozen=True)
class Ranking:
    """Of one case on one device and chip."""

    entries: Sequence[Entry]  # the fastest first; equal times go by the kernel's name
    unranked: int


def _entry(row: Row) -> Entry | None:
    if not (verdict := row.current) or row.status != "PASS":
        return None
    if not (timing := verdict["timing"]) or not (kernel_us := timing["kernel_us"]):
        return None
    return Entry(row, verdict["device"]["chip"], verdict["judge"], kernel_us, timing)


def rankings(rows: Sequence[Row]) -> list[Ranking]:
    entries: dict[tuple[str, str, str], list[Entry]] = {}
    unranked: dict[tuple[str, str], list[str | None]] = {}  # their chips; a stale run may meet any
    for row in rows:
        if entry := _entry(row):
            entries.setdefault((str(row.case), row.device, entry.chip), []).append(entry)
        else:
            own_chip = row.current["device"]["chip"] if row.current else None
            unranked.setdefault((str(row.case), row.device), []).append(own_chip)
    return [
        Ranking(
            sorted(own, key=lambda entry: (entry.kernel_us, entry.row.kernel)),
            sum(other in (chip, None) for other in unranked.get((case, device), ())),
        )
        for (case, device, chip), own in entries.items()
    ]


def _record(ranking: Ranking) -> list[object]:
    winner, *others = ranking.entries
    values: dict[str, object] = {
        "family": winner.row.case.family.name,
        "case": winner.row.case.name,
        "device": winner.row.device,
        "chip": winner.chip,
        "kernel": winner.row.kernel,
        "judge": winner.judge,
        **winner.timing,
        "ranked": len(ranking.entries),
        "unranked": ranking.unranked,
        "others_shared": any(other.timing["shared"] for other in others),
    }
    if others:
        values |= {"runner_up": others[0].row.kernel, "runner_up_us": others[0].kernel_us}
    return [cell(values.get(column)) for column in COLUMNS]


def fastest_csv(rows: Sequence[Row]) -> str:
    csv.writer(text := io.StringIO(), lineterminator="\n").writerows([COLUMNS, *map(_record, rankings(rows))])
    return text.getvalue()
