"""The config's `operators`: operator files and the tasks of test suites, with wildcards."""

import glob
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from kernelgold.config.document import Document
from kernelgold.families import RESERVED
from kernelgold.suites.entries import Entry, family_name, task_at
from kernelgold.system.digests import is_passed_over
from kernelgold.system.errors import Refusal
from kernelgold.system.paths import STATE, TASK_SUFFIX, expanded

NOT_FOR_TASKS = (*RESERVED, "build")
_OF_A_TASK = ("sheet", "cases", "at_most", "dtype")


def _listed(written: object) -> list[str]:
    words = written if isinstance(written, list) else [written]
    return [
        part.strip() for word in words if word for part in re.split("[,\uff0c]", str(word)) if part.strip()
    ]


def task_entry(path: Path, keys: Mapping[str, Any], is_expected: bool = False) -> Entry | None:
    """None for an operator file."""
    asked = [key for key in _OF_A_TASK if keys.get(key)]
    if not (found := task_at(path, "sheet" in asked, is_expected or bool(asked))):
        if asked and path.exists() and not is_expected:
            raise Refusal(f"`{asked[0]}` is for a suite's task, and {path} is an operator file")
        return None
    sheet = expanded(keys["sheet"]) if "sheet" in asked else None
    return Entry(
        *found, sheet, _listed(keys.get("cases")), keys.get("at_most") or 0, _listed(keys.get("dtype"))
    )


def _matches(pattern: str) -> Iterator[Path]:
    def naturally(path: str) -> list[str]:
        return [part.zfill(12) if part.isdigit() else part for part in re.split(r"(\d+)", path)]

    for path in map(Path, sorted(glob.glob(pattern, recursive=True), key=naturally)):
        if not is_passed_over(path.name) and path.name != "__init__.py":
            yield from [path] if path.suffix == ".py" or path.name == "proto.yaml" or _is_meant(path) else ()


def _is_meant(folder: Path) -> bool:
    """It has at least one of a task's files."""
    return any((folder / name).is_file() for name in ("proto.yaml", "cases.yaml", "golden.py"))


def read_operators(document: Document) -> dict[str, list[str]]:
    """Each file that defines families, with what is watched for it. A task's file is its survey."""
    files: dict[str, list[str]] = {}
    tasks: dict[str, Entry] = {}
    for index, written in enumerate(document.content.get("operators", ())):
        keys = written if isinstance(written, dict) else {"file": written}
        pattern = os.path.expanduser(keys["file"])
        is_pattern = glob.escape(pattern) != pattern and not os.path.exists(pattern)
        try:
            if not (paths := list(_matches(pattern)) if is_pattern else [Path(pattern)]):
                raise Refusal(f"no operator file or task matches {pattern}")
            for path in paths:
                if not (entry := task_entry(path, keys, is_pattern)):
                    files[str(path) if is_pattern else pattern] = keys.get("watch", [])
                elif entry not in tasks.values():
                    tasks[name := family_name(entry, NOT_FOR_TASKS, tasks)] = entry
                    files[survey_path(name)] = keys.get("watch", [])
        except Refusal as refusal:
            document.complain(("operators", index), *refusal.problems)
    if tasks and not document.problems:
        from kernelgold.suites.store import keep_surveyed

        keep_surveyed({Path(survey_path(name)): (name, entry) for name, entry in tasks.items()})
        return files
    return {file: watched for file, watched in files.items() if file not in map(survey_path, tasks)}


def survey_path(family: str) -> str:
    return str(STATE / "tasks" / f"{family}{TASK_SUFFIX}")
