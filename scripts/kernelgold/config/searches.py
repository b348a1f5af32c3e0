"""The config's `search`, and the list of what each search has found."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from kernelgold.config.kernel import Kernel, default_tuning, placeholders
from kernelgold.config.limits import Limits, read_limits
from kernelgold.operator.family import Case, Family
from kernelgold.operator.field import Field
from kernelgold.operator.names import parse_case
from kernelgold.system.errors import Refusal
from kernelgold.system.files import read_json, write_json
from kernelgold.system.paths import RESULTS, SEARCH
from kernelgold.watching.journal import unwatched

TRIALS = 200
_FORMAT = 1
_SETTINGS = {
    "trials": Field("trials"),
    "seed": Field("seed", minimum=0),
    "seconds": Field("seconds", minimum=0.001, real=True),
}


@dataclass(frozen=True)
class Search:
    limits: Limits = field(default_factory=Limits)
    trials: float = TRIALS
    seed: int = 0
    seconds: float = math.inf

    @staticmethod
    def read(family: Family, written: Mapping[str, Any], kernel: Kernel | None = None) -> Search:
        """A field named as a setting is, such as `seed`, takes a list or bounds."""
        given = {
            key: own for key, own in written.items() if key in _SETTINGS and not isinstance(own, list | dict)
        }
        settings: dict[str, Any] = {key: _SETTINGS[key].read(own) for key, own in given.items()}
        fields = {key: own for key, own in written.items() if key not in given}
        tuning = {**default_tuning(family), **(kernel.tuning if kernel else {})}
        endless: dict[str, Any] = {"trials": math.inf} if "seconds" in settings else {}
        return Search(read_limits(family, fields, tuning), **endless | settings)


def _data_fields(family: Family) -> list[Field]:
    """Those that change only the values of the inputs."""
    return [
        own for own in family.fields if own.name in ("seed", *family.audit.probes) and own.default is not None
    ]


def _named_in_build(kernel: Kernel) -> set[str]:
    texts = (kernel.target, *kernel.cmake_args, *kernel.also_build)
    return {name for text in texts for name in placeholders(text)}


def with_usual_data(case: Case, kernel: Kernel) -> Case:
    """The case whose build a search runs on this one."""
    usual = {
        own.name: own.default for own in _data_fields(case.family) if own.name not in _named_in_build(kernel)
    }
    with suppress(Refusal):
        if not kernel.why_unsupported(plain := case.replace(**usual)):  # type: ignore[arg-type]
            return plain
    return case


def built_fields(family: Family, kernel: Kernel) -> list[str]:
    """Those of which each value needs a build. A tuning key that the family gives may follow from any."""
    named, data = _named_in_build(kernel), _data_fields(family)
    is_any = kernel.build_per_case or named & (default_tuning(family).keys() - kernel.tuning.keys())
    return [own.name for own in family.fields if own.name in named or (is_any and own not in data)]


class Find(NamedTuple):
    case: Case
    after: Case | None = None  # a call that must come first, if not the one that every run makes


def search_folder(family: str, kernel: str) -> Path:
    return RESULTS / family / SEARCH / kernel


def finds_file(family: str, kernel: str) -> Path:
    return search_folder(family, kernel) / "finds.json"


@unwatched()
def _stored(file: Path) -> list[dict[str, str]]:
    return list((read_json(file, _FORMAT) or {}).get("finds", ()))


def finds_of(family: Family, kernel: str) -> list[Find]:
    """The latest first. Those that the family no longer has stay in the file."""
    finds = []
    for entry in _stored(finds_file(family.name, kernel)):
        with suppress(Refusal):
            after = parse_case(family, entry["after"]) if entry.get("after") else None
            finds.append(Find(parse_case(family, entry["case"]), after))
    return finds


def add_finds(file: Path, finds: Iterable[Find]) -> None:
    new = [{"case": case.name} | ({"after": after.name} if after else {}) for case, after in finds]
    if new:
        kept = [entry for entry in _stored(file) if all(entry["case"] != own["case"] for own in new)]
        write_json(file, {"format": _FORMAT, "finds": new + kept}, indent=2)
