"""Find the user's function, fill its parameters by name, and take what it returns."""

from __future__ import annotations

import importlib
import inspect
import os
import sys
import types
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from kernelgold.rank.arrays import Unfit
from kernelgold.system.errors import Refusal, unknown


def _from_file(path: str) -> types.ModuleType:
    """From its source, since cached bytecode may be that of an older edit."""
    sys.path.insert(0, os.path.dirname(path))
    name = os.path.basename(path)[: -len(".py")]
    module = types.ModuleType(
        name if name.isidentifier() and name not in sys.modules else "kernelgold_kernel"
    )
    module.__file__, sys.modules[module.__name__] = path, module
    with open(path, "rb") as file:
        code = compile(file.read(), path, "exec", dont_inherit=True)
    exec(code, vars(module))
    return module


def load_function(named: str, folders: Sequence[str]) -> Callable[..., Any]:
    where, _, name = named.rpartition(":")
    sys.path += folders
    found: Any = _from_file(where) if where.endswith(".py") else importlib.import_module(where)
    for part in name.split("."):
        if not hasattr(found, part):
            own = [key for key, value in vars(found).items() if callable(value) and not key.startswith("_")]
            raise Refusal(f"{where} has an {unknown('function', part, own)}")
        found = getattr(found, part)
    if not callable(found):
        raise Refusal(f"{name} in {where} is a {type(found).__name__}, which cannot be called")
    function: Callable[..., Any] = found
    return function


def parameters_of(function: Callable[..., Any], known: Collection[str]) -> tuple[list[str], list[str]]:
    """Those that we fill: by position, and by keyword."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        raise Refusal("the function's parameters have no names: call it from one of your own") from None
    plain = [one for one in parameters if one.kind not in (one.VAR_POSITIONAL, one.VAR_KEYWORD)]
    if lacking := [one.name for one in plain if one.name not in known and one.default is one.empty]:
        raise Refusal(*(f"the function has an {unknown('parameter', name, known)}" for name in lacking))
    filled = [one for one in plain if one.name in known]
    by_position = [one.name for one in filled if one.kind == one.POSITIONAL_ONLY]
    return by_position, [one.name for one in filled if one.name not in by_position]


def results_by_name(returned: Any, names: Sequence[str]) -> dict[str, Any]:
    """From one result, several in order, or a mapping."""
    if isinstance(returned, Mapping):
        if lacking := [name for name in names if name not in returned]:
            raise Unfit(f"a mapping without {', '.join(lacking)}")
        return {name: returned[name] for name in names}
    results = (
        list(returned) if isinstance(returned, (tuple, list)) else [] if returned is None else [returned]
    )
    if len(results) != len(names):
        count = f"{len(results)} result{'s' * (len(results) > 1)}" if results else "nothing"
        raise Unfit(f"{count}, and it must return {', '.join(names)}")
    return dict(zip(names, results))
