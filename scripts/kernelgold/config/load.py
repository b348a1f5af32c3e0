"""Load the workspace's config, or refuse it with all its problems at once."""

from __future__ import annotations

import json
import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from difflib import get_close_matches
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from kernelgold.config.cases import captures_in, read_cases
from kernelgold.config.document import Document, Invalid, top_level_keys
from kernelgold.config.kernels import read_kernels
from kernelgold.config.operators import read_operators
from kernelgold.config.searches import Search, built_fields, finds_of
from kernelgold.config.settings import Settings, SettingsContent
from kernelgold.config.variants import variants
from kernelgold.families import Families
from kernelgold.machine.environment import search_paths
from kernelgold.operator.family import Case, make_case
from kernelgold.operator.layout import search_of
from kernelgold.system.errors import Refusal, unknown
from kernelgold.system.files import read_json, write_whole
from kernelgold.system.paths import SEARCH

DEFAULT = Path("config/config.yaml")
_FORMAT = 1
_OVERRIDES = "--config or the Snakefile"


@dataclass(frozen=True)
class Config:
    settings: Settings
    cases: Sequence[Case]
    notices: Sequence[str]
    options: Sequence[str]  # the words that give snakemake or kernelgold these same files
    found: Collection[Case] = ()  # by its searches; `cases` begins with them

    @property
    def with_searches(self) -> list[Case]:
        """Its cases, and then each kernel's search."""
        settings = self.settings
        searches = (
            search_of(settings.families[family], kernel.name)
            for family in settings.searches
            for kernel in settings.kernels(family)
        )
        return [*self.cases, *searches]


@dataclass(frozen=True)
class ConfigSources:
    """Each top-level key replaces the one before it whole: the default's, `named`, `given`, `overrides`."""

    given: Sequence[Path] = ()  # on the command line
    overrides: Mapping[str, object] = field(default_factory=dict)
    named: Sequence[Path] = ()  # by the Snakefile, whose own rules may have keys there too
    withheld: Sequence[str] = ()  # keys of those files that a module was not given

    def save(self, path: str) -> None:
        write_whole(Path(path), json.dumps({"format": _FORMAT, **asdict(self)}, default=str))

    @staticmethod
    def saved(path: str) -> ConfigSources | None:
        if not (stored := read_json(Path(path), _FORMAT)):
            return None
        given, named = (list(map(Path, stored[key])) for key in ("given", "named"))
        return ConfigSources(given, stored["overrides"], named, stored["withheld"])


def _names_a_family(content: Mapping[str, Any]) -> bool:
    """Earlier releases left the key `search` to the user's own rules."""
    search, kernels = content.get(SEARCH), content.get("kernels")
    if not (isinstance(search, dict) and isinstance(kernels, dict)):
        return False
    return any(fnmatchcase(str(name), str(key)) for name in search for key in kernels)


def _document(sources: ConfigSources) -> Document:
    def is_meant_for_us(key: str) -> bool:
        keys = [own for own in top_level_keys() if own != SEARCH or key == SEARCH]
        return key not in sources.withheld and bool(get_close_matches(key, keys, cutoff=0.85))

    document = Document()
    named, given = ([Path(os.path.relpath(f)) for f in files] for files in (sources.named, sources.given))
    for file in dict.fromkeys((*[DEFAULT] * DEFAULT.exists(), *named, *given)):
        if file in named and file not in given:
            document.read(file, is_meant_for_us)
        else:
            document.read(file)
    if sources.overrides:
        document.add(json.dumps(dict(sources.overrides), default=str), _OVERRIDES)
    is_shared = document.place(SEARCH).startswith(
        (_OVERRIDES, *(f"{own}:" for own in named if own not in given))
    )
    if is_shared and not _names_a_family(document.content):
        del document.content[SEARCH]
    document.validate()
    document.content = {key: value for key, value in document.content.items() if value is not Invalid}
    return document


