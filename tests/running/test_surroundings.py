"""What a kernel's config puts around its program: wrappers, libraries, memory and known failures."""

import os
import re
import shutil
import subprocess
from xml.etree import ElementTree

import pytest

from workspaces import COPY_TFA, TFA, Workspace, cases

pytestmark = pytest.mark.slow

PROGRAM = """#include <stdlib.h>
int answer(void);
int main(void) {
  char *byte = malloc(1);
  if (getenv("OVERRUN")) byte[1] = 0;
  free(byte);
  return answer() || system("cp $KERNELGOLD_DATA/o.bin $KERNELGOLD_DATA/o_out.bin");
}
"""
VALGRIND = ["valgrind", "--quiet", "--error-exitcode=9"]
RECORD = 'echo "$ASCEND_PROCESS_LOG_PATH $HCCL_HOST_SOCKET_PORT_RANGE" > "$KERNELGOLD_OUTPUT/notes.txt"\n'


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    if not shutil.which("valgrind"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("valgrind is not installed")
    workspace = Workspace(tmp_path_factory.mktemp("around") / ("deep" * 40) / "workspace")
    workspace.env["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))
    workspace.write("app/main.c", PROGRAM)
    workspace.write("app/lib/answer.c", "int answer(void) { return 0; }")
    for step in ("-shared -fPIC lib/answer.c -o lib/libanswer.so", "-g main.c -Llib -lanswer -o bin/main"):
        subprocess.run(f"mkdir -p bin && cc {step}", shell=True, cwd=workspace / "app", check=True)
    linked = {"command": ["app/bin/main"], "library_path": ["app/lib"]}
    crashes, copies = (
        workspace.script("crashes", "kill -SEGV $$"),
        workspace.script("copies", RECORD + COPY_TFA),
    )
    no_cann = (
        "echo 'main: error while loading shared libraries: libascendcl.so: cannot open shared object file'"
    )
    kernels = {
        "unlinked": {"command": ["app/bin/main"]},
        "no_cann": {"command": workspace.script("no_cann", f"{no_cann}; exit 127")},
        "overruns": linked | {"env": {"OVERRUN": "1"}},
        "sanitized": linked | {"wrapper": VALGRIND},
        "caught": linked | {"wrapper": VALGRIND, "env": {"OVERRUN": "1"}},
        "wrapped": {
            "command": copies,
            "wrapper": [*workspace.script("around", 'shift; "$@"'), "rank-{rank}"],
        },
        "known": {
            "command": crashes,
            "known_failures": {"other": "no", "tfa/*_S1_130": "the tail is not handled"},
        },
        "unknown": {"command": crashes, "known_failures": {"*_S1_13": "no"}},
        "mended": {"command": copies, "known_failures": {"*": "all of it"}, "memory_mb": 1000},
    }
    workspace.config = {"cases": cases(TFA), "kernels": {"tfa": kernels}}
    workspace.save()
    workspace.snakemake(status=1)
    return workspace


def test_the_statuses(workspace):
    assert {kernel: status for (_, kernel), status in workspace.statuses().items()} == {
        **dict.fromkeys(("overruns", "sanitized", "wrapped", "mended"), "PASS"),
        **dict.fromkeys(("unlinked", "no_cann", "caught", "unknown"), "CRASH"),
        "known": "KNOWN_FAILURE",
    }


@pytest.mark.parametrize(
    "line",
    [
        "it cannot load libanswer.so: add `library_path: [app/lib]` to the kernel (rank 0 exited",
        "it cannot load libascendcl.so: it belongs to CANN, so give CANN's set_env.sh",
        "rank 0 exited with status 9",
        "Invalid write of size 1",
        "the tail is not handled (CRASH: rank 0 died of signal 11",
        "it passes, so remove or narrow the entry '*' of `known_failures`",
    ],
)
def test_the_report(workspace, line):
    assert line in workspace.report(TFA)


def test_a_known_failure_is_skipped_in_junit_and_does_not_fail_the_invocation(workspace):
    junit = ElementTree.parse(workspace / "results/junit.xml")
    assert "the tail is not handled" in junit.find("testsuite[@name='tfa.known']/testcase/skipped").get(
        "message"
    )
    workspace.call("kernelgold", "run", "--kernel", "known", "--kernel", "mended", status=0)
    assert (
        "all are KNOWN_FAILURE" in workspace.call("kernelgold", "run", "--kernel", "known", status=1).output
    )


def test_cann_gets_a_short_way_to_a_deep_log_folder(workspace):
    folder, ports = workspace.verdict(TFA, "mended")["notes"][0].split()[-2:]
    assert (len(folder) < 200, ports) == (True, "auto")
    assert (workspace / f"results/{TFA}/runs/mended/logs").samefile(folder)


def test_memory_mb_is_asked_for_on_top_of_enough_for_torch(workspace):
    def asked(kernel):
        words = (f"results/{TFA}/runs/{kernel}/output", "-f", "--resources", "mem_mb=100000", "--verbose")
        log = workspace.snakemake(*words).output
        return 100000 - int(re.search(r"Resources after job selection: .*'mem_mb': (\d+)", log)[1])

    assert asked("mended") - 1000 == asked("wrapped") > 100 + 220
