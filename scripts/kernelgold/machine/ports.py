"""Lease free loopback ports, host-wide."""

import secrets
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from kernelgold.system.errors import Refusal

_PORTS = range(20000, 30000)  # below those that the system gives to outgoing connections


def _claim(port: int) -> socket.socket | None:
    """An abstract socket is the claim: it has no file, ends with its holders, and has the scope of ports."""
    claim = socket.socket(socket.AF_UNIX)
    try:
        claim.bind(f"\0kernelgold-port-{port}")
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", port))
    except OSError:
        claim.close()
        return None
    return claim


@contextmanager
def lease_ports(count: int) -> Iterator[dict[int, int]]:
    """Each port, with the descriptor that holds it."""
    ports: dict[int, int] = {}
    with ExitStack() as claims:
        for port in (secrets.choice(_PORTS) for _ in range(1000)):
            if claim := _claim(port):
                ports[port] = claims.enter_context(claim).fileno()
            if len(ports) == count:
                yield ports
                return
    raise Refusal(f"found no free loopback port from {_PORTS.start} to {_PORTS.stop - 1}")
