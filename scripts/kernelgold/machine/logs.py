"""Pick the telling lines from logs, which may be huge and in any encoding."""

import os
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from kernelgold.system.files import files_under
from kernelgold.system.text import printable

_TROUBLE = re.compile(
    r"error|fail|fatal|abort|assert|undefined|cannot|not found|no such|no space|traceback|错误|失败",
    re.IGNORECASE,
)
SHMEM_LOGS = "shmem"  # its folder among a run's logs
_ERROR_LEVEL = re.compile(r"\[ERROR]|(^|\s)(ERROR|FATAL)\s")
_END, _WIDTH = 1 << 16, 300  # the bytes read at each end of a log; the characters kept of a line


def decoded(line: bytes) -> str:
    for encoding in ("utf-8", "gbk"):
        try:
            return line.decode(encoding)
        except UnicodeError:
            continue
    return line.decode(errors="backslashreplace")


def all_lines(log: Path) -> Iterator[str]:
    with log.open("rb") as file:
        while line := file.readline(_END):
            yield decoded(line).rstrip("\r\n")


def _shortened(line: str) -> str:
    line = printable(line).rstrip()
    return line if len(line) <= _WIDTH else f"{line[: _WIDTH // 2]} … {line[-_WIDTH // 2 :]}"


def telling_lines(log: Path, troubles: int = 8, last: int = 8) -> list[str]:
    """The first lines that speak of trouble, each with the line after it, and the last lines."""
    if not log.is_file():
        return []
    with log.open("rb") as file:
        data = file.read(_END)
        if (rest := os.fstat(file.fileno()).st_size - len(data)) > 0:
            file.seek(-min(rest, _END), os.SEEK_END)
            data += b"\n" * (rest > _END) + file.read(_END)
    lines = [line for raw in data.splitlines() if (line := _shortened(decoded(raw)))]
    found = [index for index, line in enumerate(lines) if _TROUBLE.search(line)][:troubles]
    kept = sorted({*found, *(index + 1 for index in found), *range(len(lines))[-last:]} - {len(lines)})
    shown = []
    for before, index in zip([-1, *kept], kept, strict=False):
        shown += ["…"] * (index > before + 1) + [lines[index]]
    return shown


def library_errors(logs: Path, most: int = 10) -> list[str]:
    """From the files that CANN and shmem wrote beside the ranks' logs."""
    files = [file for file in files_under(logs) if not re.fullmatch(r"rank_\d+\.log", file)]
    found = []
    for name, is_shmem in (("CANN", False), ("shmem", True)):
        own = (logs / file for file in files if file.startswith(f"{SHMEM_LOGS}/") == is_shmem)
        lines = (line for file in own for line in all_lines(file) if _ERROR_LEVEL.search(line))
        found += [f"{name}: {_shortened(line)}" for line in islice(lines, most)]
    return found
