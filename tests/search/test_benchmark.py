"""A seeded part of the search's benchmark, on torch kernels."""

import pytest

from torch_support import require_torch


@pytest.mark.slow
def test_a_fault_that_needs_special_values_is_found_and_shrunk():
    require_torch()
    from benchmarks.search.entry import run
    from benchmarks.search.table import FAULTS

    outcome = run(next(entry for entry in FAULTS if entry.name == "softmax_merges_a_masked_block"), seed=1)
    assert outcome.has_sizes({"rows": 1, "width": 49}) and "inputs is special" in outcome.failures_share
