"""Opens the listening socket of an HTTP or PostgreSQL server."""

import socket
from urllib.parse import urlsplit

from kalends.errors import UnavailableError


def listen(address: str) -> tuple[socket.socket, str]:
    """Returns a socket that listens on `host:port`, and the address with the port that was bound.

    Port 0 means any free port.
    """
    try:
        parts = urlsplit(f"//{address}")
        family = socket.AF_INET6 if ":" in (parts.hostname or "") else socket.AF_INET
        opened = socket.create_server((parts.hostname or "", parts.port or 0), family=family)
    except (OSError, ValueError):
        raise UnavailableError(
            f"Cannot listen on {address}. Stop what is using it, or choose another address."
        ) from None
    return opened, f"{address.rpartition(':')[0]}:{opened.getsockname()[1]}"
