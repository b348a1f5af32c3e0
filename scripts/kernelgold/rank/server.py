"""The server of torch ranks. It has touched no device and none of the user's code."""

from __future__ import annotations

import ctypes
import fcntl
import gc
import os
import sys

from kernelgold.forking.server import handed_over, serve
from kernelgold.machine.keeper import MARKER
from kernelgold.machine.torch_loading import load_torch
from kernelgold.rank.call import READY
from kernelgold.watching.start import JOURNAL

_IDLE_S = 60


def _set_marker(id: str) -> None:
    """In the block of memory that /proc shows, where one of the same length stands."""
    getenv = ctypes.CDLL(None).getenv
    getenv.restype = ctypes.c_void_p
    assert len(id) == len(os.environ[MARKER])
    ctypes.memmove(getenv(MARKER.encode()), id.encode(), len(id))


def serve_ranks() -> None:
    """Returns only in a fork, which is then a rank. It closes its standard output once it is ready."""
    listener, lock = handed_over()
    gc.disable()  # until it serves: imports leave little garbage, and the first run waits for them
    load_torch("cpu", "a function on torch tensors")
    import kernelgold.rank.torch_arrays  # noqa: F401

    if len(os.listdir("/proc/self/task")) > 1:  # they would be missing in a fork
        os._exit(1)
    sys.stdout.flush()
    os.write(1, READY)
    os.dup2(2, 1)
    request = serve(listener, lock, _IDLE_S)
    os.close(lock)
    (_, _, lifeline, *leases), env = request.descriptors, request.content["env"]
    _set_marker(env[MARKER])
    os.setsid()
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpid())
    for descriptor in (lifeline, *leases):
        os.set_inheritable(descriptor, True)
    os.environ.update(env)
    if JOURNAL in os.environ:
        ctypes.CDLL(None).kernelgold_use_journal(os.fsencode(os.environ[JOURNAL]))
    os.chdir(request.content["cwd"])
    sys.argv[1:] = request.content["arguments"]
    request.accept([1, 2])
    sys.modules["torch"].default_generator.seed()
    if "numpy.random" in sys.modules:
        sys.modules["numpy.random"].seed()
