"""Seeded sequences of edits and kills. After each, the verdicts are those of a clean run and of a model.

KERNELGOLD_TEST_EDITS=300 makes it longer.
"""

import math
import os
import random
import re
import shutil
import signal
import subprocess
import time
from itertools import islice

import pytest

from scaling import CASE, OPERATOR, PROGRAM, SCRIPT
from workspaces import Pause, Workspace

pytestmark = pytest.mark.slow

EDITS, SEQUENCES = int(os.environ.get("KERNELGOLD_TEST_EDITS", "8")), 2
SEED = int(os.environ.get("KERNELGOLD_TEST_SEED", "0"))

LISTS = """cmake_minimum_required(VERSION 3.18)
project(k C)
file(STRINGS gain.txt CONFIGURED)
include(FetchContent)
FetchContent_Declare(common URL ${CMAKE_SOURCE_DIR}/../common)
FetchContent_MakeAvailable(common)
add_executable(k k.c ${common_SOURCE_DIR}/fetched.c)
target_compile_definitions(k PRIVATE CONFIGURED=${CONFIGURED} GIVEN=${GIVEN})
target_include_directories(k SYSTEM PRIVATE ../first ../sdk/latest)
add_custom_command(TARGET k PRE_LINK COMMAND sh ${CMAKE_SOURCE_DIR}/../pause)
"""
# An extension that is compiled when it is run, an autotuner's cache, a glob, a package, and a file outside.
FUNCTION = """import ctypes, glob, os, subprocess
from installed import GAIN
start = os.getcwd()
os.chdir(os.path.dirname(__file__))
if not os.path.exists("tuned.txt"):
    print(1, file=open("tuned.txt", "w"), flush=True)
subprocess.run("cc -shared -fPIC -xc extension.h -o extension.so".split(), check=True)
GAIN *= ctypes.CDLL("./extension.so").gain()
for file in ("tuned.txt", "../../outside/gain.txt", *glob.glob("*.cfg")):
    GAIN *= int(open(file).read())
os.chdir(start)
def run(x):
    return x * GAIN
"""
# Each holds one number, 1 or 2.
NUMBERS = {
    "op/gains.py": "START = {}",
    "op/late.py": "GAIN = {}",
    "op/gain.txt": "{}",
    "script/kernel.py": "GAIN = {}",
    "script/gain.txt": "{}",
    "built/own.h": "#define OWN {}",
    "built/gain.txt": "{}",
    "sdk/a/sdk.h": "#define SDK {}",
    "sdk/b/sdk.h": "#define SDK {}",
    "common/fetched.c": "const int fetched = {}\n;",
    "function/tuned.txt": "{}",
    "function/extension.h": "int gain(void) {{ return {}\n; }}",
    "site-packages/installed.py": "GAIN = {}",
    "../outside/gain.txt": "{}",
}
# Files that are found before another, if they exist.
SHADOWS = {
    "first/sdk.h": "#define SDK {}",
    "op/late/__init__.py": "GAIN = {}",
    "script/kernel/__init__.py": "GAIN = {}",
}


