"""Projects with a build script of their own."""

import os

import pytest

from workspaces import TFA, Pause, Snapshot, Workspace, cases

pytestmark = pytest.mark.slow

PROGRAM = """#include <stdio.h>
#include <stdlib.h>
#include <sdk.h>
#include "gain.h"
int main(void) {
  if (chdir(getenv("KERNELGOLD_DATA"))) return 1;
  FILE *in = fopen("o.bin", "rb"), *out = fopen("o_out.bin", "wb");
  for (float x; fread(&x, 4, 1, in);) x *= GAIN * SDK * FLAG * 1, fwrite(&x, 4, 1, out);
}
""".replace("<stdlib.h>", "<stdlib.h>\n#include <unistd.h>")
# It knows nothing of the headers.
MAKEFILE = """out/kernel: out/kernel.o
\t$(CC) $< -o $@
out/kernel.o: kernel.c
\tmkdir -p out
\t$(CC) -I../sdk/latest -DFLAG=$(FLAG) -c $< -o $@
"""
KERNEL = {"source": "../project", "build": ["./build.sh", "1"], "command": ["out/kernel"]}


@pytest.fixture(scope="module")
def snapshot(tmp_path_factory):
    config = {"cases": cases(TFA), "kernels": {"tfa": {"k": KERNEL}}}
    workspace = Workspace(tmp_path_factory.mktemp("script") / "workspace", config)
    files = {"project/kernel.c": PROGRAM, "project/Makefile": MAKEFILE, "project/gain.h": "#define GAIN 1"}
    for file, text in (files | {"sdk/a/sdk.h": "#define SDK 1", "sdk/b/sdk.h": "#define SDK 2"}).items():
        workspace.write(f"../{file}", f"{text}\n")
    (workspace / "../sdk/latest").symlink_to("a")
    workspace.script("../project/build.sh", f"make FLAG=$1 || exit\n{Pause.LINE}")
    workspace.snakemake()
    return Snapshot(workspace)


@pytest.fixture
def workspace(snapshot):
    return snapshot.restored()


def edited(file, old, new, long_ago=False):
    def edit(workspace):
        workspace.edit(file, old, new)
        if long_ago:
            os.utime(workspace / file, (1e9, 1e9))

    return edit


@pytest.mark.parametrize(
    "edit",
    [
        edited("../project/kernel.c", "* 1,", "* 2,"),
        edited("../project/kernel.c", "* 1,", "* 2,", long_ago=True),
        edited("../project/gain.h", "1", "2"),
        edited("../sdk/a/sdk.h", "1", "2"),
        edited("../project/Makefile", "$(FLAG)", "2"),
        edited("../project/build.sh", "$1", "2"),
        edited("config/config.yaml", "'1'", "'2'"),
        lambda workspace: workspace.call("ln", "-sfn", "b", "../sdk/latest", status=0),
    ],
    ids=["source", "old mtime", "unlisted header", "SDK", "Makefile", "script", "its words", "link"],
)
def test_no_edit_keeps_a_pass_whatever_the_script_would_skip(workspace, edit):
    edit(workspace)
    workspace.snakemake(status=1)
    assert workspace.statuses() == {(TFA, "k"): "FAIL"}
    assert workspace.snakemake(status=1).steps == set()


def test_its_products_are_no_edit_and_come_back(workspace):
    assert workspace.snakemake().steps == set()
    (workspace / "../project/out/kernel").unlink()
    workspace.snakemake()
    assert workspace.statuses() == {(TFA, "k"): "PASS"}


def test_an_edit_during_the_script_is_not_passed_over(workspace):
    workspace.edit("../project/kernel.c", "* 1,", "* 1.0,")
    Pause(workspace).snakemake(lambda: workspace.edit("../project/gain.h", "1", "2"), status=1)
    assert workspace.statuses() == {(TFA, "k"): "STALE"}
    workspace.snakemake(status=1)
    assert workspace.statuses() == {(TFA, "k"): "FAIL"}


def test_a_kernel_never_passes_on_what_another_script_built(workspace):
    workspace.config["kernels"]["tfa"]["wrong"] = KERNEL | {"build": ["./build.sh", "2"]}
    workspace.save()
    for _ in range(2):
        workspace.snakemake(status=1)
        assert workspace.statuses()[TFA, "wrong"] in ("FAIL", "STALE")


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (
            edited("../project/kernel.c", "return 1", "return one"),
            "`./build.sh 1` in ../project ended with status 2",
        ),
        (edited("config/config.yaml", "out/kernel", "out/colonel"), "the build left no out/colonel"),
        (lambda workspace: (workspace / "../project/build.sh").chmod(0o644), "build.sh: Permission denied"),
    ],
    ids=["fails", "no program", "not executable"],
)
def test_build_errors(workspace, edit, message):
    edit(workspace)
    workspace.snakemake(status=1)
    assert workspace.statuses() == {(TFA, "k"): "BUILD_ERROR"}
    assert message in workspace.report(TFA)


def test_an_edit_that_is_undone_after_a_failed_build_is_built_again(workspace):
    workspace.edit("../project/gain.h", "1", "2")
    workspace.edit("../project/Makefile", "$(CC) $< -o $@", "false")
    workspace.snakemake(status=1)
    workspace.edit("../project/gain.h", "2", "1")
    workspace.edit("../project/Makefile", "false", "$(CC) $< -o $@")
    workspace.snakemake()
    assert workspace.statuses() == {(TFA, "k"): "PASS"}


@pytest.mark.parametrize("file", ["notes.txt", "fork/.git/HEAD"])
def test_a_cmake_tree_is_not_removed_if_it_holds_a_file_of_the_user_s(workspace, file):
    workspace.edit("../project/build.sh", "make ", "mkdir -p tree; touch tree/CMakeCache.txt; make ")
    workspace.snakemake()
    notes = workspace.write(f"../project/tree/{file}", "mine")
    workspace.edit("../project/kernel.c", '#include "gain.h"', "#define GAIN 1")
    (workspace / "../project/gain.h").unlink()
    workspace.snakemake()
    assert notes.read_text() == "mine"
