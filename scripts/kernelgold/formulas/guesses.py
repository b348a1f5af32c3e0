"""Trace a formula with the further roundings that a diagnosis guesses at. Each has an expression's name."""

import inspect
import linecache
import os
from dataclasses import replace
from functools import cache
from types import CodeType

from kernelgold.formulas.operations import rounding
from kernelgold.formulas.steps import Step, derived
from kernelgold.formulas.tracing import Tracing
from kernelgold.numerics.arithmetic import Guess, note_use
from kernelgold.numerics.formats import round_to

_LIBRARIES = ("kernelgold", "numpy", "torch", "functools", "contextlib")
_LONGEST = 60


@cache
def _expression(code: CodeType, offset: int) -> str:
    line, last, start, end = list(code.co_positions())[offset // 2]
    written = linecache.getline(code.co_filename, line or 0).encode()[start : end if line == last else None]
    text = written.decode(errors="replace").strip()
    text = text if len(text) <= _LONGEST else f"{text[: _LONGEST // 2]}…{text[-_LONGEST // 2 :]}"
    where = f"{os.path.basename(code.co_filename)}:{line}"
    return f"`{text}` ({where})" if text else f"the expression at {where}, column {start}"


def _name(operation: str) -> str:
    """Of what the function is working out now. It may itself be the library's."""
    frame = inspect.currentframe()
    while frame and (module := frame.f_globals.get("__name__", "")) != "kernelgold.formulas.libraries":
        if module.partition(".")[0] not in _LIBRARIES:
            return _expression(frame.f_code, frame.f_lasti)
        frame = frame.f_back
    return f"the result of {operation}"


def with_guess(guess: Guess, name: str, step: Step) -> Step:
    if not step.is_float:
        return step
    note_use(name)
    if not (format := guess.roundings.get(name)):
        return step
    return (
        derived(lambda values: round_to(values, format), [step])
        if guess.is_literal
        else rounding(step, format)
    )


def guessing(guess: Guess, tracing: Tracing) -> Tracing:
    return replace(
        tracing,
        inspect=lambda operation, step, _: with_guess(guess, _name(operation), step),
        inspect_part=lambda part, operation, step: with_guess(guess, f"{part} in {_name(operation)}", step),
    )
