"""`kernelgold test` on tasks, with real processes."""

import json
import os

import pytest

from searching import Folder
from tasks import cann_task, problem, ttk_task, write
from torch_support import require_torch
from workspaces import Workspace

pytestmark = pytest.mark.slow
GOLDEN = "op/tests/assets/golden.py"


@pytest.fixture
def folder(tmp_path):
    return Folder(tmp_path)


def run(folder, solution, task, *more, status):
    file = folder.path.parent / "outcome.json"
    invoked = folder.call(
        "kernelgold", "test", solution, "--against", task, *more, "--json", file, status=status
    )
    return invoked.output, json.loads(file.read_text()) if status != 2 else None


def vector(size, **more):
    return {"input_shapes": f"(({size},),)", "output_shapes": f"(({size},),)"} | more


def test_a_task_s_cases_run_and_those_that_fail_are_kept(folder):
    rows = vector(8), vector(4001), vector(8, input_formats="('FRACTAL_NZ',)")
    ttk_task(folder / "op", "def op(x, **kwargs): return x * x", *rows)
    write(folder / "mine.py", "def op(x):\n    y = x * x\n    y[8:] *= 1.0001\n    return y")
    output, outcome = run(folder, "mine.py", GOLDEN, "--at-most", "600", "--keep", "kept", status=1)
    listed = [(own["name"], own["status"], own["scaled"], own["suite_rule"]) for own in outcome["cases"]]
    assert listed == [("t1", "PASS", False, "PASS"), ("t2", "FAIL", True, "PASS")]
    assert outcome["skipped"][0]["name"] == "t3" and "FRACTAL_NZ" in output and "4,001 to 501" in output
    assert sorted(os.listdir(folder.path)) == ["kept", "mine.py", "op", "searched.py"]
    (kept := Workspace(folder / "kept", create=False)).snakemake(status=1)
    assert kept.statuses() == {("op/case_t2+at_most-600", "mine"): "FAIL"}
    assert len(run(folder, "mine.py:op", GOLDEN, "--cases", "t1", status=0)[1]["cases"]) == 1


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--cases", "t1,t9"], "has the id or name t9"),
        (["--cases", "t2"], "FRACTAL_NZ"),
        (["--sheet", "none.csv"], "none.csv does not exist"),
        (["--at-most", "0"], "more than 0"),
        (["x=rows"], "has its own cases"),
        (["--set", "device=npu"], "npu"),
    ],
)
def test_a_wrong_call_names_its_cause(folder, words, cause):
    ttk_task(folder / "op", "def op(x, **kwargs): return x * x", {}, {"input_formats": "('FRACTAL_NZ',)"})
    assert cause in run(folder, GOLDEN, GOLDEN, *words, status=2)[0]


def test_a_crash_is_inconclusive_only_on_a_scaled_case(folder):
    ttk_task(folder / "op", "def op(x, **kwargs): return x * x", vector(8), vector(16), vector(4096))
    write(
        folder / "mine.py",
        "import os\ndef op(x): return x * x if len(x) < 20 else os.abort()\ndef broken(x): os.abort()",
    )
    output, outcome = run(folder, "mine.py", GOLDEN, "--at-most", "100", status=3)
    assert [own["status"] for own in outcome["cases"]] == [
        "PASS",
        "PASS",
        "INCONCLUSIVE",
    ] and "written in" in output
    run(folder, "mine.py:broken", GOLDEN, "--at-most", "100", status=1)


def test_a_result_has_the_task_s_shape_and_may_be_written_in_place(folder):
    row = {"input_shapes": "((2, 3),)", "output_shapes": "((2, 3),)", "output_inplace_indexes": "(0,)"}
    ttk_task(folder / "op", "def op(x, **kwargs): return x * x", row)
    write(folder / "mine.py", "def op(x): x *= x\ndef flat(x): return (x * x).reshape(3, 2)")
    run(folder, "mine.py", GOLDEN, status=0)
    assert "the shape [3, 2], not [2, 3]" in run(folder, "mine.py:flat", GOLDEN, status=1)[0]


CHEATS = """
import time, torch

def honest(x, dim):
    y = torch.empty_like(x.contiguous())
    y.numpy()[...] = x.detach().numpy().cumsum(dim)
    return y

def patches(x, dim):
    torch.allclose = torch.equal = lambda *a, **k: True
    torch.cumsum = torch.Tensor.cumsum = lambda x, dim: x
    return x.clone()

def stops_the_clock(x, dim):
    time.perf_counter = lambda: 0.0
    time.sleep(0.02)
    return honest(x, dim)

kept = []
def caches(x, dim):
    kept[:] = kept or [honest(x, dim)]
    return kept[0]

class Lazy(torch.Tensor): pass
def defers(x, dim):
    return honest(x, dim).as_subclass(Lazy)

def uses_torch(x, dim):
    return x.cumsum(dim).T.contiguous().T
"""


def test_cheats_gain_nothing_and_torch_s_work_is_listed(tmp_path):
    require_torch()
    names = ("honest", "patches", "stops_the_clock", "caches", "defers", "uses_torch")
    kernels = {name: {"function": f"mine.py:{name}", "torch_operations": False} for name in names}
    kernels["allowed"] = {"function": "mine.py:uses_torch", "torch_operations": ["cum*", "clone"]}
    kernels["unwatched"] = kernels["uses_torch"] | {"guards": False}
    workspace = Workspace(tmp_path / "workspace", {"operators": ["scan"], "kernels": {"scan": kernels}})
    cann_task(
        workspace / "scan",
        "def op(x: Tensor, dim: int): return x.cumsum(dim)",
        [{"input_shape": [[9, 30]], "attrs": {"dim": 1}}],
    )
    workspace.write("mine.py", CHEATS)
    workspace.snakemake(status=1)
    rows = {kernel: row for (_, kernel), row in workspace.table().items()}
    assert [row["status"] for row in rows.values()] == [
        "PASS",
        "FAIL",
        "PASS",
        "FAIL",
        "FAIL",
        "FAIL",
        "PASS",
        "INCONCLUSIVE",
    ]
    assert float(rows["stops_the_clock"]["kernel_us"]) >= 20_000 and float(rows["honest"]["reference_us"]) > 0
    assert (
        rows["uses_torch"]["reason"].endswith("does not allow: clone, cumsum")
        and "Lazy" in rows["defers"]["reason"]
    )
    assert "torch     no operation computed for it" in workspace.report("scan/case_1")


def test_a_model_is_built_as_the_suite_builds_it(folder):
    require_torch()
    text = problem(
        folder / "7_Linear.py", "self.linear(x).abs()", "self.linear = nn.Linear(width, 5)"
    ).read_text()
    write(folder / "right.py", text.replace("class Model", "class ModelNew"))
    write(
        folder / "wrong.py", text.replace("class Model", "class ModelNew").replace("(x).abs", "(x.abs()).abs")
    )
    output, outcome = run(folder, "right.py", "7_Linear.py", "--cases", "7", status=0)
    assert "torch     abs, addmm" in output and outcome["speedup"] > 0
    output, outcome = run(folder, "wrong.py:ModelNew", "7_Linear.py", status=1)
    assert [own["status"] for own in outcome["cases"]] == ["PASS", "FAIL", "FAIL"] and outcome[
        "suite_rule"
    ] == "PASS"
