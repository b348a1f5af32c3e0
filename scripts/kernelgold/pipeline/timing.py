"""A run's time, from those of its repeats that had the device to themselves, if any did."""

import statistics
from collections.abc import Sequence
from pathlib import Path

from kernelgold.checking.criteria import LoggedTime
from kernelgold.checking.verdict import Timing
from kernelgold.operator.family import Case
from kernelgold.running.launch import log_name
from kernelgold.running.run import Repeat
from kernelgold.running.times import Reported, logged_time_us
from kernelgold.system.paths import numbered

_RATE_UNITS = {"flop": (1e6, "TFLOP/s"), "byte": (1e3, "GB/s")}  # from an amount per microsecond


def timing_of(case: Case, repeats: Sequence[Repeat], folder: Path, logged: LoggedTime | None) -> Timing:
    def reported(index: int) -> Reported:
        if not logged:
            return Reported(repeats[index]["kernel_us"], repeats[index]["spread_us"])
        logs = (folder / numbered("logs", index) / log_name(rank) for rank in range(case.ranks))
        return Reported(logged_time_us(logs, logged))

    alone = [index for index, repeat in enumerate(repeats) if not repeat["shared"]]
    counted = alone or range(len(repeats))
    reports = list(map(reported, counted))
    times = [report.kernel_us for report in reports if report.kernel_us is not None]
    spreads = [report.spread_us for report in reports if report.spread_us is not None]
    spreads += [max(times) - min(times)] if len(times) > 1 else []
    median = statistics.median(times) if times else None
    work = case.family.work(case) if case.family.work and median else None
    per_unit, unit = _RATE_UNITS[work.unit] if work else (1.0, "")
    return Timing(
        kernel_us=median,
        kernel_spread_us=max(spreads, default=None),
        wall_s=statistics.median(repeats[index]["wall_s"] for index in counted),
        runs=len(repeats),
        shared=not alone,
        counted=len(counted),
        rate=work.amount / median / per_unit if work and median else None,
        rate_unit=unit,
    )
