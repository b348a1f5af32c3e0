"""gen_matmul.py."""

import argparse
from pathlib import Path

from kernelgold.families.matmul import FAMILY
from kernelgold.families.matmul.ops import OPS
from kernelgold.operator.family import make_case
from kernelgold.operator.golden import export_golden
from kernelgold.system.errors import Refusal

_OPS = dict(enumerate(OPS))
_DTYPES = {1: "float16", 27: "bfloat16"}  # ACL's numbers
# The vendor's hosts never truncate these, so an old one could pass for a new result.
_RESULTS = [f"aclshmem_{stem}{rank}.bin" for stem in ("output", "gather_a") for rank in ("", "_#")]


def _listed(names: dict[int, str]) -> str:
    return ", ".join(f"{number} ({name})" for number, name in names.items())


def _named(what: str, number: int, names: dict[int, str]) -> str:
    if number not in names:
        raise Refusal(f"{what} must be one of {_listed(names)}, not {number}")
    return names[number]


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("op_number", type=int, help=_listed(_OPS))
    parser.add_argument("dtype_number", type=int, help=_listed(_DTYPES))
    for size in ("pes", "m", "n", "k"):
        parser.add_argument(size)
    for flag in ("transA", "transB"):
        parser.add_argument(flag, type=int, help="any number but 0 stores it transposed")
    parser.add_argument("data_dir", type=Path)
    parser.add_argument("--seed", default=FAMILY.field("seed").default, help="(%(default)s)")
    baseline = FAMILY.field("baseline")
    parser.add_argument(
        "--baseline",
        default=baseline.default,
        choices=baseline.choices,
        help="what computes torch_output.bin",
    )


def generate(arguments: argparse.Namespace) -> int:
    """Write the inputs and expected results of a matrix product with a collective into data_dir."""
    written = {name: getattr(arguments, name) for name in ("pes", "m", "n", "k", "seed", "baseline")}
    written["op"] = _named("op_number", arguments.op_number, _OPS)
    written["dtype"] = _named("dtype_number", arguments.dtype_number, _DTYPES)
    case = make_case(FAMILY, written | {"trans_a": arguments.transA != 0, "trans_b": arguments.transB != 0})
    export_golden(case, arguments.data_dir, _RESULTS)
    print(f"generated {case.name} in {arguments.data_dir}")
    return 0
