"""One invocation of Snakemake: its hold on the workspace, and the folder that it shares with its jobs."""

from __future__ import annotations

import fcntl
import os
import secrets
import socket
import threading
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kernelgold.machine.processes import hold_until_processes_end, process_stat
from kernelgold.system.errors import Refusal
from kernelgold.system.files import locked, read_json, remove, write_json
from kernelgold.system.paths import STATE

_FORMAT = 1
_CURRENT = STATE / "current.json"
_FENCE = STATE / "jobs.lock"  # every job shares it; the next invocation waits until it can have it alone


def _started(pid: int) -> str | None:
    """When that process began, which tells it from a later one with its id; None once it has ended."""
    fields = process_stat(pid)
    return fields[19] if fields and fields[0] != "Z" else None


@dataclass(frozen=True)
class Invocation:
    id: str

    @staticmethod
    def new() -> Invocation:
        return Invocation(secrets.token_hex(4))

    @staticmethod
    def current() -> Invocation:
        return Invocation((read_json(_CURRENT, _FORMAT) or {"id": "none"})["id"])

    @property
    def folder(self) -> Path:
        return STATE / f"invocation-{self.id}"

    def put(self, name: str, content: object) -> None:
        write_json(self.folder / f"{name}.json", {"format": _FORMAT, "content": content})

    def get(self, name: str) -> Any:
        return (read_json(self.folder / f"{name}.json", _FORMAT) or {}).get("content")

    def take_workspace(self) -> None:
        """Hold it until this process ends, once the jobs of any killed invocation have gone."""
        STATE.mkdir(parents=True, exist_ok=True)
        lock = os.open(STATE / "workspace.lock", os.O_RDWR | os.O_CREAT, 0o666)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(lock)
            other = read_json(_CURRENT, _FORMAT)
            owner = f" (process {other['pid']} on {other['host']})" if other else ""
            raise Refusal(
                f"this workspace is busy with another invocation{owner}; wait for it to end"
            ) from None
        _CURRENT.unlink(missing_ok=True)
        with locked(_FENCE):
            for old in STATE.glob("invocation-*"):
                remove(old)
        owner_now = {"pid": os.getpid(), "started": _started(os.getpid()), "host": socket.gethostname()}
        write_json(_CURRENT, {"format": _FORMAT, "id": self.id, **owner_now})

    def _is_alive(self) -> bool:
        current = read_json(_CURRENT, _FORMAT)
        if not current or current["id"] != self.id:
            return False
        elsewhere: bool = current["host"] != socket.gethostname()
        return elsewhere or _started(current["pid"]) == current["started"]

    def join(self) -> None:
        """Make this process one of its jobs, which ends at once if the invocation does."""
        fence = os.open(_FENCE, os.O_RDWR | os.O_CREAT, 0o666)
        fcntl.flock(fence, fcntl.LOCK_SH)
        hold_until_processes_end(fence)
        if not self._is_alive():
            raise SystemExit(1)

        def watch() -> None:
            while self._is_alive():
                time.sleep(0.2)
            os._exit(1)

        threading.Thread(target=watch, daemon=True).start()
