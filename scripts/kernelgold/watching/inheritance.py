"""What a process has read before it forks steps. Each of them depends on it, and it is worked out once."""

import os

from kernelgold.system.digests import Digests, Seen
from kernelgold.system.paths import PACKAGE
from kernelgold.watching.installed import is_installed
from kernelgold.watching.journal import LOADED, LOOK, SOUGHT, WRITE, Event, Journal, unwatched
from kernelgold.watching.observation import Scope, observe
from kernelgold.watching.reads import ChangeDetector

inherited: dict[str, Seen] = {}  # by this process, beside the events in its journal


def _is_settled(event: Event) -> bool:
    """Whether the way it counts is the same, whatever a step goes on to read and write."""
    is_library = event.path.startswith(f"{PACKAGE}/") or is_installed(event.path)
    return event.kind in (LOOK, LOADED, SOUGHT) or (is_library and event.kind != WRITE)


class Inheritance:
    @unwatched()
    def __init__(self, journal: Journal, digests: Digests, path_variable: str) -> None:
        events, scope = journal.events() or [], Scope(journal.started_ns, path_variable)
        self._digests, self._path_variable, self._is_whole = digests, path_variable, bool(events)
        self._pid, self._read = os.getpid(), observe(events, scope, digests).read
        self._events = [event for event in events if not _is_settled(event)]

    @unwatched()
    def holds(self) -> bool:
        """Whether a step that began now would read the same."""
        return self._is_whole and not any(
            ChangeDetector(self._digests).changes(self._read, "", self._path_variable)
        )

    def pass_on(self, journal: Journal) -> None:
        """In the forked process. `journal` was begun before `holds` was last asked."""
        inherited.update(self._read)
        journal.take_over(self._events, self._pid)
