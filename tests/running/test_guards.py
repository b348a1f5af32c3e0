"""Each fault of memory and of state fails, with a report that says which: through Python and through C++."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from guarded import CASE, SAYS, function, program, workspace_with
from helpers import ROOT
from kernelgold import Refusal, numpy_dtype
from kernelgold.config.load import ConfigSources, load_config
from torch_support import require_torch

pytestmark = pytest.mark.slow

OTHERS = (
    "right",
    "returns",
    "raises",
    "raises_later",
    "returns_too_little",
    "returns_nothing",
    "asks_for_too_much",
)


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    root = tmp_path_factory.mktemp("guards")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", root / "bare"], check=True)
    for name in ("numpy", "numpy.libs"):
        (next(root.glob("bare/lib/*/site-packages")) / name).symlink_to(Path(np.__file__).parents[1] / name)
    kernels = {f"numpy-{name}": function(name) for name in (*SAYS, *OTHERS)}
    kernels |= {
        f"cpu-{name}": program(name)
        for name in (*SAYS, "right", "discards_a_read", "crashes_later", "misnames")
    }
    kernels |= {
        "numpy-strided": function("right", padded_strides=True),
        "cpu-strided": program("right", padded_strides=True),
        "numpy-once": function("accumulates", guards={"second_call": False}),
        "numpy-unguarded": function("spoils", guards=False),
        "numpy-bare": function("right", python=str(root / "bare/bin/python")),
        "cpu-claiming": program("right", device="sim"),
    }
    workspace = workspace_with(root, kernels)
    workspace.snakemake(status=1)
    return workspace


@pytest.mark.parametrize("fault", SAYS)
@pytest.mark.parametrize("host", ["numpy", "cpu"])
def test_each_fault_fails_and_the_report_says_which(workspace, host, fault):
    verdict = workspace.verdict(CASE, f"{host}-{fault}")
    assert verdict["status"] == "FAIL"
    assert any(line.startswith(SAYS[fault]) for line in verdict["guards"]["tripped"]), verdict["guards"]
    assert SAYS[fault] in workspace.report(CASE).split(f"\n{host}-{fault}: FAIL")[1].split("\n\n")[0]


@pytest.mark.parametrize(
    "kernel",
    ["numpy-right", "numpy-returns", "cpu-right", "numpy-strided", "cpu-strided", "numpy-bare"],
)
def test_right_kernels_pass_with_all_guards_and_a_time(workspace, kernel):
    verdict = workspace.verdict(CASE, kernel)
    assert verdict["status"] == "PASS", verdict
    assert verdict["guards"]["on"] == ["unwritten", "bounds", "inputs", "second_call"]
    assert verdict["timing"]["kernel_us"] > 0


def test_the_report_says_what_was_not_guarded(workspace):
    assert (
        workspace.verdict(CASE, "numpy-once")["status"]
        == workspace.verdict(CASE, "numpy-unguarded")["status"]
        == "PASS"
    )
    for line in (
        "guards    none\n",
        "guards    unwritten, bounds, inputs\n",
        "none covers what it returned: y",
    ):
        assert line in workspace.report(CASE)


@pytest.mark.parametrize(
    ("kernel", "status", "phrase"),
    [
        ("cpu-discards_a_read", "FAIL", "it reads past the end of x [9, 13], at flat index 117"),
        ("numpy-raises", "CRASH", "IndexError at kernels.py:"),
        ("numpy-raises_later", "CRASH", "a second call breaks, after the first ended well: RuntimeError"),
        (
            "cpu-crashes_later",
            "CRASH",
            "a second call breaks, after the first ended well: rank 0 died of signal 11",
        ),
        ("numpy-returns_too_little", "FAIL", "the function returned for y the shape [8, 13], not [9, 13]"),
        ("numpy-returns_nothing", "FAIL", "the function returned nothing, and it must return y"),
        ("numpy-asks_for_too_much", "CRASH", "unknown parameter 'widht'; did you mean 'width'?"),
        ("cpu-misnames", "CRASH", "this case has no tensor 'z' (valid: x, y)"),
        ("cpu-claiming", "CRASH", "the kernel's device is sim, and this host's backend is for another"),
    ],
)
def test_other_endings(workspace, kernel, status, phrase):
    verdict = workspace.verdict(CASE, kernel)
    assert verdict["status"] == status
    assert phrase in "\n".join([verdict["reason"], *verdict["log"]])


def test_an_exception_has_the_users_own_traceback(workspace):
    log = "\n".join(workspace.verdict(CASE, "numpy-raises")["log"])
    assert "return x[99]" in log and "kernelgold/rank" not in log


@pytest.mark.parametrize("kernel", ["numpy-spoils", "cpu-spoils"])
def test_replay_has_the_guards_too(workspace, kernel):
    assert SAYS["spoils"] in workspace.call(f"results/{CASE}/runs/{kernel}/replay.sh", status=1).output


def test_an_edit_of_the_function_or_its_module_reruns_it_and_shrink_finds_the_smallest_case(tmp_path):
    workspace = workspace_with(tmp_path, {"mine": {"function": "mine:run", "arrays": "numpy"}})
    workspace.write("mine.py", "from functions.kernels import right as run\n")
    workspace.snakemake()
    assert workspace.snakemake().steps == set()
    workspace.edit("functions/kernels.py", "y[:] = returns(x)\n", "y[:4] = returns(x)[:4]\n")
    assert workspace.snakemake(status=1).steps == {f"run {CASE} on mine", f"check {CASE} on mine"}
    output = workspace.call("kernelgold", "shrink", *CASE.split("/"), "--kernel", "mine", status=0).output
    assert "results/twice/twice_rows_5_width_1/report.txt" in output


def test_a_program_on_the_header_has_several_ranks_and_the_dtype_that_the_file_widens(tmp_path):
    case = "matmul/matmul_allreduce_M_5_N_7_K_33_PE_3+dtype-bfloat16"
    sums = {
        name: {"source": "functions", "target": "sums", "tuning": {"reads_before": name == "wrong"}}
        for name in ("right", "wrong")
    }
    workspace = workspace_with(tmp_path, {}, cases={"matmul": [case.split("/")[1]]})
    workspace.config["kernels"] = {"matmul": sums}
    workspace.save()
    workspace.snakemake(status=1)
    assert workspace.verdict(case, "right")["status"] == "PASS"
    assert workspace.verdict(case, "wrong")["reason"].startswith("it reads before the start of a [5, 33]")


def test_torch_on_the_cpu(tmp_path):
    require_torch()
    faults = ("writes_past", "reads_past", "leaves_rows", "spoils", "accumulates")
    kernels = {name: function(name, arrays="torch") for name in (*faults, "right", "ignores_strides")}
    kernels["by_the_storage-right"] = function("goes_by_the_storage", arrays="torch")
    workspace = workspace_with(tmp_path, kernels)
    workspace.snakemake(status=1)
    for name in kernels:
        verdict = workspace.verdict(CASE, name)
        assert verdict["status"] == ("PASS" if name.endswith("right") else "FAIL"), verdict
        assert verdict["reason"].startswith(SAYS.get(name, ""))


def test_a_triton_kernel_under_the_interpreter_and_a_torch_extension(tmp_path):
    require_torch()
    triton = {"function": "functions/foreign.py:by_triton", "env": {"TRITON_INTERPRET": "1"}}
    extension = {
        "function": "foreign.py:by_extension",
        "source": "functions",
        "build": ["python", "foreign.py"],
    }
    extension["env"] = {"PYTHONPATH": str(tmp_path / "workspace/functions/built")}
    says = {
        "right": "",
        "writes_past": "it writes past the end of y",
        "reads_past": "it reads past the end of x",
    }
    says |= {"leaves_rows": SAYS["leaves_rows"], "spoils": "the kernel changed its input x: 9 elements"}
    kernels = {f"triton-{name}": triton | {"tuning": {"fault": name}} for name in says}
    allocating = triton | {"function": "functions/foreign.py:allocating"}
    kernels |= {
        f"allocating-{name}": allocating | {"tuning": {"fault": name}}
        for name in ("right", "writes_past", "leaves_rows")
    }
    kernels["triton_strided-right"] = kernels["triton-right"] | {"padded_strides": True}
    kernels |= {
        f"extension-{name}": extension | {"tuning": {"fault": name}} for name in ("right", "writes_past")
    }
    workspace = workspace_with(tmp_path, kernels)
    workspace.env["PATH"] = f"{Path(sys.executable).parent}:/usr/bin:/bin"
    workspace.snakemake(status=1)
    for name in kernels:
        verdict = workspace.verdict(CASE, name)
        assert verdict["status"] == ("PASS" if name.endswith("right") else "FAIL"), verdict
        assert verdict["reason"].startswith(says[name.split("-")[1]])
    assert workspace.snakemake(status=1).steps == set()


@pytest.mark.parametrize(
    ("keys", "phrase"),
    [
        ({"function": "kernels.py"}, "must be FILE.py:NAME or module:NAME"),
        ({"function": "absent.py:run"}, "the file absent.py does not exist"),
        ({"function": "a:b", "command": ["true"]}, "cannot stand beside `function`"),
        ({"function": "a:b", "arrays": "numpy", "device": "npu"}, "NumPy arrays cannot be on npu"),
        ({"function": "a:b", "python": "nowhere/python"}, "neither a file in the workspace nor a program"),
        ({"function": "a:b", "guards": {"bound": False}}, "did you mean 'bounds'"),
        ({"command": ["true"], "arrays": "numpy"}, "needs `function`"),
    ],
)
def test_a_wrong_entry_is_refused(tmp_path, monkeypatch, keys, phrase):
    monkeypatch.chdir(workspace_with(tmp_path, {"mine": keys}).path)
    with pytest.raises(Refusal, match=re.escape(phrase)):
        load_config(ConfigSources())


def test_the_headers_16_bit_numbers_round_as_numpys_do(tmp_path):
    (tmp_path / "main.cpp").write_text("""#include "kernelgold.h"
template <typename T> void put(float x) { T narrow = x; x = narrow; fwrite(&x, 4, 1, stdout); }
using namespace kernelgold;
int main() { for (float x; fread(&x, 4, 1, stdin);) put<Half>(x), put<BFloat16>(x); }""")
    subprocess.run(["c++", "-std=c++17", f"-I{ROOT}/kernels/include", "main.cpp"], cwd=tmp_path, check=True)
    values = (
        ((np.arange(1 << 20, dtype=np.uint32) << 12)[:, None] + np.uint32([0, 1, 4095]))
        .view(np.float32)
        .ravel()
    )
    got = np.frombuffer(subprocess.check_output(tmp_path / "a.out", input=values.tobytes()), np.float32)
    with np.errstate(all="ignore"):
        wanted = np.stack(
            [values.astype(numpy_dtype(name)).astype("f4") for name in ("float16", "bfloat16")], 1
        )
    np.testing.assert_array_equal(got, wanted.ravel())
