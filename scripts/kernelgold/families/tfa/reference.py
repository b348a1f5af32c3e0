"""Plain attention in float64, a block of queries at a time."""

from collections.abc import Iterator, Mapping

from kernelgold import Attention, Case, Estimate, Folder, in_parallel, row_blocks
from kernelgold.families.tfa.golden import visible_keys


def reference(case: Case, golden: Folder, rounding: Mapping[str, str]) -> Iterator[dict[str, Estimate]]:
    q, attention = golden["q.bin"], Attention(golden["kt.bin"][:], golden["v.bin"][:], "float16", rounding)
    blocks = row_blocks(case.s0, case.s1, block_size=1 << 19, multiple=128)
    return in_parallel(lambda rows: {"o": attention.of(q[rows], visible_keys(case, rows))[0]}, blocks)
