"""Digests of the code behind each step, so that an edit or an upgrade reruns just what it affects."""

import ast
import sys
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path

from kernelgold.operator.family import Family
from kernelgold.system.digests import digest
from kernelgold.system.paths import PACKAGE

_GENERATOR = ("operator/golden.py", "numerics/tensors.py", "numerics/formats.py", "system/blocks.py")
_CHECKER = ("checking/*.py", "numerics/estimate.py", "pipeline/judge.py", "machine/logs.py", *_GENERATOR)
_LAUNCHER = ("running/launch.py", "running/stage.py", "running/run.py")
_INSTALLED = (sys.prefix, sys.base_prefix, str(PACKAGE))


def _file_of(module: str) -> Path | None:
    """A family's own module, or one of the user's; not the rest of the package, nor a library."""
    if module.startswith("kernelgold.families."):
        path = PACKAGE.joinpath(*module.split(".")[1:])
        return next(filter(Path.is_file, (path / "__init__.py", path.with_suffix(".py"))), None)
    file = getattr(sys.modules.get(module), "__file__", None)
    return Path(file) if file and file.endswith(".py") and not file.startswith(_INSTALLED) else None


def _imports(file: Path) -> Iterator[str]:
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module:
            yield from (node.module, *(f"{node.module}.{alias.name}" for alias in node.names))


def _with_imports(file: Path, found: set[Path]) -> set[Path]:
    found.add(file)
    for imported in filter(None, map(_file_of, _imports(file))):
        if imported not in found:
            _with_imports(imported, found)
    return found


def _digest(patterns: Iterable[str], files: Iterable[Path] = ()) -> str:
    paths = {*files, *(path for pattern in patterns for path in PACKAGE.glob(pattern))}
    return digest(sorted(digest(path.read_bytes().decode("latin-1")) for path in paths))


@cache
def generator_code(family: Family, operator: Path | None) -> str:
    """`operator` is the file of a family that a user added."""
    return _digest(_GENERATOR, _with_imports(operator or Path(family.generate.__code__.co_filename), set()))


@cache
def checker_code(family: Family, operator: Path | None) -> str:
    return _digest(
        _CHECKER, _with_imports(operator or PACKAGE / "families" / family.name / "__init__.py", set())
    )


@cache
def launcher_code() -> str:
    return _digest(_LAUNCHER)


@cache
def torch_host_code() -> str:
    """The entry script of the torch host program stays the same when the program or torch changes."""
    from importlib.metadata import distributions

    installed = (found.version for name in ("torch", "torch_npu") for found in distributions(name=name))
    return digest(_digest(["hosts/torch/**/*.py"]), sorted(installed))
