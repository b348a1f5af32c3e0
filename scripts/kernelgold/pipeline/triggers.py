"""Say in mtimes, which is all that Snakemake understands, what the ledger has decided by content."""

import os
import secrets
from functools import cached_property
from pathlib import Path

from snakemake.io import ancient

from kernelgold.system.files import write_whole
from kernelgold.system.paths import TIMESTAMP

_FOLDER = Path(".snakemake/kernelgold")
_SECOND = 10**9


def _carrier(path: Path) -> Path:
    """The file whose mtime Snakemake takes for this path's."""
    return stamp if (stamp := path / TIMESTAMP).exists() else path


def _mtime(path: Path) -> int | None:
    try:
        return _carrier(path).stat().st_mtime_ns
    except OSError:
        return None


def quiet_edge(source: Path, output: Path) -> str:
    """An input of a fresh step. It is `ancient` only if it must be: Snakemake does not follow such an edge,
    and so would pass over what comes after a job that it reruns for reasons of its own."""
    made, read = _mtime(output), _mtime(source)
    return str(source) if made is not None and read is not None and read <= made else ancient(str(source))


class Triggers:
    """Every job has one as an input, which is new if the job is to run. Each is always there, under one name
    and with new content, so that Snakemake's own records neither start a job nor hold one back."""

    def __init__(self, may_alter_results: bool) -> None:
        self._may_alter_results = may_alter_results

    @cached_property
    def _now(self) -> Path:
        write_whole(_FOLDER / "stale", secrets.token_hex(8))
        return _FOLDER / "stale"

    def _make_older(self, output: Path, trigger: Path) -> None:
        """An output may be from the future, after a copy from another machine."""
        made, now = _mtime(output), trigger.stat().st_mtime_ns
        if self._may_alter_results and made is not None and made >= now:
            os.utime(_carrier(output), ns=(now - _SECOND, now - _SECOND))

    def for_job(self, output: Path, stale: bool) -> str:
        if stale:
            self._make_older(output, self._now)
        return str(self._now) if stale else ancient(str(self._now))

    def for_tree(self, name: str) -> str:
        return str(_FOLDER / f"stale-{name}")

    def set_for_tree(self, name: str, output: Path, stale: bool) -> None:
        """A tree has its own: a target that makes it stale may turn up after its job is in the graph."""
        write_whole(trigger := Path(self.for_tree(name)), secrets.token_hex(8))
        if stale:
            self._make_older(output, trigger)
        else:
            os.utime(trigger, (0, 0))
