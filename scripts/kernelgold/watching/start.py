"""Put this process under the watcher. It comes before all other imports, and so has few of its own."""

import os
import sys
import zlib
from collections.abc import Mapping

JOURNAL = "KERNELGOLD_JOURNAL"
WARM = "--warm"
_WATCHED = ("golden", "build", "run", "check", "search", WARM)
_SOURCE = os.path.join(os.path.dirname(__file__), "watcher.c")
_FLAGS = ("-O2", "-shared", "-fPIC", "-fvisibility=hidden", "-fno-builtin", "-xc", _SOURCE, "-ldl")
_COMPILERS = ("cc", "gcc", "clang", "c++", "g++", "clang++")  # not $CC, which may be for another machine


def _compile(library: str) -> None:
    import fcntl
    import subprocess
    from contextlib import suppress

    with open(f"{library}.lock", "a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        for compiler in _COMPILERS:
            with suppress(OSError, subprocess.CalledProcessError):
                if not os.path.exists(library):
                    subprocess.run(
                        [compiler, *_FLAGS, "-o", f"{library}.new"], capture_output=True, check=True
                    )
                    os.replace(f"{library}.new", library)


def watcher_library(folder: str) -> str | None:
    """Compiled when first needed. None without a compiler."""
    with open(_SOURCE, "rb") as source:
        version = f"{os.uname().machine}-{zlib.crc32(source.read()):08x}"
    if not os.path.exists(library := os.path.abspath(f"{folder}/watcher-{version}.so")):
        _compile(library)
    return library if os.path.exists(library) else None


def _journal_prefix(folder: str) -> str:
    return os.path.abspath(f"{folder}/journal-{os.uname().nodename}-{os.getpid()}-")


def new_journal(folder: str) -> str:
    """An empty one, beside a file whose mtime says when it began."""
    journal = _journal_prefix(folder) + os.urandom(4).hex()
    for path in (journal, f"{journal}.start"):
        os.close(os.open(path, os.O_CREAT | os.O_EXCL, 0o666))
    return journal


def watch_this_process(folder: str) -> None:
    """Start it again with the watcher preloaded, unless it is. The journal goes into `folder`."""
    if os.environ.get(JOURNAL, "").startswith(_journal_prefix(folder)) or not os.path.isdir(folder):
        return
    try:
        if not (library := watcher_library(os.path.dirname(folder))):
            return
        if set(library) & set(": $"):  # the loader cannot take such a name
            os.set_inheritable(descriptor := os.open(library, os.O_RDONLY), True)
            library = f"/proc/{os.getpid()}/fd/{descriptor}"
        journal = new_journal(folder)
    except OSError:  # as on a full disk, which the step itself will report
        return
    preloaded = ":".join(filter(None, [users_preload(os.environ), library]))
    os.execve(sys.executable, sys.orig_argv, {**os.environ, "LD_PRELOAD": preloaded, JOURNAL: journal})


def watch_if_a_job(words: list[str]) -> None:
    """For `kernelgold step --invocation=ID STEP …`."""
    if (
        len(words) > 2
        and words[0] == "step"
        and words[1].startswith("--invocation=")
        and words[2] in _WATCHED
    ):
        watch_this_process(f"results/.state/invocation-{words[1].partition('=')[2]}")


def users_preload(env: Mapping[str, str]) -> str:
    """LD_PRELOAD without the watcher."""
    names = env.get("LD_PRELOAD", "").replace(" ", ":").split(":")
    return ":".join(
        name for name in names if name and "/watcher-" not in name and not name.startswith("/proc/")
    )
