"""The one exception that is shown to users as a message, without a traceback."""

from __future__ import annotations

import difflib
import errno
import sys
import traceback
from collections.abc import Callable, Iterable

OPERATOR_MODULE = "kernelgold_operator_"  # how the module names of users' operator files begin
ERRORS = (Exception, SystemExit)  # to catch around users' code, whose exit(0) must not become ours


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
    over_progress_bar = "\r\033[K" if sys.stderr.isatty() else ""
    sys.stderr.write(f"{over_progress_bar}{line}\n")


def explain(error: BaseException) -> str | None:
    """The text for an error that is the user's or the machine's; None for a fault or an exit of ours."""
    frames = [
        (f.f_globals.get("__name__", ""), f, line) for f, line in traceback.walk_tb(error.__traceback__)
    ]
    theirs = [
        f"{frame.f_code.co_filename}:{line}"
        for module, frame, line in frames
        if module.startswith(OPERATOR_MODULE)
    ]
    if isinstance(error, Refusal):
        lines = list(error.problems)
    elif isinstance(error, SystemExit):
        frames = [frame for frame in frames if frame[0] != "kernelgold.operator.shielding"]
        if not theirs and frames[-1][0].partition(".")[0] in ("kernelgold", "argparse"):
            return None
        where = theirs[-1] if theirs else f"{frames[-1][1].f_code.co_filename}:{frames[-1][2]}"
        lines = [
            f"{where}: the operator's code called exit({error.code!r}), which would leave no verdict; "
            'put a script\'s own lines under `if __name__ == "__main__":`'
        ]
    elif isinstance(error, MemoryError):
        lines = [f"out of memory: {error}"]
    elif isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        lines = [f"the disk is full ({error.strerror}); free some space and run the same command again"]
    elif theirs:
        lines = [f"{theirs[-1]}: {type(error).__name__}: {error}"]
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
    except ERRORS as error:
        if (message := explain(error)) is None:
            raise
        say(message)
        return refused
