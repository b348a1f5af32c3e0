"""What the three summaries say alike about a row."""

from kernelgold.checking.verdict import OutputVerdict, resolution_of, score_of
from kernelgold.reporting.rows import Row
from kernelgold.reporting.text import device_name


def device_with_chip(row: Row) -> str:
    """Without the cards, which differ from run to run. A stale row has not met today's chip."""
    return f"{row.device} ({row.current['device']['chip']})" if row.current else row.device


def full_reason(row: Row) -> str:
    """A stale row's last status comes with its own device, since the kernel's may have changed since."""
    if row.stale and row.verdict:
        return f"{row.reason}; its last status was {row.verdict['status']}, on {device_name(row.verdict)}"
    return row.reason


def shared_rule(row: Row) -> str:
    """What its failure shares with others. For a search, that of its first finding."""
    return ", and ".join(row.search["failures_share"] if row.search and row.current else row.shares)


def is_exact(output: OutputVerdict) -> bool:
    """A file that is right need not be: `judge: vendor` accepts some that fail our tests."""
    passed = output["state"] == "right" and all(test["passed"] for test in output["tests"])
    return passed and output["score"] is None


def run_score(row: Row) -> float | None:
    """None also if a file fails without a score, as a NaN does: the other files' would look like a pass."""
    if not (verdict := row.current):
        return None
    scored = all(output["score"] is not None or is_exact(output) for output in verdict["outputs"])
    return score_of(verdict["outputs"]) if scored else None


def run_resolution(row: Row) -> float | None:
    return resolution_of(row.current["outputs"]) if row.current and row.status == "PASS" else None


def rounded(number: float | None) -> float | None:
    return None if number is None else float(f"{number:.6g}")
