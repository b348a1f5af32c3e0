"""CMake projects whose own rules would hide an edit, or that write where they should not.

In each, the program is right for as long as its `ok()` is true.
"""

import pytest

from workspaces import TFA, Workspace, cases

pytestmark = pytest.mark.slow

MAIN = """#include <stdlib.h>
int ok(void);
int main(void) { return ok() ? system("cd \\"$KERNELGOLD_DATA\\" && cp o.bin o_out.bin") != 0 : 0; }
"""
OK = "int ok(void) { return 1; }"
LOADS = '#include <dlfcn.h>\nint ok(void) { return *(int*)dlsym(dlopen(AT, RTLD_NOW), "good"); }'
READS = "#include <stdio.h>\nint ok(void) { return fgetc(fopen(AT, \"r\")) == '1'; }"
READS_BESIDE = """#include <stdio.h>
#include <string.h>
#include <unistd.h>
int ok(void) {
  char path[4096] = {0};
  strcpy(path + readlink("/proc/self/exe", path, 4000), ".txt");
  return fgetc(fopen(path, "r")) == '1';
}"""
PROGRAM = "add_executable(k main.c ok.c)\n"
NESTED = {"device/CMakeLists.txt": "project(device C)\nadd_library(ok ok.c)", "device/ok.c": OK}
EXTERNAL = """include(ExternalProject)
ExternalProject_Add(device SOURCE_DIR ${CMAKE_SOURCE_DIR}/device BINARY_DIR device INSTALL_COMMAND "" %s)
add_executable(k main.c)
target_link_libraries(k ${CMAKE_BINARY_DIR}/device/libok.a)
add_dependencies(k device)"""

# By kernel: the CMakeLists.txt, its other files, and the file in which a 1 becomes a 0.
PROJECTS = {
    "cache_default": (
        PROGRAM + 'set(GOOD 1 CACHE STRING "")\ntarget_compile_definitions(k PRIVATE GOOD=${GOOD})',
        {"ok.c": "int ok(void) { return GOOD; }"},
        "CMakeLists.txt",
    ),
    "custom_target": (
        PROGRAM
        + "add_custom_target(device COMMAND cc -shared -fPIC ${CMAKE_SOURCE_DIR}/device.c -o device.so)\n"
        "add_dependencies(k device)\ntarget_link_libraries(k ${CMAKE_DL_LIBS})\n"
        'target_compile_definitions(k PRIVATE AT="${CMAKE_BINARY_DIR}/device.so")',
        {"ok.c": LOADS, "device.c": "int good = 1;"},
        "device.c",
    ),
    "configured_data": (
        PROGRAM + "configure_file(tiling.txt tiling.txt COPYONLY)\n"
        'target_compile_definitions(k PRIVATE AT="${CMAKE_BINARY_DIR}/tiling.txt")',
        {"ok.c": READS, "tiling.txt": "1"},
        "tiling.txt",
    ),
    "undeclared_header": (
        "add_custom_command(OUTPUT ok.o COMMAND cc -c ${CMAKE_SOURCE_DIR}/ok.c DEPENDS ok.c)\n"
        "add_executable(k main.c ok.o)",
        {"ok.c": '#include "good.h"\nint ok(void) { return GOOD; }', "good.h": "#define GOOD 1"},
        "good.h",
    ),
    "external": (EXTERNAL % "BUILD_BYPRODUCTS device/libok.a", NESTED, "device/ok.c"),
    "external_by_make": (EXTERNAL % "", NESTED, "device/ok.c"),
    "header_by_make": (
        PROGRAM,
        {"ok.c": '#include "../elsewhere.h"', "../elsewhere.h": OK},
        "../elsewhere.h",
    ),
    "copied_beside": (
        "set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_SOURCE_DIR}/bin)\n"
        + PROGRAM
        + "add_custom_command(TARGET k "
        "POST_BUILD COMMAND cp ${CMAKE_SOURCE_DIR}/code.txt $<TARGET_FILE:k>.txt)",
        {"ok.c": READS_BESIDE, "code.txt": "1"},
        "code.txt",
    ),
    "searched_archive": (
        "link_directories(../prebuilt)\nadd_executable(k main.c)\ntarget_link_libraries(k ok)",
        {"../prebuilt/ok.c": OK},
        "../prebuilt/ok.c",
    ),
}


def add_project(workspace, name, lists, files):
    heading = "cmake_minimum_required(VERSION 3.4)\nproject(p C)\n"
    for file, text in {"CMakeLists.txt": heading + lists, "main.c": MAIN, **files}.items():
        nested = file.endswith("/CMakeLists.txt")
        (workspace / name).mkdir(exist_ok=True)
        workspace.write(f"{name}/{file}", "cmake_minimum_required(VERSION 3.18)\n" * nested + text + "\n")
    return {"source": name, "target": "k", "cmake_args": ["-G", "Unix Makefiles"] * name.endswith("by_make")}


