"""The watch that is kept on one step."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Self

from kernelgold.system.digests import ABSENT, Digests, Seen
from kernelgold.system.paths import READS
from kernelgold.watching.inheritance import inherited
from kernelgold.watching.journal import Event, Journal, unwatched
from kernelgold.watching.observation import ON_PATH, Observation, Scope, observe
from kernelgold.watching.products import Sources, looks_at_sources
from kernelgold.watching.reads import load_reads, store_reads
from kernelgold.watching.side_effects import add_side_effects, side_effects
from kernelgold.watching.states import UNSURE

UNWATCHED = ""  # in a receipt, in place of the file with what the step read


def _without_the_node_s_own(read: Mapping[str, Seen]) -> dict[str, Seen]:
    """A cluster node's system is not that of the machine which will look for changes."""

    def device(path: str) -> int:
        return next(
            os.stat(p).st_dev for p in (Path(path), *Path(path).absolute().parents) if os.path.exists(p)
        )

    local = {device(path) for path in ("/", "/usr", "/etc", "/var", "/tmp")} - {device(".")}
    places = {path: seen[1] if path.startswith(ON_PATH) else path for path, seen in read.items()}
    return {path: seen for path, seen in read.items() if device(places[path]) not in local}


class Watch:
    """`owner` names the kernel, family or project, whose steps may share files that they write."""

    def __init__(
        self,
        owner: str,
        digests: Digests,
        path_variable: str,
        own_folder: Path | None = None,
        journal: Journal | None = None,
    ) -> None:
        self.owner, self.digests, self.path_variable = owner, digests, path_variable
        self._own_folder, self._journal = own_folder, journal or Journal.of_this_process()
        self._inherited, self._adopted = {} if journal else inherited, dict[str, Seen]()
        self._begun_ns = 0

    def announce(self, begun_ns: int | None) -> Self:
        """For a step of a case, which may share products with others of the invocation that began then."""
        if self._journal:
            self._journal.label(self.owner)
        self._begun_ns = begun_ns or 0
        return self

    def events(self) -> list[Event] | None:
        """None if this process is not being watched."""
        return self._journal.events() if self._journal else None

    def observe(self, events: Sequence[Event], started_ns: int = 0, looks_count: bool = True) -> Observation:
        started_ns = self._journal.started_ns if self._journal else started_ns
        with unwatched():
            found = observe(
                events, Scope(started_ns, self.path_variable, self._own_folder, looks_count), self.digests
            )
            self.digests.save_if_costly()
        return found

    @unwatched()
    def record_side_effects(self, written: Mapping[str, str]) -> None:
        add_side_effects(written, self.owner)

    def adopt(self, reads_file: str) -> None:
        """Depend also on what was read to make a cached result that this step uses."""
        reads = load_reads(reads_file) if reads_file else None
        self._adopted |= reads["read"] if reads else {}

    def record(self, more: Mapping[str, Seen] | None = None) -> str:
        """Store all that this process and its children have read so far. Returns the file, for a receipt."""
        if not (self._journal and (events := self.events())):
            return UNWATCHED
        seen = self.observe(events)
        with unwatched():
            looks = looks_at_sources(seen, self.owner, self._journal, self.digests, self._begun_ns)
            if effects := {path: ABSENT for path, wrote in seen.passing.items() if wrote} | seen.written:
                add_side_effects(effects, self.owner, Sources.of(seen, events).store(self.owner))
        read = (self.observe(looks).read if looks else {}) | self._inherited | seen.read | dict(more or {})
        read |= {path: seen for path, seen in self._adopted.items() if read.get(path, [0, 0])[1] != UNSURE}
        with unwatched():
            return store_reads(
                _without_the_node_s_own(read) if "SLURM_JOB_ID" in os.environ else read, self.owner, READS
            )


def prune_reads(folder: Path, in_use: Iterable[str]) -> None:
    sources = (file for effect in side_effects().values() for file in effect.sources)
    for path in set(folder.glob("reads-*.json")) - set(map(Path, (*in_use, *sources))):
        path.unlink(missing_ok=True)
