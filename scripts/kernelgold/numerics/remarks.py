"""What passes between a check and a plain reference, beside the estimates."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from kernelgold.numerics.tensors import Rows


@dataclass
class Remarks:
    is_plain: bool = False  # a closed form has no others
    measured: list[str] = field(default_factory=list)  # operations that have no rule
    has_choices: bool = False  # discrete steps, which the kernel may have taken another way
    followed: int = 0  # near-ties at which it did
    unfollowed: list[str] = field(default_factory=list)  # steps whose near-ties count as noise
    doubt: str = ""  # why some elements are all but unchecked


# An operator's reference has a fixed signature, so these reach it as its arithmetic does.
_EXCHANGE: ContextVar[tuple[Remarks, Mapping[str, Rows]]] = ContextVar("exchange")


@contextmanager
def gathering(remarks: Remarks, written: Mapping[str, Rows]) -> Iterator[None]:
    """`written` has the kernel's outputs whose choices the reference is to follow, by its result."""
    token = _EXCHANGE.set((remarks, written))
    try:
        yield
    finally:
        _EXCHANGE.reset(token)


def exchange() -> tuple[Remarks, Mapping[str, Rows]]:
    return _EXCHANGE.get((Remarks(), {}))
