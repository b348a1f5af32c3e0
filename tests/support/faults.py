"""Real runs of function kernels on a tensor with four axes, which end in the ways that need explaining."""

from functools import cache

from workspaces import Workspace

HEADS = "scale/scale_batch_2_head_4_token_20_column_16+gain-0.3"
_OPERATOR = """import kernelgold as kg

def scale(x, gain=0.5):
    return gain * x + x

FAMILY = kg.family_of(scale, {"x": "batch head token column"}, {"y": "batch head token column"})
"""
_KERNELS = """import numpy as np

def right(x, y, gain):
    y[:] = gain * x + x

def one_head(x, y, gain):
    right(x, y, gain)
    y[:, 2] += np.random.default_rng(0).choice([-1, 1], y[:, 2].shape)

def nan(x, y, gain):
    right(x, y, gain)
    y[1, 1, 1, 1] = np.nan

def spoils(x, gain):
    y = gain * x + x
    x[0, 0, 0, 0] = 0
    return y
"""


@cache
def every_fault(base):
    """Made once for all tests, which must leave it as it is."""
    workspace = Workspace(base / "faults" / "workspace")
    workspace.write("scale.py", _OPERATOR)
    workspace.write("functions.py", _KERNELS)

    def function(name, **keys):
        return {"function": f"functions.py:{name}", "arrays": "numpy"} | keys

    kernels = {name: function(name) for name in ("right", "one_head", "nan", "spoils")}
    kernels["lenient"] = function("right", judge={"atol": 100})
    kernels["known"] = function("one_head", known_failures={"*": "head 2 races"})
    family, case = HEADS.split("/")
    workspace.config = {"operators": ["scale.py"], "cases": {family: [case]}, "kernels": {family: kernels}}
    workspace.save()
    workspace.snakemake(status=1)
    return workspace
