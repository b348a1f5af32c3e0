"""These need the real torch_npu and the stand-in for its runtime: run them with `make test-torch-npu`."""

import pytest

from torch_support import forker


@pytest.fixture(scope="session")
def fork():
    with forker("torch_npu") as run:
        yield run
