"""docs/vendor-examples.md, followed on stand-ins for the vendor's programs."""

import re
import shutil

import pytest
import yaml

from cards import pretend_npu_smi, table
from helpers import ROOT
from workspaces import BIN, Snapshot, Workspace

pytestmark = pytest.mark.slow

PAGE = (ROOT / "docs/vendor-examples.md").read_text()
DISPATCH = "dispatch/shape_8_16_2_4_2+dtype-float16"
TFA = "tfa/case_float_H_128_S0_128_S1_1024+tile_s1-256"


def blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGE, re.MULTILINE | re.DOTALL)


@pytest.fixture(scope="module")
def snapshot(tmp_path_factory):
    root = tmp_path_factory.mktemp("vendor") / "projects"
    shutil.copytree(ROOT / "tests/projects/stand_ins", root)
    outside, workspace = Workspace(root, create=False), Workspace(root / "my-tests", create=False)
    outside.env["PATH"] = workspace.env["PATH"] = f"{BIN}:{pretend_npu_smi(root / 'bin', table('A3', [0]))}"
    make, run = blocks("sh")
    assert "2 × Ascend 910 (A3)" in outside.call("bash", "-ec", make, status=0).output
    workspace.write("config/vendor.yaml", blocks("yaml")[0])
    workspace.call("bash", "-ec", run, status=0)
    return Snapshot(workspace)


@pytest.fixture
def workspace(snapshot):
    return snapshot.restored()


def again(workspace, *targets, status=0):
    return workspace.snakemake(
        *(targets or ["all"]), "-j4", "--configfile", "config/vendor.yaml", status=status
    )


def test_each_program_passes_what_it_takes(workspace):
    statuses = workspace.statuses()
    passed = [case.split("/")[0] for (case, _), status in statuses.items() if status == "PASS"]
    assert sorted(passed) == ["combine", "dispatch", "matmul", "matmul", "tfa", "w4a8"]
    assert set(statuses.values()) == {"PASS", "UNSUPPORTED", "KNOWN_FAILURE"}
    assert "on npu (Ascend 910 (A3), cards 0,1)" in workspace.report(DISPATCH)
    assert again(workspace).steps == set()


def test_the_drop_in_scripts_take_the_arguments_shown(workspace):
    workspace.call("bash", "-ec", blocks("bash")[0], status=0)
    assert (workspace / "matmul_data/golden.bin").is_file()


def test_without_only_vendor_the_habits_bite(workspace):
    config = yaml.safe_load(blocks("yaml")[0])
    for kernels in config["kernels"].values():
        kernels["vendor"] = {key: value for key, value in kernels["vendor"].items() if key != "only"} | {
            "timeout": 5
        }
    before = workspace.statuses()
    workspace.write("config/vendor.yaml", yaml.safe_dump(config))
    again(workspace, status=1)
    now = {status for run, status in workspace.statuses().items() if before[run] == "UNSUPPORTED"}
    assert now == {"CRASH", "TIMEOUT", "FAIL", "BUILD_ERROR"}


def test_an_edit_of_the_plug_in_reruns_and_shmems_log_reaches_the_report(workspace):
    workspace.edit("../collectives/bootstrap.c", "= 0", "= 1")
    again(workspace, f"results/{DISPATCH}/report.txt", status=1)
    assert re.search("shmem: .* ERROR .* the bootstrap gave up", workspace.report(DISPATCH))
    assert "INFO" not in workspace.report(DISPATCH)


def test_a_plug_in_that_was_not_built_is_named_with_the_remedy(workspace):
    shutil.rmtree(workspace / "../collectives/build")
    workspace.edit("config/vendor.yaml", "      also_build: [bootstrap]\n", "")
    again(workspace, f"results/{DISPATCH}/report.txt", status=1)
    assert (
        "cannot load libbootstrap.so: if the project builds it, name its target in `also_build`"
        in workspace.report(DISPATCH)
    )


def test_a_plug_in_that_is_no_target(workspace):
    workspace.edit("config/vendor.yaml", "[bootstrap]", "[bootstrab]")
    again(workspace, f"results/{DISPATCH}/report.txt", status=1)
    assert "unknown target 'bootstrab'; did you mean 'bootstrap'?" in workspace.report(DISPATCH)


def test_the_simulator_project_that_writes_its_own_header(workspace):
    config = yaml.safe_load(blocks("yaml")[0]) | yaml.safe_load(blocks("yaml")[1])
    simulated = config["kernels"]["tfa"]["simulated"]
    config["kernels"]["tfa"]["overwritten"] = simulated | {"build_per_case": True}
    workspace.write("config/vendor.yaml", yaml.safe_dump(config))
    again(workspace, f"results/{TFA}/report.txt", status=1)
    assert workspace.verdict(TFA, "simulated")["status"] == "PASS"
    assert "generated_cases.h" in workspace.verdict(TFA, "overwritten")["reason"]
