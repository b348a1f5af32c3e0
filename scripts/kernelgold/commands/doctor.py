"""`kernelgold doctor`: what this machine can build and run, and the remedy for each thing that it lacks."""

import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from kernelgold.machine.cards import card_pool
from kernelgold.machine.hardware import accelerators, cann_version, cpu_name
from kernelgold.machine.torch_loading import (
    GET_TORCH,
    GET_TORCH_NPU,
    why_numpy_is_too_new,
    why_torch_npu_refuses,
)
from kernelgold.system.disk import free_bytes, readable_size
from kernelgold.system.errors import Refusal

_TIMEOUT_S = 120
_LEAST_DISK = 500_000_000  # bytes; the default cases with their build take less
_COMPILERS = ("c++", "g++", "clang++")  # what CMake takes when CXX is not set
_CXX17 = "#include <string_view>\nint main() { if constexpr (std::string_view{}.empty()) return 0; }\n"
_SET_ENV = "source its set_env.sh, or name that file as a kernel's `setup`"


@dataclass(frozen=True)
class Finding:
    subject: str
    text: str
    remedy: str = ""  # empty if all is well


class _Failed(Exception):
    """A probe did not succeed. The message is its most telling line."""


def _output(words: Sequence[str], env: Mapping[str, str] | None = None) -> list[str]:
    try:
        done = subprocess.run(
            words,
            env={**os.environ, **(env or {})},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=_TIMEOUT_S,
        )
    except OSError as error:
        raise _Failed(f"{words[0]}: {error.strerror}") from None
    except subprocess.TimeoutExpired:
        raise _Failed(f"no answer within {_TIMEOUT_S} s") from None
    if done.returncode < 0:
        raise _Failed(f"died of signal {-done.returncode}")
    if done.returncode:
        lines = done.stderr.strip().splitlines() or [f"exit status {done.returncode}"]
        raise _Failed(next((line for line in lines if "error:" in line), lines[-1]).strip())
    return done.stdout.strip().splitlines() or [""]


def _python(code: str) -> str:
    """In a process of its own, since a broken install may crash whatever imports it."""
    return _output([sys.executable, "-P", "-c", code], {"TORCH_DEVICE_BACKEND_AUTOLOAD": "0"})[-1]


def _compiler() -> Finding:
    remedy = "install g++ 8 or later (apt install g++, or yum install gcc-c++), or name a compiler in CXX"
    try:
        words = shlex.split(os.environ.get("CXX", "")) or [*filter(None, map(shutil.which, _COMPILERS))][:1]
    except ValueError as error:
        return Finding("compiler", f"CXX cannot be read: {error}", remedy)
    if not words:
        return Finding("compiler", f"none of {', '.join(_COMPILERS)} is on PATH", remedy)
    with tempfile.TemporaryDirectory(prefix="kernelgold-") as scratch:
        source = Path(scratch, "probe.cpp")
        source.write_text(_CXX17)
        try:
            _output([*words, "-std=c++17", str(source), "-o", str(source.with_suffix(""))])
            return Finding("compiler", f"{_output([*words, '--version'])[0]} builds C++17")
        except _Failed as failure:
            return Finding("compiler", f"{shlex.join(words)} cannot build C++17: {failure}", remedy)


def _build_tool(subject: str, package: str, folder: str) -> Finding:
    """The pipeline runs the one from pip, whatever is on PATH."""
    try:
        program = os.path.join(_python(f"import {package}; print({package}.{folder})"), package)
        return Finding(subject, _output([program, "--version"])[0].removeprefix("cmake version "))
    except _Failed as failure:
        return Finding(subject, str(failure), f"pip install --force-reinstall {package}")


def _openblas() -> Finding:
    try:
        config = _python("import scipy_openblas32 as blas; print(blas.get_openblas_config())")
        return Finding("OpenBLAS", " ".join(config.removeprefix("OpenBLAS").split()))
    except _Failed as failure:
        return Finding("OpenBLAS", str(failure), "pip install --force-reinstall scipy-openblas32")


def _disk() -> Finding:
    free = free_bytes(Path.cwd())
    remedy = f"free {readable_size(_LEAST_DISK)} for the default cases, or work on another disk"
    return Finding("disk", f"{readable_size(free)} free in {Path.cwd()}", remedy * (free < _LEAST_DISK))


