"""Run what opapi.cpp has launched, and note each operator with its card in the file STAND_IN_LOG."""

import ast
import fcntl
import os
from pathlib import Path

import numpy as np

from stand_in import collectives, fused, plain
from stand_in.tensors import argument

OPERATORS = {
    name: function
    for module in (plain, fused)
    for name, function in vars(module).items()
    if name[0].isupper() and getattr(function, "__module__", "") == module.__name__
}


def _is_leased(card):
    if not (path := Path(os.environ.get("KERNELGOLD_LOCK_DIR", "-"), f"npu-{card}.lock")).exists():
        return False
    with path.open() as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def run(call):
    """Returns the error's text, if there is one."""
    name, card, *literals = ast.literal_eval(call)
    if "STAND_IN_LOG" in os.environ:
        with open(os.environ["STAND_IN_LOG"], "a") as log:
            print(name, "on", "leased" if _is_leased(card) else "free", "card", card, file=log)
    try:
        with np.errstate(all="ignore"):
            (OPERATORS.get(name) or getattr(collectives, name))(*map(argument, literals))
    except Exception as error:
        return f"{name}: {error}"
    return ""
