"""gen_w4a8.py."""

import argparse

from kernelgold.families.w4a8 import FAMILY
from kernelgold.operator.family import make_case
from kernelgold.operator.golden import export_golden

_SIZES = ("group", "m", "n", "k")


def declare(parser: argparse.ArgumentParser) -> None:
    for size in _SIZES:
        parser.add_argument(size)
    parser.add_argument("--seed", default=FAMILY.field("seed").default, help="(%(default)s)")
    layout = FAMILY.field("layout")
    parser.add_argument("--layout", default=layout.default, choices=layout.choices, help="of inputB.dat")


def generate(arguments: argparse.Namespace) -> int:
    """Write the inputs and the expected result of a w4a8 product into data/ beside this script."""
    case = make_case(FAMILY, {name: getattr(arguments, name) for name in (*_SIZES, "seed", "layout")})
    folder = arguments.script_folder / "data"
    export_golden(case, folder, [output.tensor.file for output in FAMILY.outputs(case)])
    print(f"generated {case.name} in {folder}")
    return 0
