"""One import of torch for all runs of an invocation that have the same Python and environment."""

import os
import select
import subprocess
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from kernelgold.config.kernel import Kernel, placeholders
from kernelgold.forking.server import start_server
from kernelgold.machine.keeper import MARKER
from kernelgold.machine.processes import Command, new_group_id
from kernelgold.rank.call import READY
from kernelgold.system.digests import digest
from kernelgold.system.files import locked, write_whole
from kernelgold.watching.journal import Journal
from kernelgold.watching.start import JOURNAL
from kernelgold.watching.watch import Watch

_PATIENCE_S = 120  # for the import
_UNWATCHED = "-"  # in place of the file with what a server has read
_FOR_EACH_RUN = ("KERNELGOLD_", "SHMEM_UID_SESSION_ID", "SHMEM_LOG_PATH", "ASCEND_PROCESS_LOG_PATH", "PWD")


def _can_be_forked(kernel: Kernel, command: Command) -> bool:
    """A wrapper, or a script that stands for Python, must see every run. Repeats are to be independent."""
    if not kernel.function or kernel.arrays != "torch" or kernel.wrapper or kernel.repeat > 1:
        return False
    with suppress(OSError), open(command.words[0], "rb") as interpreter:
        return interpreter.read(4) == b"\x7fELF" and not any(map(placeholders, kernel.env.values()))
    return False


def _gets_ready(server: subprocess.Popen[bytes], timeout: float) -> bool:
    assert server.stdout
    said, deadline, poll = b"", time.monotonic() + timeout, select.poll()
    poll.register(server.stdout, select.POLLIN)
    with server.stdout:
        while not said.endswith(READY) and poll.poll(1000 * min(3600, max(0, deadline - time.monotonic()))):
            if not (more := os.read(server.stdout.fileno(), 4096)):
                break
            said = said[-len(READY) :] + more
    return said.endswith(READY)


@dataclass(frozen=True)
class TorchServers:
    folder: Path  # the invocation's
    invocation_lock: Path
    watch: Watch | None  # the run's, which also depends on all that its server has read

    def _start(self, command: Command, address: Path, timeout: float) -> str:
        """Returns the file with what it read; nothing if it cannot serve. The run will then say why."""
        journal = own.sibling() if self.watch and (own := Journal.of_this_process()) else None
        env = {**command.env, **({JOURNAL: str(journal.path)} if journal else {}), MARKER: new_group_id()}
        options = {"cwd": self.folder, "stdout": subprocess.PIPE, "start_new_session": True}
        server = start_server(command.words, env, address, self.invocation_lock, **options)
        reads = _UNWATCHED if _gets_ready(server, timeout) else ""
        if reads and self.watch and journal:
            reads = Watch(
                self.watch.owner, self.watch.digests, self.watch.path_variable, journal=journal
            ).record()
        if not reads:
            server.kill()
        return reads

    def served(self, kernel: Kernel, commands: list[Command]) -> list[Command]:
        """The same commands, with a server that is ready if there can be one."""
        if not _can_be_forked(kernel, first := commands[0]):
            return commands
        env = {name: text for name, text in first.env.items() if not name.startswith(_FOR_EACH_RUN)}
        command = replace(first, words=first.words[:2], env=env | dict(kernel.env))
        address = self.folder / f"torch-{digest(command.words, command.env)[:16]}.socket"
        record = address.with_suffix(".reads")
        with suppress(OSError), locked(address.with_suffix(".lock")):
            if not record.exists() or (record.read_text() and not address.exists()):
                write_whole(record, self._start(command, address, max(kernel.timeout, _PATIENCE_S)))
            if reads := record.read_text():
                if self.watch and reads != _UNWATCHED:
                    self.watch.adopt(reads)
                return [replace(command, server=address) for command in commands]
        return commands
