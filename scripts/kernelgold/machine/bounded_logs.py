"""Copy what processes print into their logs. Of a flood only the head and the tail are kept."""

import os
import re
import selectors
import threading
from collections import deque
from contextlib import suppress
from pathlib import Path

from kernelgold.machine.logs import decoded

_EACH_END, _ALL_ENDS = 16 << 20, 512 << 20  # bytes, for one log and for all of a run
_CHUNK = 1 << 16


class _Log:
    def __init__(self, path: Path, end_bytes: int, keep: str | None) -> None:
        self._path, self._end_bytes, self._keep = path, end_bytes, keep and re.compile(keep)
        self._head_room, self._tail, self._tail_bytes = end_bytes, deque[bytes](), 0
        self._open_line, self._kept_line = b"", b""
        self.dropped = 0
        path.touch()

    def _append(self, data: bytes) -> None:
        with self._path.open("ab") as file:
            file.write(data)

    def _look_for_the_line(self, data: bytes) -> None:
        *lines, rest = (self._open_line + data).split(b"\n")
        self._open_line = rest[-_CHUNK:]
        for line in set(lines):
            if self._keep and self._keep.search(decoded(line).rstrip("\r")):
                self._keep, self._kept_line = None, line + b"\n"

    def add(self, data: bytes) -> None:
        if self._keep:
            self._look_for_the_line(data)
        head, data = data[: self._head_room], data[self._head_room :]
        self._head_room -= len(head)
        if head:
            self._append(head)
        if data:
            self._tail.append(data)
            self._tail_bytes += len(data)
        while self._tail_bytes > self._end_bytes:
            self._tail_bytes -= (size := len(self._tail.popleft()))
            self.dropped += size

    def finish(self) -> None:
        tail = b"".join(self._tail)
        if self.dropped:  # without the half line, which could say something that was never printed
            half, _, tail = tail.partition(b"\n") if b"\n" in tail else (b"", b"", tail)
            self.dropped += len(half)
            tail = b" [cut]\n[%d bytes are left out here]\n%s%s" % (self.dropped, self._kept_line, tail)
        self._append(tail)


class BoundedLogs:
    """For up to `count` logs. A line that matches `keep` stays, even from a part that is left out."""

    def __init__(self, count: int = 1, keep: str | None = None) -> None:
        self._end_bytes, self._keep = min(_EACH_END, _ALL_ENDS // (2 * count)), keep
        self._selector, self._stop = selectors.EpollSelector(), os.eventfd(0)
        self._selector.register(self._stop, selectors.EVENT_READ)
        self._logs: dict[Path, _Log] = {}
        self._error: OSError | None = None
        self._thread = threading.Thread(target=self._copy, daemon=True)
        self._thread.start()

    def pipe_to(self, path: Path) -> int:
        """The descriptor for a process to write to, which the caller must close."""
        self._logs[path] = log = _Log(path, self._end_bytes, self._keep)
        ours, theirs = os.pipe()
        os.set_blocking(ours, False)
        self._selector.register(ours, selectors.EVENT_READ, log)
        return theirs

    def _take(self, key: selectors.SelectorKey) -> bool:
        """Returns whether there may be more at once."""
        try:
            if data := os.read(key.fd, _CHUNK):
                key.data.add(data)
                return True
            self._selector.unregister(key.fd)
            os.close(key.fd)
        except BlockingIOError:
            pass
        except OSError as error:
            self._error = error
        return False

    def _copy(self) -> None:
        while self._stop not in (ready := {key.fd: key for key, _ in self._selector.select()}):
            for key in ready.values():
                self._take(key)

    def close(self) -> dict[Path, int]:
        """Once the processes have gone. Returns the bytes left out of each log that was cut."""
        os.eventfd_write(self._stop, 1)
        self._thread.join()
        for key in [key for key in self._selector.get_map().values() if key.data]:
            for _ in range(32):  # more than a pipe holds; one that escaped may write for ever
                if not self._take(key):
                    break
        for descriptor in list(self._selector.get_map()):
            with suppress(OSError):
                os.close(descriptor)  # type: ignore[arg-type]
        self._selector.close()
        if self._error:
            raise self._error
        for log in self._logs.values():
            log.finish()
        return {path: log.dropped for path, log in self._logs.items() if log.dropped}
