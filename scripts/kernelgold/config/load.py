"""Load the workspace's config, or refuse it with all its problems at once."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from kernelgold.config.cases import read_cases
from kernelgold.config.document import Document, Invalid
from kernelgold.config.kernels import check_kernels
from kernelgold.config.settings import Settings
from kernelgold.families import Families
from kernelgold.operator.case import Case
from kernelgold.system.errors import Refusal

DEFAULT = Path("config/config.yaml")


@dataclass(frozen=True)
class Config:
    settings: Settings
    cases: Sequence[Case]
    notices: Sequence[str]
    options: Sequence[str]  # the words that give snakemake or kernelgold these same files


def _document(files: Sequence[Path], overrides: Mapping[str, object] | None = None) -> Document:
    document = Document()
    for file in dict.fromkeys(
        Path(os.path.relpath(file)) for file in (*[DEFAULT] * DEFAULT.exists(), *files)
    ):
        document.read(file)
    if overrides:
        document.add(json.dumps(dict(overrides)), "--config")
    document.validate()
    document.content = {key: value for key, value in document.content.items() if value is not Invalid}
    return document


def operator_files(files: Sequence[Path]) -> list[str]:
    """The `operators` of the config here, if there is one, whatever else is wrong with it."""
    return list(_document(files).content.get("operators", ()))


def load_config(files: Sequence[Path] = (), overrides: Mapping[str, object] | None = None) -> Config:
    """Each top-level key in `files`, and then in `overrides`, replaces the default config's whole."""
    if not files and not DEFAULT.exists():
        raise Refusal(f"there is no {DEFAULT} here; go to your workspace, or make one with `kernelgold init`")
    document = _document(files, overrides)
    try:
        families = Families(document.content.get("operators", ()))
    except Refusal as refusal:
        document.complain(("operators",), *refusal.problems)
        raise Refusal(*document.problems) from None
    notices: list[str] = []
    cases = read_cases(document, families, notices)
    check_kernels(document, families)
    if document.problems:
        raise Refusal(*dict.fromkeys(document.problems))
    options = ["--configfile", *map(os.path.relpath, files)] if files else []
    return Config(Settings(document.content), cases, list(dict.fromkeys(notices)), options)
