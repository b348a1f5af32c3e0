import pytest

from torch_support import require_torch


@pytest.fixture
def torch():
    require_torch()
    import torch

    torch.manual_seed(0)
    return torch
