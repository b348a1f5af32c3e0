import argparse
import sys
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from statistics import median
from typing import Any

from benchmarks.search.entry import Entry, Outcome, run
from benchmarks.search.table import FAULTS, RIGHT


def _fields(fields: Mapping[str, Any]) -> str:
    return " ".join(f"{name}={value}" for name, value in fields.items())


def _line(entry: Entry, outcome: Outcome) -> str:
    parts = [_fields(outcome.smallest), "; ".join(outcome.failures_share), outcome.error]
    if outcome.status == "FAIL" and not outcome.has_sizes(entry.smallest):
        parts.append(f"expected {_fields(entry.smallest)}")
    details = " | ".join(filter(None, parts))
    return f"{entry.name:<46}{outcome.status:<13}{outcome.seconds:6.1f} s  {details}".rstrip()


def _share(results: Sequence[bool]) -> str:
    return f"{sum(results)} of {len(results)}" + (f" ({sum(results) / len(results):.0%})" if results else "")


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.search")
    parser.add_argument("patterns", nargs="*", metavar="NAME", help="with shell wildcards; all by default")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--right", action="store_true", help="run the right kernels instead of the faulty")
    arguments = parser.parse_args()
    entries, patterns = RIGHT if arguments.right else FAULTS, arguments.patterns or ["*"]
    if unknown := [own for own in patterns if not any(fnmatchcase(entry.name, own) for entry in entries)]:
        parser.error(f"no such kernel: {', '.join(unknown)}")
    results = []
    for entry in entries:
        if any(fnmatchcase(entry.name, pattern) for pattern in patterns):
            outcome = run(entry, arguments.seed)
            results.append((entry, outcome))
            print(_line(entry, outcome), flush=True)
    statuses = [outcome.status for _, outcome in results]
    seconds = [outcome.seconds for _, outcome in results]
    if arguments.right:
        print(f"\nRight kernels that did not pass: {_share([status != 'PASS' for status in statuses])}.")
    else:
        shrunk = [
            own.has_sizes(entry.smallest) for entry, own in results if entry.smallest and own.status == "FAIL"
        ]
        print(f"\nFaults found: {_share([status == 'FAIL' for status in statuses])}.")
        print(f"Shrunk to the expected smallest case: {_share(shrunk)} of those found that have one.")
    print(f"Median time: {median(seconds):.1f} s. Longest time: {max(seconds):.1f} s.")
    return int(set(statuses) != {"PASS"} if arguments.right else "ERROR" in statuses)


if __name__ == "__main__":
    sys.exit(main())
