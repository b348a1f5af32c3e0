"""Lease cards host-wide, with one lock file for each, which the system frees when its holders die."""

import fcntl
import os
import random
import re
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from kernelgold.machine.hardware import accelerators
from kernelgold.system.errors import Refusal
from kernelgold.system.progress import progress
from kernelgold.watching.journal import unwatched

_VISIBLE = {"npu": "ASCEND_RT_VISIBLE_DEVICES", "cuda": "CUDA_VISIBLE_DEVICES"}
_ASSIGNED = ("SLURM_STEP_GPUS", "SLURM_JOB_GPUS")


@dataclass(frozen=True)
class Card:
    id: int  # the machine's number for it, by which it is leased
    index: int  # the program's number for it, among the cards that it can see


@dataclass(frozen=True)
class Lease:
    cards: Sequence[Card] = ()
    locks: Sequence[int] = ()


class TooFewCards(Refusal):
    pass


def _ascend_list(listed: str) -> list[str]:
    """A space, or anything else but a digit or a comma, ends it."""
    words = match[0].split(",") if (match := re.match(r"[0-9]+(,[0-9]+)*", listed)) else []
    if any(int(a) >= int(b) for a, b in pairwise(words)):
        raise Refusal(f"{_VISIBLE['npu']}={listed} must ascend with no repeats, or CANN's runtime refuses it")
    return words


def _visible(device: str, listed: str) -> Iterator[int]:
    """As the runtimes read it: an entry that names no card ends the list."""
    found = accelerators(device)
    for word in _ascend_list(listed) if device == "npu" else filter(None, map(str.strip, listed.split(","))):
        if word.isdecimal() and not found.cards:
            yield int(word)
        elif word.isdecimal() and int(word) < len(found.cards):
            yield found.cards[int(word)]
        elif matches := [
            card for card, uuid in zip(found.cards, found.uuids, strict=False) if uuid.startswith(word)
        ]:
            yield matches[0]
        else:
            return


def card_pool(device: str, declared: Sequence[int] | None, env: Mapping[str, str]) -> list[Card]:
    """The cards that may be leased. Where none is found, those that are declared are taken on trust."""
    found = accelerators(device).cards
    if _VISIBLE[device] in env:
        cards = [
            Card(id, index) for index, id in enumerate(dict.fromkeys(_visible(device, env[_VISIBLE[device]])))
        ]
    else:
        cards = [Card(id, index) for index, id in enumerate(found)] or [
            Card(id, id) for id in sorted(declared or ())
        ]
        if assigned := next(filter(None, map(env.get, _ASSIGNED)), None):
            cards = [card for card in cards if str(card.id) in assigned.split(",")]
    if declared is None:
        return cards if found else []
    return [card for card in cards if card.id in declared]


def _runs(pool: Sequence[Card], count: int) -> list[Sequence[Card]]:
    spans = (pool[start : start + count] for start in range(len(pool) - count + 1))
    return [span for span in spans if span[-1].index - span[0].index == count - 1]


def why_too_few(
    device: str, pool: Sequence[Card], count: int, consecutive: bool, aside: Mapping[int, str] | None = None
) -> str | None:
    """`aside` has the cards that are unwell, and what ails them."""
    unwell = {card.id: aside[card.id] for card in pool if aside and card.id in aside}
    pool = [card for card in pool if card.id not in unwell]
    have = f"{len(pool)} ({', '.join(str(card.id) for card in pool)})" if pool else "none"
    have += "".join(f"; card {card} was set aside after a hang, since {why}" for card, why in unwell.items())
    if count > len(pool):
        return f"the case needs {count} {device} card{'s' * (count > 1)}, and there are {have}"
    if consecutive and not _runs(pool, count):
        return f"the program needs {count} consecutive {device} cards, and there are {have}"
    return None


@unwatched()
def _try_lock(device: str, card: Card) -> int | None:
    folder = Path(os.environ.get("KERNELGOLD_LOCK_DIR", "/tmp/kernelgold-cards"))
    with suppress(FileExistsError):
        folder.mkdir(parents=True)
        folder.chmod(0o1777)
    path = folder / f"{device}-{card.id}.lock"
    # Reading is enough for flock, and O_CREAT on another user's file in a sticky folder may be denied.
    with suppress(FileExistsError):
        created = os.open(path, os.O_RDONLY | os.O_CREAT | os.O_EXCL)
        os.fchmod(created, 0o444)
        os.close(created)
    lock = os.open(path, os.O_RDONLY | os.O_NOFOLLOW)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(lock)
        return None
    return lock


def _try_lease(device: str, cards: Sequence[Card], count: int) -> Lease | None:
    taken: dict[Card, int] = {}
    for card in cards:
        if (lock := _try_lock(device, card)) is not None:
            taken[card] = lock
        if len(taken) == count:
            return Lease(list(taken), list(taken.values()))
    for lock in taken.values():
        os.close(lock)
    return None


def _release(lease: Lease) -> None:
    for lock in lease.locks:
        os.close(lock)


@contextmanager
def lease_cards(
    device: str,
    pool: Sequence[Card],
    count: int,
    consecutive: bool = False,
    set_aside: Callable[[], Mapping[int, str]] = dict,
) -> Iterator[Lease]:
    """Wait until `count` cards are free at once, and hold none meanwhile."""

    def attempt() -> Lease | None:
        if problem := why_too_few(device, pool, count, consecutive, aside := set_aside()):
            raise TooFewCards(problem)
        well = [card for card in pool if card.id not in aside]
        choices = _runs(well, count) if consecutive else [well]
        lease = next(filter(None, (_try_lease(device, cards, count) for cards in choices)), None)
        if lease and set_aside() != aside:  # by its last holder, just now
            _release(lease)
            return None
        return lease

    with progress(f"waiting for {count} {device} card{'s' * (count > 1)}"):
        while not (lease := attempt()):
            time.sleep(random.uniform(0.02, 0.2))
    try:
        yield lease
    finally:
        _release(lease)
