"""The calls that the host makes, and what it looks at after each. kernelgold.h does the same for C++."""

from __future__ import annotations

import json
import os
import time
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from kernelgold.rank.arrays import NumpyArrays, Unfit
from kernelgold.rank.call import FORMAT, INPUT, OUTPUT, PADDED, Call, facts_file
from kernelgold.rank.function import parameters_of, results_by_name
from kernelgold.rank.meeting import Meeting
from kernelgold.rank.memory import AFTER, BEFORE, BETWEEN, INSIDE, Buffer, Bytes, Finding, differ_widely

Place = tuple[str, str]  # a tensor's name, and a side of it
Results = dict[str, Bytes]


class Facts:
    """Saved after every call, so that a crash loses none."""

    def __init__(self, call: Call, folder: Path | None) -> None:
        self._file = folder and folder / facts_file(call.rank)
        self.content: dict[str, Any] = {"format": FORMAT, "on": call.guards, "calls": 0, "findings": []}

    def add(self, finding: Finding) -> None:
        """The first of its kind at each place."""
        keys = ("kind", "tensor", "side")
        if not any(all(old.get(key) == finding.get(key) for key in keys) for old in self.content["findings"]):
            self.content["findings"].append(finding)

    def save(self, **more: object) -> None:
        self.content |= more
        if self._file:
            self._file.with_suffix(".new").write_text(json.dumps(self.content))
            os.replace(self._file.with_suffix(".new"), self._file)


class Host:
    def __init__(self, call: Call, function: Callable[..., Any], arrays: NumpyArrays, facts: Facts) -> None:
        self._call, self._function, self._arrays, self._facts = call, function, arrays, facts
        self._meeting = Meeting(call.meeting, call.rank, call.ranks)
        tensors = {argument.name: argument for argument in call.arguments}
        self._by_position, self._by_keyword = parameters_of(function, {**tensors, **call.values})
        asked = (*self._by_position, *self._by_keyword)
        self._buffers = {name: Buffer(tensors[name]) for name in asked if name in tensors}
        self._given = call.values | {name: arrays.view(buffer) for name, buffer in self._buffers.items()}
        self._outputs = {a.name: a for a in call.arguments if a.role in (OUTPUT, PADDED) or a.result}
        self._returned = [name for name in self._outputs if name not in self._buffers]
        facts.save(returned=self._returned)

    def _places(self) -> list[Place]:
        """Whose content no right kernel's result depends on."""
        sides = (AFTER, BEFORE, BETWEEN) if "bounds" in self._call.guards else ()
        outside = [(name, side) for side in sides for name, own in self._buffers.items() if side in own.sides]
        return outside + [(name, INSIDE) for name in self._outputs if name in self._buffers]

    def _once(self, other: bool, changed: Collection[Place] = ()) -> tuple[Results, float]:
        """One call, on the case's data or on the other. Also returns its time in µs."""
        guards, files = self._call.guards, {}
        for name, buffer in self._buffers.items():
            files[name] = buffer.argument.other if other else buffer.argument.file
            buffer.fill(
                files[name],
                [side for own, side in changed if own == name] + [INSIDE] * ("unwritten" not in guards),
            )
            self._arrays.upload(buffer)
        by_position = [self._given[name] for name in self._by_position]
        by_keyword = {name: self._given[name] for name in self._by_keyword}
        self._arrays.wait()
        self._meeting.any()
        start = time.perf_counter()
        returned = self._function(*by_position, **by_keyword)
        self._arrays.wait()
        self._meeting.any()
        duration = (time.perf_counter() - start) * 1e6
        for name, buffer in self._buffers.items():
            self._arrays.download(buffer)
            found = list(buffer.writes_outside()) if "bounds" in guards else []
            if "inputs" in guards and buffer.argument.role == INPUT:
                found += buffer.changes(files[name])
            for finding in found:
                self._facts.add(finding)
        self._facts.save(calls=self._facts.content["calls"] + 1)
        written = {
            name: self._buffers[name].content.copy() for name in self._outputs if name in self._buffers
        }
        return written | self._taken(returned), duration

    def _taken(self, returned: Any) -> Results:
        results = {}
        for name, result in results_by_name(returned, self._returned).items() if self._returned else ():
            output = self._outputs[name]
            try:
                raw, shape = self._arrays.bytes_of(result, output.dtype), tuple(result.shape)
                is_cut = output.role == PADDED and shape[1:] == output.shape[1:] and () < shape < output.shape
                if shape != output.shape and not is_cut and not (shape == () and output.size == 1):
                    raise Unfit(f"the shape {list(shape)}, not {list(output.shape)}")
            except Unfit as unfit:
                raise Unfit(f"for {name} {unfit}") from None
            results[name] = np.zeros(output.size * output.width, np.uint8)
            results[name][: raw.size] = raw
        return results

    def _differ(self, a: Mapping[str, Bytes], b: Mapping[str, Bytes]) -> bool:
        """On any rank."""
        return self._meeting.any(any(differ_widely(self._outputs[name], a[name], b[name]) for name in a))

    def _look_back(self, first: Results, real: Results) -> None:
        """Call again on the first call's data, with the other poison. If the results differ, find out why."""
        places = self._places()
        varies = any(
            len(np.unique(raw.reshape(-1)[: 1 << 16])) > self._outputs[name].width
            for name, raw in real.items()
        )
        if varies and all(np.array_equal(first[name], real[name]) for name in first):
            self._facts.add({"kind": "cached"})
        if not self._differ(first, third := self._once(True)[0]):
            return
        if self._differ(first, self._once(True, places)[0]) or self._differ(third, self._once(True)[0]):
            self._facts.add({"kind": "state"})
            return
        untried = list(places)
        while self._meeting.any(bool(untried)):  # ranks may have different numbers of them
            tried, untried = untried[:1], untried[1:]
            if self._differ(first, self._once(True, set(places) - set(tried))[0]):
                for name, side in tried:
                    self._facts.add(
                        {"kind": "initial" if side == INSIDE else "read", "tensor": name, "side": side}
                    )

    def run(self) -> list[float]:
        """Writes the outputs, and returns the time of each timed call."""
        call = self._call
        first = self._once(True, self._places())[0] if "second_call" in call.guards else None
        durations = []
        for _ in range(call.warm_up + call.calls):
            results, duration = self._once(False)
            durations.append(duration)
        if first is not None:
            self._look_back(first, results)
        for name, raw in results.items():
            if file := self._outputs[name].result:
                os.makedirs(os.path.dirname(file) or ".", exist_ok=True)
                raw.tofile(file)
        self._facts.save(finished=True)
        return durations[call.warm_up :]
