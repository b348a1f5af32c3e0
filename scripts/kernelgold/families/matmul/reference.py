"""Matmul in float64."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

import numpy as np

from kernelgold import Array, Case, Estimate, Folder, Output, Rows, dot, in_parallel, row_blocks, summed
from kernelgold.emulation import format_of
from kernelgold.families.matmul.ops import differs_by_rank, gathers

_FEW = 64


def operands(case: Case, golden: Folder) -> tuple[list[Rows], list[Array]]:
    """Each rank's A, to be read by rows, and its B. Ranks with the same B share one array."""
    a_files = [golden[f"pe_{rank}_a.bin"] for rank in range(case.pes)]
    a: list[Rows] = [file[:].T if case.trans_a else file for file in a_files]
    b: list[Array] = []
    previous = None
    for rank in range(case.pes):
        stored = golden[f"pe_{rank}_b.bin"][:]
        same = previous is not None and np.array_equal(stored.view(np.uint8), previous.view(np.uint8))
        b.append(b[-1] if same else stored.T if case.trans_b else stored)
        previous = stored
    return a, b


def _weighty_columns(blocks: Iterable[Array]) -> Array:
    """How many columns, in effect, carry each row's weight."""
    weights = np.asarray(sum(np.square(block, dtype=np.float32) for block in blocks), np.float64)
    total, squares = (x.sum(axis=1, keepdims=True) for x in (weights, np.square(weights)))
    return np.where(squares > 0, np.square(total) / squares, np.inf)


def reference(case: Case, golden: Folder, rounding: Mapping[str, str]) -> Iterator[dict[str, Estimate]]:
    a, stored = operands(case, golden)
    distinct = {id(one): Estimate(one) for one in {id(one): one for one in stored}.values()}
    b = [distinct[id(one)] for one in stored]
    whole_up_to = 1 / max(format_of(rounding[place]).unit for place in ("accumulate", "partials", "reduce"))

    def block(work: tuple[str, list[tuple[int, int]], slice]) -> dict[str, Estimate]:
        name, pairs, rows = work
        products = (
            dot(a[left][rows], b[right], rounding["accumulate"], rounding["partials"])
            for left, right in pairs
        )
        result = next(products) if gathers(case) else summed(products, rounding["reduce"])
        if not gathers(case) and case.pes > 2:
            # If a row's terms are mixtures of a few numbers per rank, the whole row has large partial sums
            # or small ones. This share makes a row count as few² independent errors at most.
            few = np.minimum(case.k, 2 * _weighty_columns(one[rows] for one in a))
            shared = result.variance.by_row + result.variance.total * np.where(few < _FEW, 1 / few, 0)
            result = replace(result, variance=replace(result.variance, by_row=shared))
        if case.inputs == "exact":
            # No partial sum, in any order, is larger than the sum of the terms' sizes.
            sizes = sum(
                np.abs(a[left][rows].astype(np.float64)) @ np.abs(b[right].value) for left, right in pairs
            )
            result = result.exact_where(np.asarray(sizes <= whole_up_to))
        return {name: result}

    ranks = range(case.pes)
    if differs_by_rank(case):
        results = [(f"c_{right}", [(left, right)]) for right in ranks for left in ranks]
    elif gathers(case):
        results = [("c", [(rank, rank)]) for rank in ranks]
    else:
        results = [("c", [(rank, rank) for rank in ranks])]
    blocks = row_blocks(case.m, max(case.n, case.k // 4), block_size=1 << 19, multiple=64)
    return in_parallel(block, [(name, pairs, rows) for name, pairs in results for rows in blocks])


def terms(case: Case, golden: Folder, output: Output, rows: slice) -> Iterator[tuple[str, Array]]:
    if not gathers(case) and case.pes > 1:
        rows = slice(rows.start + output.first_row, rows.stop + output.first_row)
        for rank, (a, b) in enumerate(zip(*operands(case, golden), strict=True)):
            yield f"rank {rank}'s term", a[rows].astype(np.float64) @ b.astype(np.float64)
