"""Keep each task's survey in a file, so that Snakemake's process need not run the task's code."""

import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
import sysconfig
from collections.abc import Mapping
from contextlib import suppress
from multiprocessing.connection import wait
from pathlib import Path
from typing import Any

from kernelgold.suites.entries import Entry
from kernelgold.suites.survey import Survey, survey, unread
from kernelgold.system.digests import Digests, digest
from kernelgold.system.errors import Refusal
from kernelgold.system.files import write_whole
from kernelgold.system.paths import PACKAGE
from kernelgold.system.progress import status_line
from kernelgold.watching.journal import unwatched

_MOST_SECONDS = 1800  # for one task


@unwatched()
def stored(file: Path) -> Survey:
    """Each case's key says what it is, so a step does not depend on the whole file."""
    found: Survey = pickle.loads(bytes.fromhex(file.read_text().partition("\n")[2]))
    return found


def _write(file: Path, key: str, found: Survey) -> None:
    write_whole(file, f"{key}\n{pickle.dumps(found).hex()}")


def _has(file: Path, key: str) -> bool:
    with suppress(FileNotFoundError), file.open() as lines:
        return lines.readline().strip() == key
    return False


@unwatched()
def keep_surveyed(tasks: Mapping[Path, tuple[str, Entry]]) -> None:
    """Each with its family's name. It is done again after a change to it, to this code or to a package."""
    digests = Digests()
    code = [
        digests.of(file)
        for file in (*sorted(Path(__file__).parent.glob("*.py")), PACKAGE / "rank/calling.py")
    ]
    shared = digest(code, os.stat(sysconfig.get_path("purelib")).st_mtime_ns)
    keys = {
        file: digest(shared, repr(own), list(map(digests.of, own.files))) for file, (_, own) in tasks.items()
    }
    if due := [(file, keys[file], *own) for file, own in tasks.items() if not _has(file, keys[file])]:
        with status_line(lambda: f"read {sum(_has(*own[:2]) for own in due)} of {len(due)} tasks"):
            command = [sys.executable, "-P", "-B", "-m", __name__]
            ended = subprocess.run(command, input=pickle.dumps(due), capture_output=True)
        if ended.returncode:
            raise Refusal(
                f"the tasks could not be read: {ended.stderr.decode(errors='replace').strip()[-500:]}"
            )


def _survey_one(file: Path, key: str, name: str, entry: Entry) -> None:
    signal.alarm(_MOST_SECONDS)
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)
    for stream in (sys.stdout, sys.stderr):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
    _write(file.absolute(), key, survey(name, entry))


def _survey_all(due: list[tuple[Path, str, str, Entry]]) -> None:
    """Each in a process of its own, which it may change or end."""
    if len(due) > 1:
        with suppress(ImportError):
            import torch._dynamo  # noqa: F401  the meta device imports it, which takes seconds
    running: dict[Any, Any] = {}
    while due or running:
        while due and len(running) < len(os.sched_getaffinity(0)):
            process = multiprocessing.get_context("fork").Process(
                target=_survey_one, args=(own := due.pop(0))
            )
            process.start()
            running[process.sentinel] = process, own
        for sentinel in wait(list(running)):
            process, (file, key, name, entry) = running.pop(sentinel)
            process.join()
            if not _has(file, key):
                status = process.exitcode or 0
                how = (
                    f"with status {status}"
                    if status >= 0
                    else f"by signal {-status} ({signal.strsignal(-status)})"
                )
                _write(file, key, unread(name, entry, f"its code ended the process {how}"))


if __name__ == "__main__":
    _survey_all(pickle.load(sys.stdin.buffer))
