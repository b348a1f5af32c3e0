import pytest

from small import small_workspace


@pytest.fixture
def small(tmp_path_factory):
    return small_workspace(tmp_path_factory.getbasetemp()).restored()
