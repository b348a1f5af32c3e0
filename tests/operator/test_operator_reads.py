"""An operator depends on all that it loads, and on nothing else."""

import os

import pytest

from scaling import CASE, OPERATOR, SCRIPT
from workspaces import Snapshot, Workspace

pytestmark = pytest.mark.slow

OTHER = "other/scale_N_4"


@pytest.fixture(scope="module")
def snapshot(tmp_path_factory):
    """Two operators, each with a helper named `gains`."""
    workspace = Workspace(tmp_path_factory.mktemp("operators") / "workspace")
    workspace.env["PYTHONDONTWRITEBYTECODE"] = ""
    for folder, name in (("op", "scale"), ("op2", "other")):
        workspace.write(f"{folder}/scale.py", OPERATOR.replace('name="scale"', f'name="{name}"'))
        workspace.write(f"{folder}/gains.py", f"FAMILY, START = {name!r}, 1\n")
        workspace.write(f"{folder}/late.py", "GAIN = 1\n")
        workspace.write(f"{folder}/gain.txt", "1")
        workspace.edit(
            f"{folder}/scale.py", "import gains\n", f"import gains\nassert gains.FAMILY == {name!r}\n"
        )
    for file, text in {
        "k/host.py": SCRIPT,
        "k/kernel.py": "GAIN = 1",
        "k/gain.txt": "1",
        "notes": "",
    }.items():
        workspace.write(file, text)
    kernels = {"script": {"command": ["python3", "k/host.py"]}}
    workspace.config = {
        "operators": [{"file": "op/scale.py", "watch": ["notes"]}, "op2/scale.py"],
        "cases": {"scale": ["scale_N_4"], "other": ["scale_N_4"]},
        "kernels": {"scale": kernels, "other": kernels},
    }
    workspace.save()
    workspace.snakemake()
    return Snapshot(workspace)


@pytest.fixture
def workspace(snapshot):
    return snapshot.restored()


@pytest.mark.parametrize("file", ["late.py", "gain.txt"])
def test_what_only_the_reference_loads_reruns_only_the_check_and_past_its_cache(workspace, file):
    workspace.write("k/kernel.py", "GAIN = 1.0")
    workspace.snakemake()  # with the cached reference, which loads neither
    before = (workspace / "op" / file).stat()
    workspace.edit(f"op/{file}", "1", "2")
    os.utime(workspace / "op" / file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert workspace.snakemake(status=1).steps == {f"check {CASE} on script"}
    assert workspace.statuses() == {(CASE, "script"): "FAIL", (OTHER, "script"): "PASS"}


def test_a_helper_a_package_that_shadows_it_and_a_watched_file_rerun_that_golden(workspace):
    workspace.write("op/unused.py", "")
    assert workspace.snakemake("-n").steps == set()
    for file, text in (
        ("op/gains.py", "\n"),
        ("op/gains/__init__.py", "FAMILY = 'scale'"),
        ("notes", "more"),
    ):
        before = (workspace / file).read_text() if (workspace / file).exists() else None
        workspace.write(file, (before or "") + text)
        goldens = {step for step in workspace.snakemake("-n").steps if step.startswith("golden")}
        assert goldens == {f"golden {CASE}"}, file
        if before is None:
            workspace.call("rm", "-r", os.path.dirname(file), status=0)
        else:
            workspace.write(file, before)


def test_another_file_for_the_same_family_is_a_change(workspace):
    workspace.write("op/copy.py", (workspace / "op/scale.py").read_text())
    workspace.config["operators"][0]["file"] = "op/copy.py"
    workspace.save()
    assert "the operator's file changed" in workspace.snakemake("-n").output
