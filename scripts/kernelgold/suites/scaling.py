"""Make a case smaller, until none of its tensors has more than so many elements."""

import signal
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace

from kernelgold.rank.function import error_line
from kernelgold.suites.task import Row
from kernelgold.suites.trying import rehearsed, sizes_of, tried
from kernelgold.system.errors import ERRORS, Refusal

_MOST_TRIES = 1000
_PATIENCE_S, _ELEMENTS_PER_S = 10, 1e5
_NEAR = 4  # a size within this factor of the largest may shrink in its place


def _half(number: int) -> int:
    """An odd size stays odd, and so keeps its tail."""
    return number // 2 | number & 1


def _changes(sizes: Mapping[int, int], useful: Collection[int]) -> Iterator[tuple[int, dict[int, int]]]:
    """Each with the size that it is for, the largest first."""
    for number, size in sorted(
        ((key, own) for key, own in sizes.items() if own > 1 and key in useful), key=lambda own: -own[1]
    ):
        yield size, {number: _half(size)}
        if size % 32 == 0:
            yield size, {number: 3 * size // 8}
        multiples = {key: own // size * _half(size) for key, own in sizes.items() if own and own % size == 0}
        if len(multiples) > 1:
            yield size, multiples


def _smaller(sizes: Mapping[int, int], useful: Collection[int]) -> list[dict[int, int]]:
    """Large sizes should stay different, or a kernel could confuse them, and a group have one member."""

    def is_poor(size: int, change: Mapping[int, int]) -> bool:
        merges = len({*{**sizes, **change}.values()}) < len({*sizes.values()})
        return merges or _NEAR * size < max(map(sizes.__getitem__, useful))

    return [change for _, change in sorted(_changes(sizes, useful), key=lambda own: is_poor(*own))]


def _within(row: Row, most: int, measure: Callable[[Row], Sequence[int]]) -> Row:
    def excess(row: Row) -> int:
        return sum(size for size in measure(row) if size > most)

    numbers, beyond, tries = row.numbers(), excess(row), iter(range(_MOST_TRIES))
    while beyond:
        sizes, cause = {number: row.scale.get(number, number) for number in numbers}, ""
        for change, _ in zip(_smaller(sizes, row.numbers_beyond(most)), tries, strict=False):
            try:
                if (less := excess(smaller := replace(row, scale={**row.scale, **change}))) < beyond:
                    break
            except ERRORS as error:
                cause = cause or f", since the reference then fails: {error_line(error)}"
        else:
            raise Refusal(f"it cannot be scaled down to {most:,} elements{cause}")
        row, beyond = smaller, less
    return row


class _Endless(BaseException):
    """No other scale is tried after it."""


@contextmanager
def _ending_after(seconds: float) -> Iterator[None]:
    """Of processor time. A hook that draws until its indices differ never ends on too short an axis."""

    def end(*_: object) -> None:
        raise _Endless

    before = signal.signal(signal.SIGVTALRM, end)
    signal.setitimer(signal.ITIMER_VIRTUAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)


def _on_data(row: Row, arrays: str, most: int) -> Sequence[int]:
    """While its inputs are too large, they are all that counts."""
    given = sizes_of(row.arguments(None))
    if max(given, default=0) > most:
        return given
    with _ending_after(_PATIENCE_S + most / _ELEMENTS_PER_S if row.scale else 0):
        return tried(row, arrays).sizes


def can_rehearse(row: Row, arrays: str) -> bool:
    with suppress(*ERRORS):
        return arrays == "torch" and bool(rehearsed(row))
    return False


def fitted(row: Row, arrays: str, most: int) -> Row:
    """The row itself if it fits."""
    if can_rehearse(row, arrays):
        row = _within(row, most, lambda own: rehearsed(own).sizes)
    try:
        return _within(row, most, lambda own: _on_data(own, arrays, most))
    except _Endless:
        raise Refusal(f"scaled down to {most:,} elements, the task's code takes too long") from None
