"""A family's work, ready to run: what every operator module hands to the program."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch

PLAIN = "plain torch operators"


@dataclass(frozen=True)
class Job:
    """`compute` is what is timed. It gives the rank's outputs in the order that the family lists them."""

    compute: Callable[[], Sequence[torch.Tensor]]
    method: str = PLAIN


def plain_because(operator: str, limit: str | None) -> str:
    return f"{PLAIN}, since {operator} {limit}" if limit else PLAIN
