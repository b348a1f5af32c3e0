"""kernelgold's public API: what an operator file and a workspace's Snakefile use.

Only the names in `__all__` are kept stable between releases. PYTEST_DONT_REWRITE
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from kernelgold.commands.results import read_results
    from kernelgold.machine.card_products import npu_multiply
    from kernelgold.numerics.attention import Attention
    from kernelgold.numerics.estimate import Estimate, rearranged, rounded
    from kernelgold.numerics.formats import Array, numpy_dtype
    from kernelgold.numerics.profiles import PROFILES, with_profile
    from kernelgold.numerics.sums import abs_max, dot, row_sum, summed
    from kernelgold.numerics.tensors import Folder, Rows, Tensor, paired, zero_rows
    from kernelgold.operator.family import Capture, Case, Catalogue, Family, Host, Launch, Work, lazy
    from kernelgold.operator.field import Field, Value
    from kernelgold.operator.formula import Formula
    from kernelgold.operator.model import Model
    from kernelgold.operator.output import Chosen, Exact, Output, Quantised, Rounded, TopK
    from kernelgold.operator.plain_family import family_of
    from kernelgold.system.blocks import in_parallel, row_blocks
    from kernelgold.system.errors import Refusal
    from kernelgold.system.paths import rules_file

__all__ = [
    "PROFILES",
    "Array",
    "Attention",
    "Capture",
    "Case",
    "Catalogue",
    "Chosen",
    "Estimate",
    "Exact",
    "Family",
    "Field",
    "Folder",
    "Formula",
    "Host",
    "Launch",
    "Model",
    "Output",
    "Quantised",
    "Refusal",
    "Rounded",
    "Rows",
    "Tensor",
    "TopK",
    "Value",
    "Work",
    "abs_max",
    "dot",
    "family_of",
    "in_parallel",
    "lazy",
    "npu_multiply",
    "numpy_dtype",
    "paired",
    "read_results",
    "rearranged",
    "rounded",
    "row_blocks",
    "row_sum",
    "rules_file",
    "summed",
    "with_profile",
    "zero_rows",
]
# Imported when first used: a step starts sooner, and depends only on the modules that it needs.
_HOMES = {
    "numerics.estimate": ("Estimate", "rearranged", "rounded"),
    "numerics.attention": ("Attention",),
    "machine.card_products": ("npu_multiply",),
    "operator.model": ("Model",),
    "numerics.profiles": ("PROFILES", "with_profile"),
    "numerics.sums": ("abs_max", "dot", "row_sum", "summed"),
    "operator.output": ("Chosen", "Exact", "Output", "Quantised", "Rounded", "TopK"),
    "numerics.formats": ("Array", "numpy_dtype"),
    "numerics.tensors": ("Folder", "Rows", "Tensor", "paired", "zero_rows"),
    "operator.field": ("Field", "Value"),
    "operator.formula": ("Formula",),
    "operator.plain_family": ("family_of",),
    "operator.family": ("Capture", "Case", "Catalogue", "Family", "Host", "Launch", "Work", "lazy"),
    "commands.results": ("read_results",),
    "system.blocks": ("in_parallel", "row_blocks"),
    "system.errors": ("Refusal",),
    "system.paths": ("rules_file",),
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        for home, names in _HOMES.items():
            if name in names:
                return globals().setdefault(name, getattr(import_module(f"{__name__}.{home}"), name))
        raise AttributeError(f"module 'kernelgold' has no attribute '{name}'")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
