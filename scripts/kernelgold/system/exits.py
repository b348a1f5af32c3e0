"""Ways for a process to end sooner than usual, with nothing lost that users' code has written."""

import ctypes
import gc
import io
import sys
from contextlib import suppress

_FILE = io.RawIOBase.__mro__[-2]  # of every file object; the public class is slow to test against


def flush_files() -> None:
    """Before `os._exit`. A compressed file is complete only once it is closed."""
    files = [sys.stdout, sys.stderr, *(one for one in gc.get_objects() if issubclass(type(one), _FILE))]
    wrappers = [file for file in files if type(file).__module__ in ("gzip", "bz2", "lzma")]
    for method, own in (("flush", files), ("close", wrappers), ("flush", files)):
        for file in own:
            with suppress(Exception):  # it is closed already, or is not for writing
                getattr(file, method)()
    ctypes.CDLL(None).fflush(None)


def skip_earlier_destructors() -> None:
    """C's `exit` then cleans up only what is loaded from now on. torch's part outlasts a small case."""
    library = ctypes.CDLL(None)
    library.on_exit(library._exit, None)
    library["__cxa_atexit"](library.fflush, None, None)
