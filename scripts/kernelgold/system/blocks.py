"""Work in blocks of rows, on several threads, with results that do not depend on their number."""

import ctypes
import os
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from contextvars import copy_context
from functools import cache, lru_cache
from typing import TypeVar

from threadpoolctl import ThreadpoolController, threadpool_limits

Item = TypeVar("Item")
Result = TypeVar("Result")

MOST_THREADS = 8  # each thread holds a block, so this also bounds memory
ONE_THREAD = dict.fromkeys(("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "OMP_NUM_THREADS"), "1")
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from malloc.h


def row_blocks(rows: int, row_size: int, block_size: int = 1 << 20, multiple: int = 1) -> list[slice]:
    """Cut `rows` into slices of about `block_size` elements, each but the last a multiple of `multiple`."""
    step = max(1, block_size // max(1, row_size) // multiple) * multiple
    return [slice(start, min(start + step, rows)) for start in range(0, rows, step)]


def runs_of(rows: Iterable[int]) -> list[slice]:
    """Of ascending numbers."""
    runs: list[slice] = []
    for row in map(int, rows):
        runs.append(slice(runs.pop().start if runs and runs[-1].stop == row else row, row + 1))
    return runs


def thread_count() -> int:
    """The cores that this process may use: KERNELGOLD_THREADS, which rules set, or all of them."""
    cores = len(os.sched_getaffinity(0))
    asked = os.environ.get("KERNELGOLD_THREADS", "")
    return max(1, min(cores, int(asked))) if asked.isdecimal() else cores


def keep_to_one_thread() -> None:
    """From now on, in children too. On small arrays, threads that spin cost more than they save."""
    os.environ.update(ONE_THREAD, KERNELGOLD_THREADS="1")
    threadpool_limits(limits=1)


def one_blas_thread() -> AbstractContextManager[object]:
    """BLAS threads spin when cores are shared, and their number changes the last bits of a product."""
    if all(os.environ.get(name) == "1" for name in ("KERNELGOLD_THREADS", *ONE_THREAD)):
        return nullcontext()  # as in a small job, which would spend more time on finding the libraries
    limits: AbstractContextManager[object] = _libraries(len(sys.modules)).limit(limits=1, user_api="blas")
    return limits


@lru_cache(1)
def _libraries(modules: int) -> ThreadpoolController:
    """Finding them takes milliseconds, and only an import brings more."""
    return ThreadpoolController()


@cache
def _keep_freed_memory() -> None:
    """glibc gives each block's arrays back to the system, and the page faults outweigh the arithmetic."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        mallopt(_M_TRIM_THRESHOLD, 64 << 20)


def in_parallel(work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """`map` on threads: in order, and only as far ahead of the reader as keeps the threads busy."""
    _keep_freed_memory()
    threads = min(thread_count(), MOST_THREADS)
    if threads == 1:
        yield from map(work, items)
        return
    with ThreadPoolExecutor(threads) as pool:
        pending: deque[Future[Result]] = deque()
        for item in items:
            pending.append(pool.submit(copy_context().run, work, item))
            if len(pending) > threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
