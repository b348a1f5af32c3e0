"""Operators as users write them, with right and faulty kernels, for the verdict's benchmark and tests."""

from benchmarks.operators import gating, heads, norm, plain, quantiser, softmax

FAMILIES = {module.FAMILY.name: module.FAMILY for module in (gating, heads, norm, quantiser, softmax)}
FAMILIES |= {family.name: family for family in plain.FAMILIES}
