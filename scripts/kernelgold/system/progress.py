"""A line every few seconds from a long step, when a person is watching."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from kernelgold.system.errors import say

INTERVAL_S = 3.0


@contextmanager
def progress(label: str, detail: Callable[[], str] = str) -> Iterator[None]:
    """While the body runs, print `label`, the time so far and `detail()` if stderr is a terminal."""
    if not sys.stderr.isatty():
        yield
        return
    done = threading.Event()
    start = time.monotonic()

    def show() -> None:
        while not done.wait(INTERVAL_S):
            say(f"  {label}: {time.monotonic() - start:.0f} s {detail()}".rstrip())

    threading.Thread(target=show, daemon=True).start()
    try:
        yield
    finally:
        done.set()
