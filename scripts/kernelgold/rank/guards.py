"""The calls that the host makes, and what it looks at after each. kernelgold.h does the same for C++."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from time import perf_counter  # before a kernel can replace it
from typing import Any, Protocol

import numpy as np

from kernelgold.rank.arrays import NumpyArrays, Tripped
from kernelgold.rank.call import FIRST_CALL, FORMAT, INPUT, LATER_CALL, TIMED_CALL, Call, facts_file
from kernelgold.rank.contents import Bits, differ_widely, varied
from kernelgold.rank.meeting import Meeting
from kernelgold.rank.memory import AFTER, BEFORE, BETWEEN, INSIDE, Buffer, Finding

Place = tuple[str, str]  # a tensor's name, and a side of it
Data = Mapping[str, Bits]  # the inputs
Results = dict[str, tuple[str, Bits]]  # the outputs, with their dtypes


class Facts:
    """Saved after every call, so that a crash loses none."""

    def __init__(self, call: Call, folder: Path | None) -> None:
        self._file = folder and folder / facts_file(call.rank)
        self.content: dict[str, Any] = {"format": FORMAT, "on": call.guards, "calls": 0, "findings": []}

    def add(self, *findings: Finding) -> None:
        """The first of its kind at each place."""
        known, keys = self.content["findings"], ("kind", "tensor", "side")
        for finding in findings:
            if not any(all(old.get(key) == finding.get(key) for key in keys) for old in known):
                known.append(finding)

    def has(self, kind: str) -> bool:
        return any(finding["kind"] == kind for finding in self.content["findings"])

    def save(self, **more: object) -> None:
        self.content |= more
        if self._file:
            self._file.with_suffix(".new").write_text(json.dumps(self.content))
            os.replace(self._file.with_suffix(".new"), self._file)


class Function(Protocol):
    """A kernel with the memory that it is given."""

    buffers: dict[str, Buffer]
    written: list[str]  # the buffers that are outputs

    def bound(self) -> Callable[[], Any]:
        """One call."""

    def named(self, returned: Any) -> dict[str, Any]:
        """The other outputs."""

    def result(self, name: str, returned: Any) -> tuple[str, Bits]:
        """One of those: its dtype, and a copy."""


def _are_same(a: Results, b: Results) -> bool:
    return a.keys() == b.keys() and all(a[n][0] == b[n][0] and np.array_equal(a[n][1], b[n][1]) for n in a)


class Caller:
    def __init__(
        self, call: Call, function: Function, arrays: NumpyArrays, facts: Facts, meeting: Meeting
    ) -> None:
        self._call, self._function, self._arrays = call, function, arrays
        self._facts, self._meeting, self._buffers = facts, meeting, function.buffers
        self._may_fence = True
        self.durations: list[float] = []  # of the timed calls, in µs

    def _places(self) -> list[Place]:
        """Whose content no right kernel's result depends on."""
        sides = (AFTER, BEFORE, BETWEEN) if "bounds" in self._call.guards else ()
        outside = [(name, side) for side in sides for name, own in self._buffers.items() if side in own.sides]
        return outside + [(name, INSIDE) for name, own in self._buffers.items() if not own.argument.is_input]

    def once(
        self, data: Data, changed: Collection[Place] = (), is_timed: bool = False, is_marked: bool = False
    ) -> Results:
        """The places in `changed` get the second poison, and outputs zeros."""
        guards = self._call.guards
        # Without the fence, a kernel that is known to write out of bounds would damage this process.
        is_fenced = not (is_timed and self._call.calls) or self._facts.has("write")
        for name, buffer in self._buffers.items():
            sides = [side for own, side in changed if own == name]
            buffer.fill(data.get(name), sides if "unwritten" in guards else [*sides, INSIDE], is_marked)
        call = self._function.bound()
        geometries = {name: buffer.geometry() for name, buffer in self._buffers.items()}
        self._arrays.wait()
        self._meeting.any()
        try:
            with self._arrays.fencing(
                guards if is_fenced and self._may_fence else (), is_marked
            ) as allocations:
                start = perf_counter()
                returned = call()
        except RuntimeError as error:
            if not (allocations and "not resizable" in str(error)):
                raise
            self._may_fence = False  # it resizes a storage, which fenced memory does not allow
            return self.once(data, changed, is_timed, is_marked)
        self._arrays.wait()
        self._meeting.any()
        if is_timed:
            self.durations.append((perf_counter() - start) * 1e6)
        for name, buffer in self._buffers.items():
            buffer.download()
            self._facts.add(*buffer.writes_outside() if "bounds" in guards else ())
            if "inputs" in guards and buffer.argument.role == INPUT:
                self._facts.add(*buffer.changes(data[name]))
                if buffer.geometry() != geometries[name]:
                    raise Tripped({"kind": "reshaped", "tensor": name})
        self._facts.save(calls=self._facts.content["calls"] + 1)
        named = self._function.named(returned)
        if is_fenced or "second_call" not in guards:
            unguarded = [name for name, own in named.items() if not (allocations and allocations.holds(own))]
            self._facts.content["returned"] = unguarded
        if allocations:
            self._facts.content["torch"] = sorted(
                {*self._facts.content.get("torch", ()), *allocations.computed}
            )
        if allocations and "bounds" in guards:
            self._facts.add(*allocations.writes_outside(named))
        results = {name: self._function.result(name, own) for name, own in named.items()}
        written = ((name, self._buffers[name]) for name in self._function.written)
        return results | {name: (own.argument.dtype, own.content.copy()) for name, own in written}

    def _differ(self, a: Results, b: Results) -> bool:
        """Widely, on any rank."""
        return self._meeting.any(
            a.keys() != b.keys() or any(differ_widely(*a[name], b[name][1]) for name in a)
        )

    def _seek_cause(self, other: Data, first: Results, later: Results) -> None:
        """Of results that differ on the same data: a state, or a place whose poison reaches them."""
        places = self._places()
        if self._differ(first, self.once(other, places)) or self._differ(later, self.once(other)):
            self._facts.add({"kind": "state"})
            return
        untried = list(places)
        while self._meeting.any(bool(untried)):  # ranks may have different numbers of them
            tried, untried = untried[:1], untried[1:]
            if self._differ(first, self.once(other, set(places) - set(tried))):
                for name, side in tried:
                    self._facts.add(
                        {"kind": "initial" if side == INSIDE else "read", "tensor": name, "side": side}
                    )

    def _unseen(self, other: Data, seed: int) -> Data:
        own = (name for name in self._call.varied if name in self._buffers)
        return {
            **other,
            **{name: varied(other[name], self._buffers[name].argument.dtype, seed) for name in own},
            **{name: np.roll(other[name], seed) for name in self._call.moved if name in self._buffers},
        }

    def is_steady(self, data: Data) -> bool:
        """Whether two calls give the same on all ranks."""
        return not self._meeting.any(not _are_same(self.once(data), self.once(data)))

    def run(self, real: Data, other: Data) -> dict[str, Results]:
        """The results on the real data, under an empty name, and those of other calls that need a verdict."""
        call, count = self._call, self._call.warm_up + self._call.calls
        if "second_call" not in call.guards:
            for _ in range(1, count):
                self.once(real, is_timed=True)
            return {"": self.once(real, is_timed=True)}
        first = self.once(other, self._places())
        for seed in range(1, count):
            self.once(self._unseen(other, seed), is_timed=True)
        timed, kept = self.once(real, is_timed=True), {"": self.once(real, is_marked=True)}
        if self._meeting.any(not _are_same(timed, kept[""])):
            kept[TIMED_CALL] = timed
        varies = any(bits.size and (bits != bits.flat[0]).any() for _, bits in timed.values())
        if varies and _are_same(first, timed) and not all(np.array_equal(real[n], other[n]) for n in real):
            # A few results, or a few values, may be the same by chance.
            is_telling = any(np.unique(bits.ravel()[:4096]).size > 8 for _, bits in timed.values())
            self._facts.add({"kind": "cached", "is_telling": is_telling})
        is_unsteady = self._meeting.any(not _are_same(first, later := self.once(other)))
        if self._meeting.any(is_unsteady or self._facts.has("cached")):
            kept |= {FIRST_CALL: first, LATER_CALL: later}
        if is_unsteady:
            self._facts.save(unsteady=True)
            if self._differ(first, later):
                self._seek_cause(other, first, later)
        return kept
