"""Where the package's own files lie, and the workspace's. The workspace is the working directory."""

import os
import re
from pathlib import Path

PACKAGE = Path(__file__).parents[1]
# A wheel carries the rules and templates inside the package; in a checkout they are the repository's own.
SHIPPED = PACKAGE / "template" if (PACKAGE / "template").is_dir() else PACKAGE.parents[1]

RESULTS = Path("results")
BUILDS = RESULTS / "build"
STATE = RESULTS / ".state"
SET_ASIDE = STATE / "set-aside"  # the cards that this invocation has found unwell
READS = RESULTS / ".reads"  # what the steps were seen to read
FASTEST = RESULTS / "fastest.csv"  # unless a rule of the user's makes that file
SUMMARIES = ("summary.csv", "junit.xml", FASTEST.name, "index.html")
PASSED = RESULTS / "passed.txt"  # the gate's output
SEARCH = "search"  # the folder of a family's searches, beside those of its cases
TASK_SUFFIX = ".task"  # of the file with what a suite's task has been found to hold
SEARCH_OUTCOME = "search.json"
TIMESTAMP = ".snakemake_timestamp"  # Snakemake puts one into each folder that is an output
# What our steps write in a case's folder and in a run's. Anything else there is the user's.
CASE_FILES = re.compile(r"golden(\.receipt|\.log|\.error)?|reference|report\.(txt|log)|\.report\..*")
SEARCH_FILES = re.compile(r"search\.(json|receipt|log|error)|report\.(txt|log)|\.report\..*")
RUN_FILES = re.compile(
    r"(output|logs)(\.\d+)?|heat|replay(\.sh|\.json)?|(run|check)\.(receipt|log|error)|verdict\.json|\..*\.partial"
)


def programs_file(tree: str) -> Path:
    """The output of a tree's build."""
    return BUILDS / tree / "programs.json"


def rules_file() -> str:
    """The file that a Snakefile includes. Rules stay in the package, so that an upgrade reaches them."""
    return str(SHIPPED / "workflow" / "kernelgold.smk")


def numbered(name: str, repeat: int) -> str:
    """`output`, then `output.2` and so on; `repeat` counts from 0."""
    return f"{name}.{repeat + 1}" if repeat else name


def portable_path(path: str) -> str:
    """Relative if it lies in the workspace, so that it still holds after a move."""
    absolute, workspace = os.path.abspath(path), os.getcwd()
    return "." if absolute == workspace else absolute.removeprefix(os.path.join(workspace, ""))


def expanded(path: str) -> Path:
    """With `~` and `~user` replaced. An unknown user stays as written, and so names no file."""
    return Path(os.path.expanduser(path))
