"""The six ops, and the shape of their result."""

from kernelgold import Case

# In the order of the vendor's op numbers.
OPS = (
    "matmul_allreduce",
    "allgather_matmul",
    "matmul_reduce_scatter",
    "matmul_reduce_scatter_padding",
    "allgather_matmul_with_gather_result",
    "allgather_matmul_padding",
)


def gathers(case: Case) -> bool:
    return bool(case.op.startswith("allgather"))


def scatters(case: Case) -> bool:
    return "reduce_scatter" in case.op


def keeps_gathered(case: Case) -> bool:
    return bool(case.op.endswith("with_gather_result"))


def result_rows(case: Case) -> int:
    return int(case.m * (case.pes if gathers(case) else 1))


def differs_by_rank(case: Case) -> bool:
    """After an all-gather each rank multiplies by its own B."""
    return gathers(case) and (case.inputs == "distinct_b" or "capture" in case.values)
