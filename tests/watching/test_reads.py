"""Edits that no list of files would catch. Each program prints `good` until its edit, and `bad` after it."""

import os
import re
import shlex
import sys

import pytest

from workspaces import BIN, TFA, Workspace, cases

pytestmark = pytest.mark.slow

PYTHON = shlex.quote(sys.executable)
SAYS = "#include <stdio.h>\nconst char* word(void);\nint main(void) { return puts(word()) < 0; }"
OPENS = """#include <dlfcn.h>
const char* word(void) {
  void* library = dlopen("libplug.so", RTLD_NOW);
  return library ? ((const char* (*)(void))dlsym(library, "word"))() : "good";
}"""
GLOBS = """#include <glob.h>
const char* word(void) {
  glob_t found;
  return glob("@/*/*.cfg", 0, 0, &found) == 0 && found.gl_pathc == 1 ? "good" : "bad";
}"""
# For the shell lines below. `word WORD FILE` writes C; `lib` and `archive` compile it; `say` writes a script.
TOOLS = f"""set -e
put() {{ mkdir -p "$(dirname "$1")"; printf '%s\\n' "$2" > "$1"; }}
word() {{ put "$2" "const char* word(void) {{ return \\"$1\\"; }}"; }}
lib() {{ word $1 "$2.c"; cc -shared -fPIC "$2.c" -o "$2"; rm "$2.c"; }}
archive() {{ word $1 "$2.c"; cc -c "$2.c" -o "$2.o"; ar rcs "$2" "$2.o"; rm "$2.c" "$2.o"; }}
say() {{ put "$2" "#!/bin/sh"; echo "echo $1" >> "$2"; chmod +x "$2"; }}
install() {{ put site-packages/w.py "W = '$1'"; put site-packages/w-$2.dist-info/RECORD "w.py,$1,"; }}
says() {{ put says.c {shlex.quote(SAYS)}; }}
opens() {{ says; put opens.c {shlex.quote(OPENS)}; cc says.c opens.c -ldl -o k '-Wl,-rpath,$ORIGIN/lib'; }}
linked() {{ says; cc says.c -o k -L$1 -lw $2; }}
"""

