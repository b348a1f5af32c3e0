"""What a status means and what to do next, for a reader who has not opened the manual."""

import re
from typing import NamedTuple

from kernelgold.reporting.rows import Row


class Advice(NamedTuple):
    heading: str
    meaning: str
    step: str


_BY_STATUS = {
    "FAIL": Advice(
        "What is wrong",
        "",
        "Fix the kernel, then run the case again. A smaller failing case is easier to debug.",
    ),
    "CRASH": Advice(
        "Why it crashed",
        "",
        "Run it by hand. For a debugger, put its words after the command, such as `gdb --args`.",
    ),
    "TIMEOUT": Advice(
        "Why it was stopped",
        "",
        "Run it by hand, with no time limit, to see whether it hangs. "
        "If it is only slow, raise the kernel's `timeout`.",
    ),
    "BUILD_ERROR": Advice(
        "Why it did not start", "", "Fix the build or the `setup` script, then run the case again."
    ),
    "INCONCLUSIVE": Advice(
        "Why it is inconclusive",
        "No error was found, but this check would miss a wrong result too. It does not count as a pass.",
        "Change the config as the reason says, then run the case again.",
    ),
    "STALE": Advice("Why it is stale", "It has no verdict for today's sources.", "Run the case again."),
    "KNOWN_FAILURE": Advice(
        "What is known to be wrong",
        "The kernel's `known_failures` lists this case, so it does not fail the invocation.",
        "When the kernel is fixed, remove the entry from `known_failures`.",
    ),
    "UNSUPPORTED": Advice(
        "Why it was not run",
        "It counts neither as a pass nor as a failure.",
        "Nothing, unless this kernel should take this case. "
        "Then widen its `only`, or use a machine with enough cards.",
    ),
}
_DECLARE = (
    "If the kernel is meant to compute this way, add the diagnosis's setting to its config. "
    "If not, fix the kernel."
)


def advice_on(row: Row) -> Advice | None:
    """None for a PASS."""
    if row.current and row.status == "FAIL":
        wrong = [file for file in row.current["outputs"] if file["state"] not in ("right", "inconclusive")]
        if wrong and any(re.search(r"`\w+: ", pattern) for pattern in wrong[0]["patterns"]):
            return _BY_STATUS["FAIL"]._replace(step=_DECLARE)
    return _BY_STATUS.get(row.status)
