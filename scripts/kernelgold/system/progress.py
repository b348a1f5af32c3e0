"""A line every few seconds from a long step, when a person is watching."""

import shutil
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from kernelgold.system.errors import say

INTERVAL_S = 3.0
_is_wanted = ContextVar("progress is wanted", default=True)


@contextmanager
def _every(seconds: float, show: Callable[[float], None]) -> Iterator[None]:
    """`show` gets the time so far."""
    done, start = threading.Event(), time.monotonic()

    def repeat() -> None:
        while not done.wait(seconds):
            show(time.monotonic() - start)

    (thread := threading.Thread(target=repeat, daemon=True)).start()
    try:
        yield
    finally:
        done.set()
        thread.join()


@contextmanager
def progress(label: str, detail: Callable[[], str] = str) -> Iterator[None]:
    """While the body runs, print `label`, the time so far and `detail()` if stderr is a terminal."""
    if not (sys.stderr.isatty() and _is_wanted.get()):
        yield
        return
    with _every(INTERVAL_S, lambda seconds: say(f"  {label}: {seconds:.0f} s {detail()}".rstrip())):
        yield


@contextmanager
def without_progress() -> Iterator[None]:
    """For the parts of something that tells of its own."""
    token = _is_wanted.set(False)
    try:
        yield
    finally:
        _is_wanted.reset(token)


@contextmanager
def status_line(text: Callable[[], str]) -> Iterator[None]:
    """One line in a terminal that is written over, and is gone afterwards."""

    def show(seconds: float) -> None:
        line = f"{seconds:.0f} s: {text()}"[: shutil.get_terminal_size().columns - 1]
        print(f"\r\033[K{line}", end="", file=sys.stderr, flush=True)

    if not sys.stderr.isatty():
        yield
        return
    try:
        with _every(0.2, show):
            yield
    finally:
        print("\r\033[K", end="", file=sys.stderr, flush=True)
