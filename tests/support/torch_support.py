"""Runs of the torch host program for tests, and broken installs of torch_npu."""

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
import yaml

from helpers import case_of, make_golden
from kernelgold import Launch
from kernelgold.checking.criteria import Criteria
from kernelgold.checking.expecting.golden import Golden
from kernelgold.config.kernel import as_environment
from kernelgold.machine.ports import lease_ports
from kernelgold.numerics.arithmetic import IEEE
from kernelgold.operator.arguments import inputs_of
from kernelgold.running.times import reported_time
from kernelgold.trial.trial import run_trial, wrote

HERE = Path(__file__).parent
NPU_BASELINE = "matmul_allreduce_M_130_N_24_K_64_PE_2+baseline-npu+dtype-bfloat16"
FIRST_CARD = 1  # so that a card is never mistaken for a rank


def require_torch():
    if find_spec("torch") is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("torch is not installed")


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
def forker(*modules):
    """Gives a function that runs commands side by side, and returns their exit statuses.

    `modules` are imported before the fork.
    """
    env = os.environ | {"TORCH_DEVICE_BACKEND_AUTOLOAD": "0", "OPENBLAS_NUM_THREADS": "1"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, HERE / "torch_forker.py", *modules], env=env, **pipes) as process:

        def run(*commands):
            print(json.dumps(commands, default=str), file=process.stdin, flush=True)
            return json.loads(process.stdout.readline())

        yield run


def passing(ranks, fork, rounding=(), **env):
    ended = ranks.run(fork, **env)
    assert not any(ended.statuses), ended.logs
    verdict = ranks.verdict(**dict(rounding))
    assert verdict["status"] == "PASS", verdict["reason"]
    assert os.listdir(ranks.cwd) == ["report.csv"]
    assert len((ranks.cwd / "report.csv").read_text().splitlines()) == 2
    assert reported_time(ranks.cwd).kernel_us


def assert_one_line(text, *phrases):
    assert len(text.splitlines()) == 1, text
    assert all(phrase in text for phrase in phrases), text


def npu_golden(fork, folder, env):
    words = ["kernelgold", "golden", "matmul", NPU_BASELINE, "--out", "made"]
    env = env | {"KERNELGOLD_LOCK_DIR": str(folder / "locks")}
    (status,) = fork({"words": words, "env": env, "cwd": folder, "log": folder / "log"})
    return status, (folder / "log").read_text()


def calibrated(fork, folder, *words, **env):
    env["KERNELGOLD_LOCK_DIR"] = str(folder / "locks")
    (status,) = fork(
        {"words": ["kernelgold", "calibrate", *words], "env": env, "cwd": folder, "log": folder / "log"}
    )
    return status, (folder / "log").read_text()


def arithmetic_in(status, text):
    assert status == 0, text
    keys = yaml.safe_load(text.splitlines()[-1])["arithmetic"]
    IEEE.declaring(keys)
    return keys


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
