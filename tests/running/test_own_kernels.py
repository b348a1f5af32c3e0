"""Programs and CMake projects that behave as the vendor's do, well and badly."""

import re
import shutil

import pytest

from helpers import ROOT
from kernelgold.checking.verdict import TRIED_AGAIN
from workspaces import BIN, COPY_DISPATCH, COPY_TFA, DISPATCH, TFA, Snapshot, Workspace, cases, is_running

pytestmark = pytest.mark.slow

MATMUL = "matmul/matmul_allreduce_M_4_N_6_K_8_PE_2"
W4A8 = "w4a8/w4a8_M_2_N_4_K_8_G_4"
WRONG = 'head -c 640 "$KERNELGOLD_DATA/v.bin" > "$KERNELGOLD_DATA/o_out.bin"\n'
LEAVE_CHILDREN = 'sleep 600 & echo $! >> "$PIDS"; setsid sleep 600 & echo $! >> "$PIDS"\n'
CANN_LOG = """mkdir -p "$ASCEND_PROCESS_LOG_PATH/debug/plog"
printf '[INFO] fine\\n[ERROR] RUNTIME aicore exception\\n' > "$ASCEND_PROCESS_LOG_PATH/debug/plog/plog-1.log"
"""

# By case and kernel: the script, more keys, the status, and what the report must say.
PROGRAMS = {
    (TFA, "right"): (LEAVE_CHILDREN + COPY_TFA + "printf '\\377\\376'", {}, "PASS", "vendor    PASS"),
    (TFA, "silent"): ("echo test success", {}, "FAIL", "o_out.bin: missing"),
    (TFA, "short"): (
        COPY_TFA + 'truncate -s 100 "$KERNELGOLD_DATA/o_out.bin"',
        {},
        "FAIL",
        "100 bytes where",
    ),
    (TFA, "wrong"): (WRONG + CANN_LOG, {}, "FAIL", "CANN: [ERROR] RUNTIME aicore exception"),
    (TFA, "honest"): (WRONG + "exit 1", {}, "FAIL", "rank 0 exited with status 1"),
    (TFA, "exits"): (COPY_TFA + "printf '\\264\\355\\316\\363\\n'; exit 3", {}, "CRASH", "rank 0: 错误"),
    (TFA, "vandal"): (
        WRONG + 'cd "$KERNELGOLD_DATA"; cp o_out.bin o.bin; echo > q.bin',
        {},
        "FAIL",
        "are wrong",
    ),
    (TFA, "hangs"): (
        LEAVE_CHILDREN + "echo waiting for flag 3; wait",
        {"timeout": 1},
        "TIMEOUT",
        "for flag 3",
    ),
    (TFA, "flaky"): (
        f'[ -e "$PIDS.ran" ] && exit; touch "$PIDS.ran"\n{COPY_TFA}',
        {"repeat": 3},
        "FAIL",
        "run 2 of 3",
    ),
    (TFA, "picky"): (
        COPY_TFA,
        {"only": {"head_size": [64, 128]}},
        "UNSUPPORTED",
        "head_size 64 or 128, not 8",
    ),
    (TFA, "no_card"): (COPY_TFA, {"device": "cuda"}, "UNSUPPORTED", "cuda (declared, none found)"),
    (TFA, "pretend"): (COPY_TFA, {"device": "npu"}, "PASS", "npu (declared, none found, card 5)"),
    (TFA, "own_card"): (
        COPY_TFA + '[ "$ASCEND_RT_VISIBLE_DEVICES" = 5 ]',
        {"device": "npu", "env": {"ASCEND_RT_VISIBLE_DEVICES": "{card}"}, "setup": "daemon.sh"},
        "PASS",
        "card 5",
    ),
    (TFA, "bad_setup"): (COPY_TFA, {"setup": "broken.sh"}, "BUILD_ERROR", "no toolkit here"),
    (DISPATCH, "one_dies"): (
        '[ "$2" = 1 ] && { echo about to fall; kill -SEGV $$; }\nsleep 600',
        {},
        "CRASH",
        "rank 1 died of signal 11 (Segmentation fault); rank 0 had to be ended",
    ),
    (DISPATCH, "slow_writer"): (
        f'[ "$2" = 0 ] && sleep 0.5\n{COPY_DISPATCH}'
        'printf 12345678 > "output/expert_token_nums_$2.bin"; exit 1',
        {},
        "FAIL",
        "expert_token_nums_0.bin",
    ),
    (DISPATCH, "two_cards"): (
        COPY_DISPATCH,
        {"device": "npu"},
        "UNSUPPORTED",
        "needs 2 npu cards, and there are 1",
    ),
    (MATMUL, "one_file"): (
        'cat "$7/torch_output.bin" 1<> "$7/aclshmem_output.bin"',
        {},
        "PASS",
        "went unchecked",
    ),
    (W4A8, "says_so"): (
        "[ -f ../../examples/36_w4a8_matmul_msd/data/expected.dat ] && echo Compare success.",
        {"success": "Compare success"},
        "PASS",
        "the program's own",
    ),
    (W4A8, "says_not"): ("echo Compare failed.", {"success": "Compare success"}, "FAIL", "Compare failed."),
    (W4A8, "lies"): (
        'echo Compare success.; head -c 16 /dev/zero > "$KERNELGOLD_DATA/output.dat"',
        {"success": "Compare success"},
        "FAIL",
        "all zeros",
    ),
}
SHOW = {
    "args": ["{rank}/{card}/{device}", "{dtype} {{x}} ${HOME} $(touch pwned) '", "{unroll}"],
    "env": {"WHERE": "{data}", "VERSION": "1.10"},
    "tuning": {"unroll": 4},
}


