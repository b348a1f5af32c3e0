"""One kernel entry for many families: a pattern in place of the family's name, and `{family}` in its keys."""

import os
from collections.abc import Collection, Mapping
from fnmatch import fnmatchcase
from typing import Any

from kernelgold.config.kernel import fill_only
from kernelgold.families import Families
from kernelgold.operator.family import Family

_CALLS = 5  # that are timed, where a suite compares speeds


def is_pattern(key: str) -> bool:
    return any(mark in key for mark in "*?[{")


def families_for(pattern: str, families: Families, in_use: Collection[str]) -> list[str]:
    """A built-in family only if it has cases or a search."""
    names = (name for name in families if name in families.files or name in in_use)
    return [name for name in names if fnmatchcase(name, pattern.replace("{family}", "*"))]


def _filled(value: Any, names: Mapping[str, str]) -> Any:
    if isinstance(value, dict):
        return {key: _filled(own, names) for key, own in value.items()}
    if isinstance(value, list):
        return [_filled(own, names) for own in value]
    return fill_only(value, names) if isinstance(value, str) else value


def _paths(keys: Mapping[str, Any]) -> list[str]:
    """Those that must be there before anything is built."""
    where = keys.get("function", "").rpartition(":")[0] or keys.get("function", "")
    ready = [where] if where.endswith(".py") else []
    ready += [word for word in keys.get("command", ())[:2] if "/" in word or word.endswith((".py", ".sh"))]
    return [keys["source"]] if "source" in keys else ready


def for_family(keys: Mapping[str, Any], family: Family) -> dict[str, Any]:
    """Where a path that is this family's own does not exist, the kernel has only the reason."""
    suite, fields = family.suite, [field.name for field in family.fields]
    names = {"family": family.name, "task": suite.task if suite else family.name}
    own = _filled(
        dict(keys),
        {name: text for name, text in names.items() if name not in (*fields, *keys.get("tuning", ()))},
    )
    for path in (path for path in _paths(own) if path not in _paths(keys)):
        if not os.path.exists(os.path.expanduser(path)):
            return {
                "absent": f"it has no solution: {path} does not exist",
                "device": own.get("device", "cpu"),
            }
    if suite and "function" in own:
        own["function"] += "" if ":" in own["function"] else f":{suite.solution}"
        own.setdefault("arrays", suite.arrays if own.get("device", "cpu") in ("cpu", "sim") else "torch")
        own = {"calls": _CALLS} | own if suite.timed else own
    return dict(own)
