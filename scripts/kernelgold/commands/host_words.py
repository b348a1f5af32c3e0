"""A family's command line, read back into a case, a rank, a card and folders."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from kernelgold.operator.family import Case, Family, make_case, pattern_fields
from kernelgold.operator.field import Field
from kernelgold.operator.names import parse_case
from kernelgold.system.errors import Refusal


@dataclass(frozen=True)
class Started:
    case: Case
    rank: int
    port: int  # where rank 0 waits for the others; 0 for a family without ranks
    card: int
    data: Path
    output: Path


def usage_of(family: Family) -> str:
    return family.host.usage or " ".join([*pattern_fields(family.pattern), "data_dir", "output_dir"])


def read_words(family: Family, words: Sequence[str], env: Mapping[str, str], program: str) -> Started:
    given = _by_name(usage_of(family), words, program)
    case = _case(family, given, env)
    if (rank := _number("rank", given.get("rank", "0"))) >= case.ranks:
        raise Refusal(f"rank must be below {family.ranks} ({case.ranks}), not {rank}")

    def folder(word: str, variable: str, usual: str) -> Path:
        from_cwd = os.path.relpath(usual.format(stem=case.stem), family.host.cwd)
        return Path(given.get(word) or given.get("data_dir") or env.get(variable) or from_cwd)

    data = folder("data_dir", "KERNELGOLD_DATA", family.host.data)
    output = folder("output_dir", "KERNELGOLD_OUTPUT", family.host.output)
    port = _port(given["address"]) if "address" in given else 0
    return Started(
        case,
        rank,
        port,
        _card({"card": env.get("KERNELGOLD_CARD", "0")} | given, rank, case.ranks),
        data,
        output,
    )


def _by_name(usage: str, words: Sequence[str], program: str) -> dict[str, str]:
    expected = usage.split()
    wrong = Refusal(f"usage: {program} {usage}; given: {' '.join(words) or 'nothing'}")
    if len(words) != len(expected):
        raise wrong
    if "=" not in expected[0]:
        return dict(zip(expected, words, strict=True))
    names = dict(option.split("=") for option in expected)
    options = {option: value for option, _, value in (word.partition("=") for word in words)}
    if options.keys() != names.keys():
        raise wrong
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
        if field.per and field.per[0] in given:
            share, count = (_number(name, given[name], 1) for name in field.per)
            written[field.name] = share * count
    if "name" in given:
        named = parse_case(family, given["name"]).values
        written |= {f.name: named[f.name] for f in family.fields if named[f.name] != f.default}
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
