"""A kernel as the config declares it."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from kernelgold.checking.criteria import Criteria, ForOutput, Judge, Tolerance
from kernelgold.numerics.arithmetic import DEVICE_DEFAULTS
from kernelgold.numerics.formats import dtype_name
from kernelgold.operator.case import Case, Value, spell
from kernelgold.operator.family import Family
from kernelgold.system.paths import expanded

LEASED_DEVICES = ("npu", "cuda")
_PLACEHOLDER = re.compile(r"\$\{[^{}]*\}|\{\{|\}\}|\{(\w+)\}")


def placeholders(text: str) -> list[str]:
    return [name for name in _PLACEHOLDER.findall(text) if name]


def fill(text: str, values: Mapping[str, Value]) -> str:
    """`{name}` takes its value, `{{` and `}}` are braces, and `${VAR}` is left alone."""

    def replacement(match: re.Match[str]) -> str:
        return spell(values[match[1]]) if match[1] else match[0] if match[0][0] == "$" else match[0][0]

    return _PLACEHOLDER.sub(replacement, text)


def as_environment(values: Mapping[str, Value]) -> dict[str, str]:
    return {f"KERNELGOLD_{name.upper()}": spell(value) for name, value in values.items()}


def allowed_values(family: Family, name: str, written: Any) -> list[Value]:
    return [family.field(name).read(value) for value in (written if isinstance(written, list) else [written])]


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
    command: Sequence[str] = ()
    args: Sequence[str] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    setup: Path | None = None
    device: str = "cpu"
    only: Mapping[str, Sequence[Value]] = field(default_factory=dict)
    build_per_case: bool = False
    tuning: Mapping[str, Value] = field(default_factory=dict)
    watch: Sequence[Path] = ()
    timeout: float = 300
    repeat: int = 1

    @staticmethod
    def declared(family: Family, name: str, keys: Mapping[str, Any]) -> Kernel:
        """From config keys that have been checked."""
        own = dict(keys)
        entries = own.pop("outputs", {})
        criteria = Criteria(
            rounding=formats_of(own.pop("rounding", {})),
            judge=_judge(own.pop("judge", None)) or "kernelgold",
            arithmetic=DEVICE_DEFAULTS[own.get("device", "cpu")].declaring(own.pop("arithmetic", {})),
            outputs={
                file: ForOutput(formats_of(entry.get("rounding", {})), _judge(entry.get("judge")))
                for file, entry in entries.items()
            },
            **{
                key: own.pop(key)
                for key in ("ignore_padding", "dumps", "success", "deterministic")
                if key in own
            },
        )
        own.setdefault("repeat", 2 if criteria.deterministic else 1)
        own |= {key: expanded(own[key]) for key in ("source", "setup") if key in own}
        own["watch"] = [expanded(path) for path in own.get("watch", ())]
        own["only"] = {
            key: allowed_values(family, key, values) for key, values in own.get("only", {}).items()
        }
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
        return {**case.values, **self.tuning_for(case)}

    def why_unsupported(self, case: Case) -> str | None:
        for name, allowed in self.only.items():
            if case.values[name] not in allowed:
                listed = " or ".join(map(spell, allowed))
                return f"the kernel takes only {name} {listed}, not {spell(case.values[name])}"
        return None
