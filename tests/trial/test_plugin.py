"""A user's own pytest run, with the plugin loaded by its entry point."""

import os
import re
import subprocess
import sys

import pytest

SUITE = """import numpy as np
import pytest
from kernelgold.testing import assert_kernel, assert_right

X = np.random.default_rng(0).standard_normal((16, 40))


@pytest.mark.parametrize("dtype", ["float16", *["float32"] * 7])
def test_right(dtype):
    assert_right(np.exp(X.astype(dtype)), np.exp, X.astype(dtype))


def test_wrong():
    assert_right(np.float32(X), np.exp, np.float32(X))  # the line at fault


def test_misspelt():
    assert_right(np.float32(X), lambda x: x, np.float32(X), resolve=0.01)


def test_raising():
    assert_kernel(lambda x: x[99], np.exp, np.float32(X))
"""


def run(folder, suite, *flags):
    (folder / "test_own.py").write_text(suite)
    words = [sys.executable, "-m", "pytest", *flags]
    env = os.environ | {"PYTEST_ADDOPTS": ""}
    return subprocess.run(words, cwd=folder, env=env, capture_output=True, text=True).stdout


@pytest.mark.parametrize("flags", [(), ("-n", "2", "--tb=short")], ids=["plain", "xdist"])
def test_a_run_ends_with_a_short_table_and_shows_none_of_our_frames(tmp_path, flags):
    failures, table = run(tmp_path, SUITE, *flags).split(" kernelgold: 8 of 9 checks passed ")
    assert "# the line at fault" in failures and "IndexError" in failures
    assert not re.search(r"kernelgold/\S+\.py", failures)
    closest, coarsest = (re.findall(r"test_right\[(\w+)", part) for part in table.split("that resolve least"))
    assert (len(closest), len(coarsest), coarsest[0]) == (5, 5, "float16")


def test_a_run_without_checks_pays_and_shows_nothing(tmp_path):
    suite = """import sys
def test_imports():
    assert {name for name in sys.modules if name.startswith("kernelgold.")} == {"kernelgold.pytest_plugin"}
    assert not {"torch", "pandas", "snakemake"} & set(sys.modules)
"""
    output = run(tmp_path, suite)
    assert "1 passed" in output and "checks passed" not in output
