"""One invocation of Snakemake: its hold on the workspace, and the folder that it shares with its jobs."""

from __future__ import annotations

import fcntl
import os
import secrets
import socket
import sys
import threading
import time
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TypeAlias, TypedDict

from kernelgold.config.settings import Settings, SettingsContent
from kernelgold.forking import client
from kernelgold.machine.processes import end_strays
from kernelgold.operator.layout import case_or_search
from kernelgold.pipeline.targets import Run
from kernelgold.system.errors import Refusal
from kernelgold.system.files import locked, read_json, remove, write_json
from kernelgold.system.paths import SET_ASIDE, STATE

_FORMAT = 1
_CURRENT = STATE / "current.json"
_FENCE = STATE / "jobs.lock"  # every job shares it; the next invocation waits until it can have it alone

_Names: TypeAlias = list[tuple[str, str, str]]  # family, case and kernel


class _Owner(TypedDict):
    format: int
    id: str
    pid: int
    host: str


class _Frozen(TypedDict):
    format: int
    settings: SettingsContent
    options: list[str]


class _Runs(TypedDict):
    format: int
    runs: _Names


def _open_lock(path: Path) -> int:
    path.parent.mkdir(parents=True, exist_ok=True)
    return os.open(path, os.O_RDWR | os.O_CREAT, 0o666)


def _owner() -> _Owner | None:
    owner: _Owner | None = read_json(_CURRENT, _FORMAT)
    return owner


@cache
def hold_workspace(workspace: str) -> None:
    """Until this process ends, once the jobs of any killed invocation have gone. It needs no free disk."""
    lock = _open_lock(STATE / "workspace.lock")
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(lock)
        who = f" (process {other['pid']} on {other['host']})" if (other := _owner()) else ""
        raise Refusal(f"this workspace is busy with another invocation{who}; wait for it to end") from None
    _CURRENT.unlink(missing_ok=True)
    with locked(_FENCE):
        remove(SET_ASIDE)
        for old in STATE.glob("invocation-*"):
            end_strays()
            remove(old)


@cache
def _thawed(path: Path) -> tuple[Settings, list[str]]:
    frozen: _Frozen = read_json(path, _FORMAT)
    return Settings(frozen["settings"]), frozen["options"]


@dataclass(frozen=True)
class Invocation:
    id: str

    @staticmethod
    def current() -> Invocation:
        owner = _owner()
        return Invocation(owner["id"] if owner else "none")

    @staticmethod
    def begin() -> Invocation:
        hold_workspace(os.getcwd())
        new = Invocation(secrets.token_hex(4))
        fcntl.flock(_open_lock(new.lock), fcntl.LOCK_EX)
        write_json(_CURRENT, _Owner(format=_FORMAT, id=new.id, pid=os.getpid(), host=socket.gethostname()))
        return new

    @property
    def folder(self) -> Path:
        return STATE / f"invocation-{self.id}"

    @property
    def lock(self) -> Path:
        """Held for as long as it lasts."""
        return self.folder / "alive.lock"

    @property
    def has_warm_process(self) -> bool:
        """It has none if its jobs go to a cluster."""
        return (self.folder / client.WARM_SOCKET).exists()

    @property
    def has_had_jobs(self) -> bool:
        return (self.folder / "joined").exists()

    @property
    def begun_ns(self) -> int:
        """By the file system's clock."""
        return self.lock.stat().st_mtime_ns

    def freeze(self, settings: Settings, options: Iterable[str]) -> None:
        """Jobs work from this copy, whatever happens to the config meanwhile."""
        frozen = _Frozen(format=_FORMAT, settings=settings.content, options=list(options))
        write_json(self.folder / "config.json", frozen)

    def frozen(self) -> tuple[Settings, list[str]]:
        return _thawed(self.folder / "config.json")

    def put_runs(self, purpose: str, runs: Iterable[Run]) -> None:
        names = [(case.family.name, case.name, kernel) for case, kernel in runs]
        write_json(self.folder / f"{purpose}.json", _Runs(format=_FORMAT, runs=names))

    def runs(self, purpose: str, settings: Settings) -> list[Run]:
        stored: _Runs = read_json(self.folder / f"{purpose}.json", _FORMAT)
        return [Run(case_or_search(settings.families[f], case), kernel) for f, case, kernel in stored["runs"]]

    def join(self) -> int:
        """Make this process one of its jobs, which ends at once if the invocation does.

        Returns a lock that the next invocation waits for, to be held while any process of the job lives.
        """
        fence = _open_lock(_FENCE)
        fcntl.flock(fence, fcntl.LOCK_SH)
        if not ((owner := _owner()) and owner["id"] == self.id and self.folder.is_dir()):
            raise Refusal(f"the invocation {self.id} has ended; to take this step by hand, drop --invocation")
        (self.folder / "joined").touch()
        is_here, alive = owner["host"] == socket.gethostname(), _open_lock(self.lock)

        def watch() -> None:
            if is_here:
                fcntl.flock(alive, fcntl.LOCK_SH)
            while not is_here and _owner() == owner:
                time.sleep(0.2)
            os._exit(1)

        threading.Thread(target=watch, daemon=True).start()
        return fence


def step_command(invocation: Invocation | None, warm: bool = False) -> list[str]:
    """The words before a step's name."""
    program = ["-I", "-S", client.__file__] if warm else ["-P", "-m", "kernelgold"]
    words = [sys.executable, *program, "step"]
    return [*words, f"--invocation={invocation.id}"] if invocation else words
