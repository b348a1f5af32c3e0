"""Join the ranks in a process group, over the loopback interface."""

from __future__ import annotations

import os
import socket
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import torch.distributed as dist

from kernelgold.system.errors import Refusal

BACKENDS = {"cpu": "gloo", "npu": "hccl", "cuda": "nccl"}
_LOOPBACK = "127.0.0.1"
_PATIENCE_S = 600  # many ranks that import torch on few cores arrive minutes apart
# Freeing a gloo group waits for its threads with the GIL held, while they may need it to free a tensor.
_never_freed: list[object] = []


@contextmanager
def _offered_store(port: int, ranks: int) -> Iterator[str]:
    try:
        server = socket.create_server((_LOOPBACK, port), backlog=ranks)
    except OSError as error:
        raise Refusal(f"rank 0 cannot listen on port {port}: {os.strerror(error.errno or 0)}") from None
    with server, ExitStack() as cleanup:
        descriptor, path = tempfile.mkstemp(prefix=".ranks-", dir=os.getcwd())
        os.close(descriptor)
        cleanup.callback(Path(path).unlink, missing_ok=True)
        server.settimeout(_PATIENCE_S)
        peers: list[socket.socket] = []
        for arrived in range(1, ranks):
            try:
                peers.append(cleanup.enter_context(server.accept()[0]))
            except socket.timeout:
                raise Refusal(f"only {arrived} of {ranks} ranks came to port {port}") from None
            peers[-1].sendall(os.fsencode(path))
            peers[-1].shutdown(socket.SHUT_WR)
        yield path
        # Each hangs up when it is done with the file. Ranks that end together can defeat torch's own removal.
        for peer in peers:
            peer.recv(1)


def _connect(port: int) -> socket.socket:
    deadline = time.monotonic() + _PATIENCE_S
    while time.monotonic() < deadline:
        try:
            return socket.create_connection((_LOOPBACK, port), _PATIENCE_S)
        except ConnectionRefusedError:
            time.sleep(0.02)
    raise Refusal(f"rank 0 did not listen on port {port} within {_PATIENCE_S} s")


@contextmanager
def _received_store(port: int) -> Iterator[str]:
    with _connect(port) as first:
        yield os.fsdecode(b"".join(iter(lambda: first.recv(4096), b"")))


@contextmanager
def joined(device: str, rank: int, ranks: int, port: int) -> Iterator[None]:
    """Rank 0 tells the others the name of a fresh file store.

    torch's own TCP store would listen on every interface and look up its peers' names.
    """
    os.environ.update(GLOO_SOCKET_IFNAME="lo", NCCL_SOCKET_IFNAME="lo")
    os.environ.setdefault("HCCL_SOCKET_IFNAME", "lo")
    with _received_store(port) if rank else _offered_store(port, ranks) as path:
        dist.init_process_group(
            BACKENDS[device], store=dist.FileStore(path, ranks), rank=rank, world_size=ranks
        )
        _never_freed.append(dist.group.WORLD)
        try:
            yield
        finally:
            dist.destroy_process_group()
