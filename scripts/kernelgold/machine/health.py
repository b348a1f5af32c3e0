"""After a hang, find the cards that are unwell, and keep them from the rest of the invocation."""

import re
import socket
import time
from collections.abc import Sequence

from kernelgold.machine.hardware import UNKNOWN_MODEL, accelerators, output_of
from kernelgold.machine.npu_smi import read_chips
from kernelgold.system.files import write_whole
from kernelgold.system.paths import SET_ASIDE
from kernelgold.watching.journal import unwatched

_WELL = ("OK", "Warning")
_BUSY = 90
_LOOKS = 3
_PAUSE_S = 1.0  # a load is averaged over a while, and lingers after its program has gone


def _npu_troubles(cards: Sequence[int]) -> dict[int, str]:
    chips, known = read_chips(output_of("npu-smi", "info")), accelerators("npu")
    by_id = {chip.id: chip for chip in chips}
    if len(chips) == len(known.cards):  # in a container it may number them anew
        by_id = dict(zip(known.cards, chips, strict=True))
    troubles = {}
    for card in cards:
        if (chip := by_id.get(card)) is None:
            troubles[card] = "npu-smi no longer lists it"
        elif chip.health not in _WELL:
            troubles[card] = f"its health is {chip.health}"
        elif (chip.load or 0) >= _BUSY:
            troubles[card] = f"its cores are still {chip.load}% busy"
    return troubles


def _gpu_troubles(cards: Sequence[int]) -> dict[int, str]:
    table = output_of("nvidia-smi", "--query-gpu=index,utilization.gpu", "--format=csv,noheader,nounits")
    loads = {int(card): load for card, load in re.findall(r"^(\d+), (.+)$", table, re.MULTILINE)}
    troubles = {card: "nvidia-smi no longer lists it" for card in cards if card not in loads}
    busy = (card for card in cards if loads.get(card, "").isdecimal() and int(loads[card]) >= _BUSY)
    return troubles | {card: f"it is still {loads[card]}% busy" for card in busy}


def _prefix(device: str) -> str:
    return f"{socket.gethostname()}-{device}-"


@unwatched()
def set_aside_if_unwell(device: str, cards: Sequence[int]) -> list[str]:
    """For cards whose processes had to be ended. Returns the report's notes."""
    if not cards:
        return []
    if accelerators(device).chip in (None, UNKNOWN_MODEL):
        tool = "npu-smi" if device == "npu" else "nvidia-smi"
        return [f"the cards' health could not be checked afterwards, since {tool} does not answer here"]
    for look in range(_LOOKS):
        time.sleep(_PAUSE_S * bool(look))
        if not (troubles := (_npu_troubles if device == "npu" else _gpu_troubles)(cards)):
            break
    for card, trouble in troubles.items():
        write_whole(SET_ASIDE / f"{_prefix(device)}{card}", trouble)
    return [
        f"card {card} is set aside for this invocation, since {why}; it may need a reset"
        for card, why in troubles.items()
    ]


@unwatched()
def cards_set_aside(device: str) -> dict[int, str]:
    """Each with its trouble."""
    files = sorted(SET_ASIDE.glob(f"{_prefix(device)}*"))
    return {int(file.name.rpartition("-")[2]): file.read_text() for file in files}