@pytest.fixture(scope="module")
def snapshot(tmp_path_factory):
    workspace = Workspace(tmp_path_factory.mktemp("zoo") / "workspace")
    workspace.env["PIDS"] = str(workspace / "pids")
    workspace.write("broken.sh", "echo no toolkit here; return 1")
    workspace.write("daemon.sh", 'sleep 600 & echo $! >> "$PIDS"')
    kernels = {}
    for (target, name), (script, keys, *_) in PROGRAMS.items():
        command = workspace.script(f"bin/{name}", script)
        kernels.setdefault(target.split("/")[0], {})[name] = {"command": command, **keys}
    show = workspace.script("bin/show", COPY_DISPATCH + 'printf "%s\\n" "$@"; env')
    kernels["dispatch"]["show"] = {"command": ["sh", *show], **SHOW}
    workspace.config = {
        "cases": cases(TFA, DISPATCH, MATMUL, W4A8),
        "kernels": kernels,
        "devices": {"npu": [5]},
    }
    workspace.save()
    workspace.snakemake(status=1)
    return Snapshot(workspace)


@pytest.fixture
def zoo(snapshot):
    return snapshot.restored()


@pytest.mark.parametrize(("target", "name"), PROGRAMS, ids=[name for _, name in PROGRAMS])
def test_each_behaviour_gets_its_status_and_its_reason(zoo, target, name):
    *_, status, telling = PROGRAMS[target, name]
    section = next(part for part in zoo.report(target).split("\n\n") if part.startswith(f"{name}: "))
    assert section.startswith(f"{name}: {status} on "), section
    assert telling in section, section
    assert zoo.statuses()[target, name] == zoo.verdict(target, name)["status"] == status


def test_no_process_outlives_its_run(zoo):
    pids = (zoo / "pids").read_text().split()
    assert len(pids) > 4  # two of each of two programs, and those of a setup script
    assert not any(map(is_running, pids))


def test_a_program_gets_its_arguments_and_environment_without_a_shell(zoo):
    lines = (zoo / f"results/{DISPATCH}/runs/show/logs/rank_1.log").read_text().splitlines()
    port = re.fullmatch(r"tcp://127\.0\.0\.1:(\d+)", lines[2])[1]
    assert lines[:2] + lines[3:11] == ["2", "1", "2", "0", "0", "int32_t", "4", "8", "2", "2"]
    assert lines[11:14] == ["1/1/cpu", "int32 {x} ${HOME} $(touch pwned) '", "4"]
    env = dict(line.split("=", 1) for line in lines[14:] if "=" in line)
    assert env["WHERE"] == env["KERNELGOLD_DATA"] == f"{env['PWD']}/golden/shape_4_8_2_4_2"
    assert [env[f"KERNELGOLD_{name}"] for name in ("RANK", "EXPERTS", "UNROLL")] == ["1", "4", "4"]
    assert env["VERSION"] == "1.10"
    assert re.fullmatch(r"127\.0\.0\.1:(\d+)", env["SHMEM_UID_SESSION_ID"])[1] != port
    assert not list(zoo.path.rglob("pwned"))


