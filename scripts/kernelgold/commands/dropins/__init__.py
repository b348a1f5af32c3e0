"""The vendor's five example scripts, with their arguments and their places.

Users keep copies of scripts/*.py, which call `run`: its signature and the names that it takes are fixed.
"""

import argparse
import os
from collections.abc import Callable, Sequence
from pathlib import Path

from kernelgold.commands.dropins import dispatch, matmul, tfa, w4a8
from kernelgold.system.errors import exit_status_of

_Declare = Callable[[argparse.ArgumentParser], None]
_Act = Callable[[argparse.Namespace], int]
_DROP_INS: dict[str, tuple[_Declare, _Act]] = {
    "gen_dispatch": (dispatch.declare_generate, dispatch.generate),
    "check_dispatch": (dispatch.declare_check, dispatch.check),
    "gen_matmul": (matmul.declare, matmul.generate),
    "gen_w4a8": (w4a8.declare, w4a8.generate),
    "gen_tfa": (tfa.declare, tfa.generate),
}


def run(name: str, script: str, words: Sequence[str] | None = None) -> int:
    """The exit status of the drop-in `name`, whose copy is the file `script`: 2 for a wrong call."""
    declare, act = _DROP_INS[name]
    parser = argparse.ArgumentParser(prog=os.path.basename(script), description=act.__doc__)
    declare(parser)
    # Links are not followed: a link that replaces the vendor's script writes beside the link.
    parser.set_defaults(script_folder=Path(os.path.abspath(script)).parent)
    arguments = parser.parse_args(words)
    return exit_status_of(lambda: act(arguments), refused=2)
