"""Keep an operator's code from moving or ending the process that calls it."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import chdir, contextmanager
from dataclasses import fields
from typing import Any, NoReturn

from kernelgold.operator.family import Family
from kernelgold.system.errors import ERRORS

_real_exit = os._exit


@contextmanager
def shielded() -> Iterator[None]:
    """The working folder is put back, and such an exception as pytest's `skip` becomes an ordinary one."""
    try:
        with chdir("."):
            yield
    except (*ERRORS, KeyboardInterrupt):
        raise
    except BaseException as error:
        raise RuntimeError(f"{type(error).__name__}: {error}").with_traceback(error.__traceback__) from None


@contextmanager
def without_hard_exit() -> Iterator[None]:
    """For an import, which Snakemake's own process makes."""
    pid, is_on = os.getpid(), True

    def exit(status: int) -> NoReturn:
        (sys.exit if is_on and os.getpid() == pid else _real_exit)(status)

    os._exit = exit
    try:
        yield
    finally:
        os._exit, is_on = _real_exit, False


class _Member:
    def __init__(self, function: Callable[..., Any]) -> None:
        self.__wrapped__ = function

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__wrapped__, name)

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        with shielded():
            made = self.__wrapped__(*arguments, **keywords)
        return _items(made) if isinstance(made, Iterator) else made


def _items(iterator: Iterator[Any]) -> Iterator[Any]:
    while True:
        with shielded():
            if (item := next(iterator, iterator)) is iterator:
                return
        yield item


def shield(family: Family) -> None:
    """Each of its functions, in place."""
    records: list[Any] = [family, family.host, family.diagnosis, family.vendor, family.audit, family.data]
    for record in filter(None, [*records, family.data.capture]):
        for field in fields(record):
            if callable(member := getattr(record, field.name)) and not isinstance(member, _Member):
                object.__setattr__(record, field.name, _Member(member))