def test_replay_reruns_a_run_under_a_wrapper_and_leaves_its_results(zoo):
    script = zoo / f"results/{DISPATCH}/runs/show/replay.sh"
    zoo.script("wrap", 'echo "wrapped rank $KERNELGOLD_RANK"; exec "$@"')
    output = zoo.call(script, "--rank", "1", zoo / "wrap", status=0).output
    assert "wrapped rank 1" in output and "wrapped rank 0" not in output
    assert f"PASS {DISPATCH}" in output
    assert "are wrong" in zoo.call(zoo / f"results/{TFA}/runs/wrong/replay.sh", status=1).output
    assert "cannot start no-such-tool" in zoo.call(script, "no-such-tool", status=2).output


def test_only_crashes_timeouts_and_build_errors_are_tried_again(zoo):
    """So the vandal's overwritten copy of the golden has changed nothing either."""
    again = [f"{target} on {name}" for (target, name), entry in PROGRAMS.items() if entry[2] in TRIED_AGAIN]
    before = zoo.statuses()
    assert zoo.snakemake(status=1).steps == {f"{step} {run}" for step in ("run", "check") for run in again}
    assert zoo.statuses() == before


def test_unsupported_runs_alone_are_no_success(zoo):
    zoo.config["kernels"] = {
        "tfa": {"picky": zoo.config["kernels"]["tfa"]["picky"]},
        "matmul": zoo.config["kernels"]["matmul"],
    }
    zoo.save()
    assert "No run passed" in zoo.snakemake(f"results/{TFA}/report.txt", status=1).output
    zoo.snakemake(f"results/{TFA}/report.txt", f"results/{MATMUL}/report.txt")


@pytest.fixture
def beside_projects(tmp_path):
    shutil.copytree(ROOT / "tests/projects", tmp_path / "their projects")
    return Workspace(tmp_path / "workspace")


def test_shapes_compiled_in_with_outputs_in_the_source_folder_and_a_toolchain_file(beside_projects):
    workspace, other = beside_projects, "tfa/case_float_H_4_S0_256_S1_256+causal+tile_s1-256"
    project = (workspace / "../their projects/copier").resolve()
    workspace.write("toolchain.cmake", 'set(CMAKE_C_COMPILER gcc)\nset(CMAKE_C_FLAGS_INIT "-O0")\n')
    arguments = [f"-DOUT={project}/out", "-DCMAKE_TOOLCHAIN_FILE=toolchain.cmake"]
    mine = {"source": str(project), "target": "attention", "build_per_case": True, "cmake_args": arguments}
    workspace.config = {
        "cases": cases(TFA, other),
        "kernels": {"tfa": {"mine": mine | {"tuning": {"qk_preload": 2}}}},
    }
    workspace.save()
    workspace.snakemake()
    assert workspace.verdict(TFA, "mine")["log"][0] == "rank 0: 20, 8, 130, 20, 128, 128, 2, false"
    assert workspace.verdict(other, "mine")["log"][0] == "rank 0: 256, 4, 256, 128, 128, 256, 2, true"
    assert workspace.verdict(TFA, "mine")["environment"]["compiler"].startswith("GNU ")
    assert workspace.snakemake().steps == set()
    workspace.edit("toolchain.cmake", "-O0", "-DGAIN=3")
    workspace.snakemake(status=1)
    for target in (TFA, other):
        assert float(re.search(r"is (\S+) times", workspace.report(target))[1]) == pytest.approx(3, abs=1e-3)


def test_build_errors_show_the_compiler_s_words_and_stop_no_other_target(beside_projects):
    workspace, source = beside_projects, "../their projects/copier"
    workspace.write(
        "unconfigurable/CMakeLists.txt", 'project(x NONE)\nmessage(FATAL_ERROR "set SOC_VERSION")'
    )
    tfa = {
        "broken": {"source": source, "target": "attention"},
        "typo": {"source": source, "target": "atention"},
        "unconfigured": {"source": "unconfigurable", "target": "x"},
    }
    dispatch = {"fine": {"source": source, "target": "dispatch"}}
    workspace.config = {"cases": cases(TFA, DISPATCH), "kernels": {"tfa": tfa, "dispatch": dispatch}}
    workspace.save()
    workspace.edit(f"{source}/device.c", "value * GAIN", "value * gian")
    workspace.snakemake(status=1)
    assert workspace.statuses() == {(TFA, name): "BUILD_ERROR" for name in tfa} | {(DISPATCH, "fine"): "PASS"}
    report = workspace.report(TFA)
    assert re.search(r"device\.c:3:\d+: error: .gian. undeclared", report)
    assert "did you mean 'attention'" in report and "set SOC_VERSION" in report
    workspace.edit(f"{source}/device.c", "gian", "GAIN")
    workspace.snakemake(status=1)
    assert workspace.statuses()[TFA, "broken"] == "PASS"


