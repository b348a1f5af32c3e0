"""A tensor's memory, with poisoned zones around it and between its rows."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kernelgold.rank.call import Argument
from kernelgold.system.errors import Refusal

Bytes = NDArray[np.uint8]
Finding = dict[str, Any]
BEFORE, AFTER, BETWEEN, INSIDE = "before", "after", "between", "inside"

_ALIGNMENT = 512
_ZONE_ROWS, _LEAST_ZONE, _MOST_ZONE = 128, 1 << 16, 1 << 24  # a whole tile too many must land in it
_AT_ONCE = 1 << 24  # bytes


class Buffer:
    """`image` is the host's copy. On the CPU it is the memory itself."""

    def __init__(self, argument: Argument) -> None:
        self.argument = argument
        self.row_bytes = (argument.shape[-1] if argument.shape else 1) * argument.width
        self.pitch = self.row_bytes + argument.gap
        rows = argument.size * argument.width // max(1, self.row_bytes)
        self.zone = -(-min(max(_ZONE_ROWS * self.pitch, _LEAST_ZONE), _MOST_ZONE) // _ALIGNMENT) * _ALIGNMENT
        size = 2 * self.zone + rows * self.pitch
        whole = np.empty(size + _ALIGNMENT, np.uint8)
        self.image: Bytes = whole[-whole.ctypes.data % _ALIGNMENT :][:size]
        body = self.image[self.zone : -self.zone].reshape(rows, self.pitch)
        self.content: Bytes = body[:, : self.row_bytes]
        self._places = {BEFORE: self.image[None, : self.zone], AFTER: self.image[None, -self.zone :]}
        self._places |= {BETWEEN: body[:, self.row_bytes :]} if argument.gap else {}
        self._poisons: dict[str, bytes] = {}

    @property
    def sides(self) -> list[str]:
        return list(self._places)

    @property
    def strides(self) -> tuple[int, ...]:
        """In elements."""
        strides = [1, self.pitch // self.argument.width]
        for length in self.argument.shape[-2:0:-1]:
            strides.append(strides[-1] * length)
        return tuple(strides[: len(self.argument.shape)][::-1])

    def _row_of(self, poison: bytes, size: int) -> Bytes:
        return np.frombuffer(poison * (size // len(poison)), np.uint8)

    def _stored(self, file: str) -> Iterator[tuple[int, Bytes, Bytes]]:
        """A few rows at a time: the first one's number, the buffer's and the file's."""
        step = max(1, _AT_ONCE // max(1, self.row_bytes))
        if (size := os.path.getsize(file)) != self.content.size:
            kind = f"{self.argument.dtype} {list(self.argument.shape)}"
            raise Refusal(f"{file} has {size:,} bytes, but {kind} takes {self.content.size:,}")
        with open(file, "rb") as stream:
            for first in range(0, len(self.content), step):
                rows = self.content[first : first + step]
                yield first, rows, np.fromfile(stream, np.uint8, rows.size).reshape(rows.shape)

    def fill(self, file: str, changed: Collection[str]) -> None:
        """The sides in `changed` get the second poison. Without a file the content is poison, or zeros."""
        for side, place in self._places.items():
            self._poisons[side] = self.argument.poisons[side in changed]
            place[:] = self._row_of(self._poisons[side], place.shape[1])
        if file:
            for _, rows, stored in self._stored(file):
                rows[:] = stored
        else:
            self.content[:] = (
                0 if INSIDE in changed else self._row_of(self.argument.poisons[0], self.row_bytes)
            )

    def _changed(self, now: Bytes, before: Bytes) -> NDArray[np.intp]:
        """Which elements, counted row by row."""
        if not (differs := now != before).any():
            return np.empty(0, np.intp)
        return np.flatnonzero(differs.reshape(-1, self.argument.width).any(axis=1))

    def _finding(self, kind: str, side: str, first: int, last: int, count: int) -> Finding:
        return {
            "kind": kind,
            "tensor": self.argument.name,
            "side": side,
            "first": first,
            "last": last,
            "count": count,
        }

    def writes_outside(self) -> Iterator[Finding]:
        """Places count in elements from the content's edge; between the rows, they are the rows."""
        for side, place in self._places.items():
            if (at := self._changed(place, self._row_of(self._poisons[side], place.shape[1]))).size:
                elements = place.shape[1] // self.argument.width
                at = {BEFORE: elements - 1 - at[::-1], AFTER: at, BETWEEN: at // elements}[side]
                yield self._finding("write", side, int(at[0]), int(at[-1]), at.size)

    def changes(self, file: str) -> Iterator[Finding]:
        columns = self.row_bytes // self.argument.width
        found = [
            (int(at[0]) + first * columns, int(at[-1]) + first * columns, at.size)
            for first, rows, stored in self._stored(file)
            if (at := self._changed(rows, stored)).size
        ]
        if found:
            yield self._finding("spoiled", INSIDE, found[0][0], found[-1][1], sum(part[2] for part in found))


def _numbers(raw: Bytes, dtype: str) -> NDArray[np.float64]:
    if dtype == "bfloat16":
        return (raw.view(np.uint16).astype(np.uint32) << 16).view(np.float32).astype(np.float64)
    is_plain = dtype in ("float16", "float32", "float64", "int8", "int16", "int32", "int64")
    return raw.view(dtype if is_plain else np.uint8).astype(np.float64)


def differ_widely(argument: Argument, a: Bytes, b: Bytes) -> bool:
    """By more than another order of a sum explains. What neither call wrote does not count."""
    a, b, step = a.reshape(-1), b.reshape(-1), _AT_ONCE // 8
    for start in range(0, a.size, step):
        parts = [part[start : start + step] for part in (a, b)]
        if np.array_equal(parts[0], parts[1]):
            continue
        poisons = np.frombuffer(argument.poisons[0] + bytes(argument.width), np.uint8).reshape(2, 1, -1)
        unwritten = [
            (part.reshape(1, -1, argument.width) == poisons).all(axis=2).any(axis=0) for part in parts
        ]
        with np.errstate(all="ignore"):
            x, y = (_numbers(part, argument.dtype).reshape(len(unwritten[0]), -1) for part in parts)
            x, y = (values[~(unwritten[0] & unwritten[1])] for values in (x, y))
            smaller = np.nan_to_num(np.minimum(np.abs(x), np.abs(y)), posinf=0)
            close = np.abs(x - y) <= (smaller + smaller.sum() / max(1, smaller.size)) / 8
            if not (close | (x == y) | (np.isnan(x) & np.isnan(y))).all():
                return True
    return False
