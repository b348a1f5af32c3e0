"""The first call, another shape, timed calls, layouts and kernels that work in place, in a workspace."""

import pytest

from guarded import CASE, function, program, workspace_with
from torch_support import require_torch

pytestmark = pytest.mark.slow

FIRST = "its first call is wrong, on other inputs, and a later call on those is right"
TIMED = {"warm_up": 1, "calls": 3}
LAYOUT_FAULTS = {
    "ignores_strides": "padded",
    "takes_only_a_row_stride": "transposed",
    "rounds_its_address_down": "offset",
}
BY_FILES = """import array, sys
x = array.array("f", open(sys.argv[3] + "/x.bin", "rb").read())
y = array.array("f", [2 * x[i] + x[i // 13 * 13 + 12] for i in range(len(x))])
open(sys.argv[4] + "/y.bin", "wb").write(y)
"""
IN_PLACE = """import kernelgold as kg


def twice(x):
    x[:] = 2 * x + x[:, -1:]


FAMILY = kg.family_of(twice, {"x": "rows width"}, {"x": "rows width"}, name="changed")
"""


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    kernels = {}
    for host, entry in (("numpy", function), ("cpu", program)):
        kernels |= {f"{host}-{name}": entry(name) for name in ("tunes", "is_a_little_wrong_at_first")}
        kernels |= {f"{host}-{name}": entry(name, **TIMED) for name in ("remembers", "rests_when_warm")}
        kernels |= {
            f"{host}-{name}": entry(name, layouts="all", padded_strides=False)
            for name in ("right", *LAYOUT_FAULTS)
        }
    kernels |= {
        name: function(name)
        for name in ("caches_a_plan", "keeps_its_first_buffer", "serves_one_shape", "dies_on_other_shapes")
    }
    kernels |= {
        "one_shape": function("caches_a_plan", guards={"other_shape": False}),
        "narrow": function("right", only={"width": 13, "rows": {"min": 7}}),
        "unclaimed": function("takes_only_a_row_stride", layouts=["padded", "offset"]),
        "fine": function("right", resolves=1e-3),
        "too_fine": function("right", resolves=1e-9),
        "spoils": function("spoils"),
        "refuses_varied_data": function("refuses_varied_data", **TIMED),
        "raises_later": function("raises_later", guards={"other_shape": False}, **TIMED),
        "unhosted": {"command": ["python3", "-c", BY_FILES], "layouts": "all"},
        "without_files": {"command": ["echo", "fine"], "success": "fine", "resolves": 0.01},
    }
    workspace = workspace_with(tmp_path_factory.mktemp("calls"), kernels)
    workspace.write("changed.py", IN_PLACE)
    workspace.config["operators"].append("changed.py")
    workspace.config["cases"]["changed"] = ["changed_rows_9_width_13"]
    workspace.config["kernels"]["changed"] = {
        name: function(name, layouts="all") for name in ("in_place", "in_place_and_wrong", "returns")
    }
    ranged = (workspace / "functions/twice.py").read_text().replace('width"}, {', 'width in [1, 2]"}, {')
    workspace.write("ranged.py", ranged.replace('"})', '"}, name="ranged")'))
    workspace.config["operators"].append("ranged.py")
    workspace.config["cases"]["ranged"] = ["ranged_rows_9_width_13"]
    workspace.config["kernels"]["ranged"] = {"cpu-remembers": program("remembers", **TIMED)}
    workspace.save()
    workspace.snakemake(status=1)
    return workspace


@pytest.mark.parametrize("fault", ["tunes", "is_a_little_wrong_at_first"])
@pytest.mark.parametrize("host", ["numpy", "cpu"])
def test_a_wrong_first_call_gets_a_full_verdict(workspace, host, fault):
    verdict = workspace.verdict(CASE, f"{host}-{fault}")
    assert (verdict["status"], verdict["reason"]) == ("FAIL", FIRST)
    assert ("3" if fault == "tunes" else "1.001") in " ".join(verdict["outputs"][0]["patterns"])


def test_a_cache_that_lacks_the_shape_fails(workspace):
    verdict = workspace.verdict(CASE, "caches_a_plan")
    assert (verdict["status"], verdict["guards"]["other_shape"]) == ("FAIL", "twice_rows_4_width_6")
    assert "it keeps something from one shape for the next" in verdict["notes"][0]
    assert workspace.verdict(CASE, "one_shape")["status"] == "PASS"
    workspace.call(f"results/{CASE}/runs/caches_a_plan/replay.sh", status=1)


def test_a_crash_on_the_case_after_the_other_shape_counts(workspace):
    verdict = workspace.verdict(CASE, "keeps_its_first_buffer")
    assert verdict["status"] == "CRASH" and "ValueError at kernels.py" in verdict["reason"]
    assert "it keeps something from one shape for the next" in verdict["notes"][0]


def test_the_other_shape_is_one_that_the_kernel_takes(workspace):
    assert workspace.verdict(CASE, "narrow")["guards"]["other_shape"] == "twice_rows_8_width_13"


