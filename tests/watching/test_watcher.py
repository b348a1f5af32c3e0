"""What the watch must leave alone, edits while a step runs, and a machine where nothing can watch."""

import os
import shutil
import subprocess

import pytest

from small import DEVICE, steps_of
from workspaces import BIN, COPY_TFA, DISPATCH, TFA, Pause, Workspace, cases

pytestmark = pytest.mark.slow

SHOW = """#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>
int main(void) {
  struct stat status;
  errno = 7;
  printf("%d ", stat("/bin/sh", &status));
  printf("%d %ld\\n", errno, (long)status.st_size);
  printf("%d ", access("/no/such", R_OK));
  printf("%d %s\\n", errno, realpath("/bin/../bin/sh", NULL));
  dlopen("libnone.so", RTLD_NOW);
  fclose(fopen("/bin/sh", "r"));
  puts(dlerror());
  fflush(stdout);
  return execlp("echo", "echo", "a", "b", NULL);
}"""


def with_one_kernel(tmp_path, lines, **keys):
    workspace = Workspace(tmp_path / "workspace")
    kernel = {"command": workspace.script("kernel", lines), **keys}
    workspace.config = {"cases": cases(TFA), "kernels": {"tfa": {"mine": kernel}}}
    workspace.save()
    return workspace


def test_a_program_behaves_as_it_does_unwatched(tmp_path):
    subprocess.run(["cc", "-xc", "-", "-o", tmp_path / "show", "-ldl"], input=SHOW.encode(), check=True)
    workspace = with_one_kernel(tmp_path, f"{COPY_TFA}{tmp_path}/show")
    workspace.snakemake()
    plain = subprocess.run([tmp_path / "show"], capture_output=True, check=True).stdout
    assert (workspace / f"results/{TFA}/runs/mine/logs/rank_0.log").read_bytes() == plain


def test_only_what_was_used_is_a_change(tmp_path):
    folder = tmp_path / "workspace"
    workspace = with_one_kernel(tmp_path, f'{COPY_TFA}. "{folder}/shared.sh"\nhelper', setup="env.sh")
    workspace.write("shared.sh", "")
    workspace.write("env.sh", ". ./inner.sh")
    workspace.write("inner.sh", "")
    for place in ("a", "b"):
        workspace.script(f"{place}/helper", "")
    workspace.env["PATH"] = f"{folder}/a:{os.environ['PATH']}"
    workspace.snakemake()
    workspace.write("a/unused", "")
    workspace.env["PATH"] = f"/nowhere:{folder}/a:{folder}/b:{os.environ['PATH']}"
    assert workspace.snakemake("-n").steps == set()
    for file in ("shared.sh", "inner.sh"):
        workspace.write(file, "# edited")
        assert f"{file} changed" in workspace.snakemake("-n").output
        workspace.write(file, "")
    workspace.env["PATH"] = f"{folder}/b:{os.environ['PATH']}"
    assert "PATH leads to another helper" in workspace.snakemake("-n").output


@pytest.mark.parametrize("edit", ["echo 1 > sdk/1/w; echo 0 > sdk/1/w", "rm sdk/1/w", "ln -sfn 2 sdk/latest"])
def test_a_file_that_changes_while_a_run_has_it_leaves_no_pass(tmp_path, edit):
    workspace = with_one_kernel(
        tmp_path, f'cat "{tmp_path}/workspace/sdk/latest/w"\n{Pause.LINE}\n{COPY_TFA}'
    )
    workspace.call("sh", "-c", "mkdir -p sdk/1 sdk/2; echo 0 | tee sdk/1/w sdk/2/w; ln -s 1 sdk/latest")
    Pause(workspace).snakemake(lambda: workspace.call("sh", "-c", edit, status=0), status=1)
    assert workspace.statuses() == {(TFA, "mine"): "STALE"}


def test_files_that_the_user_saves_or_adds_during_a_build_are_sources(small):
    project = "../projects/copier"
    hook = "file(GLOB MORE more_*.c)\ntarget_sources(device PRIVATE ${MORE})\n"
    hook += f"execute_process(COMMAND sh {small / 'hook'})"
    small.write("hook", Pause.LINE)
    small.edit(f"{project}/CMakeLists.txt", "add_executable(dispatch", f"{hook}\nadd_executable(dispatch")

    def meanwhile():
        small.edit(DEVICE, "value * GAIN", "value * gain")
        small.edit(DEVICE, "float on", "float gain = 1;\nfloat on")
        double = "extern float gain;\n__attribute__((constructor)) static void set(void) { gain = 2; }"
        small.write(f"{project}/more_gain.c", double)

    Pause(small).snakemake(meanwhile, status=1)
    assert small.statuses()[TFA, "built"] == "STALE"
    small.snakemake(status=1)
    assert "is 2 times what it should be" in small.report(TFA)
    (small / project / "more_gain.c").unlink()
    small.snakemake(status=1)
    assert small.statuses()[TFA, "built"] == "PASS"


@pytest.mark.parametrize(
    ("folder", "words"), [("BINARY", "overwrote it"), ("SOURCE", "copier/generated_cases.h in its place")]
)
def test_a_project_that_brings_its_own_generated_cases_is_a_build_error(small, folder, words):
    own = "#define TFA_FOR_EACH_CASE(M) M(20, 8, 130, 20, 128, 128, 4, false)"
    line = f'file(WRITE ${{PROJECT_{folder}_DIR}}/generated_cases.h "{own}\\n")'
    small.edit("../projects/copier/CMakeLists.txt", "add_library", f"{line}\nadd_library")
    small.config["kernels"]["tfa"]["built"] |= {"build_per_case": True, "tuning": {"qk_preload": 2}}
    small.save()
    for _ in range(2):
        small.snakemake(f"results/{TFA}/report.txt", status=1)
        verdict = small.verdict(TFA, "built")
        assert verdict["status"] == "BUILD_ERROR"
        assert "generated_cases.h" in verdict["reason"] and words in verdict["reason"]


def test_without_a_compiler_a_verdict_holds_for_one_invocation(tmp_path):
    workspace = with_one_kernel(tmp_path, COPY_TFA)
    (tmp_path / "few").mkdir()
    for program in ("cp", "bash", "sh"):
        (tmp_path / "few" / program).symlink_to(shutil.which(program))
    workspace.env["PATH"] = f"{tmp_path}/few:{BIN}"
    workspace.snakemake()
    again = workspace.snakemake()
    assert again.steps == {f"golden {TFA}"} | steps_of(TFA, "mine") and "needs a C compiler" in again.log


@pytest.mark.parametrize(
    "words",
    [
        ["results/tfa/case_float_H_128_S0_4000000_S1_4000000000/report.txt"],
        ["results/tfb/x/report.txt"],
        ["no-such-target"],
        ["all", "--touch"],
        [f"results/{DISPATCH}/report.txt", "--config", "csaes=1"],
    ],
    ids=["disk", "our target", "their target", "touch", "config"],
)
def test_no_refusal_leaves_a_pass_for_older_sources(small, words):
    small.edit(DEVICE, "value * GAIN", "value * GAIN * 2")
    assert small.snakemake(*words, status=1).steps == set()
    assert "PASS" not in small.report(TFA) + small.report(DISPATCH)
    assert not any((small / "results").glob("*.*ml")) and not (small / "results/summary.csv").exists()