# By kernel: the lines that make it, its command, and the edit. `@` is its folder.
PROGRAMS = {
    "late_import": (
        "put host.py 'print((lambda: __import__(\"w\").W)())'; put w.py 'W = \"good\"'",
        f"{PYTHON} @/host.py",
        "put w.py 'W = \"bad\"'",
    ),
    "old_bytecode": (
        "put host.py 'import p.a'; put p/a.py 'from . import w'; put p/w.py 'print(\"good\")'",
        f"env -u PYTHONDONTWRITEBYTECODE {PYTHON} -E @/host.py",
        "ls p/__pycache__/w*; cp -p p/w.py old; put p/w.py 'print(\"bad\" )'; touch -r old p/w.py",
    ),
    "optional_import": (
        "put host.py 'try: import fast\nexcept ImportError: print(\"good\")'",
        f"{PYTHON} @/host.py",
        "put fast.py 'print(\"bad\")'",
    ),
    "shadowing_package": (
        "put host.py 'import w'; put w.py 'print(\"good\")'",
        f"{PYTHON} @/host.py",
        "put w/__init__.py 'print(\"bad\")'",
    ),
    "installed_package": (
        "put host.py 'import w; print(w.W)'; install good 1",
        f"env PYTHONPATH=@/site-packages {PYTHON} @/host.py",
        "rm -r site-packages/w-1.dist-info; install bad 2",
    ),
    "installed_package_edited_by_hand": (
        "put host.py 'import w; print(w.W)'; install good 1",
        f"env PYTHONPATH=@/site-packages {PYTHON} @/host.py",
        "put site-packages/w.py 'W = \"bad\"'",
    ),
    "installed_package_gains_a_module": (
        "put host.py 'try: import p.fast\nexcept ImportError: print(\"good\")';"
        "put site-packages/p/__init__.py ''; put site-packages/p-1.dist-info/RECORD p/__init__.py,,",
        f"env PYTHONPATH=@/site-packages {PYTHON} @/host.py",
        "put site-packages/p/fast.py 'print(\"bad\")'",
    ),
    "namespace_package": (
        "put host.py 'try: import fast.w\nexcept ImportError: print(\"good\")'",
        f"{PYTHON} @/host.py",
        "put fast/w.py 'print(\"bad\")'",
    ),
    **{
        f"first_glob_of_{name.strip('.').replace('.', '_')}": (
            f'put host.py \'import glob; print("bad" if glob.glob("@/{name}*") else "good")\'',
            f"{PYTHON} @/host.py",
            f"put {name} ''",
        )
        for name in ("a.cfg", "tuning.log", "results", ".cache")
    },
    "glob_in_c": (
        f"put 1/a.cfg ''; mkdir 2; says; put globs.c {shlex.quote(GLOBS)}; cc says.c globs.c -o k",
        "@/k",
        "put 2/b.cfg ''",
    ),
    "log_that_was_absent": ("true", "sh -c 'test -e @/t.log && echo bad || echo good'", "put t.log ''"),
    "file_that_it_wrote_and_read": ("true", "sh -c 'cd @; test -e w || echo good > w; cat w'", "put w bad"),
    "file_that_it_only_wrote": (
        "true",
        "sh -c 'cd @; if test -e w; then cat w; else echo good | tee w; fi'",
        "put w bad",
    ),
    "file_in_a_folder_that_it_moved": (
        "true",
        "sh -c 'cd @; test -e c || { mkdir t; echo good > t/w; mv t c; }; cat c/w'",
        "put c/w bad",
    ),
    "file_added_to_a_folder_that_it_made": (
        "true",
        "sh -c 'cd @; mkdir c && echo good > c/1; cat c/$(ls c | tail -n 1)'",
        "put c/2 bad",
    ),
    "link_that_it_made": (
        "put 1/w good; put 2/w bad",
        "sh -c 'cd @; test -e latest || ln -s 1 latest; cat latest/w'",
        "ln -sfn 2 latest",
    ),
    "link_that_it_tried_to_make_a_folder": (
        "put 1/w good; put 2/w bad; ln -s 1 latest",
        "sh -c 'cd @; mkdir -p latest; cat latest/w'",
        "ln -sfn 2 latest",
    ),
    "globbed_data": (
        "put 1.txt good; put host.py 'import glob; print(open(max(glob.glob(\"@/*.txt\"))).read())'",
        f"{PYTHON} @/host.py",
        "put 2.txt bad",
    ),
    "data_without_environment": (
        "put w good",
        "sh -c 'env -i /bin/cat @/w'",
        "put w bad; touch -d 2001-01-01 w",
    ),
    "program_earlier_on_path": ("say good b/k", "env PATH=@/a:@/b k", "say bad a/k"),
    "program_made_executable": (
        "say good b/k; say bad a/k; chmod -x a/k",
        "env PATH=@/a:@/b k",
        "chmod +x a/k",
    ),
    "interpreter_behind_a_link": (
        "says; for w in good bad; do word $w $w/w.c; cc says.c $w/w.c -o $w/i; done; ln -s good latest;"
        "put k '#!@/latest/i'; chmod +x k",
        "nice @/k",
        "ln -sfn bad latest",
    ),
    "library_behind_a_link": (
        "lib good 1/libw.so; lib bad 2/libw.so; ln -s 1 latest; linked latest -Wl,-rpath,@/latest",
        f"taskset -c {min(os.sched_getaffinity(0))} @/k",
        "ln -sfn 2 latest",
    ),
    "library_earlier_in_the_variable": (
        "lib good b/libw.so; linked b",
        "env LD_LIBRARY_PATH=@/a:@/b @/k",
        "lib bad a/libw.so",
    ),
    "library_earlier_in_the_runpath": (
        "lib good b/libw.so; linked b -Wl,-rpath,@/a:@/b",
        "@/k",
        "lib bad a/libw.so",
    ),
    "plug_in_in_the_runpath": ("lib good lib/libplug.so; opens", "@/k", "lib bad lib/libplug.so"),
    "plug_in_that_was_absent": ("opens", "@/k", "lib bad lib/libplug.so"),
    "under_address_sanitizer": (
        "lib good libw.so; linked . '-fsanitize=address -Wl,-rpath,@'",
        "env ASAN_OPTIONS=detect_leaks=1 @/k",
        "lib bad libw.so",
    ),
    "under_gdb": (
        "lib good libw.so; linked . -Wl,-rpath,@",
        "sh -c 'gdb -nx -batch -ex run @/k || @/k'",
        "lib bad libw.so",
    ),
    "compiled_by_make_when_run": (
        "says; word good w.c; put Makefile 'k: w.c; cc says.c w.c -o k'; make",
        "sh -c 'make -s -C @ && @/k'",
        "word bad w.c",
    ),
    "keeps_a_cache_and_a_count": (
        "put w good; put count 0",
        "sh -c 'cd @; mkdir -p cache; cp w cache/$$; ls cache;"
        " echo $(($(cat count) + 1)) > count; cat cache/$$'",
        "put w bad",
    ),
}