@pytest.mark.parametrize("kernel", ["serves_one_shape", "dies_on_other_shapes"])
def test_a_failure_on_the_other_shape_counts_for_nothing(workspace, kernel):
    verdict = workspace.verdict(CASE, kernel)
    assert verdict["status"] == "PASS" and "other_shape" not in verdict["guards"]
    assert verdict["notes"] == ["a call on twice_rows_4_width_6 failed, so it ran again without that"]
    workspace.call(f"results/{CASE}/runs/{kernel}/replay.sh", status=0)


@pytest.mark.parametrize(
    ("case", "host"), [(CASE, "numpy"), (CASE, "cpu"), ("ranged/ranged_rows_9_width_13", "cpu")]
)
def test_no_timed_call_has_data_that_the_kernel_has_seen(workspace, case, host):
    log = (workspace / f"results/{case}/runs/{host}-remembers/logs/rank_0.log").read_text()
    calls = [line.split()[0] for line in log.splitlines() if line.endswith(" 9 13")]
    assert calls == ["miss", *["miss"] * sum(TIMED.values()), "hit", "hit"]
    assert workspace.verdict(case, f"{host}-remembers")["status"] == "PASS"


@pytest.mark.parametrize("host", ["numpy", "cpu"])
def test_the_last_timed_call_is_judged(workspace, host):
    verdict = workspace.verdict(CASE, f"{host}-rests_when_warm")
    assert verdict["status"] == "FAIL" and "only one is right" in verdict["reason"]


@pytest.mark.parametrize("fault", LAYOUT_FAULTS)
@pytest.mark.parametrize("host", ["numpy", "cpu"])
def test_each_layout_finds_its_fault(workspace, host, fault):
    verdict, layout = workspace.verdict(CASE, f"{host}-{fault}"), LAYOUT_FAULTS[fault]
    assert verdict["status"] == "FAIL" and verdict["reason"].startswith(f"with {layout} inputs: ")
    assert f"replay.sh --layout {layout}" in verdict["notes"][-1]


def test_right_kernels_pass_in_the_layouts_that_they_claim(workspace):
    for kernel, layouts in (("numpy-right", 3), ("cpu-right", 3), ("unclaimed", 2)):
        verdict = workspace.verdict(CASE, kernel)
        assert (verdict["status"], len(verdict["guards"]["layouts"])) == ("PASS", layouts)
        assert verdict["timing"]["runs"] == 1


def test_replay_takes_a_layout(workspace):
    script = f"results/{CASE}/runs/cpu-takes_only_a_row_stride/replay.sh"
    workspace.call(script, status=0)
    workspace.call(script, "--layout", "transposed", status=1)


def test_a_kernel_works_in_place_where_the_reference_does(workspace):
    verdicts = {
        kernel: workspace.verdict("changed/changed_rows_9_width_13", kernel)
        for kernel in workspace.config["kernels"]["changed"]
    }
    assert [verdict["status"] for verdict in verdicts.values()] == ["PASS", "FAIL", "FAIL"]
    assert "inputs" in verdicts["in_place"]["guards"]["on"]
    assert "give an output that input's name" in workspace.verdict(CASE, "spoils")["notes"][0]


def test_a_pass_that_resolves_too_little_is_inconclusive(workspace):
    assert [workspace.verdict(CASE, name)["status"] for name in ("fine", "too_fine")] == [
        "PASS",
        "INCONCLUSIVE",
    ]


def test_a_kernel_may_refuse_varied_data_but_not_every_second_call(workspace):
    verdict = workspace.verdict(CASE, "refuses_varied_data")
    assert verdict["status"] == "PASS" and "its timed calls repeat theirs" in verdict["notes"][0]
    workspace.call(f"results/{CASE}/runs/refuses_varied_data/replay.sh", status=0)
    assert workspace.verdict(CASE, "raises_later")["status"] == "CRASH"


@pytest.mark.parametrize(("kernel", "key"), [("unhosted", "`layouts`"), ("without_files", "`resolves`")])
def test_a_claim_that_could_not_be_tested_is_no_pass(workspace, kernel, key):
    verdict = workspace.verdict(CASE, kernel)
    assert verdict["status"] == "INCONCLUSIVE" and f"{key} needs" in verdict["reason"]


def test_what_torch_keeps_from_the_other_shape(tmp_path):
    require_torch()
    says = {
        "overruns_a_kept_workspace": "it writes past the end of a tensor that it allocated [4]: 5 elements",
        "zeroes_its_accumulator_late": "in its first call: ",
        "resizes_storages": "",
        "takes_a_whole_storage": "",
    }
    kernels = {name: function(name, arrays="torch") for name in says}
    for name, scale, text in (("compiled", 1, ""), ("miscompiled", 2, "y.bin: 117 of 117")):
        kernels[name], says[name] = function("compiled", arrays="torch", tuning={"scale": scale}), text
    workspace = workspace_with(tmp_path, kernels)
    workspace.snakemake(status=1)
    for name, text in says.items():
        verdict = workspace.verdict(CASE, name)
        assert verdict["status"] == ("FAIL" if text else "PASS") and verdict["reason"].startswith(text), name
    assert workspace.verdict(CASE, "resizes_storages")["guards"]["returned"] == ["y"]
