"""The kind of a failure. It must stay the same as a case shrinks, so it is coarser than a diagnosis."""

import re

from kernelgold.checking.deciding.statistics import NOT_FINITE
from kernelgold.checking.verdict import FAILURES, VerdictRecord

OUT_OF_BOUNDS = "an access out of bounds"
_WHEN = re.compile(r"(with \w+ inputs): ")
_CRASH = re.compile(r"\w+ at \S+:\d+|signal \d+ \([^)]*\)|status \d+")
_BY_GUARD = {
    r"it (writes|reads) (past|before|between)": OUT_OF_BOUNDS,
    r"the kernel changed": "a changed input",
    r"the function returned": "an unfit result",
    r".* never written": "wrong values",
}


def _of_outputs(verdict: VerdictRecord) -> str:
    tripped = verdict["guards"]["tripped"] if "guards" in verdict else []
    for pattern, kind in _BY_GUARD.items():
        if any(re.match(pattern, text) for text in tripped):
            return kind
    failed = (test["name"] for output in verdict["outputs"] for test in output["tests"] if not test["passed"])
    return "NaN or infinity" if NOT_FINITE in failed else "wrong values"


def kind_of(verdict: VerdictRecord) -> str:
    """Empty unless the kernel failed."""
    if verdict["status"] not in FAILURES:
        return ""
    if verdict["status"] == "CRASH":
        kind = f"a crash ({found[0]})" if (found := _CRASH.search(verdict["reason"])) else "a crash"
    else:
        kind = "a hang" if verdict["status"] == "TIMEOUT" else _of_outputs(verdict)
    return f"{kind} {when[1]}" if (when := _WHEN.match(verdict["reason"])) else kind