class Model:
    """Edits a workspace, and works out from its files what each kernel should get."""

    def __init__(self, folder, seed):
        self.workspace, self.chance, self.commits = (
            Workspace(folder / "tree/workspace"),
            random.Random(seed),
            [],
        )
        self.workspace.env["PYTHONDONTWRITEBYTECODE"] = ""
        texts = {"op/scale.py": OPERATOR, "script/host.py": SCRIPT, "built/k.c": PROGRAM, "pause": Pause.LINE}
        texts |= {"built/CMakeLists.txt": LISTS, "../.gitignore": "results\n.snakemake\n__pycache__\n*.so\n"}
        texts |= {
            "function/kernel.py": FUNCTION,
            "site-packages/installed-1.dist-info/RECORD": "installed.py,,",
        }
        for file, text in (texts | {file: form.format(1) for file, form in NUMBERS.items()}).items():
            self.workspace.write(file, text)
        (self.workspace / "sdk/latest").symlink_to("a")
        built = {"source": "built", "target": "k", "cmake_args": ["-DGIVEN=1"]}
        kernels = {"built": built, "script": {"command": ["nice", "python3", "script/host.py"]}}
        function = {"function": "function/kernel.py:run", "arrays": "numpy", "guards": False}
        kernels["function"] = function | {
            "wrapper": ["sh", "-c", 'PYTHONPATH=$(dirname "$0")/site-packages "$@"', "pause"]
        }
        self.workspace.config = {"operators": ["op/scale.py"], "cases": {"scale": ["scale_N_4"]}}
        self.workspace.config["kernels"] = {"scale": kernels}
        self.workspace.save()
        (self.workspace / "function/tuned.txt").unlink()
        self.workspace.snakemake()
        self.git("init", "..")
        self.commit()

    def git(self, *words):
        return self.workspace.call(
            "git", "-c", "user.name=test", "-c", "user.email=", *words, status=0
        ).output

    def commit(self):
        self.git("add", "--all")
        self.git("commit", "--allow-empty", "-m", "edits")
        self.commits.append(self.git("rev-parse", "HEAD").strip())

    def number(self, *files):
        text = next(path for file in files if (path := self.workspace / file).exists()).read_text()
        return int(re.findall(r"(?:^|[ =])(\d)$", text, re.MULTILINE)[0])

    def statuses(self):
        number = self.number
        wanted = number("op/late/__init__.py", "op/late.py") * number("op/gain.txt")
        built = number("first/sdk.h", "sdk/latest/sdk.h") * number("built/own.h") * number("built/gain.txt")
        built *= int(re.search(r"GIVEN=(\d)", (self.workspace / "config/config.yaml").read_text())[1])
        script = number("script/kernel/__init__.py", "script/kernel.py") * number("script/gain.txt")
        built *= number("common/fetched.c")
        own = (
            "function/tuned.txt",
            "function/extension.h",
            "site-packages/installed.py",
            "../outside/gain.txt",
        )
        function = math.prod(map(number, (*own, *self.workspace.path.glob("function/*.cfg"))))
        gains = {"built": built, "script": script, "function": function}
        return {(CASE, kernel): "PASS" if gain == wanted else "FAIL" for kernel, gain in gains.items()}

    def _flipped(self, file):
        return NUMBERS[file].format(3 - self.number(file))

    def content(self, file):
        self.workspace.write(file, self._flipped(file))

    def same_mtime(self, file):
        before = (self.workspace / file).stat()
        self.content(file)
        os.utime(self.workspace / file, ns=(before.st_atime_ns, before.st_mtime_ns))

    def renamed_over(self, file):
        os.utime(new := self.workspace.write("new", self._flipped(file)), (1e9, 1e9))
        new.replace(self.workspace / file)

    def linked_elsewhere(self, file):
        target = self.workspace.write(f"store/{self.chance.getrandbits(32)}", self._flipped(file))
        os.utime(target, (1e9, 1e9))
        (self.workspace / file).unlink()
        (self.workspace / file).symlink_to(os.path.relpath(target, (self.workspace / file).parent))

    def sdk_repointed(self, _):
        other = "a" if os.readlink(self.workspace / "sdk/latest") == "b" else "b"
        self.workspace.call("ln", "-sfn", other, "sdk/latest", status=0)

    def folders_swapped(self, _):
        self.workspace.call("sh", "-c", "cd sdk && mv a c && mv b a && mv c b", status=0)

    def shadow(self, _):
        if (self.workspace / (file := self.chance.choice(list(SHADOWS)))).exists():
            shutil.rmtree((self.workspace / file).parent)
        else:
            self.workspace.write(file, SHADOWS[file].format(self.chance.choice((1, 2))))

    def globbed(self, _):
        if (file := self.workspace / "function/more.cfg").exists():
            file.unlink()
        else:
            file.write_text("2")

    def tree_copied(self, _):
        """The original stays, and the edits go on in the copy."""
        tree = self.workspace.path.parent
        copy = tree.with_name(f"tree{self.chance.getrandbits(32)}")
        self.workspace.path = shutil.copytree(tree, copy, symlinks=True) / "workspace"
        self.content("../outside/gain.txt")

    def config(self, _):
        given = "GIVEN=1" in (self.workspace / "config/config.yaml").read_text()
        self.workspace.edit("config/config.yaml", *("GIVEN=1", "GIVEN=2")[:: 1 if given else -1])

    def checkout(self, _):
        self.commit()
        self.git("checkout", "--quiet", self.chance.choice(self.commits[:-1]))

    def during_a_step(self, file):
        """One edit makes the step run, and another comes while it does."""
        self.content(file)
        again = self.chance.choice((self.content, self.same_mtime, self.renamed_over))
        Pause(self.workspace).snakemake(lambda: again(file), status=None, must_pause=False)
        for run, status in self.workspace.statuses().items():
            assert status in ("STALE", self.statuses()[run])

    def killed(self, file):
        self.content(file)
        process = self.workspace.start("snakemake", stdout=subprocess.DEVNULL, start_new_session=True)
        time.sleep(self.chance.uniform(2, 7))
        (os.killpg if self.chance.random() < 0.5 else os.kill)(process.pid, signal.SIGKILL)
        process.wait()

    def edits(self):
        """Each kind and each file has its turn before any has a second."""
        kinds = [self.content, self.same_mtime, self.renamed_over, self.linked_elsewhere, self.during_a_step]
        pairs = [(self.chance.choice(kinds), file) for file in NUMBERS]
        others = [self.sdk_repointed, self.folders_swapped, self.shadow, self.globbed, self.tree_copied]
        others += [self.config, self.checkout, self.killed]
        pairs += [(kind, self.chance.choice(list(NUMBERS))) for kind in others]
        for kind, file in self.chance.sample(pairs, len(pairs)):
            kind(file)
            yield f"{kind.__name__} {file}"
        yield from self.edits()


def outcome(workspace):
    invoked = workspace.snakemake(status=None)
    statuses = workspace.statuses()
    assert invoked.status == int("FAIL" in statuses.values()), invoked.output
    return statuses, {run: workspace.verdict(*run)["outputs"] for run in statuses}


def clean_outcome(workspace):
    folder = workspace.path.parent.with_name("clean")
    shutil.rmtree(folder, ignore_errors=True)
    ignored = shutil.ignore_patterns("results", ".snakemake", "__pycache__", ".git", "kernels")
    shutil.copytree(workspace.path.parent, folder, symlinks=True, ignore=ignored)
    return outcome(Workspace(folder / "workspace", create=False))


@pytest.mark.parametrize("seed", range(SEED, SEED + SEQUENCES))
def test_every_edit_gives_what_a_clean_run_gives(tmp_path, seed):
    model, edits = Model(tmp_path, seed), []
    for edit in islice(model.edits(), EDITS // SEQUENCES):
        edits.append(edit)
        print(len(edits), edits[-1], flush=True)
        statuses, outputs = outcome(model.workspace)
        assert statuses == model.statuses(), edits
        assert (statuses, outputs) == clean_outcome(model.workspace), edits
        assert model.workspace.snakemake(status=None).steps == set(), edits