@pytest.fixture(scope="module")
def before_and_after(tmp_path_factory):
    workspace = Workspace(tmp_path_factory.mktemp("builds") / "workspace")
    kernels = {
        name: add_project(workspace, name, lists, files) for name, (lists, files, _) in PROJECTS.items()
    }
    workspace.config = {"cases": cases(TFA), "kernels": {"tfa": kernels}}
    workspace.save()

    def run():
        workspace.call("sh", "-c", "cd prebuilt && cc -c ok.c && ar rcs libok.a ok.o", status=0)
        workspace.snakemake(status=None)
        return {name: workspace.verdict(TFA, name) for name in kernels}, workspace.statuses()

    before = run()
    assert workspace.snakemake(status=None).steps == set()
    for name, (*_, file) in PROJECTS.items():
        workspace.edit(f"{name}/{file}", "1", "0")
    return before, run()


@pytest.mark.parametrize("name", PROJECTS)
def test_it_passes_and_then_its_edit_is_seen(before_and_after, name):
    for (verdicts, statuses), status in zip(before_and_after, ("PASS", "FAIL"), strict=True):
        assert statuses[TFA, name] == status, verdicts[name]


def test_trees_that_write_the_same_files_among_the_sources_settle_and_keep_the_user_s(tmp_path):
    """A header for each case, and a versioned library, over those of the user's own build."""
    workspace, other = Workspace(tmp_path / "workspace"), "tfa/case_float_H_8_S0_7_S1_9"
    lists = """set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_SOURCE_DIR}/bin)
        set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${CMAKE_SOURCE_DIR}/lib)
        configure_file(shape.h.in ${CMAKE_SOURCE_DIR}/shape.h)
        add_library(ok SHARED ok.c)
        set_target_properties(ok PROPERTIES VERSION 1.2.3 SOVERSION 1)
        add_executable(k main.c)
        target_link_libraries(k ok)"""
    check = '#include <stdlib.h>\n#include "shape.h"\n'
    check += 'int ok(void) { return atoi(getenv("KERNELGOLD_S0")) == S0; }'
    kernel = add_project(workspace, "project", lists, {"ok.c": check, "shape.h.in": "#define S0 @S0@"})
    kernel["cmake_args"] = ["-DS0={s0}"]
    by_hand = ("-S", "project", "-B", "by_hand", "-DS0=1", "-DCMAKE_POLICY_VERSION_MINIMUM=3.5")
    workspace.call("cmake", *by_hand, status=0)
    workspace.call("cmake", "--build", "by_hand", status=0)
    workspace.config = {"cases": cases(TFA, other), "kernels": {"tfa": {"mine": kernel}}}
    workspace.save()
    workspace.snakemake()
    assert workspace.snakemake().steps == set()
    workspace.edit("project/main.c", "!= 0 : 0", "!= 0 : 2")
    workspace.snakemake()
    workspace.edit("project/ok.c", "return", "retrun")
    workspace.snakemake(status=1)
    assert (workspace / "project/bin/k").is_file() and (workspace / "project/lib/libok.so.1").is_file()


def test_undoing_an_edit_that_was_made_during_a_build_or_a_run_does_not_keep_its_pass(tmp_path):
    workspace = Workspace(tmp_path / "workspace")
    mend = f"[ ! -e '{workspace.path}/mend' ] || sed -i s/0/1/"
    lists = (
        PROGRAM
        + "add_custom_target(user COMMAND sh ${CMAKE_SOURCE_DIR}/../user.sh)\nadd_dependencies(k user)"
    )
    workspace.write("user.sh", f"{mend} '{workspace.path}/project/ok.c'")
    built = add_project(workspace, "project", lists, {"ok.c": OK.replace("1", "0")})
    good = workspace.write("good", "0")
    lines = f"{mend} '{good}'\ngrep -q 1 '{good}' && cd \"$KERNELGOLD_DATA\" && cp o.bin o_out.bin; true"
    ready = {"command": workspace.script("ready", lines), "watch": ["good"]}
    workspace.config = {"cases": cases(TFA), "kernels": {"tfa": {"built": built, "ready": ready}}}
    workspace.save()
    workspace.write("mend", "")
    workspace.snakemake(status=1)
    assert set(workspace.statuses().values()) == {"STALE"}
    assert [workspace.verdict(TFA, name)["status"] for name in ("built", "ready")] == ["PASS", "PASS"]
    (workspace / "mend").unlink()
    for file in ("project/ok.c", "good"):
        workspace.edit(file, "1", "0")
    workspace.snakemake(status=1)
    assert set(workspace.statuses().values()) == {"FAIL"}
