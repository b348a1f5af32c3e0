"""Where the package's own files lie, and the workspace's. The workspace is the working directory."""

import os
from pathlib import Path

PACKAGE = Path(__file__).parents[1]
# A wheel carries the rules and templates inside the package; in a checkout they are the repository's own.
SHIPPED = PACKAGE / "template" if (PACKAGE / "template").is_dir() else PACKAGE.parents[1]

RESULTS = Path("results")
BUILDS = RESULTS / "build"
STATE = RESULTS / ".state"
SUMMARIES = ("summary.csv", "junit.xml", "index.html")


def rules_file() -> str:
    """The file that a Snakefile includes. Rules stay in the package, so that an upgrade reaches them."""
    return str(SHIPPED / "workflow" / "kernelgold.smk")


def numbered(name: str, repeat: int) -> str:
    """`output`, then `output.2` and so on; `repeat` counts from 0."""
    return f"{name}.{repeat + 1}" if repeat else name


def portable_path(path: str) -> str:
    """Relative if it lies in the workspace, so that it still holds after a move."""
    relative = os.path.relpath(path)
    return os.path.abspath(path) if relative.split(os.sep)[0] == os.pardir else relative