PROGRAM = "add_executable(k says.c w.c)\n"
FETCHED = """include(FetchContent)
FetchContent_Declare(common URL @/common)
FetchContent_MakeAvailable(common)
"""
INCLUDES = "put p/w.c '#include <w.h>'; "
# The same for CMake projects in `@/p`: the lines that make it, its CMakeLists.txt, and the edit.
PROJECTS = {
    "header_earlier_in_the_search": (
        INCLUDES + "word good b/w.h",
        PROGRAM + "target_include_directories(k SYSTEM PRIVATE @/a @/b)",
        "word bad a/w.h",
    ),
    "sdk_behind_a_resolved_link": (
        INCLUDES + "word good 1/w.h; word bad 2/w.h; ln -s 1 latest",
        PROGRAM + "file(REAL_PATH @/latest SDK)\ntarget_include_directories(k PRIVATE ${SDK})",
        "ln -sfn 2 latest",
    ),
    "library_that_find_library_prefers": (
        "archive good b/libw.a; mkdir a",
        "add_executable(k says.c)\nfind_library(W w HINTS @/a @/b)\ntarget_link_libraries(k ${W})",
        "archive bad a/libw.a",
    ),
    "archive_earlier_for_the_linker": (
        "archive good b/libw.a",
        "add_executable(k says.c)\ntarget_link_libraries(k -L@/a -L@/b w)",
        "archive bad a/libw.a",
    ),
    "read_while_configuring": (
        "word good p/w.txt",
        'file(READ w.txt W)\nfile(WRITE ${CMAKE_BINARY_DIR}/w.c "${W}")\n' + PROGRAM,
        "word bad p/w.txt",
    ),
    "included_by_the_assembler": (
        'put p/w.txt good; put p/w.c \'asm(".data; w: .incbin \\"@/p/w.txt\\"; .byte 0; .text");'
        " extern char w[]; const char* word(void) { return w; }'",
        PROGRAM,
        "put p/w.txt bad",
    ),
    "fetched_from_a_sibling": (
        "word good common/w.c",
        FETCHED + "add_executable(k says.c ${common_SOURCE_DIR}/w.c)",
        "word bad common/w.c",
    ),
    "added_to_a_fetched_sibling": (
        "word good common/1.c",
        FETCHED
        + "file(GLOB ALL ${common_SOURCE_DIR}/*.c)\nlist(GET ALL -1 W)\nadd_executable(k says.c ${W})",
        "word bad common/2.c",
    ),
    "fetched_and_also_read_by_cmake": (
        "word good common/w.c",
        FETCHED + "file(STRINGS @/common/w.c LINES)\nadd_executable(k says.c ${common_SOURCE_DIR}/w.c)",
        "word bad common/w.c",
    ),
    "deleted_from_a_copied_sibling": (
        INCLUDES + "word good common/w.h; put common/o.h ''; word bad b/w.h",
        "file(COPY @/common/ DESTINATION a)\n"
        + PROGRAM
        + "target_include_directories(k PRIVATE ${CMAKE_BINARY_DIR}/a @/b)",
        "rm common/w.h",
    ),
    "copied_only_once": (
        "word good p/w.txt",
        "if(NOT EXISTS ${CMAKE_BINARY_DIR}/w.c)\nfile(COPY_FILE @/p/w.txt ${CMAKE_BINARY_DIR}/w.c)\nendif()\n"
        + PROGRAM,
        "word bad p/w.txt",
    ),
    "written_outside_only_once": (
        "word good first.c",
        "if(NOT EXISTS @/w.c)\nfile(COPY_FILE @/first.c @/w.c)\nendif()\nadd_executable(k says.c @/w.c)",
        "word bad w.c",
    ),
    "undeclared_tool_outside": (
        "put tool 'cat @/w.c'; word good w.c",
        "add_custom_command(OUTPUT w.c COMMAND sh @/tool > w.c)\n" + PROGRAM,
        "word bad w.c",
    ),
}
# And for `make` in `@/p`, which gives `@/k`: the lines that make it, the Makefile, and the edit.
LINKS = "../k: says.c w.c; $(CC) $(FLAGS) $^ -o $@"
OBJECTS = "CFLAGS = -I.\n../k: says.o w.o other.o; $(CC) $^ -o $@"
FETCHING = f"""cmake_minimum_required(VERSION 3.19)
project(p C)
{FETCHED}add_executable(k says.c ${{common_SOURCE_DIR}}/w.c)"""
BY_CMAKE = "all: ; cmake -B build -G Ninja && cmake --build build && cp build/k .."
MAKEFILES = {
    "product_outside_and_an_unlisted_header": (
        INCLUDES + "word good p/w.h",
        f"FLAGS = -I.\n{LINKS}",
        "word bad p/w.h",
    ),
    "product_outside_and_other_flags": (
        INCLUDES + "word good a/w.h; word bad b/w.h",
        f"FLAGS = -I../a\n{LINKS}",
        "sed -i s,/a,/b, p/Makefile",
    ),
    "header_that_only_another_object_lists": (
        INCLUDES + "word good p/w.h; put p/other.c '#define word other\n#include <w.h>'",
        f"{OBJECTS}\nother.o: w.h",
        "word bad p/w.h",
    ),
    "compiled_by_hand_before": (
        INCLUDES + "word good p/w.h; put p/other.c 'int other;'; (cd p; cc -I. -c w.c)",
        OBJECTS,
        "word bad p/w.h",
    ),
    "header_that_it_made_once": (
        INCLUDES + "word good p/first.h",
        f"FLAGS = -I.\n{LINKS}\n../k: | w.h\nw.h: ; cp first.h $@",
        "word bad p/w.h",
    ),
    "fetches_a_sibling_by_cmake": (
        f"word good common/w.c; put p/CMakeLists.txt {shlex.quote(FETCHING)}",
        BY_CMAKE,
        "word bad common/w.c",
    ),
    "fetched_by_hand_before": (
        f"word good common/w.c; put p/CMakeLists.txt {shlex.quote(FETCHING)};"
        " (cd p; says; cmake -B build -G Ninja)",
        BY_CMAKE,
        "word bad common/w.c",
    ),
    "makes_a_source_executable": (
        "word good p/w.c",
        "all: ; chmod +x w.c; $(CC) says.c w.c -o ../k",
        "word bad p/w.c",
    ),
}
KERNELS = PROGRAMS | PROJECTS | MAKEFILES


