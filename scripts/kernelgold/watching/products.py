"""A step that uses another's product depends on what that was made from.

Of two runs that load one extension, only one compiles it and reads its headers. The other just waits.
"""

import os
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from kernelgold.system.digests import Digests
from kernelgold.system.paths import READS, portable_path
from kernelgold.watching.journal import LIST, LOOK, WRITE, Event, Journal
from kernelgold.watching.observation import ON_PATH, Observation, Scope, observe
from kernelgold.watching.reads import load_reads, store_reads
from kernelgold.watching.side_effects import side_effects
from kernelgold.watching.states import MADE, MODULES, REWRITTEN, UNSURE


class Sources(NamedTuple):
    """Of one step's products. Another kernel depends only on the second: it may share just a cache."""

    all: list[str]
    of_tools: list[str]  # that programs other than Python met, such as compilers

    @staticmethod
    def of(seen: Observation, events: Sequence[Event]) -> "Sources":
        pythons = {event.pid for event in events if event.path.endswith(".py")}
        paths = [
            path
            for path, (signature, state) in seen.read.items()
            if signature not in (MADE, REWRITTEN)
            and not (path.startswith(ON_PATH) or state.startswith(MODULES))
        ]
        met = {event.path for event in events if event.pid not in pythons}
        by_tools = {portable_path(way) for path in met for way in (path, os.path.realpath(path))}
        return Sources(paths, [path for path in paths if path.rstrip("/") in by_tools])

    def store(self, owner: str) -> list[str]:
        return [store_reads({path: [UNSURE, UNSURE] for path in paths}, owner, READS) for paths in self]


def _of_running_steps(
    met: Collection[str], owner: str, journal: Journal, digests: Digests
) -> Iterator[Collection[str]]:
    for other_owner, other in journal.others():
        events = other.events() or []
        if any(portable_path(os.path.realpath(event.path)) in met for event in events if event.kind == WRITE):
            seen = observe(events, Scope(journal.started_ns, ""), digests)
            yield Sources.of(seen, events)[other_owner != owner]


def _of_ended_steps(met: Collection[str], owner: str) -> Iterator[Collection[str]]:
    effects = (effect for path, effect in side_effects().items() if effect.sources and path in met)
    for file in {effect.sources[effect.owner != owner] for effect in effects}:
        yield reads["read"] if (reads := load_reads(file)) else ()


def _is_from_since(seen: Sequence[str], time_ns: int) -> bool:
    """Or may be."""
    signature, state = seen
    if signature in (MADE, REWRITTEN) or state == UNSURE:
        return True
    return signature.count(" ") == 3 and int(signature.split()[2]) >= time_ns


def looks_at_sources(
    seen: Observation, owner: str, journal: Journal, digests: Digests, begun_ns: int
) -> list[Event]:
    """As if this step had looked at the sources of each product that it met."""
    recent = seen.passing.keys() | {path for path, own in seen.read.items() if _is_from_since(own, begun_ns)}
    # In this order, since a step records its side effects before it gives up its journal.
    paths = set[str]().union(
        *(_of_running_steps(recent, owner, journal, digests) if recent else ()),
        *_of_ended_steps(seen.passing.keys() | seen.read.keys(), owner),
    )
    return [
        Event(LIST if path.endswith("/") else LOOK, 0, "", os.path.abspath(path))
        for path in paths - seen.read.keys() - seen.written.keys()
    ]
