"""Real workspaces for the tests that go through Snakemake."""

import copy
import csv
import json
import os
import re
import select
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import yaml

from kernelgold.commands.init import create_workspace

BIN = Path(sys.executable).parent
TFA = "tfa/case_float_H_8_S0_20_S1_130"
DISPATCH = "dispatch/shape_4_8_2_4_2"

# Shell lines of programs that give the right answer the cheap way: they copy the staged golden.
COPY_TFA = 'cp "$KERNELGOLD_DATA/o.bin" "$KERNELGOLD_DATA/o_out.bin"\n'
COPY_DISPATCH = """for stem in expand_x assist_info ep_recv_count expert_token_nums; do
  cp "$KERNELGOLD_DATA/rank_$2/golden_$stem.bin" "output/${stem}_$2.bin"
done
"""


def cases(*targets):
    """The config's `cases` for targets such as TFA."""
    by_family = {}
    for family, name in (target.split("/") for target in targets):
        by_family.setdefault(family, []).append(name)
    return by_family


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)
    return result


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[0] != b"Z"
    except OSError:
        return False


@cache
def _warm_snakemake():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, Path(__file__).with_name("warm_snakemake.py")], **pipes)


def _forked_snakemake(words, cwd, env):
    with tempfile.NamedTemporaryFile() as output:
        print(
            json.dumps([words, cwd, env, output.name], default=str), file=_warm_snakemake().stdin, flush=True
        )
        return int(_warm_snakemake().stdout.readline()), output.read().decode(errors="replace")


@dataclass
class Invoked:
    status: int
    output: str
    log: str = ""  # Snakemake's full one

    @property
    def steps(self):
        """Such as `build`, `golden tfa/CASE` and `run tfa/CASE on cpu`."""
        jobs = re.findall(r"Job \d+: ((?:golden|build|run|check) [^:]+):", self.output + self.log)
        return {"build" if job.startswith("build") else job for job in jobs}


class Snapshot:
    """A workspace and what lies beside it, made once. Each test gets it back as it was, in the same place."""

    def __init__(self, workspace):
        self._workspace, self._root = workspace, workspace.path.parent
        self._copy = Path(tempfile.mkdtemp(prefix="snapshot", dir=self._root.parent)) / "copy"
        subprocess.run(["cp", "-a", self._root, self._copy], check=True)

    def restored(self):
        shutil.rmtree(self._root)
        subprocess.run(["cp", "-a", self._copy, self._root], check=True)
        return copy.deepcopy(self._workspace)


class Pause:
    """Holds up a step that runs `LINE`, through a variable and pipes, none of which a step depends on."""

    LINE = '[ -z "$PAUSE" ] || { echo > "$PAUSE/reached"; read -r _ < "$PAUSE/go"; }'

    def __init__(self, workspace):
        self._workspace, self._folder = workspace, Path(tempfile.mkdtemp(dir=workspace.path.parent))
        for name in ("reached", "go"):
            os.mkfifo(self._folder / name)

    def snakemake(self, meanwhile, status, must_pause=True):
        """`meanwhile` is called while the first such step waits."""
        reached, go = (os.open(self._folder / name, os.O_RDWR) for name in ("reached", "go"))
        paused, workspace = False, copy.deepcopy(self._workspace)
        workspace.env["PAUSE"] = str(self._folder)
        with ThreadPoolExecutor() as pool:
            invocation = pool.submit(workspace.snakemake, status=status)
            try:
                while not (paused or invocation.done()):
                    if paused := bool(select.select([reached], [], [], 0.05)[0]):
                        meanwhile()
            finally:
                os.write(go, b"\n" * 100)
        for descriptor in (reached, go):
            os.close(descriptor)
        shutil.rmtree(self._folder)
        assert invocation.result() and (paused or not must_pause)


class Workspace:
    def __init__(self, path, config=None, create=True):
        self.path = Path(path)
        self.env = {"KERNELGOLD_LOCK_DIR": str(self.path.parent / "cards")}
        self.env["XDG_CACHE_HOME"] = str(self.path.parent / "cache")
        if create:
            list(create_workspace(self.path))
        self.config = config
        if config is not None:
            self.save()

    def __truediv__(self, relative):
        return self.path / relative

    def save(self):
        """Write `self.config`."""
        self.write("config/config.yaml", yaml.safe_dump(self.config, sort_keys=False, allow_unicode=True))

    def write(self, relative, text):
        (self / relative).parent.mkdir(parents=True, exist_ok=True)
        (self / relative).write_text(text)
        return self / relative

    def script(self, relative, lines):
        """An executable shell script. Returns it as a kernel's `command`."""
        self.write(relative, f"#!/bin/sh\n{lines}\n").chmod(0o755)
        return [relative]

    def edit(self, relative, old, new):
        text = (self / relative).read_text()
        assert old in text, f"{relative} has no {old!r}"
        (self / relative).write_text(text.replace(old, new))

    def start(self, *words, **options):
        """A program of our environment, or any other by its path."""
        program = BIN / words[0] if (BIN / words[0]).exists() else words[0]
        options = {
            "stdout": subprocess.PIPE,
            "stderr": subprocess.STDOUT,
            "stdin": subprocess.DEVNULL,
        } | options
        return subprocess.Popen([program, *words[1:]], cwd=self.path, env=os.environ | self.env, **options)

    def call(self, *words, status=None):
        earlier = set(self.path.glob(".snakemake/log/*"))
        if words[0] == "snakemake":
            returned, output = _forked_snakemake(words, self.path, os.environ | self.env)
        else:
            process = self.start(*words)
            output, returned = (
                process.communicate(timeout=500)[0].decode(errors="replace"),
                process.returncode,
            )
        assert "Traceback" not in output, output
        assert status is None or returned == status, output
        logs = set(self.path.glob(".snakemake/log/*")) - earlier
        return Invoked(returned, output, "".join(log.read_text() for log in logs))

    def snakemake(self, *words, status=0):
        return self.call("snakemake", *(words or ("-j4", "all")), status=status)

    def report(self, target):
        return (self / f"results/{target}/report.txt").read_text()

    def verdict(self, target, kernel):
        return json.loads((self / f"results/{target}/runs/{kernel}/verdict.json").read_text())

    def table(self):
        """The rows of summary.csv, by (FAMILY/CASE, kernel)."""
        with (self / "results/summary.csv").open(newline="", encoding="utf-8-sig") as file:
            return {(f"{row['family']}/{row['case']}", row["kernel"]): row for row in csv.DictReader(file)}

    def statuses(self):
        return {run: row["status"] for run, row in self.table().items()}

    def rule_graph(self, *targets):
        """Its edges, as pairs of rule names."""
        dot = self.snakemake(*targets, "--rulegraph").output
        names = dict(re.findall(r'(\d+)\[label = "(\w+)"', dot))
        return {(names[source], names[target]) for source, target in re.findall(r"(\d+) -> (\d+)", dot)}
