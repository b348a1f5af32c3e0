"""Kernels that end their process, or never return."""

import os
import time

from torch import Tensor

from benchmarks.search.references import row_sum, swiglu


def swiglu_aborts_on_an_unaligned_row(gate: Tensor, up: Tensor) -> Tensor:
    """There are several rows of more than 2,000 elements, and they are not multiples of 32 bytes."""
    rows, width = gate.shape
    if rows > 1 and width > 2000 and width * gate.element_size() % 32:
        os.abort()
    return swiglu(gate, up)


def row_sum_waits_for_an_idle_core(x: Tensor) -> Tensor:
    """Above 90 rows it waits for all 20 cores, and one of them got no rows."""
    share = -(-len(x) // 20)
    arrived = -(-len(x) // share)
    while len(x) > 90 and arrived < 20:
        time.sleep(0.1)
    return row_sum(x)
