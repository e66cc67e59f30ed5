"""Chooses ports that a local cluster can keep across restarts.

They lie below the range that systems give to outgoing connections, any of which could otherwise
take a stopped node's port. A port is claimed by binding the UDP port of the same number. That keeps
other clusters from choosing it, and leaves the TCP port free for the node.
"""

import random
import socket
from contextlib import ExitStack
from pathlib import Path

from kalends.errors import UnavailableError

_HOST = "127.0.0.1"
_PORT_COUNT = 65_536
_USUAL_EPHEMERAL = range(32_768, _PORT_COUNT)
_LOWEST = 10_000
_ATTEMPTS = 1_000


def claim(claims: ExitStack) -> str:
    """Returns a free loopback address, which no other cluster will choose until `claims` closes."""
    ephemeral = _ephemeral_ports()
    ports = [*range(_LOWEST, ephemeral.start), *range(ephemeral.stop, _PORT_COUNT)]
    # Not the shared generator: two processes that seeded it alike would race for the same ports.
    for port in random.SystemRandom().choices(ports or ephemeral, k=_ATTEMPTS):
        with ExitStack() as attempt, socket.socket() as probe:
            try:
                attempt.enter_context(socket.socket(type=socket.SOCK_DGRAM)).bind((_HOST, port))
                probe.bind((_HOST, port))
            except OSError:
                continue
            claims.push(attempt.pop_all())
            return f"{_HOST}:{port}"
    raise UnavailableError(f"No free port was found on {_HOST}. Stop something that listens.")


def _ephemeral_ports() -> range:
    try:
        low, high = Path("/proc/sys/net/ipv4/ip_local_port_range").read_text().split()
    except OSError:
        return _USUAL_EPHEMERAL
    return range(int(low), int(high) + 1)
