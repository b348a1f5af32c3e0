"""The default workspace from end to end, with the C++ kernels."""

import pytest
import yaml

from helpers import FAMILIES, case_of
from kernelgold.families.matmul.ops import OPS
from workspaces import Snapshot, Workspace, cases

ONE = "tfa/case_float_H_128_S0_512_S1_2048"
SMALL = {
    "dispatch": "dispatch/shape_8_16_2_4_2",
    "combine": "combine/shape_8_16_2_4_2+dtype-float16",
    "matmul": "matmul/matmul_allreduce_M_128_N_256_K_512_PE_2",
    "w4a8": "w4a8/w4a8_M_32_N_256_K_1024_G_256",
    "tfa": "tfa/case_float_H_128_S0_128_S1_1024",
}
FAULTS = {
    "dispatch/dispatch.cpp": ("i % shape.topk", "0"),
    "combine/combine.cpp": ("scale * row[i]", "scale * row[i] * 1.01f"),
    "matmul/collectives.cpp": ("sum[i] += term[i]", "sum[i] += 0.0f * term[i]"),
    "w4a8/w4a8.cpp": ("hi[j] * 16.0f", "hi[j] * 15.0f"),
    "tfa/attention.cpp": ("max_rose ? std::exp(", "false && max_rose ? std::exp("),
}


@pytest.fixture(scope="module")
def first_days(tmp_path_factory):
    """The workspace after one report was asked for, and after `all`; each with its invocation."""
    workspace = Workspace(tmp_path_factory.mktemp("default") / """it's my "工作区" {1}""")
    one = workspace.snakemake(f"results/{ONE}/report.txt"), Snapshot(workspace)
    return one, (workspace.snakemake("-j8", "all"), Snapshot(workspace))


@pytest.fixture
def workspace(first_days):
    return first_days[1][1].restored()


def test_a_report_as_target_runs_only_its_case(first_days):
    invoked, snapshot = first_days[0]
    workspace = snapshot.restored()
    assert invoked.steps == {"build", f"golden {ONE}", f"run {ONE} on cpu", f"check {ONE} on cpu"}
    assert workspace.report(ONE).startswith(f"PASS {ONE}\n\ncpu: PASS on cpu (")
    assert workspace.statuses() == {(ONE, "cpu"): "PASS"}
    assert [path.name for path in (workspace / "results/build").glob("*/tree/bin/*")] == ["tfa"]


def test_the_default_config_passes_and_covers_what_it_should(first_days, workspace):
    invoked, statuses = first_days[1][0], workspace.statuses()
    assert set(statuses.values()) == {"PASS"}
    assert f"{len(statuses)} of {len(statuses)} runs passed" in invoked.output
    assert f"golden {ONE}" not in invoked.steps
    assert workspace.snakemake("-j8", "all").steps == set()

    run = [case_of(target) for target, _ in statuses]
    for name, family in FAMILIES.items():
        own = [case for case in run if case.family is family]
        for field in family.fields:
            seen = {case.values[field.name] for case in own}
            if field.name in ("op", "dtype"):
                assert seen == set(OPS if field.name == "op" else field.choices), name
            if field.name in ("inputs", "routing"):
                assert seen - {field.default}, f"{name} has no probe"
    assert {case.ranks for case in run} >= {2, 3, 4, 8}
    assert all(workspace.verdict(*row)["timing"]["kernel_us"] > 0 for row in statuses)


def test_well_formed_names_need_not_be_in_the_config(workspace):
    targets = [
        "dispatch/shape_3_7_5_3_3+dtype-float16+routing-skewed+seed-1",
        "combine/shape_3_7_2_3_3+dtype-bfloat16+routing-dropped",
        "matmul/allgather_matmul_M_3_N_5_K_7_PE_3+inputs-distinct_b+trans_a+trans_b",
        "w4a8/w4a8_M_1_N_2_K_6_G_3",
        "tfa/case_float_H_1_S0_1_S1_1+causal+lean",
    ]
    workspace.snakemake(*(f"results/{target}/report.txt" for target in targets))
    assert [workspace.report(target).split()[0] for target in targets] == ["PASS"] * 5


def test_planted_faults_fail_on_every_invocation_and_stop_no_other_case(workspace):
    for file, (old, new) in FAULTS.items():
        workspace.edit(f"kernels/{file}", old, new)
    untouched = "matmul/allgather_matmul_M_64_N_128_K_256_PE_4+bf16_bytes-2+dtype-bfloat16"
    workspace.write("few.yaml", yaml.safe_dump({"cases": cases(*SMALL.values(), untouched)}))
    workspace.snakemake(f"results/{SMALL['tfa']}/report.txt", status=1)
    for _ in range(2):
        invoked = workspace.snakemake("all", "--configfile", "few.yaml", status=1)
        wanted = {(target, "cpu"): "FAIL" for target in SMALL.values()} | {(untouched, "cpu"): "PASS"}
        assert workspace.statuses() == wanted
        for target in SMALL.values():
            assert workspace.report(target).startswith("FAIL")
            assert f"FAIL results/{target}/report.txt" in invoked.output
    assert invoked.steps == set()
    assert workspace.snakemake(f"results/{SMALL['tfa']}/report.txt", status=1).steps == set()
    assert "rank 1's term is missing" in workspace.report(SMALL["matmul"])
    assert "source rank" in workspace.report(SMALL["dispatch"])


def test_the_kernel_s_dumps_name_the_stage_that_went_wrong(workspace):
    workspace.edit("kernels/tfa/attention.cpp", *FAULTS["tfa/attention.cpp"])
    workspace.write("dumps.yaml", "kernels: {tfa: {cpu: {source: kernels, target: tfa, dumps: true}}}")
    workspace.snakemake(f"results/{SMALL['tfa']}/report.txt", "--configfile", "dumps.yaml", status=1)
    assert "first wrong stage: sums, in tile 1" in workspace.report(SMALL["tfa"])


def test_shrink_finds_the_smallest_case_that_still_fails(workspace):
    workspace.edit(
        "kernels/tfa/attention.cpp", "max_rose ? std::exp(", "shape_.s1 <= 256 && max_rose ? std::exp("
    )
    start = ("kernelgold", "shrink", "tfa", "case_float_H_128_S0_512_S1_8192+lean", "--kernel", "cpu")
    output = workspace.call(*start, status=0).output
    command = output.splitlines()[-1].split()
    smallest = case_of(command[1].removeprefix("results/").removesuffix("/report.txt"))
    assert smallest.s0 <= 128 and 256 < smallest.s1 <= 384 and not smallest.lean
    workspace.call(*command, status=1)
    assert workspace.report(str(smallest)).startswith("FAIL")

    assert "After 2 of at most 2 runs" in workspace.call(*start, "--runs", "2", status=0).output
    passing = workspace.call(*start[:3], "case_float_H_8_S0_8_S1_8", *start[4:], status=1)
    assert "no failure to shrink" in passing.output
    assert "did you mean 'cpu'" in workspace.call(*start[:5], "cpus", status=2).output
