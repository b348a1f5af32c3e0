"""Runs of the torch host program for tests, and pretend installs of torch_npu."""

import json
import os
import shutil
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

import pytest

from helpers import VECTORS, case_of, make_golden
from kernelgold import Launch
from kernelgold.checking.criteria import Criteria
from kernelgold.checking.expecting.golden import Golden
from kernelgold.config.kernel import as_environment
from kernelgold.machine.ports import lease_ports
from kernelgold.operator.arguments import inputs_of
from kernelgold.trial.trial import run_trial, wrote

HERE = Path(__file__).parent
FIRST_CARD = 1  # so that a card is never mistaken for a rank


def require_torch():
    if find_spec("torch") is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("torch is not installed")


def pretend_npu(folder, cards=16):
    """The environment in which torch_npu is the pretend one."""
    (folder / "site").mkdir(parents=True)
    shutil.copy(HERE / "torch_pretend_npu.py", folder / "site" / "torch_npu.py")
    (folder / "npu.log").touch()
    return {
        "PYTHONPATH": str(folder / "site"),
        "PRETEND_NPU_CARDS": str(cards),
        "PRETEND_NPU_LOG": str(folder / "npu.log"),
        "PRETEND_NPU_SCHEMAS": str(VECTORS / "torch_npu_schemas.txt"),
    }


def broken_torch_npu(
    folder, body="raise ImportError('libhccl.so: cannot open shared object file')", release=None
):
    """The environment of an install without CANN, which `import torch` loads by its entry point."""
    release = release or version("torch").partition("+")[0]
    info = folder / "site" / f"torch_npu-{release}.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: torch_npu\nVersion: {release}\n")
    (info / "entry_points.txt").write_text("[torch.backends]\ntorch_npu = torch_npu:_autoload\n")
    (folder / "site" / "torch_npu.py").write_text(body)
    return {"PYTHONPATH": str(folder / "site"), "TORCH_DEVICE_BACKEND_AUTOLOAD": "1"}


@contextmanager
def forker():
    """Gives a function that runs commands side by side, and returns their exit statuses."""
    env = os.environ | {"TORCH_DEVICE_BACKEND_AUTOLOAD": "0", "OPENBLAS_NUM_THREADS": "1"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, HERE / "torch_forker.py"], env=env, **pipes) as process:

        def run(*commands):
            print(json.dumps(commands, default=str), file=process.stdin, flush=True)
            return json.loads(process.stdout.readline())

        yield run


@dataclass
class Ended:
    statuses: list[int]
    logs: list[str]


class Ranks:
    """A case in which every rank has a folder of its own, with its own inputs and nothing else."""

    def __init__(self, target, folder):
        self.case, self.folder = case_of(target), folder
        make_golden(self.case, folder / "golden")
        self.homes = [folder / f"home_{rank}" for rank in range(self.case.ranks)]
        self.cwd, self.output = folder / "cwd", folder / "output"
        self.cwd.mkdir()
        for rank, home in enumerate(self.homes):
            for file in (tensor.file for tensor in inputs_of(self.case) if tensor.rank in (None, rank)):
                (home / file).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(folder / "golden" / file, home / file)

    def commands(self, port, env):
        cards = tuple(range(FIRST_CARD, FIRST_CARD + self.case.ranks))
        for rank, home in enumerate(self.homes):
            words = self.case.family.host.arguments(Launch(self.case, rank, cards, port, home, home))
            values = {**self.case.values, "data": str(home), "output": str(home), "threads": 1}
            yield {
                "words": ["kernelgold-torch", self.case.family.name, *map(str, words)],
                "env": as_environment(values) | env,
                "cwd": self.cwd,
                "log": self.folder / f"rank_{rank}.log",
            }

    def run(self, fork, **env):
        with lease_ports(1) as ports:
            commands = list(self.commands(*ports, env))
            return Ended(fork(*commands), [command["log"].read_text() for command in commands])

    def verdict(self, **rounding):
        for home in self.homes:
            shutil.copytree(home, self.output, dirs_exist_ok=True)
        golden = Golden.of(self.case, self.folder / "golden")
        return run_trial(golden, wrote(self.output), Criteria(rounding)).record

    @property
    def note(self):
        return (self.homes[0] / "notes.txt").read_text()