def test_what_a_program_loads_at_run_time_makes_it_stale(beside_projects):
    """A ready program's library, and a device binary that a project builds beside its executable."""
    workspace, copier = beside_projects, "../their projects/copier"

    def build_library(gain):
        library = ("-shared", "-fPIC", f"-DGAIN={gain}", f"-I{copier}/../include", f"{copier}/device.c")
        workspace.call("gcc", *library, "-o", "cann/lib64/libdevice.so", status=0)

    (workspace / "cann/lib64").mkdir(parents=True)
    build_library(1)
    workspace.call("gcc", f"{copier}/attention.c", "-Lcann/lib64", "-ldevice", "-o", "ready", status=0)
    workspace.write("set_env.sh", 'export ASCEND_HOME_PATH="$PWD/cann"')
    workspace.write("loader/kernel.txt", COPY_TFA)
    workspace.write(
        "loader/host.c", '#include <stdlib.h>\nint main(void) { return system("sh \'" AT "\'"); }'
    )
    workspace.write(
        "loader/CMakeLists.txt",
        """cmake_minimum_required(VERSION 3.18)
        project(loader C)
        add_custom_command(OUTPUT kernel.o
            COMMAND cp ${PROJECT_SOURCE_DIR}/kernel.txt kernel.o DEPENDS kernel.txt)
        add_custom_target(kernel DEPENDS kernel.o)
        add_executable(host host.c)
        target_compile_definitions(host PRIVATE AT="${PROJECT_BINARY_DIR}/kernel.o")
        add_dependencies(host kernel)""",
    )
    kernels = {
        "ready": {"command": ["ready"], "setup": "set_env.sh"},
        "loader": {"source": "loader", "target": "host"},
    }
    workspace.config = {"cases": cases(TFA), "kernels": {"tfa": kernels}}
    workspace.save()
    workspace.snakemake()
    build_library(2)
    workspace.write("loader/kernel.txt", WRONG)
    workspace.snakemake(status=1)
    assert workspace.statuses() == {(TFA, "ready"): "FAIL", (TFA, "loader"): "FAIL"}


def test_a_workspace_inside_its_project_may_log_there_but_an_edit_during_the_run_is_caught(tmp_path):
    shutil.copytree(ROOT / "tests/projects", tmp_path / "projects")
    workspace = Workspace(tmp_path / "projects/copier/workspace")
    workspace.env |= {"XDG_CACHE_HOME": str(tmp_path / "cache")}
    kernels = {"mine": {"source": "..", "target": "attention"}}
    workspace.config = {"cases": cases(TFA), "kernels": {"tfa": kernels}}
    workspace.save()
    workspace.call("sh", "-c", f'"{BIN}/snakemake" all > output.txt 2>&1', status=0)
    edit = f'sed -i "s/GAIN;/GAIN * 2;/" "{tmp_path}/projects/copier/device.c"\n'
    kernels["editor"] = {"command": workspace.script("editor", edit + COPY_TFA)}
    workspace.save()
    assert "device.c changed" in workspace.snakemake(status=1).output
    assert workspace.statuses() == {(TFA, "mine"): "STALE", (TFA, "editor"): "PASS"}


def test_no_spelling_of_a_target_makes_a_failure_exit_0(tmp_path):
    workspace = Workspace(tmp_path / "workspace")
    kernels = {"tfa": {"wrong": {"command": workspace.script("wrong", WRONG)}}}
    workspace.config = {"cases": cases(TFA), "kernels": kernels}
    workspace.save()
    for target in (
        f"./results/{TFA}/report.txt",
        f"{workspace.path}/results/{TFA}/report.txt",
        "results/junit.xml",
    ):
        assert "1 of 1 runs did not pass" in workspace.snakemake(target, status=1).output
    workspace.snakemake("all", "--omit-from", "gate", status=1)
    verdict = f"results/{TFA}/runs/wrong/verdict.json"
    assert "1 of 1 runs did not pass" in workspace.snakemake(verdict).output
    workspace.snakemake(f"results/{TFA}/runs/wrong/replay.sh", status=1)
    assert (workspace / verdict).exists() and workspace.report(TFA).startswith("FAIL")
