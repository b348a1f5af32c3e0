"""What one rank is asked to do, read from the family's command line and the environment."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from kernelgold.families import Families
from kernelgold.operator.case import Case, Field, make_case, parse_case
from kernelgold.operator.family import Family
from kernelgold.system.errors import Refusal, unknown

DEVICES = ("cpu", "npu", "cuda")
_MOE = "pes rank address cards_here first_rank first_card dtype bs h topk expert_per_pe"
USAGE = {
    "dispatch": _MOE,
    "combine": _MOE,
    "matmul": "pes rank address m n k data_dir cards",
    "w4a8": "group m n k card",
    "tfa": "--npu=card --case=name",
}


@dataclass(frozen=True)
class Call:
    case: Case
    rank: int
    port: int  # where rank 0 waits for the others; 0 for a family without ranks
    device: str
    card: int
    data: Path
    output: Path


def read_call(words: Sequence[str], env: Mapping[str, str]) -> Call:
    """`words` are the family's name and its host arguments."""
    if not words or words[0] not in USAGE:
        raise Refusal(unknown("family", words[0], USAGE) if words else f"name a family: {', '.join(USAGE)}")
    family, given = Families()[words[0]], _by_name(words[0], words[1:])
    case = _case(family, given, env)
    if (rank := _number("rank", given.get("rank", "0"))) >= case.ranks:
        raise Refusal(f"rank must be below pes ({case.ranks}), not {rank}")
    if (device := env.get("KERNELGOLD_DEVICE", "cpu")) not in DEVICES:
        raise Refusal(f"the torch host program has an {unknown('device', device, DEVICES)}")

    def folder(variable: str, usual: str) -> Path:
        from_cwd = os.path.relpath(usual.format(stem=case.stem), family.host.cwd)
        return Path(given.get("data_dir") or env.get(variable) or from_cwd)

    data, output = (
        folder("KERNELGOLD_DATA", family.host.data),
        folder("KERNELGOLD_OUTPUT", family.host.output),
    )
    port = _port(given["address"]) if "address" in given else 0
    return Call(case, rank, port, device, _card(given, rank, case.ranks), data, output)


def _by_name(family: str, words: Sequence[str]) -> dict[str, str]:
    expected = USAGE[family].split()
    usage = Refusal(
        f"usage: kernelgold-torch {family} {USAGE[family]}; given: {' '.join(words) or 'nothing'}"
    )
    if len(words) != len(expected):
        raise usage
    if "=" not in expected[0]:
        return dict(zip(expected, words, strict=True))
    names = dict(option.split("=") for option in expected)
    options = {option: value for option, _, value in (word.partition("=") for word in words)}
    if options.keys() != names.keys():
        raise usage
    return {names[option]: value for option, value in options.items()}


def _number(name: str, text: str, minimum: int = 0) -> int:
    return int(Field(name, minimum=minimum).read(text))


def _case(family: Family, given: Mapping[str, str], env: Mapping[str, str]) -> Case:
    """The command line has the sizes, and no room for the options."""
    written: dict[str, object] = {}
    for field in family.fields:
        if value := given.get(field.name, env.get(f"KERNELGOLD_{field.name.upper()}")):
            written[field.name] = value
        elif field.choices:
            written[field.name] = field.default or field.choices[0]
    if "expert_per_pe" in given:
        per_rank, ranks = (_number(name, given[name], 1) for name in ("expert_per_pe", "pes"))
        written["experts"] = per_rank * ranks
    if "name" in given:
        named = parse_case(family, given["name"])
        written |= {
            name: value for name, value in named.values.items() if value != family.field(name).default
        }
    return make_case(family, written)


def _port(address: str) -> int:
    match = re.fullmatch(r"tcp://127\.0\.0\.1:([0-9]{1,5})", address)
    if not match or not 0 < int(match[1]) < 65536:
        raise Refusal(f"the address must be tcp://127.0.0.1:PORT, not '{address}'")
    return int(match[1])


def _card(given: Mapping[str, str], rank: int, ranks: int) -> int:
    if "first_card" in given:
        return _number("first_card", given["first_card"]) + rank
    cards = [_number("card", word) for word in given.get("cards", given.get("card", "")).split(",")]
    if len(cards) < ranks:
        raise Refusal(f"{ranks} ranks need {ranks} cards, and the command line names {len(cards)}")
    return cards[rank]
