"""What these operators' catalogues share."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

from kernelgold import Array

Kernel: TypeAlias = Callable[[], dict[str, Array]]


def variants(run: Callable[..., dict[str, Array]], changes: dict[str, dict[str, Any]]) -> dict[str, Kernel]:
    return {name: partial(run, **keywords) for name, keywords in changes.items()}
