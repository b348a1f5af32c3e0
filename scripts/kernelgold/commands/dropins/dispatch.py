"""gen_dispatch.py and check_dispatch.py."""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path

from kernelgold.checking.criteria import Criteria
from kernelgold.checking.expecting.golden import Golden
from kernelgold.checking.verdict import VerdictRecord
from kernelgold.families.dispatch import FAMILY
from kernelgold.families.dispatch.golden import meta
from kernelgold.numerics.formats import dtype_name
from kernelgold.operator.family import Case, make_case
from kernelgold.operator.field import Field
from kernelgold.operator.golden import export_golden
from kernelgold.system.errors import Refusal
from kernelgold.system.files import write_whole
from kernelgold.trial.text import verdict_lines
from kernelgold.trial.trial import run_trial, wrote

_OUTPUT = Path("output")


def declare_check(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--pes", required=True, help="ranks")
    parser.add_argument("--bs", required=True, help="tokens on each rank")
    parser.add_argument("--h", required=True, help="a token's width")
    parser.add_argument("--topk", required=True, help="experts that a token is sent to")
    parser.add_argument("--expert-per-pe", required=True, help="experts on each rank")
    parser.add_argument("--dtype", default="int32_t", choices=("int32_t", "int", "float16_t", "bfloat16_t"))


def declare_generate(parser: argparse.ArgumentParser) -> None:
    declare_check(parser)
    parser.add_argument("--seed", default=FAMILY.field("seed").default, help="(%(default)s)")


def _case(arguments: argparse.Namespace, **options: object) -> Case:
    ranks, per_rank = (int(Field(name).read(getattr(arguments, name))) for name in ("pes", "expert_per_pe"))
    written = {name: getattr(arguments, name) for name in ("pes", "bs", "h", "topk", "dtype")}
    return make_case(FAMILY, written | {"experts": ranks * per_rank} | options)


def _golden_folder(case: Case) -> Path:
    return Path(FAMILY.host.data.format(stem=case.stem))


def generate(arguments: argparse.Namespace) -> int:
    """Write dispatch's inputs and expected results into golden/shape_…/."""
    case = _case(arguments, seed=arguments.seed)
    folder = _golden_folder(case)
    export_golden(case, folder)
    write_whole(folder / "meta.json", meta(case, dtype=arguments.dtype).tobytes().decode())
    print(f"[Dispatch] generated data in {folder}")
    return 0


def _require_golden(case: Case, folder: Path) -> None:
    """The folder's name has no dtype, so another one's data would be read without complaint."""
    if not folder.is_dir():
        raise Refusal(f"{folder} does not exist: generate it first, with the same arguments")
    try:
        generated = str(json.loads((folder / "meta.json").read_bytes())["dtype"])
    except (ValueError, LookupError, TypeError):
        raise Refusal(f"{folder}/meta.json is damaged: generate the data again") from None
    if dtype_name(generated) != case.dtype:
        raise Refusal(f"{folder} holds {generated} data, and this is a check of {case.dtype}_t: see --dtype")


def _mismatches(verdict: VerdictRecord) -> Iterator[str]:
    for output in (output for output in verdict["outputs"] if output["state"] != "right"):
        subject = f"rank {output['rank']} {output['file'].rpartition('_')[0]}"
        if element := output["worst"]:
            values = f"actual={element['actual']}, golden={element['expected']}"
            yield f"{subject} mismatch at {tuple(element['index'])}: {values}"
        else:
            yield f"{subject} mismatch: {_OUTPUT / output['file']}: {output['problem']}"


def check(arguments: argparse.Namespace) -> int:
    """Compare output/ with golden/shape_…/, bit for bit."""
    case = _case(arguments)
    _require_golden(case, folder := _golden_folder(case))
    if (verdict := run_trial(Golden.of(case, folder), wrote(_OUTPUT), Criteria()).record)["status"] == "PASS":
        print("[Dispatch] check passed")
        return 0
    print(*_mismatches(verdict), *(f"  {line}" for line in verdict_lines(verdict, "")), sep="\n")
    return 1
