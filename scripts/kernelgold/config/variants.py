"""A list in `tuning` sweeps: each combination is a kernel of its own, such as `mine+block-16`."""

import math
import re
from collections.abc import Iterator, Mapping
from itertools import product
from typing import Any

from kernelgold.operator.field import spell

MOST_VARIANTS = 1000
_LONGEST_NAME = 200  # it is a folder's


def swept_from(name: str) -> str:
    """The name in the config of the kernel that this is a variant of; its own if it is none."""
    return name.partition("+")[0]


def _swept(keys: Mapping[str, Any]) -> dict[str, list[Any]]:
    return {key: values for key, values in sorted(keys.get("tuning", {}).items()) if isinstance(values, list)}


def sweep_problems(keys: Mapping[str, Any]) -> Iterator[str]:
    for key, values in (swept := _swept(keys)).items():
        if not values:
            yield f"{key} is an empty sweep, which gives no kernel"
        if len(set(map(spell, values))) < len(values):
            yield f"{key} has a value twice"
        for value in (value for value in values if not re.fullmatch(r"[\w.-]+", spell(value))):
            yield f"'{value}' goes into a name, so it may hold only letters, digits, '_', '.' and '-'"
    if (count := math.prod(map(len, swept.values()))) > MOST_VARIANTS:
        yield f"this makes {count:,} kernels; the limit is {MOST_VARIANTS:,}"
    elif any(len(name.encode()) > _LONGEST_NAME for name in variants("", keys)):
        yield f"the swept keys and values must fit in a name of {_LONGEST_NAME} bytes"


def variants(name: str, keys: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """The keys of each, by its name."""
    if not (swept := _swept(keys)):
        return {name: dict(keys)}
    combinations = (dict(zip(swept, values, strict=True)) for values in product(*swept.values()))
    return {
        name + "".join(f"+{key}-{spell(value)}" for key, value in own.items()): {
            **keys,
            "tuning": keys["tuning"] | own,
        }
        for own in combinations
    }
