"""`kernelgold doctor`, on machines that lack one thing or another."""

import re
from importlib import import_module

import pytest

from kernelgold.commands import doctor
from kernelgold.commands.cli import main
from kernelgold.machine.hardware import accelerators
from torch_support import broken_torch_npu, require_torch

NPU_SMI = """#!/bin/sh
echo '| npu-smi 24.1.0    Version: 24.1.0 |'
echo '| 0     910B3 | OK  | 90 |'
echo '| 1     910B3 | OK  | 90 |'
"""


@pytest.fixture
def examine(monkeypatch, capsys):
    """Gives the exit status, and each subject's state and text with its remedy."""

    def examine(**env):
        for name, value in env.items():
            monkeypatch.setenv(name, str(value))
        accelerators.cache_clear()
        status, printed = main(["doctor"]), capsys.readouterr().out
        rows = re.findall(r"^  (ok|absent|MISSING) +(\S+) +(.*(?:\n +remedy: .*)?)", printed, re.MULTILINE)
        assert all(("remedy: " in text) == (state != "ok") for state, _, text in rows)
        assert ("can run." in printed) == (status == 0)
        return status, {subject: f"{state}: {text}" for state, subject, text in rows}

    yield examine
    accelerators.cache_clear()


@pytest.fixture
def without_torch(monkeypatch):
    monkeypatch.setattr(doctor, "find_spec", lambda name: None)


def program(path, text):
    path.write_text(text)
    path.chmod(0o755)
    return path


def test_a_torch_npu_that_cannot_load_is_named_and_does_no_harm(examine, tmp_path, monkeypatch):
    require_torch()
    env = broken_torch_npu(tmp_path)
    monkeypatch.syspath_prepend(env["PYTHONPATH"])
    status, found = examine(**env)
    assert status == 0
    for subject in ("compiler", "CMake", "Ninja", "OpenBLAS", "disk", "torch"):
        assert found[subject].startswith("ok: ")
    if import_module("torch").version.cuda:
        assert "a CUDA build" in found["torch_npu"]
    else:
        assert "fails to load: ImportError: libhccl.so" in found["torch_npu"]
        assert "set_env.sh" in found["torch_npu"]


@pytest.mark.parametrize(
    ("torch", "cuda", "words"),
    [("2.6.0", "12.4", "refuses torch 2.6.0, a CUDA build"), ("2.8.0+cpu", None, "refuses torch 2.8.0+cpu")],
)
def test_a_torch_that_torch_npu_refuses_is_named(examine, tmp_path, monkeypatch, torch, cuda, words):
    env = broken_torch_npu(tmp_path, release="2.6.0.post3")
    (tmp_path / "site/torch.py").write_text(f"__version__ = {torch!r}\nclass version: cuda = {cuda!r}")
    monkeypatch.syspath_prepend(env["PYTHONPATH"])
    found = examine(**env)[1]["torch_npu"]
    assert words in found
    assert "remedy: install the CPU build of torch 2.6.0" in found


@pytest.mark.parametrize(
    ("cann", "numpy", "clash"),
    [("8.2.RC1", "2.1.0", True), ("8.2.RC1", "1.26.4", False), ("8.5.0", "2.1.0", False)],
)
def test_numpy_2_on_an_old_cann_is_named(examine, without_torch, tmp_path, monkeypatch, cann, numpy, clash):
    (tmp_path / "version.info").write_text(f"Version={cann}\n")
    monkeypatch.setattr("numpy.__version__", numpy)
    assert ("pip install 'numpy<2'" in examine(ASCEND_HOME_PATH=tmp_path)[1]["NumPy"]) == clash


def test_installs_that_crash_or_raise_are_reported(examine, tmp_path, monkeypatch):
    (tmp_path / "torch.py").write_text("import os; os.kill(os.getpid(), 9)")
    for package in ("scipy_openblas32", "ninja"):
        (tmp_path / f"{package}.py").write_text("raise OSError('half installed')")
    monkeypatch.syspath_prepend(tmp_path)
    status, found = examine(PYTHONPATH=tmp_path)
    assert status == 1
    assert "died of signal 9" in found["torch"]
    for subject, package in (("OpenBLAS", "scipy-openblas32"), ("Ninja", "ninja")):
        assert found[subject].startswith("MISSING: OSError: half installed")
        assert found[subject].endswith(f"pip install --force-reinstall {package}")


def test_a_compiler_without_cxx17_is_missing(examine, without_torch, tmp_path):
    status, found = examine(CXX=program(tmp_path / "old++", '#!/bin/sh\nexec c++ "$@" -std=c++11\n'))
    assert status == 1
    assert re.match(r"MISSING: .*old\+\+ cannot build C\+\+17: .*error:", found["compiler"])


def test_a_bare_machine_gets_a_remedy_for_everything(examine, without_torch, tmp_path, monkeypatch):
    monkeypatch.setattr(doctor, "free_bytes", lambda folder: 1_000_000)
    status, found = examine(PATH=tmp_path, CXX="", ASCEND_HOME_PATH=tmp_path / "gone")
    assert status == 1
    assert found["compiler"].startswith("MISSING: none of c++")
    assert found["disk"].startswith("MISSING: 1 MB free")
    assert "gone, which is no folder" in found["CANN"]
    assert "pip install 'kernelgold[torch]'" in found["torch"]
    assert "install the CPU build" in found["torch_npu"]
    assert found["CMake"].startswith("ok: ")


def test_cann_and_the_visible_cards_are_shown(examine, without_torch, tmp_path, monkeypatch):
    program(tmp_path / "npu-smi", NPU_SMI)
    (tmp_path / "version.info").write_text("Version=8.2.RC1\n")
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    status, found = examine(ASCEND_HOME_PATH=tmp_path, ASCEND_RT_VISIBLE_DEVICES="1")
    assert status == 0
    assert found["CANN"] == "ok: 8.2.RC1"
    assert found["NPUs"] == "ok: 2 × Ascend 910B3, driver 24.1.0; may be leased: 1"
    assert "none may be leased" in examine(ASCEND_RT_VISIBLE_DEVICES="7")[1]["NPUs"]
