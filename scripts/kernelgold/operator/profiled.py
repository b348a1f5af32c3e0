"""Refuse an `inputs` profile that the generator does not follow. One case would have two names."""

from collections import UserDict
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace

import numpy as np
import xxhash

from kernelgold.numerics.formats import Array
from kernelgold.operator.case import Case, Value
from kernelgold.operator.family import Blocks, stream
from kernelgold.system.errors import Refusal


class IdleProfile(Refusal):
    pass


class _Values(UserDict[str, Value]):
    """A generator with a state of its own gives other data on each call, whatever the profile."""

    was_asked = False

    def __getitem__(self, name: str) -> Value:
        self.was_asked |= name == "inputs"
        return super().__getitem__(name)


def _digest(block: Mapping[str, Array]) -> list[bytes]:
    return [xxhash.xxh3_128_digest(np.asarray(rows).tobytes()) for rows in block.values()]


def _with_its_name(case: Case, values: Mapping[str, Value]) -> Case:
    """A generator may take its seed from the name, which is not following the profile."""
    vars(other := replace(case, values=values))["name"] = case.name
    return other


def profiled(
    generate: Callable[[Case], Blocks[Array]], profiles: Collection[str], case: Case
) -> Iterator[Mapping[str, Array]]:
    """What `generate` gives. `profiles` are those that change any data, unless it is positive already."""
    usual = case.family.field("inputs").default
    if usual is None or case.inputs == usual or case.inputs not in profiles:
        yield from stream(generate, case)
        return
    values, digests, is_as_asked = _Values(case.values), [], False
    for block in stream(generate, _with_its_name(case, values)):
        digests.append(_digest(block))
        is_as_asked |= case.inputs == "positive" and any((np.asarray(x) >= 0).all() for x in block.values())
        yield block
    plain = stream(generate, _with_its_name(case, {**case.values, "inputs": usual}))
    is_changed = is_as_asked or any(_digest(block) != own for block, own in zip(plain, digests, strict=False))
    if not (values.was_asked and is_changed):
        raise IdleProfile(
            f"`inputs: {case.inputs}` has no effect on the data of {case.family.name}: drop it, or have "
            "`generate` follow `case.inputs`, as with kernelgold.with_profile"
        )
