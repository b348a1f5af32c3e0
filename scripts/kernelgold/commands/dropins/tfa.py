"""gen_tfa.py."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from kernelgold.commands.dropins.tfa_cases import Listed, from_fields, from_json, from_tuple
from kernelgold.operator.golden import export_golden
from kernelgold.operator.space import SpaceBudget
from kernelgold.system.errors import Refusal, unknown

_SIZE_OPTIONS = {"head_size": "--head-size", "s0": "--s0", "s1": "--s1"}
_DEFAULTS = [{"head_size": 128, "s0": s0, "s1": s1} for s0 in (128, 512) for s1 in (1024, 2048, 8192)]


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--cases", action="append", metavar="H,S0,S1[,CUBE_S0[,TILE_S1]]", help="repeatable")
    for option in _SIZE_OPTIONS.values():
        parser.add_argument(option, help="the three sizes together make one case")
    parser.add_argument(
        "--cases-json", type=Path, metavar="FILE", help="by default ../generated_cases.json, if it exists"
    )
    parser.add_argument("--case", metavar="NAME", help="only this case: its name, or a tuple as for --cases")
    parser.add_argument("--causal-mask", type=int, default=0, help="any number but 0 masks every case")


def _warn(warning: str) -> None:
    print(f"kernelgold: warning: {warning}", file=sys.stderr)


def _listed(arguments: argparse.Namespace) -> list[Listed]:
    sizes = {name: value for name in _SIZE_OPTIONS if (value := getattr(arguments, name)) is not None}
    if sizes and (missing := [option for name, option in _SIZE_OPTIONS.items() if name not in sizes]):
        raise Refusal(f"--head-size, --s0 and --s1 go together; missing: {', '.join(missing)}")
    if arguments.cases:
        return [from_tuple("--cases", text) for text in arguments.cases]
    if sizes:
        return [from_fields("--head-size, --s0 and --s1", sizes)]
    usual = arguments.script_folder.parent / "generated_cases.json"
    if arguments.cases_json is None and not usual.exists():
        return [from_fields("the default cases", fields) for fields in _DEFAULTS]
    listed, warnings = from_json(arguments.cases_json or usual)
    for warning in warnings:
        _warn(warning)
    return listed


def _chosen(listed: Sequence[Listed], wanted: str) -> list[Listed]:
    """A tuple need not be listed. If it is, the listed name counts, and the listed tile unless it has one."""
    name = wanted.removesuffix("_precision_debug")
    if "," in name:
        own, has_tile = from_tuple("--case", name), name.strip(", ").count(",") == 4
        alike = [entry for entry in listed if entry.case.stem == own.case.stem]
        return [entry for entry in alike if not has_tile or entry.case == own.case] or [own]
    if not (named := [entry for entry in listed if entry.name == name]):
        raise Refusal(unknown("--case", wanted, dict.fromkeys(entry.name for entry in listed)))
    return named


def _by_folder(listed: Sequence[Listed]) -> dict[str, Listed]:
    folders: dict[str, Listed] = {}
    for entry in listed:
        if (first := folders.setdefault(entry.name, entry)).case != entry.case:
            raise Refusal(
                f"{first.case.name} and {entry.case.name} would both be written to build/{entry.name}"
            )
    return folders


def generate(arguments: argparse.Namespace) -> int:
    """Write attention's inputs and expected results into ../build/NAME/, seen from this script."""
    listed, causal = _listed(arguments), arguments.causal_mask != 0
    folders = _by_folder(listed if arguments.case is None else _chosen(listed, arguments.case))
    build = arguments.script_folder.parent / "build"
    space = SpaceBudget(build)
    for name, entry in folders.items():
        if not (build / name).exists():
            space.take(entry.case, 0)
    for name, entry in folders.items():
        if entry.says_causal not in (None, causal):
            _warn(
                f"{name} has causal_mask {int(not causal)}, but only --causal-mask counts, "
                f"so its data is {'masked' if causal else 'not masked'}"
            )
        case = entry.case.replace(causal=causal)
        export_golden(case, build / name, [output.tensor.file for output in case.family.outputs(case)])
        print(f"generated {case.name} in {build / name}")
    return 0
