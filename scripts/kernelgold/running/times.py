"""A kernel's own time, as its program gives it: in report.csv, or in its log."""

import csv
import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from kernelgold.checking.criteria import LoggedTime
from kernelgold.machine.logs import all_lines

TIMES = "report.csv"
_MICROSECONDS = {"ns": 1e-3, "us": 1.0, "ms": 1e3, "s": 1e6}
_SHORTEST_US, _LONGEST_US = 1e-3, 1e14  # a nanosecond and three years; beyond them it is no time


class Reported(NamedTuple):
    kernel_us: float | None = None
    spread_us: float | None = None  # among the calls of one process


def _time_us(text: str | None, unit: str = "us", shortest: float = _SHORTEST_US) -> float | None:
    try:
        time = float(text or "") * _MICROSECONDS[unit]
    except ValueError:
        return None
    return time if shortest <= time <= _LONGEST_US else None


def reported_time(output: Path) -> Reported:
    """`duration_us` and `spread_us` in the last row of the program's report.csv."""
    try:
        with (output / TIMES).open(encoding="utf-8-sig", errors="replace", newline="") as file:
            last = list(csv.DictReader(file, skipinitialspace=True))[-1]
    except (OSError, IndexError, csv.Error):
        return Reported()
    time = _time_us(last.get("duration_us"))
    return Reported(time, time and _time_us(last.get("spread_us"), shortest=0))


def logged_time_us(logs: Iterable[Path], wanted: LoggedTime) -> float | None:
    """Each rank's last one counts, and the slowest rank's is the kernel's."""
    pattern, times = re.compile(wanted.pattern), []
    for log in logs:
        found = [match[1] for line in all_lines(log) for match in pattern.finditer(line)]
        times += [_time_us(text, wanted.unit) for text in found[-1:]]
    return None if None in times else max(filter(None, times), default=None)
