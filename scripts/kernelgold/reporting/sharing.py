"""What the failing cases of a sweep have in common."""

from collections.abc import Sequence
from dataclasses import replace

from kernelgold.operator.family import Case
from kernelgold.reporting.rows import Row
from kernelgold.search.kinds import kind_of


def _rule(failing: Sequence[Case], passing: Sequence[Case]) -> Sequence[str]:
    """No further trial tests it, so it needs more failures than it has conditions."""
    from kernelgold.search.rules import separating_rule

    rule = separating_rule(failing, passing) if len(failing) > 1 else None
    return rule.texts if rule and len(rule.conditions) < len(failing) else ()


def outcome_key(row: Row) -> tuple[str, str, str] | None:
    """Its family, kernel and kind of failure or else its status. None for a search or a stale run."""
    if not row.current or row.search:
        return None
    return row.case.family.name, row.kernel, kind_of(row.current) or row.status


def with_what_failures_share(rows: Sequence[Row]) -> list[Row]:
    """For each kernel, and each kind of failure apart."""
    by_kind: dict[tuple[str, str, str], list[Case]] = {}
    keys = list(map(outcome_key, rows))
    for key, row in zip(keys, rows, strict=True):
        if key:
            by_kind.setdefault(key, []).append(row.case)
    failing = {key for key, row in zip(keys, rows, strict=True) if key and key[2] != row.status}
    rules = {key: _rule(by_kind[key], by_kind.get((*key[:2], "PASS"), ())) for key in failing}
    return [
        replace(row, shares=rules[key]) if key in rules else row for key, row in zip(keys, rows, strict=True)
    ]
