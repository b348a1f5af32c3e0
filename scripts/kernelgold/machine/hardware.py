"""What this machine has: its processor, its cards, their driver, and CANN."""

import os
import platform
import re
import shutil
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import psutil

from kernelgold.machine.npu_smi import read_chips
from kernelgold.watching.journal import unwatched

NONE_FOUND, UNKNOWN_MODEL = "declared, none found", "Ascend, model unknown"
_DRIVER_FILE = Path("/usr/local/Ascend/driver/version.info")
_CANN_FILES = ("*/ascend_toolkit_install.info", "compiler/version.info", "version.info", "version.cfg")


@dataclass(frozen=True)
class Accelerators:
    cards: list[int] = field(default_factory=list)
    chip: str | None = None
    driver: str | None = None
    uuids: list[str] = field(default_factory=list)


@unwatched()
def output_of(*words: str) -> str:
    if not shutil.which(words[0]):
        return ""
    try:
        done = subprocess.run(words, capture_output=True, stdin=subprocess.DEVNULL, timeout=60)
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return "" if done.returncode else done.stdout.decode(errors="replace")


def _version_in(text: str) -> str | None:
    match = re.search(r"version\s*[=:]\s*\[?([^\s\]|]+)", text, re.IGNORECASE)
    return match[1] if match else None


@cache
def cpu_name() -> str:
    model = re.search(r"^model name\s*:\s*(.+)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return model[1].strip() if model else platform.machine()


def device_nodes() -> list[str]:
    return [name for name in os.listdir("/dev") if re.fullmatch(r"davinci\d+", name)]


def _npus() -> Accelerators:
    table = output_of("npu-smi", "info")
    listed = read_chips(table)
    nodes = device_nodes()
    # A scheduler or container denies access to the cards that are not ours.
    usable = [
        int(name.removeprefix("davinci")) for name in nodes if os.access(f"/dev/{name}", os.R_OK | os.W_OK)
    ]
    cards = sorted(set(usable if nodes else (chip.id for chip in listed)))
    chip = listed[0].name if listed else UNKNOWN_MODEL
    driver = _version_in(
        _DRIVER_FILE.read_text(errors="replace") if os.access(_DRIVER_FILE, os.R_OK) else table
    )
    return Accelerators(cards, chip if cards else None, driver)


def _gpus() -> Accelerators:
    table = output_of("nvidia-smi", "--query-gpu=index,uuid,driver_version,name", "--format=csv,noheader")
    rows = re.findall(r"^(\d+), (\S+), (\S+), (.+)$", table, re.MULTILINE)
    if not rows:
        return Accelerators()
    return Accelerators([int(row[0]) for row in rows], rows[0][3], rows[0][2], [row[1] for row in rows])


@cache
def accelerators(device: str) -> Accelerators:
    return _npus() if device == "npu" else _gpus() if device == "cuda" else Accelerators()


def chip_name(device: str) -> str:
    """What a report says about the device. It names a card only if one was found."""
    if device in ("cpu", "sim"):
        return cpu_name() if device == "cpu" else f"declared as a simulator, on {cpu_name()}"
    return accelerators(device).chip or NONE_FOUND


def cann_version(env: Mapping[str, str]) -> str | None:
    if not env.get("ASCEND_HOME_PATH") or not (home := Path(env["ASCEND_HOME_PATH"])).is_dir():
        return None
    files = (file for pattern in _CANN_FILES for file in sorted(home.glob(pattern)))
    versions = filter(None, (_version_in(file.read_text(errors="replace")) for file in files))
    return " / ".join(dict.fromkeys(versions)) or f"of unknown version in {home.resolve()}"


def available_memory_mb() -> int:
    limits = [psutil.virtual_memory().available]
    for name in ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"):
        if os.access(name, os.R_OK) and (limit := Path(name).read_text().strip()).isdecimal():
            limits.append(int(limit))
    return min(limits) >> 20
