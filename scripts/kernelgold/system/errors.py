"""The one exception that is shown to users as a message, without a traceback."""

from __future__ import annotations

import difflib
import errno
import sys
import traceback
from collections.abc import Callable, Iterable

OPERATOR_MODULE = "kernelgold_operator_"  # how the module names of users' operator files begin


class Refusal(Exception):
    """Something asked for cannot be done. Each problem is one line that names its cause."""

    def __init__(self, *problems: str) -> None:
        super().__init__("\n".join(problems))
        self.problems = problems


def unknown(what: str, word: object, valid: Iterable[object]) -> str:
    """Say that `word` is no valid `what`, and offer the nearest one that is."""
    choices = [str(choice) for choice in valid]
    folded = {choice.lower(): choice for choice in choices}
    nearest = difflib.get_close_matches(str(word).lower(), folded, n=1, cutoff=0.5)
    guess = f" did you mean '{folded[nearest[0]]}'?" if nearest else ""
    return f"unknown {what} '{word}';{guess} (valid: {', '.join(choices) or 'none'})"


def say(line: str) -> None:
    """To stderr in one write, so that the lines of jobs that run side by side stay whole."""
    over_progress_bar = "\r\033[K" * sys.stderr.isatty()
    sys.stderr.write(f"{over_progress_bar}{line}\n")


def explain(error: Exception) -> str | None:
    """The text for an error that is the user's or the machine's; None for a fault of ours."""
    frames = traceback.walk_tb(error.__traceback__)
    theirs = [entry for entry in frames if entry[0].f_globals.get("__name__", "").startswith(OPERATOR_MODULE)]
    if isinstance(error, Refusal):
        lines = list(error.problems)
    elif isinstance(error, MemoryError):
        lines = [f"out of memory: {error}"]
    elif isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        lines = [f"the disk is full ({error.strerror}); free some space and run the same command again"]
    elif theirs:
        frame, line = theirs[-1]
        lines = [f"{frame.f_code.co_filename}:{line}: {type(error).__name__}: {error}"]
    elif isinstance(error, OSError):
        lines = [f"{error.filename}: {error.strerror}" if error.filename else str(error)]
    else:
        return None
    return "\n".join(f"kernelgold: {line}" for line in lines)


def exit_status_of(run: Callable[[], int], refused: int) -> int:
    """Run a program's body. What `explain` can put in words is printed, and gives the status `refused`."""
    try:
        return run()
    except KeyboardInterrupt:
        return 130
    except Exception as error:
        if (message := explain(error)) is None:
            raise
        say(message)
        return refused
