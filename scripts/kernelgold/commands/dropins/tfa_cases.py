"""Attention cases as the vendor writes them: comma tuples, and the objects of generated_cases.json.

The cases come from --cases; else from the three sizes; else from the JSON; else they are six defaults. As
in the vendor's script, `causal_mask` in the JSON has no effect.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from kernelgold.families.tfa import FAMILY
from kernelgold.operator.family import Case, make_case
from kernelgold.operator.field import Field
from kernelgold.system.encoding import read_text
from kernelgold.system.errors import Refusal, unknown
from kernelgold.system.users_json import parse_json

_TUPLE = ("head_size", "s0", "s1", "cube_s0", "tile_s1")
_KEYS = ("name", *_TUPLE, "cube_s1", "qk_preload", "causal_mask")


@dataclass(frozen=True)
class Listed:
    name: str  # its folder's
    case: Case
    says_causal: bool | None = None


def from_fields(place: str, fields: Mapping[str, object]) -> Listed:
    """`place` says where they were written, and begins each problem."""
    try:
        case = make_case(FAMILY, {key: fields[key] for key in _TUPLE if key in fields and key != "cube_s0"})
        if "cube_s0" in fields and case.s0 % (cube := int(Field("CUBE_S0").read(fields["cube_s0"]))):
            raise Refusal(f"CUBE_S0 ({cube}) must divide S0 ({case.s0})")
        if case.s1 % case.tile_s1:
            raise Refusal(f"TILE_S1 ({case.tile_s1}) must divide S1 ({case.s1})")
        name = fields.get("name", case.stem)
        if not isinstance(name, str) or name in ("", ".", "..") or "/" in name or not name.isprintable():
            raise Refusal(f"name must be a plain folder name, not {name!r}")
        mask = fields.get("causal_mask")
        return Listed(name, case, None if mask is None else bool(Field("causal_mask", False).read(mask)))
    except Refusal as refusal:
        raise Refusal(*(f"{place}: {problem}" for problem in refusal.problems)) from None


def from_tuple(option: str, text: str) -> Listed:
    if not 3 <= len(numbers := text.strip(", ").split(",")) <= len(_TUPLE):
        raise Refusal(f"{option} {text}: a case is H,S0,S1[,CUBE_S0[,TILE_S1]]")
    return from_fields(f"{option} {text}", dict(zip(_TUPLE, numbers, strict=False)))


def from_json(path: Path) -> tuple[list[Listed], list[str]]:
    """The cases, and a warning for each key that means nothing."""
    entries = parse_json(read_text(path), path)
    if not isinstance(entries, list) or not entries or not all(isinstance(entry, dict) for entry in entries):
        raise Refusal(f"{path} must hold a list of objects, one for each case")
    strange = dict.fromkeys(key for entry in entries for key in entry if key not in _KEYS)
    warnings = [f"{path}: passed over the {unknown('key', key, _KEYS)}" for key in strange]
    return [from_fields(f"{path}[{index}]", entry) for index, entry in enumerate(entries)], warnings
