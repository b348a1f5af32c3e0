"""kernelgold's public API: what an operator file and a workspace's Snakefile use.

Only the names in `__all__` are kept stable between releases.
"""

from kernelgold.numerics.estimate import Estimate, dot, rounded, row_sum, summed
from kernelgold.numerics.formats import Array, numpy_dtype
from kernelgold.numerics.tensors import Folder, Rows, Tensor, paired, zero_rows
from kernelgold.operator.case import Case, Field
from kernelgold.operator.family import Catalogue, Family, Host, Launch, Output, Work
from kernelgold.system.blocks import in_parallel, row_blocks
from kernelgold.system.paths import rules_file

__all__ = [
    "Array",
    "Case",
    "Catalogue",
    "Estimate",
    "Family",
    "Field",
    "Folder",
    "Host",
    "Launch",
    "Output",
    "Rows",
    "Tensor",
    "Work",
    "dot",
    "in_parallel",
    "numpy_dtype",
    "paired",
    "rounded",
    "row_blocks",
    "row_sum",
    "rules_file",
    "summed",
    "zero_rows",
]
