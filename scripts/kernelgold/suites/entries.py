"""Tell a task from an operator file, and name its family."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from kernelgold.system.errors import Refusal

# The suites, each with its reader's module.
READERS = {"cann-bench": "cann_bench", "KernelBench": "kernelbench", "TTK": "ttk"}
_OF_A_FOLDER = ("proto.yaml", "cases.yaml")


@dataclass(frozen=True)
class Entry:
    """A task, and what is asked of it."""

    suite: str
    path: Path
    sheet: Path | None = None
    cases: Sequence[str] = ()  # patterns
    at_most: int = 0
    dtypes: Sequence[str] = ()

    @property
    def folders(self) -> list[str]:
        """Its own name, and then those of the folders above, as far as they tell tasks apart."""
        whole = self.path.absolute()
        names = [whole.name.removesuffix(".py"), *(folder.name for folder in whole.parents)]
        return [name for name in names if name not in ("golden", "assets", "tests", "..", "")] or ["task"]

    @property
    def sheets(self) -> list[Path]:
        if self.sheet or self.suite != "TTK":
            return [self.sheet] if self.sheet else []
        from kernelgold.suites.ttk import sheets_beside

        return sheets_beside(self.path)

    @property
    def files(self) -> list[Path]:
        """All that decide which cases it has."""
        if self.suite == "KernelBench":
            return [self.path]
        folder = self.path if self.path.is_dir() else self.path.parent
        return [*sorted(folder.glob("*.py")), *(folder / name for name in _OF_A_FOLDER), *self.sheets]


def task_at(path: Path, has_sheet: bool = False, is_expected: bool = False) -> tuple[str, Path] | None:
    """Its suite and its path. With `is_expected`, any Python file that is no operator file is a task."""
    if path.is_dir():
        return "cann-bench", path
    if path.name in _OF_A_FOLDER or (path.name == "golden.py" and path.with_name("proto.yaml").is_file()):
        return "cann-bench", path.parent
    with suppress(OSError):
        text = path.read_bytes().removeprefix(b"\xef\xbb\xbf")

        def has(pattern: bytes) -> bool:
            return bool(re.search(pattern, text, re.MULTILINE))

        if path.suffix != ".py" or has(rb"^\s*(import|from) [\w ,.]*\bkernelgold\b"):
            return None
        if has_sheet or has(rb"^__(golden|spec)__\b") or (is_expected and path.name == "golden.py"):
            return "TTK", path
        if has(rb"^(class Model|def get_inputs)\b") or (
            is_expected and not has(rb"\b(Family|FAMILY|family_of)\b")
        ):
            return "KernelBench", path
    return None


def family_name(entry: Entry, reserved: Collection[str], taken: Collection[str]) -> str:
    """Where two tasks have one name, the later one gets those of its folders too."""
    for depth in range(1, len(entry.folders) + 1):
        name = re.sub("[^a-z0-9]+", "_", "_".join(reversed(entry.folders[:depth])).lower()).strip("_")[:120]
        name = name if re.match("[a-z]", name) and name not in reserved else f"task_{name}"
        if name not in taken:
            return name
    raise Refusal(f"{entry.path} is listed twice")
