"""y = x + x, right and with a fault for each guard. It runs in a kernel's own Python."""

from __future__ import annotations

import torch

_kept: dict[object, torch.Tensor] = {}


def _beyond(x: torch.Tensor) -> torch.Tensor:
    """The element after its last. A guarded tensor's storage has room for it."""
    return x.as_strided((1,), (1,), x.numel())


def right(x: torch.Tensor, y: torch.Tensor) -> None:
    y.copy_(x + x)


def right_by_the_storage(x: torch.Tensor, y: torch.Tensor) -> None:
    """As a kernel that takes `x.storage().data()` for x's address."""
    right(*(own.as_strided(own.shape, own.stride(), 0) for own in (x, y)))


def right_and_allocates(x: torch.Tensor) -> torch.Tensor:
    return torch.empty_like(x).copy_(x + x)


def writes_past(x: torch.Tensor, y: torch.Tensor) -> None:
    right(x, y)
    _beyond(y).fill_(1)


def reads_past(x: torch.Tensor, y: torch.Tensor) -> None:
    right(x, y)
    y[-1, -1:].add_(_beyond(x) * 0)


def leaves_a_row(x: torch.Tensor, y: torch.Tensor) -> None:
    right(x[1:], y[1:])


def changes_its_input(x: torch.Tensor, y: torch.Tensor) -> None:
    right(x, y)
    x[0].zero_()


def keeps_a_sum(x: torch.Tensor, y: torch.Tensor) -> None:
    _kept[x.shape] = _kept.get(x.shape, x * 0) + x + x
    y.copy_(_kept[x.shape])
