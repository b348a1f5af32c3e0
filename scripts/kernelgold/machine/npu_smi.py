"""Read the table that `npu-smi info` prints."""

import re
from dataclasses import dataclass, replace

# The 950 has its id and its name in two cells, and the others in one.
_BOARD = re.compile(r"\|\s*(\d+)\s+\|?\s*(\d*[A-Za-z][^|]*?|\d{3})\s*\|\s*([A-Za-z]+)\s*\|")
# The chip on its board, with its number in the machine where a board can have two; the bus; the load.
_CHIP = re.compile(r"\s*\|?\s*(?:\d+(?:\s+(\d+))?|\|)?\s*\|\s*(?:[\dA-Fa-f]{4}:\S+|NA)\s*\|\s*(\d+)?")


@dataclass(frozen=True)
class Chip:
    id: int  # what programs and /dev/davinci* number it by
    name: str
    health: str
    load: int | None = None  # of its cores, in percent


def read_chips(table: str) -> list[Chip]:
    devices = re.split("Process id", table, maxsplit=1, flags=re.IGNORECASE)[0]
    chips, board = dict[int, Chip](), None
    for line in devices.splitlines():
        if board and (chip := _CHIP.match(line)):
            number = int(chip[1] or board.id)
            chips[number] = replace(board, id=number, load=int(chip[2]) if chip[2] else None)
        elif found := _BOARD.match(line):
            name = found[2].removeprefix("Ascend").strip()
            is_a3 = name == "910" and "Phy-ID" in devices
            board = Chip(int(found[1]), f"Ascend {name}{' (A3)' * is_a3}", found[3])
            if not re.search(r"Chip\s+(Phy-ID|Device)", devices):
                chips[board.id] = board
    return [chips[number] for number in sorted(chips)]
