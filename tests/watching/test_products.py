"""Files that steps write and share, packages that builds install, and trees that are copied."""

import shutil
import sys
import sysconfig

import pytest

from workspaces import Workspace

pytestmark = pytest.mark.slow

OPERATOR = """import kernelgold as kg
def twice(x):
    return 2 * x
FAMILY = kg.family_of(twice, {"x": "n"}, {"y": "n"})
"""
KERNEL = """import ctypes, json, os, subprocess, time
HERE = os.path.dirname(__file__)
{}
def run(x, n):
    return 2 * x * gain(n)
"""
FUNCTION = {"function": "../k/kernel.py:run", "arrays": "numpy"}


def workspace_with(root, lines, sizes=(4,), **kernels):
    config = {"operators": ["twice.py"], "cases": {"twice": [{"n": list(sizes)}]}}
    workspace = Workspace(
        root / "tree/workspace", config | {"kernels": {"twice": kernels or {"k": FUNCTION}}}
    )
    workspace.write("twice.py", OPERATOR)
    workspace.write("../k/kernel.py", KERNEL.format(lines))
    return workspace


def settles(workspace, status, jobs="-j4"):
    """One invocation gives every run this status, and a second runs nothing."""
    workspace.snakemake(jobs, "all", status=int(status != "PASS"))
    assert set(workspace.statuses().values()) == {status}
    assert workspace.snakemake(status=None).steps == set()


TUNER = """def gain(n):
    tuned = json.load(open(f"{HERE}/tuned.json")) if os.path.exists(f"{HERE}/tuned.json") else {}
    if str(n) not in tuned:
        with open(f"{HERE}/tuned.json", "w") as file:
            json.dump(tuned | {n: 1}, file)
    return tuned.get(str(n), 1)"""


def test_an_autotuner_s_cache_is_no_edit_and_another_run_s_write_hides_none(tmp_path):
    workspace = workspace_with(tmp_path, TUNER, (4, 5, 6))
    settles(workspace, "PASS", "-j1")
    workspace.edit("../k/tuned.json", '"4": 1', '"4": 2')
    workspace.snakemake("results/twice/twice_n_7/report.txt")
    assert workspace.report("twice/twice_n_4").startswith("STALE")
    workspace.snakemake(status=1)
    assert workspace.report("twice/twice_n_4").startswith("FAIL")
    assert workspace.snakemake(status=1).steps == set()


# As torch.utils.cpp_extension.load does: one run calls the compiler, and the other waits for it.
COMPILES_OR_WAITS = """try:
    open(f"{HERE}/lock", "x").close()
except FileExistsError:
    open(f"{HERE}/waiting", "w").close()
    while os.path.exists(f"{HERE}/lock"):
        time.sleep(0.02)
    time.sleep(%s)
else:
    for _ in range(1000):
        time.sleep(0 if os.path.exists(f"{HERE}/waiting") else 0.02)
    subprocess.run(["make", "-C", HERE], check=True)
    os.remove(f"{HERE}/waiting"), os.remove(f"{HERE}/lock")
    time.sleep(%s)
gain = ctypes.CDLL(f"{HERE}/gain.so").gain"""


@pytest.mark.parametrize(
    ("delays", "is_one_kernel", "is_prebuilt"),
    [((0, 2), True, False), ((2, 0), True, True), ((0, 2), False, True), ((2, 0), False, False)],
)
def test_a_run_that_waited_for_an_extension_depends_on_its_header(
    tmp_path, delays, is_one_kernel, is_prebuilt
):
    lines = COMPILES_OR_WAITS % delays
    workspace = (
        workspace_with(tmp_path, lines, (4, 5))
        if is_one_kernel
        else workspace_with(tmp_path, lines, a=FUNCTION, b=FUNCTION)
    )
    workspace.write("../k/Makefile", "gain.so: gain.c gain.h\n\tcc -shared -fPIC $< -o $@\n")
    workspace.write("../k/gain.c", '#include "gain.h"\nint gain(void) { return GAIN; }\n')
    workspace.write("../k/gain.h", "#define GAIN 1\n")
    if is_prebuilt:
        workspace.call("make", "-C", "../k", status=0)
    settles(workspace, "PASS")
    workspace.write("../k/gain.h", "#define GAIN 2\n")
    settles(workspace, "FAIL")


def test_a_kernel_that_shares_only_a_cache_with_another_does_not_rerun_for_its_edits(tmp_path):
    other = FUNCTION | {"function": "../k/other.py:run"}
    workspace = workspace_with(tmp_path, TUNER, a=FUNCTION, b=other)
    workspace.write("../k/other.py", KERNEL.format(TUNER))
    settles(workspace, "PASS", "-j1")
    for name, file in (("a", "kernel"), ("b", "other")):
        workspace.edit(f"../k/{file}.py", "2 * x", "x * 2")
        assert {step.split()[-1] for step in workspace.snakemake().steps} == {name}


