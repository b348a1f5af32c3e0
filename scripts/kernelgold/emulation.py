"""What generators and the kernels of a catalogue compute with. These names are public, and stay."""

from kernelgold.numerics.arithmetic import assumed
from kernelgold.numerics.blas import product
from kernelgold.numerics.emulation import (
    Cast,
    add_as_tree,
    add_in_turn,
    bits_within,
    cast_of,
    coarser,
    keep_bits,
    spans,
    split,
    truncate,
)
from kernelgold.numerics.formats import format_of, narrow, round_to, round_to_half_in_place, to_half
from kernelgold.numerics.profiles import outlier_columns
from kernelgold.numerics.tensor_cores import TensorCore, units_for

__all__ = [
    "Cast",
    "TensorCore",
    "add_as_tree",
    "add_in_turn",
    "assumed",
    "bits_within",
    "cast_of",
    "coarser",
    "format_of",
    "keep_bits",
    "narrow",
    "outlier_columns",
    "product",
    "round_to",
    "round_to_half_in_place",
    "spans",
    "split",
    "to_half",
    "truncate",
    "units_for",
]
