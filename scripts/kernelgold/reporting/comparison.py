"""Two summaries side by side: which verdicts changed, and which runs became slower."""

import numpy as np
import pandas as pd

from kernelgold.reporting.read_summary import RUN
from kernelgold.reporting.rows import ACCEPTED

_COMPARED = ["status", "device", "chip", "kernel_us", "kernel_spread_us", "shared", "runs", "wall_s"]


def compared(old: pd.DataFrame, new: pd.DataFrame, percent: float) -> pd.DataFrame:
    """A row for each run of either, in the new one's order. `why_not` is empty if its time is judged."""
    old, new = (table.set_index(RUN).reindex(columns=_COMPARED) for table in (old, new))
    runs = new.index.append(old.index).unique()
    old, new = (
        table.reindex(runs).astype({"status": object}).fillna({"status": "absent"}) for table in (old, new)
    )
    pairs = pd.DataFrame(
        {"old": old.status, "new": new.status, "old_us": old.kernel_us, "new_us": new.kernel_us}
    )
    pairs["has_verdicts"] = ~pairs[["old", "new"]].isin(["absent", "STALE", "UNSUPPORTED"]).any(axis=1)
    # A run that is not known to have failed before is taken to have passed.
    pairs["is_new_failure"] = ~new.status.isin([*ACCEPTED, "absent"]) & old.status.isin(
        [*ACCEPTED, "absent", "STALE"]
    )
    pairs["ratio"] = (new.kernel_us / old.kernel_us).where((new.kernel_us > 0) & (old.kernel_us > 0))
    pairs["spread_us"] = np.fmax(old.kernel_spread_us, new.kernel_spread_us)
    passed = (old.status == "PASS") & (new.status == "PASS")
    before, now = (table.device.map(str) + " (" + table.chip.map(str) + ")" for table in (old, new))
    pairs["why_not"] = pd.Series("", runs).case_when(
        [
            (~passed, "it did not pass in both"),
            (pairs.ratio.isna(), "the program reported no time"),
            (before != now, "different chips: " + before + " and " + now),
            (old.shared.eq(True) | new.shared.eq(True), "other jobs shared the device"),
        ]
    )
    pairs["is_beyond"] = (pairs.why_not == "") & (pairs.ratio > (1 + percent / 100) * (1 + 1e-12))
    pairs["is_slower"] = pairs.is_beyond & (new.kernel_us - old.kernel_us > pairs.spread_us.fillna(0))
    pairs["is_meant_to_be_timed"] = passed & pairs.ratio.notna() & (new.runs > 1)  # it has `repeat`
    # A run that was not stale has the same figures in both.
    pairs["is_one_measurement"] = (old.eq(new) | (old.isna() & new.isna())).all(axis=1) & (new.wall_s > 0)
    return pairs.reset_index()


def lacks_times(pairs: pd.DataFrame) -> bool:
    """Whether some kernels are meant to be timed, and none of their times could be judged."""
    timed = pairs[pairs.is_meant_to_be_timed]
    is_judged, is_new = timed.why_not == "", ~timed.is_one_measurement
    return not (timed.empty or (is_judged & is_new if (is_new & ~is_judged).any() else is_judged).any())
