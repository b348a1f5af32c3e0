"""What passes between a check and a plain reference, beside the estimates."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from kernelgold.numerics.formats import Array
from kernelgold.numerics.tensors import TensorFile


@dataclass
class Remarks:
    is_plain: bool = False  # a closed form has no others
    measured: list[str] = field(default_factory=list)  # operations that have no rule
    has_choices: bool = False  # discrete steps, which the kernel may have taken another way
    followed: int = 0  # near-ties at which it did
    unfollowed: list[str] = field(default_factory=list)  # steps whose near-ties count as noise
    doubt: str = ""  # why some elements are all but unchecked
    work: float = 0  # that it took, as `spend` counts it


@dataclass(frozen=True)
class Examined:
    rows: Array  # along the blocks' first axis
    length: int  # of that axis
    repeating: int = 0  # other rows whose errors all occur in these too
    is_sample: bool = False  # the others are not settled, so these can only show a failure


@dataclass
class Screening:
    """Outputs, by their result, of which only some rows are to get an estimate.

    The first evaluation chooses those. If it gives no block, screening would not pay.
    """

    outputs: Mapping[str, TensorFile]
    choice: Examined | None = None


@dataclass(frozen=True)
class Exchange:
    remarks: Remarks = field(default_factory=Remarks)
    # The kernel's outputs whose choices the reference is to follow, by its result.
    followed: Mapping[str, TensorFile] = field(default_factory=dict)
    screening: Screening | None = None


class Spent(Exception):
    """A diagnosis has done all the work that it may."""


# An operator's reference has a fixed signature, so these reach it as its arithmetic does.
_EXCHANGE: ContextVar[Exchange] = ContextVar("exchange")
_LEFT: ContextVar[list[float]] = ContextVar("work left")


@contextmanager
def gathering(own: Exchange) -> Iterator[None]:
    token = _EXCHANGE.set(own)
    try:
        yield
    finally:
        _EXCHANGE.reset(token)


def exchange() -> Exchange:
    return _EXCHANGE.get(None) or Exchange()


@contextmanager
def limited_to(work: float) -> Iterator[list[float]]:
    """Gives what is left. Work is counted and not timed, so that a report does not depend on the machine."""
    token = _LEFT.set(left := [work])
    try:
        yield left
    finally:
        _LEFT.reset(token)


def spend(work: float) -> None:
    """A unit takes about a nanosecond."""
    exchange().remarks.work += work
    if left := _LEFT.get(None):
        left[0] -= work
        if left[0] < 0:
            raise Spent