def operators_and_captures(sources: ConfigSources) -> tuple[list[str], dict[str, str]]:
    """Of the config here, if there is one, whatever else is wrong with it."""
    (document := _document(sources)).problems.clear()
    return list(read_operators(document)), captures_in(document)


def load_config(sources: ConfigSources) -> Config:
    if not (sources.given or sources.named or sources.overrides or DEFAULT.exists()):
        raise Refusal(f"there is no {DEFAULT} here; go to your workspace, or make one with `kernelgold init`")
    options = ["--configfile", *map(os.path.relpath, sources.given)] if sources.given else []
    return _checked(_document(sources), options)


def settings_from(content: Mapping[str, object]) -> Settings:
    """Of a config that is in no file."""
    (document := Document()).add(json.dumps(content, ensure_ascii=False), "the command")
    document.validate()
    return _checked(document, ()).settings


def _cases_of_tasks(document: Document, families: Families) -> list[Case]:
    suites = [(families[name], suite) for name in families.files if (suite := families[name].suite)]
    cases = [make_case(family, values) for family, suite in suites for values in suite.cases]
    if suites and not cases:
        document.complain(("operators",), "no case of these tasks matches `cases`")
    return cases


def _searches(document: Document, families: Families, kernels: Collection[str]) -> dict[str, dict[str, Any]]:
    searches = {name: own for name, own in document.content.get("search", {}).items() if own is not Invalid}
    for name in searches:
        if name not in families:
            document.complain(("search", name), unknown("family", name, families))
        elif name not in kernels:
            document.complain(("search", name), f"there is no kernel to search: add one under kernels.{name}")
    return searches


def _found(document: Document, settings: Settings, cases: Sequence[Case]) -> list[Case]:
    """What the searches have found so far. Their bounds may name a kernel's tuning, so they are read here."""
    found = []
    for name, written in settings.searches.items():
        family, kernels = settings.families[name], settings.kernels(name)
        try:
            for kernel in kernels:
                Search.read(family, written, kernel)
                found += [find.case for find in finds_of(family, kernel.name)]
        except Refusal as refusal:
            document.complain(("search", name), *refusal.problems)
        if any(built_fields(family, kernel) for kernel in kernels):
            settings.content.setdefault("listed", {})[name] = [
                case.name for case in cases if case.family is family
            ]
    if document.problems:
        raise Refusal(*document.problems)
    return found


def _checked(document: Document, options: Sequence[str]) -> Config:
    operators = read_operators(document)
    for path in (path for paths in operators.values() for path in paths):
        if not os.path.exists(os.path.expanduser(path)):
            document.complain(("operators",), f"the watched {path} does not exist")
    try:
        families = Families(operators)
    except Refusal as refusal:
        document.complain(("operators",), *refusal.problems)
        raise Refusal(*document.problems) from None
    notices: list[str] = []
    cases = [*_cases_of_tasks(document, families), *read_cases(document, families, notices)]
    kernels = read_kernels(document, families, cases)
    searches = _searches(document, families, kernels)
    if lacking := [name for name in families.files if families[name].suite and name not in kernels]:
        notices.append(f"no entry of `kernels` gives a solution for {', '.join(lacking)}")
    if document.problems:
        raise Refusal(*dict.fromkeys(document.problems))
    content = SettingsContent(
        operators=list(operators),
        watched={
            name: [path for entry, paths in operators.items() if Path(entry) == file for path in paths]
            for name, file in families.files.items()
        },
        search_paths=search_paths(os.environ),
        defined_in={name: str(file) for name, file in families.files.items()},
        kernels={
            family: {name: keys for entry in entries.items() for name, keys in variants(*entry).items()}
            for family, entries in kernels.items()
        },
        devices=document.content.get("devices", {}),
        captures=document.content.get("captures", {}),
        search=searches,
        tasks_use_torch=any(suite.uses_torch for name in families.files if (suite := families[name].suite)),
    )
    found = _found(document, settings := Settings(content, families), cases)
    return Config(
        settings, list(dict.fromkeys([*found, *cases])), list(dict.fromkeys(notices)), options, set(found)
    )
