"""`kernelgold selftest`: try on real cards what has only run on a stand-in, and write one file about it."""

import os
import shutil
import subprocess
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path
from typing import Any

import yaml

from kernelgold.checking.verdict import FORMAT as VERDICT_FORMAT
from kernelgold.commands.init import create_workspace
from kernelgold.commands.selftest.rows import FAILED, Evidence, rows_of
from kernelgold.commands.selftest.runs import OPERATOR, config_for, is_as_due
from kernelgold.machine.hardware import accelerators, device_nodes
from kernelgold.system.errors import Refusal
from kernelgold.system.files import read_json, write_json

FORMAT = 1
_LOG_LINES = 60


def _output(folder: Path, *words: str) -> tuple[int, str]:
    print(f"Running kernelgold {words[0]}", flush=True)
    done = subprocess.run(
        [sys.executable, "-m", "kernelgold", *words], cwd=folder, capture_output=True, errors="replace"
    )
    return done.returncode, done.stdout + (done.stderr if done.returncode else "")


def _run_all(folder: Path, python: str | None) -> tuple[list[Any], str]:
    """The verdicts, and the end of what Snakemake said."""
    list(create_workspace(folder))
    (folder / "twice.py").write_text(OPERATOR)
    (folder / "config/config.yaml").write_text(yaml.safe_dump(config_for(python)))
    _, log = _output(folder, "run")
    verdicts = (
        read_json(file, VERDICT_FORMAT) for file in sorted(folder.glob("results/*/*/runs/*/verdict.json"))
    )
    # Each case of grouped_matmul is for one of its two kernels.
    meant = [own for own in verdicts if own and "the kernel takes only" not in own["reason"]]
    return meant, "\n".join(log.splitlines()[-_LOG_LINES:])


def run_selftest(file: Path, python: str | None) -> int:
    """0 if all that could run gave what it must; else 1."""
    if not accelerators("npu").cards:
        raise Refusal("selftest needs an NPU, and none is found; `kernelgold doctor` says what is missing")
    if file.is_dir() or not os.access(file.parent, os.W_OK):
        raise Refusal(f"--out takes a file in a folder that you can write to, and not {file}")
    if python and not (found := shutil.which(python)):
        raise Refusal(f"--python: '{python}' is no program")
    with tempfile.TemporaryDirectory(prefix="kernelgold-") as scratch:
        _, doctor = _output(Path(scratch), "doctor")
        status, calibration = _output(Path(scratch), "calibrate", "--device", "npu")
        verdicts, log = _run_all(Path(scratch), python and os.path.abspath(str(found)))
    arithmetic = None if status else yaml.safe_load(calibration.splitlines()[-1])["arithmetic"]
    evidence = Evidence(bool(device_nodes()), verdicts, arithmetic)
    rows = rows_of(evidence)
    record = {
        "format": FORMAT,
        "kernelgold": version("kernelgold"),
        "has_card": evidence.has_card,
        "rows": rows,
    }
    write_json(
        file,
        record | {"doctor": doctor, "calibrate": calibration, "log": log, "verdicts": verdicts},
        indent=1,
    )

    ran = [verdict for verdict in verdicts if verdict["status"] != "UNSUPPORTED"]
    surprises = [verdict for verdict in ran if not is_as_due(verdict)]
    print(f"\n{len(ran) - len(surprises)} of {len(ran)} runs gave what they must.")
    for own in verdicts:
        if own in surprises or own not in ran:
            print(f"  {own['status']} {own['family']}/{own['case']} on {own['kernel']}: {own['reason']}")
    if status:
        print(f"calibrate did not run: {calibration.strip().splitlines()[-1]}")
    if not evidence.has_card:
        print("This machine has no /dev/davinci*, so none of this counts as a run on a card.")
    print("\nThe rows of docs/cards.md:", *(f"  {state:<10} {row}" for row, state in rows.items()), sep="\n")
    print("Its other rows were not tried.\n")
    print(f"Please send us {file}. It names this machine and some of its paths.")
    return int(bool(surprises) or not ran or FAILED in rows.values())
