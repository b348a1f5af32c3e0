"""`snakemake --logger kernelgold`: a quiet terminal. Snakemake's full log stays in .snakemake/log/.

Snakemake imports this whenever it starts, so it imports nothing of kernelgold.
"""

import logging
import re
import sys
from contextlib import suppress
from pathlib import Path

from snakemake_interface_logger_plugins.base import LogHandlerBase
from snakemake_interface_logger_plugins.common import LogEvent

_OUR_COMMAND = re.compile(r"(?: -m kernelgold|/forking/client\.py'?) step (?:--\S+ )*(\w+)")
_GATES = ("report", "gate")  # their failing is the verdict, which the closing table gives
_BEGINNINGS = (LogEvent.WORKFLOW_STARTED, LogEvent.RESOURCES_INFO, LogEvent.RUN_INFO)
_NEEDLESS = re.compile(
    r"Assuming unrestricted|Building DAG|Exiting because a job|WorkflowError:\s+At least one job"
    r"|(Restored previous version of|Cannot restore) results/"
    r"|Warning: the following output files .*\s+\{'results/[^']*/report\.txt'\}"
    r"|1 jobs have missing provenance.*\n.*summarise$"
)
_CLEAR, _BAR_WIDTH = "\r\033[K", 30


def _step(record: logging.LogRecord) -> str | None:
    """Which of our steps a record speaks of."""
    found = _OUR_COMMAND.search(f"{getattr(record, 'shellcmd', '')} {record.getMessage()}")
    return found[1] if found else None


class LogHandler(LogHandlerBase):  # type: ignore[misc]
    writes_to_stream, writes_to_file, needs_rulegraph = True, False, False
    has_filter = has_formatter = False  # Snakemake's own apply, and with them --quiet

    def __post_init__(self) -> None:
        self._stream = sys.stdout if self.common_settings.stdout else sys.stderr
        self._running = False
        self._bar = ""
        self._logs_to_echo: dict[int, str] = {}  # by job: a cluster's jobs cannot reach our terminal

    def _write(self, text: str) -> None:
        line = f"{text}\n" if text else ""
        self._stream.write(f"{_CLEAR}{line}{self._bar}" if self._stream.isatty() else line)
        self._stream.flush()

    def _default(self, record: logging.LogRecord) -> str:
        return "" if (text := self.format(record)) == "None" else str(text)

    def _echo(self, job: int) -> str:
        with suppress(KeyError, OSError):
            return Path(self._logs_to_echo.pop(job)).read_text("utf-8", errors="replace").rstrip()
        return ""

    def _text(self, record: logging.LogRecord) -> str:
        event, fields, step = getattr(record, "event", None), vars(record), _step(record)
        if event == LogEvent.PROGRESS:
            filled = _BAR_WIDTH * fields["done"] // max(1, fields["total"])
            self._bar = f"[{'#' * filled:<{_BAR_WIDTH}}] {fields['done']:,} of {fields['total']:,} steps"
        elif event == LogEvent.JOB_INFO and not step:
            return f"{fields['rule_name']}: {', '.join(fields['output'])}" if fields["output"] else ""
        elif event == LogEvent.JOB_INFO and step in ("check", "search") and not fields["local"]:
            self._logs_to_echo[fields["jobid"]] = fields["log"][0]
        elif event == LogEvent.JOB_FINISHED:
            return self._echo(fields["job_id"])
        elif event == LogEvent.JOB_ERROR and step:
            return "" if step in _GATES else f"kernelgold: the step {step} broke down; see {fields['log'][0]}"
        elif event == LogEvent.SHELLCMD:
            return str(fields["shellcmd"] or "")
        elif record.levelno >= logging.WARNING and not step:
            return self._default(record)
        return ""

    def emit(self, record: logging.LogRecord) -> None:
        event, settings = getattr(record, "event", None), self.common_settings
        self._running |= event in _BEGINNINGS and not (settings.dryrun or settings.verbose)
        if settings.verbose or not (
            event == LogEvent.WORKFLOW_STARTED or _NEEDLESS.match(record.getMessage())
        ):
            self._write(self._text(record) if self._running else self._default(record))

    def close(self) -> None:
        if self._bar:
            self._bar = ""
            self._write("")
        super().close()
