"""A tensor's memory, with poisoned zones around it and between its elements."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from itertools import cycle
from typing import Any

import numpy as np

from kernelgold.rank.call import Argument, contiguous
from kernelgold.rank.contents import Bits, poisons

Finding = dict[str, Any]
BEFORE, AFTER, BETWEEN, INSIDE = "before", "after", "between", "inside"

_ALIGNMENT = 512
_ZONE_ROWS, _LEAST_ZONE, _MOST_ZONE = 128, 1 << 16, 1 << 24  # a whole tile too many must land in it
_MARKS = cycle(range(0xC0, 0xF0))  # bytes of which each format makes a negative number


class Buffer:
    """`image` is the host's copy, and `array` what the function gets. On the CPU they are the same memory."""

    array: Any

    def __init__(self, argument: Argument) -> None:
        self.argument, width, shape = argument, argument.width, argument.shape
        self.strides = argument.strides or contiguous(shape)
        reaches = [(length - 1) * stride * bool(argument.size) for length, stride in zip(shape, self.strides)]
        span = sum(map(abs, reaches)) + bool(argument.size)
        self._pitch = max([1, *map(abs, self.strides[-2:]), *shape[-1:]])
        zone = min(max(_ZONE_ROWS * self._pitch * width, _LEAST_ZONE), _MOST_ZONE)
        zone = max(
            zone, (argument.size - span) * width
        )  # a kernel may take an expanded tensor for a whole one
        self.zone = -(-zone // _ALIGNMENT) * _ALIGNMENT // width
        start = self.zone + argument.offset
        whole = np.empty((start + span + self.zone) * width + _ALIGNMENT, np.uint8)
        self.image: Bits = whole[-whole.ctypes.data % _ALIGNMENT :][: whole.size - _ALIGNMENT].view(
            f"u{width}"
        )
        body, first = self.image[start : start + span], -sum(reach for reach in reaches if reach < 0)

        def elements(of: Bits) -> Bits:
            return np.ndarray(
                shape, of.dtype, of, first * of.itemsize, [n * of.itemsize for n in self.strides]
            )

        self.content = elements(body)
        self._places = {BEFORE: self.image[:start][::-1], AFTER: self.image[start + span :]}
        self._poisons: dict[str, Any] = {}
        self._mark = np.full(width, next(_MARKS), np.uint8).view(self.image.dtype)[0]
        if argument.strides:
            self._is_gap = np.ones(span, bool)
            elements(self._is_gap)[...] = False
            self._places |= {BETWEEN: body} if self._is_gap.any() else {}

    @property
    def sides(self) -> list[str]:
        return list(self._places)

    def upload(self) -> None:
        """After the image has changed."""

    def download(self) -> None:
        """Before the image is read."""

    def geometry(self) -> object:
        """What a function can change of `array` besides its elements."""
        return self.array.shape, self.array.strides

    def fill(self, data: Bits | None, changed: Collection[str] = (), is_marked: bool = False) -> None:
        """The sides in `changed` get the second poison. Without data the content is poison, or zeros.

        A mark is a poison that no other tensor has, so it shows a copy from one zone to another.
        """
        both = np.array(poisons(self.argument.dtype, self.argument.width), self.image.dtype)
        for side, place in self._places.items():
            self._poisons[side] = place[:] = self._mark if is_marked else both[int(side in changed)]
        self.content[...] = data if data is not None else 0 if INSIDE in changed else both[0]
        self.upload()

    def _finding(self, kind: str, side: str, at: Any) -> Finding:
        places = {"first": int(at[0]), "last": int(at[-1]), "count": at.size}
        return {"kind": kind, "tensor": self.argument.name, "side": side, **places}

    def writes_outside(self) -> Iterator[Finding]:
        """Places count in elements from the content's edge; between the rows, they are the rows."""
        for side, place in self._places.items():
            differs = place != self._poisons[side]
            at = (
                np.flatnonzero(differs & self._is_gap) // self._pitch
                if side == BETWEEN
                else np.flatnonzero(differs)
            )
            if at.size:
                yield self._finding("write", side, at)

    def changes(self, data: Bits) -> Iterator[Finding]:
        if (at := np.flatnonzero(self.content != data)).size:
            yield self._finding("spoiled", INSIDE, at)