def test_a_file_beside_a_kernel_counts_only_if_the_kernel_could_import_it(tmp_path):
    workspace = workspace_with(
        tmp_path, "import importlib.metadata as m, csv; m.entry_points(); gain = lambda n: 1"
    )
    settles(workspace, "PASS")
    for file in ("notes.txt", "plots/1.png", "run.log"):
        workspace.write(f"../k/{file}", "")
    assert workspace.snakemake("-n").steps == set()
    workspace.write("../k/csv.py", "")
    assert "k/csv.py was added" in workspace.snakemake("-n").output


def test_pip_install_as_the_build_takes_in_edits_of_the_same_version_and_undoes_an_uninstall(tmp_path):
    python = str(tmp_path / "venv/bin/python")
    pip = [python, "-m", "pip", "install", "--no-index", "--no-deps", "--no-build-isolation", "."]
    kernel = FUNCTION | {"function": "gainlib:run", "python": python, "source": "../project", "build": pip}
    workspace = workspace_with(tmp_path, "", k=kernel)
    workspace.call(sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv", status=0)
    packages = next(tmp_path.glob("venv/lib/*/site-packages"))
    (packages / "outer.pth").write_text(sysconfig.get_path("purelib"))
    workspace.write("../project/pyproject.toml", '[project]\nname = "gainlib"\nversion = "1"\n')
    workspace.write("../project/src/gainlib/__init__.py", KERNEL.format("gain = lambda n: 1"))
    settles(workspace, "PASS")
    workspace.call(python, "-m", "pip", "uninstall", "--yes", "gainlib", status=0)
    settles(workspace, "PASS")
    workspace.edit("../project/src/gainlib/__init__.py", "n: 1", "n: 2")
    settles(workspace, "FAIL")
    workspace.write("../project/src/gainlib/fix.py", "gain = lambda n: 1")
    fixed = "n: 2\ntry: from .fix import gain\nexcept ImportError: pass"
    workspace.edit("../project/src/gainlib/__init__.py", "n: 2", fixed)
    settles(workspace, "PASS")
    (workspace / "../project/src/gainlib/fix.py").unlink()
    settles(workspace, "FAIL")


def test_two_builds_that_write_one_program_never_share_a_pass(tmp_path):
    kernels = {}
    for gain in (1, 2):
        compiles = f"echo 'int gain() {{ return {gain}; }}' | cc -shared -xc - -o ../k/gain.so; sleep 1"
        kernels[f"k{gain}"] = FUNCTION | {"source": f"../p{gain}", "build": ["sh", "-c", compiles]}
    workspace = workspace_with(tmp_path, 'gain = ctypes.CDLL(f"{HERE}/gain.so").gain', **kernels)
    for gain in (1, 2):
        workspace.write(f"../p{gain}/README", "")
    for _ in range(2):
        assert (
            "gain.so changed, and was written by the build of" in workspace.snakemake("-j4", status=1).output
        )
        assert [workspace.statuses()["twice/twice_n_4", k] for k in kernels] in (
            ["PASS", "STALE"],
            ["STALE", "FAIL"],
        )


def test_an_autotuner_s_cache_among_a_build_s_sources_is_no_edit(tmp_path):
    workspace = workspace_with(tmp_path, TUNER, k=FUNCTION | {"source": "../k", "build": ["make"]})
    workspace.write("../k/Makefile", "all: $(wildcard *.c); true\n")
    settles(workspace, "PASS")
    workspace.edit("../k/tuned.json", '"4": 1', '"4": 2')
    settles(workspace, "FAIL")


def copied(workspace, root):
    shutil.copytree(workspace.path.parent, root / "deeper/copy", symlinks=True)
    return Workspace(root / "deeper/copy/workspace", create=False)


def test_a_copy_of_the_whole_tree_watches_its_own_files_and_not_the_original_s(tmp_path):
    built = FUNCTION | {"source": "../k", "build": ["make"], "function": "../k/built.py:run"}
    original = workspace_with(tmp_path, "gain = lambda n: 1", k=FUNCTION, built=built)
    original.write("../k/built.py", KERNEL.format('gain = ctypes.CDLL(f"{HERE}/gain.so").gain'))
    original.write("../k/Makefile", "gain.so: gain.c\n\tcc -shared -fPIC $< -o $@\n")
    original.write("../k/gain.c", '#include "../gain.h"\nint gain(void) { return GAIN; }\n')
    original.write("../gain.h", "#define GAIN 1\n")
    settles(original, "PASS")
    copy = copied(original, tmp_path)
    copy.edit("../k/kernel.py", "n: 1", "n: 2")
    copy.edit("../gain.h", "1", "2")
    settles(copy, "FAIL")
    assert original.snakemake().steps == set()
    original.edit("../k/kernel.py", "n: 1", "n: 3")
    original.edit("../gain.h", "1", "3")
    assert copy.snakemake(status=1).steps == set()


def test_a_copy_that_names_the_original_s_file_by_its_absolute_path_still_watches_that(tmp_path):
    original = workspace_with(tmp_path, "")
    gain = original.write("gain.txt", "1")
    original.write("kernel.py", KERNEL.format(f"gain = lambda n: int(open({str(gain)!r}).read())"))
    original.edit("config/config.yaml", "../k/kernel.py", "kernel.py")
    settles(original, "PASS")
    copy = copied(original, tmp_path)
    assert copy.snakemake().steps == set()
    gain.write_text("2")
    settles(copy, "FAIL")
