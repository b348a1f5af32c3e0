"""Forks that do one piece of work and end."""

import os
import sys
import traceback
from collections.abc import Callable


class Children:
    def __init__(self) -> None:
        self._living: set[int] = set()

    def fork(self, work: Callable[[], object]) -> None:
        sys.stdout.flush()
        if not (child := os.fork()):
            try:
                work()
            except Exception:
                traceback.print_exc()
            finally:
                os._exit(0)
        self._living = {pid for pid in (child, *self._living) if not os.waitpid(pid, os.WNOHANG)[0]}

    def wait(self) -> None:
        for pid in self._living:
            os.waitpid(pid, 0)
