"""Ranks wait for each other, and agree on whether to call again, through a shared file."""

from __future__ import annotations

import time

import numpy as np


class Meeting:
    """A rank writes twice its step, plus its flag. No rank is more than a step ahead, so two slots do."""

    def __init__(self, file: str, rank: int, ranks: int) -> None:
        self._slots = np.memmap(file, np.int64, "r+", shape=(2, ranks)) if file and ranks > 1 else None
        self._rank, self._step = rank, 0

    def any(self, flag: bool = False) -> bool:
        if self._slots is None:
            return flag
        self._step += 1
        slots = self._slots[self._step % 2]
        slots[self._rank] = 2 * self._step + flag
        while slots.min() < 2 * self._step:
            time.sleep(2e-5)
        return bool((slots & 1).any())