def _cann() -> Finding:
    if version := cann_version(os.environ):
        return Finding("CANN", version)
    home = os.environ.get("ASCEND_HOME_PATH")
    text = f"ASCEND_HOME_PATH is {home}, which is no folder" if home else "ASCEND_HOME_PATH is not set"
    return Finding("CANN", text, f"install the CANN toolkit and {_SET_ENV}")


def _cards(subject: str, device: str, remedy: str, variable: str) -> Finding:
    found = accelerators(device)
    if not found.cards:
        return Finding(subject, "none found", remedy)
    text = f"{len(found.cards)} × {found.chip}, driver {found.driver or 'unknown'}"
    try:
        pool = card_pool(device, None, os.environ)
    except Refusal as refusal:
        return Finding(subject, f"{text}; {refusal}", f"list the cards in {variable} in ascending order")
    if not pool:
        return Finding(subject, f"{text}; none may be leased", f"name a card in {variable}, or unset it")
    return Finding(subject, f"{text}; may be leased: {', '.join(str(card.id) for card in pool)}")


def _package(name: str, install: str, remedy: str, device: str) -> Finding:
    if find_spec(name) is None:
        return Finding(name, "not installed", install)
    code = f"import torch, {name}; print({name}.__version__, {name}.{device}.device_count())"
    try:
        version, _, cards = _python(code).rpartition(" ")
    except _Failed as failure:
        return Finding(name, f"installed, but fails to load: {failure}", remedy)
    return Finding(name, f"{version}; {device} cards that it sees: {cards}")


def _with_remedy(subject: str, trouble: str) -> Finding:
    text, _, remedy = trouble.rpartition(": ")
    return Finding(subject, text, remedy)


def _torch_npu() -> Finding:
    if find_spec("torch_npu"):
        with suppress(_Failed):
            version, cuda = _python("import torch; print(torch.__version__, torch.version.cuda)").split()
            if trouble := why_torch_npu_refuses(version, cuda != "None"):
                return _with_remedy("torch_npu", trouble)
    return _package(
        "torch_npu", GET_TORCH_NPU, f"install CANN and {_SET_ENV}; or pip uninstall torch_npu", "npu"
    )


def _numpy() -> Finding:
    trouble = why_numpy_is_too_new(cann_version(os.environ))
    return _with_remedy("NumPy", trouble) if trouble else Finding("NumPy", np.__version__)


def _needed() -> Iterator[Finding]:
    yield _compiler()
    yield _build_tool("CMake", "cmake", "CMAKE_BIN_DIR")
    yield _build_tool("Ninja", "ninja", "BIN_DIR")
    yield _openblas()
    yield _disk()


def _optional() -> Iterator[Finding]:
    yield _cann()
    access = "install the Ascend driver, and join the group that owns /dev/davinci*"
    yield _cards("NPUs", "npu", access, "ASCEND_RT_VISIBLE_DEVICES")
    yield _cards("GPUs", "cuda", "for `device: cuda` only: install NVIDIA's driver", "CUDA_VISIBLE_DEVICES")
    yield _numpy()
    yield _package("torch", GET_TORCH, "pip install --force-reinstall torch", "cuda")
    yield _torch_npu()


def _show(findings: Iterator[Finding], word_for_lack: str) -> list[str]:
    """Prints each as it is found, and returns the subjects that are lacking."""
    lacking = []
    for finding in findings:
        print(
            f"  {word_for_lack if finding.remedy else 'ok':<8}{finding.subject:<10}{finding.text}", flush=True
        )
        if finding.remedy:
            print(f"  {'':<18}remedy: {finding.remedy}", flush=True)
            lacking.append(finding.subject)
    return lacking


def run_doctor() -> int:
    """0 if the default pipeline, which runs on the CPU, can run here; else 1."""
    print(f"For the default pipeline, on {cpu_name()}:")
    lacking = _show(_needed(), "MISSING")
    print("For cards and torch:")
    _show(_optional(), "absent")
    print(f"The default pipeline {'cannot run; it lacks: ' + ', '.join(lacking) if lacking else 'can run.'}")
    return int(bool(lacking))
