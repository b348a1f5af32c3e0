import os

import pytest

from small import small_workspace

collect_ignore = [] if "STAND_IN_HOME" in os.environ else ["npu"]


def pytest_configure():
    """Idle OpenMP and OpenBLAS threads sleep at once. Spinning, they take the cores of the other workers."""
    os.environ.setdefault("OMP_WAIT_POLICY", "passive")
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
    # Triton reads this when it is imported, which op_db or transformers may do in any earlier test.
    os.environ["TRITON_INTERPRET"] = "1"


@pytest.fixture
def small(tmp_path_factory):
    return small_workspace(tmp_path_factory.getbasetemp()).restored()
