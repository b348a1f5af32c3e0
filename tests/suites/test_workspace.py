"""A whole suite under Snakemake."""

import json

import pytest

from tasks import ttk_task, write
from workspaces import Workspace

pytestmark = pytest.mark.slow
SCALE = "def op(x, by, **kwargs): return x * np.float32(by)"
PROGRAM = """
#include "kernelgold.h"
int main() {
  kernelgold::Host host;
  const float *x = host.input<float>("x"), by = host.real("by");
  float* out = host.output<float>("out");
  return host.run([&] { for (size_t i = 0; i < host.tensor("x").shape[0]; ++i) out[i] = x[i] * by; });
}
"""
PROJECT = """
cmake_minimum_required(VERSION 3.18)
project(mine CXX)
add_executable(right main.cpp)
target_compile_features(right PRIVATE cxx_std_17)
target_include_directories(right PRIVATE ../../kernels/include)
"""


def rows(*factors):
    return [{"attributes": f"{{'by': {factor}}}"} for factor in factors]


def test_every_task_is_reported_and_only_what_changed_reruns(tmp_path):
    kernels = {"mine": {"function": "solutions/{family}.py"}}
    config = {"operators": ["suite/*/tests/assets/golden.py"], "kernels": {"*": kernels}}
    workspace = Workspace(tmp_path / "workspace", config)
    for name in ("right", "close", "unsolved"):
        ttk_task(workspace / f"suite/{name}", SCALE, *rows(3, 5))
    ttk_task(workspace / "suite/broken", "def op(:")
    ttk_task(workspace / "suite/ends", "import os; os._exit(0)")
    for name, factor in (("right", 1), ("close", 1.0001), ("broken", 1)):
        workspace.write(f"solutions/{name}.py", f"def op(x, by): return x * (by * {factor})")
    output = workspace.snakemake(status=1).output
    for line in (
        "1 of 5 tasks (20%) pass\n",
        "2 of 5 tasks (40%) pass by the suite's own rule",
        "1 where the two disagree, with FAIL here and PASS by the suite's rule: close",
        "2 not run, as the task cannot be read: broken, ends",
        "1 not run, as it has no solution: unsolved",
    ):
        assert line in output
    assert "SyntaxError" in workspace.table()["broken/case_unread", "mine"]["reason"]
    assert "PASS by TTK's own rule" in workspace.report("close/case_t1")
    workspace.call("results/close/case_t1/runs/mine/replay.sh", status=1)

    workspace.edit("solutions/close.py", "1.0001", "1")
    workspace.write("solutions/unsolved.py", "def op(x, by): return x * by")
    ttk_task(workspace / "suite/right", SCALE, *rows(3, 7))
    invoked = workspace.snakemake()
    ran = {step.split()[1] for step in invoked.steps}
    assert ran == {
        "right/case_t2",
        *(f"{name}/case_t{at}" for name in ("close", "unsolved") for at in (1, 2)),
    }
    assert "3 of 5 tasks (60%) pass\n" in invoked.output
    assert "Nothing to remove" in workspace.call("kernelgold", "clean", status=0).output
    assert not workspace.snakemake().steps


def test_a_compiled_program_is_a_solution(tmp_path):
    kernels = {"mine": {"source": "solutions/{task}", "target": "{family}"}}
    config = {
        "operators": [{"file": "suite/*/tests/assets/golden.py", "cases": "t2"}],
        "kernels": {"*": kernels},
    }
    workspace = Workspace(tmp_path / "workspace", config)
    for name in ("Right", "Other"):
        ttk_task(workspace / f"suite/{name}", SCALE, *rows(3, 0.3))
    write(workspace / "solutions/Right/main.cpp", PROGRAM)
    write(workspace / "solutions/Right/CMakeLists.txt", PROJECT)
    workspace.snakemake()
    assert workspace.statuses() == {
        ("other/case_t2", "mine"): "UNSUPPORTED",
        ("right/case_t2", "mine"): "PASS",
    }
    described = json.loads((workspace / "results/right/case_t2/golden/case.json").read_text())
    assert described["arguments"] == {"x": {"tensor": "x"}, "by": 0.3} and described["outputs"][0][
        "shape"
    ] == [40]


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({"operators": ["none/*.py"]}, "no operator file or task matches none/*.py"),
        ({"operators": [{"file": "examples/rmsnorm/rmsnorm.py", "at_most": 9}]}, "is an operator file"),
        ({"operators": [{"file": "op/tests/assets/golden.py", "cases": "x"}]}, "no case of these tasks"),
        ({"operators": ["op/tests/assets/golden.py"], "kernels": {"x*": {"k": {}}}}, "unknown family 'x*'"),
    ],
)
def test_a_wrong_config_names_its_cause(tmp_path, config, cause):
    ttk_task((workspace := Workspace(tmp_path / "workspace", config)) / "op", SCALE, *rows(3))
    assert cause in workspace.snakemake(status=1).output