def shell(workspace, name, lines):
    (folder := workspace / name).mkdir(exist_ok=True)
    script = f"{TOOLS}cd {folder}\n{lines.replace('@', str(folder))}"
    workspace.call("bash", "-c", script, status=0)


def kernel_for(workspace, name):
    made, how, _ = KERNELS[name]
    how = re.sub(r"(?<!\$)@", str(workspace / name), how)
    if name in PROGRAMS:
        shell(workspace, name, made)
        return {"command": shlex.split(how)}
    shell(workspace, name, f"{made}; cd p 2> /dev/null || {{ mkdir p; cd p; }}; says")
    if name in MAKEFILES:
        workspace.write(f"{name}/p/Makefile", f"{how}\n")
        return {"source": f"{name}/p", "build": ["make"], "command": ["../k"]}
    workspace.write(
        f"{name}/p/CMakeLists.txt", f"cmake_minimum_required(VERSION 3.19)\nproject(p C)\n{how}\n"
    )
    return {"source": f"{name}/p", "target": "k"}


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    """The rows and steps of four invocations: the first, an idle one, one after the edits, an idle one."""
    workspace = Workspace(tmp_path_factory.mktemp("reads") / "workspace")
    workspace.env["PATH"] = f"{BIN}:{os.environ['PATH']}"
    kernels = {name: kernel_for(workspace, name) | {"success": "^good$"} for name in KERNELS}
    workspace.config = {"cases": cases(TFA), "kernels": {"tfa": kernels}}
    workspace.save()

    def invoke():
        steps = workspace.snakemake(status=None).steps
        return workspace.table(), steps

    before = [invoke(), invoke()]
    for name, (*_, edit) in KERNELS.items():
        shell(workspace, name, edit)
    return [*before, invoke(), invoke()]


@pytest.mark.parametrize("name", KERNELS)
def test_it_passes_until_its_edit_and_is_never_run_for_nothing(history, name):
    rows = [table[TFA, name] for table, _ in history]
    assert [row["status"] for row in rows] == ["PASS", "PASS", "FAIL", "FAIL"], [
        row["reason"] for row in rows
    ]
    assert [f"run {TFA} on {name}" in steps for _, steps in history] == [True, False, True, False]


def test_a_second_invocation_does_nothing(history):
    assert history[1][1] == history[3][1] == set()
