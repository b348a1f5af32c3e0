"""Workspaces for tests/projects/functions, and what a report says of each fault there."""

import shutil

from helpers import ROOT
from workspaces import Workspace

CASE = "twice/twice_rows_9_width_13"
SAYS = {
    "writes_past": "it writes past the end of y [9, 13]: 3 elements, at flat index 117 to 119",
    "copies_past": "it writes past the end of y [9, 13]: 1 element, at flat index 117",
    "clamps_past": "it writes past the end of y [9, 13]: 2 elements, at flat index 117 to 118",
    "writes_before": "it writes before the start of y [9, 13]: 1 element, at flat index -1",
    "reads_past": "it reads past the end of x [9, 13]",
    "takes_a_maximum_past": "it reads past the end of x [9, 13]",
    "leaves_rows": "26 elements of y were never written: rows 7–8",
    "adds": "it adds to or reads y without writing it first",
    "spoils": "the kernel changed its input x: 2 elements, at row 1, column 2 to row 1, column 3",
    "accumulates": "a second call breaks: the same inputs gave another result",
    "caches": "a second call breaks: it gave the first call's result",
    "ignores_strides": "it reads between the rows of x [9, 13]",
}


def function(name, **keys):
    return {
        "function": f"functions/kernels.py:{name}",
        "arrays": "numpy",
        "padded_strides": "strides" in name,
    } | keys


def program(fault, target="twice", **keys):
    strides = {"padded_strides": True} if "strides" in fault else {}
    return {"source": "functions", "target": target, "tuning": {"fault": fault}} | strides | keys


def workspace_with(root, kernels, **more):
    config = {"operators": ["functions/twice.py"], "cases": {"twice": [CASE.split("/")[1]]}}
    workspace = Workspace(root / "workspace", config | {"kernels": {"twice": kernels}} | more)
    shutil.copytree(ROOT / "tests/projects/functions", workspace / "functions")
    return workspace
