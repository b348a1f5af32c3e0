"""A process that has imported torch, and forks itself for each rank. machine/forked_ranks.py is its client.

It has touched no device and none of the user's code, and it ends with the invocation.
"""

from __future__ import annotations

import ctypes
import fcntl
import gc
import json
import os
import select
import signal
import socket
import sys
from contextlib import suppress

from kernelgold.machine.keeper import MARKER
from kernelgold.machine.torch_loading import load_torch
from kernelgold.rank.call import READY
from kernelgold.watching.start import JOURNAL

_MOST_DESCRIPTORS = 253  # the system's limit for one message
_IDLE_S, _TICK_S = 60, 0.2


def _set_marker(id: str) -> None:
    """In the block of memory that /proc shows, where one of the same length stands."""
    getenv = ctypes.CDLL(None).getenv
    getenv.restype = ctypes.c_void_p
    assert len(id) == len(os.environ[MARKER])
    ctypes.memmove(getenv(MARKER.encode()), id.encode(), len(id))


def _become_rank(connection: socket.socket) -> None:
    with connection, connection.makefile("rb") as stream:
        log, lifeline, *leases = socket.recv_fds(connection, 1, _MOST_DESCRIPTORS)[1]
        request = json.loads(stream.readline())
        _set_marker(request["env"][MARKER])
        os.setsid()
        fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpid())
        for descriptor in (lifeline, *leases):
            os.set_inheritable(descriptor, True)
        for number in (1, 2):
            os.dup2(log, number)
        os.close(log)
        os.environ.update(request["env"])
        ctypes.CDLL(None).kernelgold_use_journal(os.fsencode(os.environ[JOURNAL]))
        os.chdir(request["cwd"])
        sys.argv[1:] = request["arguments"]
        connection.sendall(b"pid %d\n" % os.getpid())
    sys.modules["torch"].default_generator.seed()
    if "numpy.random" in sys.modules:
        sys.modules["numpy.random"].seed()


def _has_ended(invocation_lock: int) -> bool:
    with suppress(BlockingIOError):
        fcntl.flock(invocation_lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        return True
    return False


def _tell_if_ended(pid: int, connection: socket.socket) -> bool:
    """It is not reaped before the client hangs up, so that its id is not given out again."""
    if ended := os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT | os.WNOHANG):
        with suppress(OSError):
            connection.sendall(b"%d\n" % (ended.si_status * (1 if ended.si_code == os.CLD_EXITED else -1)))
    return bool(ended)


def serve(descriptor: int, invocation_lock: int) -> None:
    """Returns only in a fork, which is then a rank. It closes its standard output once it is ready."""
    load_torch("cpu", "a function on torch tensors")
    import kernelgold.machine.torch_device  # noqa: F401

    if len(os.listdir("/proc/self/task")) > 1:  # they would be missing in a fork
        os._exit(1)
    listener, (woken, waker), idle = socket.socket(fileno=descriptor), socket.socketpair(), 0.0
    waker.setblocking(False)
    signal.set_wakeup_fd(waker.fileno())
    signal.signal(signal.SIGCHLD, lambda *_: None)
    running: dict[int, socket.socket] = {}
    told: dict[socket.socket, int] = {}
    gc.freeze()
    sys.stdout.flush()
    os.write(1, READY)
    os.dup2(2, 1)
    while idle < _IDLE_S and not _has_ended(invocation_lock):
        ready = select.select([listener, woken, *told], [], [], _TICK_S)[0]
        idle = 0 if ready or running else idle + _TICK_S
        if woken in ready:
            woken.recv(4096)
        for connection in told.keys() & ready:
            os.waitpid(told.pop(connection), 0)
            connection.close()
        if listener in ready:
            connection = listener.accept()[0]
            if not (pid := os.fork()):
                signal.set_wakeup_fd(-1)
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                for own in (listener, woken, waker, *running.values(), *told):
                    own.close()
                os.close(invocation_lock)
                return _become_rank(connection)
            running[pid] = connection
        for pid in [pid for pid, connection in running.items() if _tell_if_ended(pid, connection)]:
            told[running.pop(pid)] = pid
    with suppress(OSError):
        os.unlink(os.path.basename(listener.getsockname()))  # so that a later run starts another
    os._exit(0)
