"""Matmul's golden files."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TypeAlias

import numpy as np

from kernelgold import Array, Case, Tensor, emulation, in_parallel, numpy_dtype, row_blocks, with_profile
from kernelgold.emulation import narrow
from kernelgold.families.matmul.ops import gathers, keeps_gathered, result_rows

Multiply: TypeAlias = Callable[[Array, Array], Array]
_BLOCK = 1 << 22  # elements of A or of the result
_EXACT_TERMS = 96  # non-zero terms per result on average, so that their count stays below bfloat16's 256


def stored_dtype(case: Case) -> str:
    return "float32" if case.dtype == "bfloat16" and case.bf16_bytes == 4 else str(case.dtype)


def _operand_axes(case: Case) -> tuple[dict[str, int], dict[str, int]]:
    a = {"k": case.k, "m": case.m} if case.trans_a else {"m": case.m, "k": case.k}
    return a, {"n": case.n, "k": case.k} if case.trans_b else {"k": case.k, "n": case.n}


def tensors(case: Case) -> Iterator[Tensor]:
    result = {"row": result_rows(case), "column": case.n}
    yield Tensor("golden.bin", "float32", result, input=False)
    yield Tensor("torch_output.bin", stored_dtype(case), result, input=False)
    if keeps_gathered(case):
        yield Tensor("gather_a.bin", "float32", {"row": result_rows(case), "column": case.k})
    a, b = _operand_axes(case)
    for rank in range(case.pes):
        yield Tensor(f"pe_{rank}_a.bin", stored_dtype(case), a, name="a", rank=rank, holds=case.dtype)
        yield Tensor(f"pe_{rank}_b.bin", stored_dtype(case), b, name="b", rank=rank, holds=case.dtype)


def _draw(case: Case, key: tuple[int, ...], shape: tuple[int, ...]) -> Array:
    """Each block has a generator of its own, so that blocks can be drawn side by side."""
    random = np.random.default_rng((case.seed, *key))
    if case.inputs != "exact":
        # B has no outliers, and is kept small enough for the result to fit in float16.
        drawn, is_b = random.standard_normal(shape, np.float32), key[0] == 1
        if is_b and case.inputs in ("positive", "outliers"):
            drawn /= 2 ** np.float32(int(case.k * case.pes).bit_length() // 2)
        return drawn if is_b and case.inputs == "outliers" else with_profile(drawn, case.inputs)
    density = min(0.75, (_EXACT_TERMS / (case.k * (1 if gathers(case) else case.pes))) ** 0.5)
    draws = random.random(shape, np.float32)
    return np.subtract(draws < density / 2, draws > 1 - density / 2, dtype=np.float32)


def generate(case: Case, baseline: Multiply | None = None) -> Iterator[dict[str, Array]]:
    def a(rank: int, rows: slice) -> Array:
        shape = (rows.stop - rows.start, case.k)
        silent = case.inputs == "one_rank" and rank < case.pes - 1
        return np.zeros(shape, np.float32) if silent else _draw(case, (0, rank, rows.start), shape)

    def b(rank: int) -> Array:
        whole = np.empty((case.k, case.n), np.float32)

        def fill(rows: slice) -> None:
            whole[rows] = _draw(case, (1, rank, rows.start), whole[rows].shape)

        list(in_parallel(fill, row_blocks(case.k, case.n)))
        return whole

    bs = list(map(b, range(case.pes))) if case.inputs == "distinct_b" else [b(0)] * case.pes
    yield from files(case, a, bs, baseline)


def captured_tensors(case: Case) -> Iterator[Tensor]:
    a, b = _operand_axes(case)
    return (Tensor(name, case.dtype, {"rank": case.pes, **axes}) for name, axes in (("a", a), ("b", b)))


def from_capture(case: Case, captured: Mapping[str, Array]) -> Iterator[dict[str, Array]]:
    a, b = (
        captured[name].swapaxes(1, 2) if flag else captured[name]
        for name, flag in (("a", case.trans_a), ("b", case.trans_b))
    )
    return files(
        case,
        lambda rank, rows: np.array(a[rank, rows], np.float32, order="C"),
        [np.array(own, np.float32, order="C") for own in b],
    )


def generate_on_card(case: Case, cards: Sequence[int] | None) -> Iterator[dict[str, Array]]:
    from kernelgold import npu_multiply

    with npu_multiply(case.dtype, cards) as multiply:
        yield from generate(case, multiply)


def files(
    case: Case, a: Callable[[int, slice], Array], bs: Sequence[Array], baseline: Multiply | None = None
) -> Iterator[dict[str, Array]]:
    """All files, from float32 rows of each rank's A and each rank's B, which are rounded in place."""
    for rank, b in enumerate(bs):
        if rank == 0 or b is not bs[rank - 1]:
            parts = [b[rows] for rows in row_blocks(case.k, case.n)]
            stored = np.vstack(list(in_parallel(lambda part: narrow(part, case.dtype), parts)))
        yield {f"pe_{rank}_b.bin": stored.T if case.trans_b else stored}

    def block(work: tuple[Sequence[int], slice]) -> tuple[slice, dict[str, Array]]:
        """These rows of the sum over these ranks; with an all-gather, one rank's rows as rank 0 gets them."""
        ranks, rows = work
        made: dict[str, Array] = {}
        for rank in ranks:
            left, right = a(rank, rows), bs[0 if gathers(case) else rank]
            made[f"pe_{rank}_a.bin"] = narrow(left, case.dtype)
            product = emulation.product(left, right)
            low = baseline(left, right) if baseline else product.copy()
            made["torch_output.bin"] = narrow(low, case.dtype)
            if rank == ranks[0]:
                total, low_total = product, low
            else:
                total += product
                low_total += low
                made["torch_output.bin"] = narrow(low_total, case.dtype)
        return rows, made | {"golden.bin": total} | ({"gather_a.bin": left} if keeps_gathered(case) else {})

    groups: list[Sequence[int]] = [[rank] for rank in range(case.pes)] if gathers(case) else [range(case.pes)]
    # An even number of equal blocks, or one thread would end alone.
    pairs = -(-case.m * max(case.k, case.n) // (2 * _BLOCK))
    blocks = row_blocks(case.m, 1, block_size=max(64, -(-case.m // (2 * pairs))))
    names = [f"pe_{rank}_a.bin" for rank in range(case.pes) if case.trans_a]
    transposed = {name: np.empty((case.k, case.m), numpy_dtype(case.dtype)) for name in names}
    for rows, made in in_parallel(block, [(ranks, rows) for ranks in groups for rows in blocks]):
        for name in transposed.keys() & made.keys():
            transposed[name][:, rows] = made.pop(name).T
        yield made
    yield transposed
