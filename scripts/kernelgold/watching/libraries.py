"""The places in which the loader looked for a library before it found it. It does so unseen."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence

from kernelgold.system.paths import BUILDS
from kernelgold.watching.installed import is_installed
from kernelgold.watching.journal import LOADED, LOOK, READ, SEARCHED, SOUGHT, Event


def _was_passed_over(path: str, started_ns: int) -> bool:
    """A library that has been there all along, when another of its name was loaded, comes later."""
    return os.path.exists(path) and os.stat(path).st_ctime_ns <= started_ns


def with_library_searches(events: Sequence[Event], started_ns: int) -> Iterator[Event]:
    """Each library counts as looked for in every folder that its process searches, whatever the order."""
    folders, names = defaultdict[int, set[str]](set), defaultdict[int, set[str]](set)
    loaded = set[str]()
    for event in events:
        if event.kind == SEARCHED:
            folders[event.pid].add(event.path)
        elif event.kind == SOUGHT or (event.kind == LOADED and not is_installed(event.path)):
            names[event.pid].add(os.path.basename(event.path))
            loaded |= {event.path} if event.kind == LOADED else set()
        if event.kind not in (SEARCHED, SOUGHT):
            yield event._replace(kind=READ) if event.kind == LOADED else event
    found, builds = set(map(os.path.basename, loaded)), f"{os.path.realpath(BUILDS)}/"
    # Our copy comes first. The project's own is written again by each of its trees.
    copied = {os.path.basename(path) for path in loaded if os.path.realpath(path).startswith(builds)}
    for searched, sought in {(frozenset(folders[pid]), frozenset(names[pid])) for pid in folders}:
        for folder in (folder for folder in searched if not is_installed(folder)):
            for name in (*sought, "glibc-hwcaps"):
                path = f"{folder}/{name}"
                if not (
                    os.path.exists(path)
                    if name in copied
                    else name in found and _was_passed_over(path, started_ns)
                ):
                    yield Event(LOOK, 0, "", path)
