"""A fork of a warm process becomes the job that a client has sent."""

import marshal
import os
import socket
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn, TypeAlias

from kernelgold.pipeline.warm_client import TAKEN
from kernelgold.system.exits import flush_files
from kernelgold.watching.start import JOURNAL

Main: TypeAlias = Callable[[list[str]], int]


def _end_with_client(connection: socket.socket) -> None:
    with suppress(OSError):
        connection.recv(1)
    os._exit(1)


def take_job(connection: socket.socket, main: Main) -> NoReturn:
    try:
        descriptors = socket.recv_fds(connection, 1, 3)[1]
        words, env = marshal.load(connection.makefile("rb"))
        connection.send(TAKEN)
    except (OSError, EOFError):
        os._exit(1)
    for number, descriptor in enumerate(descriptors):
        os.dup2(descriptor, number)
        os.close(descriptor)
    watching = (JOURNAL.encode(), b"LD_PRELOAD") if JOURNAL in os.environ else ()
    for name in os.environb.keys() - env.keys() - {*watching}:
        del os.environb[name]
    os.environb.update(
        {name: text for name, text in env.items() if name not in watching and os.environb.get(name) != text}
    )
    threading.Thread(target=_end_with_client, args=[connection], daemon=True).start()
    status = 1
    try:
        status = main(words)
    except BaseException:
        traceback.print_exc()
    finally:
        flush_files()
        with suppress(OSError):
            connection.send(bytes([status]))
        os._exit(status)
