import pytest

from torch_support import require_torch


@pytest.fixture
def undiagnosed(monkeypatch):
    """A diagnosis takes most of a failure's time, and never changes a status."""
    monkeypatch.setattr("kernelgold.trial.trial.explain", lambda *_: None)


@pytest.fixture
def torch():
    require_torch()
    import torch

    torch.manual_seed(0)
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # on small tensors, more only wait for the other workers' cores
    yield torch
    torch.set_num_threads(threads)
