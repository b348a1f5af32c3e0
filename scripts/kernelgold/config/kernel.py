"""A kernel as the config declares it."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from kernelgold.checking.criteria import Criteria, ForOutput, Judge, LoggedTime, Tolerance, with_intermediates
from kernelgold.config.limits import Limits, read_limits
from kernelgold.numerics.arithmetic import DEVICE_DEFAULTS
from kernelgold.numerics.formats import dtype_name
from kernelgold.operator.family import Case, Family
from kernelgold.operator.field import Value, spell
from kernelgold.rank.call import GUARDS, guards_named, layouts_named
from kernelgold.system.paths import expanded

LEASED_DEVICES = ("npu", "cuda")
HOST_KEYS = ("guards", "padded_strides", "layouts", "warm_up", "calls")
# One environment's Python has several names, and which of them started us is no change.
OWN_PYTHON = next(
    path
    for path in (f"{os.path.dirname(sys.executable)}/python3", sys.executable)
    if os.path.exists(path) and os.path.samefile(path, sys.executable)
)
_PLACEHOLDER = re.compile(r"\$\{[^{}]*\}|\{\{|\}\}|\{(\w+)\}")


def placeholders(text: str) -> list[str]:
    return [name for name in _PLACEHOLDER.findall(text) if name]


def fill(text: str, values: Mapping[str, Value]) -> str:
    """`{name}` takes its value, `{{` and `}}` are braces, and `${VAR}` is left alone."""

    def replacement(match: re.Match[str]) -> str:
        return spell(values[match[1]]) if match[1] else match[0] if match[0][0] == "$" else match[0][0]

    return _PLACEHOLDER.sub(replacement, text)


def fill_only(text: str, values: Mapping[str, str]) -> str:
    """All else stays as it is written."""
    return _PLACEHOLDER.sub(lambda match: values.get(match[1], match[0]), text)


def as_environment(values: Mapping[str, Value]) -> dict[str, str]:
    return {f"KERNELGOLD_{name.upper()}": spell(value) for name, value in values.items()}


def default_tuning(family: Family) -> Mapping[str, Value]:
    """That of its simplest case, for the keys and their types."""
    simplest = {
        f.name: f.choices[0] if f.choices else (f.minimum if f.is_real else int(f.minimum) * f.multiple_of)
        for f in family.fields
    }
    defaults = {field.name: field.default for field in family.fields if field.default is not None}
    return family.host.tuning(Case(family, simplest | defaults))


def formats_of(rounding: Mapping[str, str]) -> dict[str, str]:
    return {place: dtype_name(format) for place, format in rounding.items()}


def _judge(written: Any) -> Judge | None:
    return Tolerance(**written) if isinstance(written, dict) else written


@dataclass(frozen=True)
class Kernel:
    name: str
    criteria: Criteria = field(default_factory=Criteria)
    source: Path | None = None
    target: str = ""
    cmake_args: Sequence[str] = ()
    also_build: Sequence[str] = ()
    build: Sequence[str] = ()
    command: Sequence[str] = ()
    function: str = ""  # then `command` is its interpreter
    arrays: str = "torch"
    guards: Sequence[str] = GUARDS
    asks_for_guards: bool = False  # its host is ours, though its program may not show that
    other_shape: bool = True  # a part of the guard `second_call`
    layout: str = ""  # of the timed calls
    layouts: Sequence[str] = ()  # each has a run of its own
    warm_up: int = 0
    calls: int = 1
    wrapper: Sequence[str] = ()
    library_path: Sequence[Path] = ()
    args: Sequence[str] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    setup: Path | None = None
    device: str = "cpu"
    only: Limits = field(default_factory=Limits)
    build_per_case: bool = False
    tuning: Mapping[str, Value] = field(default_factory=dict)
    watch: Sequence[Path] = ()
    timeout: float = 300
    has_timeout: bool = False  # the config gives it
    repeat: int = 1
    exclusive: bool = False
    memory_mb: int = 0
    absent: str = ""  # why an entry for many families has no kernel for this one

    @staticmethod
    def declared(family: Family, name: str, keys: Mapping[str, Any]) -> Kernel:
        """From config keys that have been checked."""
        own = dict(keys)
        entries = own.pop("outputs", {})
        arithmetic = DEVICE_DEFAULTS[own.get("device", "cpu")].declaring(own.pop("arithmetic", {}))
        allowed = own.pop("torch_operations", True)
        criteria = Criteria(
            torch_operations=None if allowed is True else allowed or [],
            rounding=formats_of(own.pop("rounding", {})),
            judge=_judge(own.pop("judge", None)) or "kernelgold",
            arithmetic=with_intermediates(arithmetic, own.pop("intermediates", None), family),
            time_from_log=LoggedTime(**own.pop("time_from_log")) if "time_from_log" in own else None,
            outputs={
                file: ForOutput(formats_of(entry.get("rounding", {})), _judge(entry.get("judge")))
                for file, entry in entries.items()
            },
            **{
                key: own.pop(key)
                for key in (
                    "ignore_padding",
                    "empty_lse",
                    "dumps",
                    "success",
                    "deterministic",
                    "known_failures",
                    "resolves",
                )
                if key in own
            },
        )
        own["asks_for_guards"] = any(key in own for key in HOST_KEYS)
        own["has_timeout"] = "timeout" in own
        guards = own.get("guards", True)
        own["guards"] = guards_named(guards)
        own["other_shape"] = isinstance(guards, bool) or guards.get("other_shape", True)
        own["layout"] = "padded" if own.pop("padded_strides", False) else ""
        own["layouts"] = layouts_named(own.get("layouts", ()))
        if "function" in own:
            own["command"] = [own.pop("python", OWN_PYTHON)]
        own.setdefault("repeat", 2 if criteria.deterministic else 1)
        own |= {key: expanded(own[key]) for key in ("source", "setup") if key in own}
        own |= {key: list(map(expanded, own.get(key, ()))) for key in ("watch", "library_path")}
        tuning = {**default_tuning(family), **own.get("tuning", {})} if "only" in own else {}
        own["only"] = read_limits(family, own.get("only"), tuning)
        return Kernel(name, criteria, **own)

    @property
    def uses_cann(self) -> bool:
        return self.setup is not None or self.device in ("npu", "sim")

    def cards_for(self, case: Case) -> int:
        return case.ranks if self.device in LEASED_DEVICES else 0

    def tuning_for(self, case: Case) -> dict[str, Value]:
        return {**case.family.host.tuning(case), **self.tuning}

    def values_for(self, case: Case) -> dict[str, Value]:
        """What `{name}` can stand for, before there is a rank."""
        return {**case.values, **self.options_off(case), **self.tuning_for(case)}

    def options_off(self, case: Case) -> dict[str, Value]:
        """A function's own default comes before these values."""
        return {
            field.name: field.when_off(case)
            for field in case.family.fields
            if field.when_off and case.values[field.name] == field.default and field.name not in self.tuning
        }

    def why_unsupported(self, case: Case) -> str | None:
        skipped = case.family.suite and case.family.suite.why_skipped(case)
        return skipped or self.absent or self.only.why_not(case, self.tuning_for(case)) or self._clash(case)

    def _clash(self, case: Case) -> str | None:
        for name in (own.name for own in case.family.fields if own.name in self.tuning):
            if case.values[name] not in (case.family.field(name).default, self.tuning[name]):
                return f"the kernel's `tuning` has {name}, which would hide the case's: rename that key"
        return None
