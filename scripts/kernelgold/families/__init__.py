"""The built-in operator families, and those that users add as files."""

import importlib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from kernelgold.families.operator_files import load_operator
from kernelgold.operator.family import Family
from kernelgold.operator.shielding import shield
from kernelgold.system.errors import Refusal, unknown
from kernelgold.system.paths import TASK_SUFFIX, expanded

RESERVED = ("dispatch", "combine", "matmul", "w4a8", "tfa")
# The first release left these names free, so a user's family takes their place.
BUILT_IN = (*RESERVED, "attention", "grouped_matmul")


def _defined_in(file: Path) -> list[Family]:
    if file.suffix != TASK_SUFFIX:
        return load_operator(file)
    from kernelgold.suites.family import family_of_task
    from kernelgold.suites.store import stored

    shield(family := family_of_task(stored(file)))
    return [family]


class Families(Mapping[str, Family]):
    """By name. Each is loaded when first asked for, if it is built in or `defined_in` gives its file."""

    def __init__(self, operators: Iterable[str] = (), defined_in: Mapping[str, str] | None = None) -> None:
        self._added: dict[str, Family] = {}
        self.files = {name: Path(file) for name, file in (defined_in or {}).items()}  # of users' families
        for file in operators if defined_in is None else ():
            self._add(expanded(file))

    def _add(self, file: Path) -> None:
        for family in _defined_in(file):
            if family.name in RESERVED or self._added.setdefault(family.name, family) is not family:
                raise Refusal(f"{file}: there is already a family named {family.name}")
            self.files[family.name] = file

    def __getitem__(self, name: str) -> Family:
        if name in BUILT_IN and name not in self.files:
            family: Family = importlib.import_module(f"{__name__}.{name}").FAMILY
            return family
        if name not in self._added:
            self._add(self.files[name])
            if name not in self._added:
                raise Refusal(f"{self.files[name]} no longer defines the family {name}")
        return self._added[name]

    def __contains__(self, name: object) -> bool:
        return name in BUILT_IN or name in self.files

    def __iter__(self) -> Iterator[str]:
        return iter(dict.fromkeys((*BUILT_IN, *self.files)))

    def __len__(self) -> int:
        return len({*BUILT_IN, *self.files})

    def named(self, name: str) -> Family:
        if name not in self:
            raise Refusal(unknown("family", name, self))
        return self[name]
