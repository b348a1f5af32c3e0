"""Load the workspace's config, or refuse it with all its problems at once."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from difflib import get_close_matches
from pathlib import Path

from kernelgold.config.cases import captures_in, read_cases
from kernelgold.config.document import Document, Invalid, top_level_keys
from kernelgold.config.kernels import check_kernels
from kernelgold.config.settings import Settings, SettingsContent
from kernelgold.config.variants import variants
from kernelgold.families import Families
from kernelgold.machine.environment import search_paths
from kernelgold.operator.family import Case
from kernelgold.system.errors import Refusal
from kernelgold.system.files import read_json, write_whole

DEFAULT = Path("config/config.yaml")
_FORMAT = 1


@dataclass(frozen=True)
class Config:
    settings: Settings
    cases: Sequence[Case]
    notices: Sequence[str]
    options: Sequence[str]  # the words that give snakemake or kernelgold these same files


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


def _document(sources: ConfigSources) -> Document:
    def is_meant_for_us(key: str) -> bool:
        return key not in sources.withheld and bool(get_close_matches(key, top_level_keys(), cutoff=0.85))

    document = Document()
    named, given = ([Path(os.path.relpath(f)) for f in files] for files in (sources.named, sources.given))
    for file in dict.fromkeys((*[DEFAULT] * DEFAULT.exists(), *named, *given)):
        if file in named and file not in given:
            document.read(file, is_meant_for_us)
        else:
            document.read(file)
    if sources.overrides:
        document.add(json.dumps(dict(sources.overrides), default=str), "--config or the Snakefile")
    document.validate()
    document.content = {key: value for key, value in document.content.items() if value is not Invalid}
    return document


def _operators(document: Document) -> dict[str, list[str]]:
    """Each file, with what is watched for it."""
    entries = (e if isinstance(e, dict) else {"file": e} for e in document.content.get("operators", ()))
    return {os.path.expanduser(entry["file"]): entry.get("watch", []) for entry in entries}


def operators_and_captures(sources: ConfigSources) -> tuple[list[str], dict[str, str]]:
    """Of the config here, if there is one, whatever else is wrong with it."""
    document = _document(sources)
    return list(_operators(document)), captures_in(document)


def load_config(sources: ConfigSources) -> Config:
    if not (sources.given or sources.named or sources.overrides or DEFAULT.exists()):
        raise Refusal(f"there is no {DEFAULT} here; go to your workspace, or make one with `kernelgold init`")
    document = _document(sources)
    operators = _operators(document)
    for path in (path for paths in operators.values() for path in paths):
        if not os.path.exists(os.path.expanduser(path)):
            document.complain(("operators",), f"the watched {path} does not exist")
    try:
        families = Families(operators)
    except Refusal as refusal:
        document.complain(("operators",), *refusal.problems)
        raise Refusal(*document.problems) from None
    notices: list[str] = []
    cases = read_cases(document, families, notices)
    check_kernels(document, families, cases)
    if document.problems:
        raise Refusal(*dict.fromkeys(document.problems))
    options = ["--configfile", *map(os.path.relpath, sources.given)] if sources.given else []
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
            for family, entries in document.content.get("kernels", {}).items()
        },
        devices=document.content.get("devices", {}),
        captures=document.content.get("captures", {}),
    )
    return Config(Settings(content, families), cases, list(dict.fromkeys(notices)), options)
