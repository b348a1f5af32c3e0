"""A hidden working folder within a user's own, which does not stay when its process is killed."""

import fcntl
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

_PREFIX = ".kernelgold-"
_REMOVE_AT_END_OF_INPUT = 'read -r _; rm -rf -- "$0"'


@contextmanager
def _locked(folder: Path, how: int = fcntl.LOCK_EX) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(descriptor, how)
        yield
    finally:
        os.close(descriptor)


def remove_abandoned(folder: Path) -> None:
    """Those that a power cut, or a kill of every process, has left."""
    with suppress(OSError), _locked(folder):
        for old in (path for path in folder.iterdir() if re.fullmatch(rf"\{_PREFIX}\w{{8}}", path.name)):
            with suppress(OSError), _locked(old, fcntl.LOCK_EX | fcntl.LOCK_NB):
                shutil.rmtree(old)


@contextmanager
def scratch_in(folder: Path) -> Iterator[Path]:
    folder.mkdir(parents=True, exist_ok=True)
    with ExitStack() as held:
        with ExitStack() as creating:
            with suppress(OSError):  # some network file systems cannot lock a folder; nothing is swept there
                creating.enter_context(_locked(folder))
            scratch = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=folder))
            with suppress(OSError):
                held.enter_context(_locked(scratch))
        words = ["/bin/sh", "-c", _REMOVE_AT_END_OF_INPUT, os.path.abspath(scratch)]
        with subprocess.Popen(words, stdin=subprocess.PIPE, start_new_session=True, env={"PATH": os.defpath}):
            yield scratch
