"""Keeps out a web page that points its own domain at a node, to pass for the node's own origin."""

import functools
import ipaddress

from kalends.errors import ForbiddenError


def check_host(host: str, *, is_insecure: bool, has_origin: bool) -> None:
    """For the Host header of a request that is let in without credentials."""
    host = host.lower()
    name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
    if name in ("", "localhost") or _is_ip_address(name) or (is_insecure and not has_origin):
        return
    raise ForbiddenError(
        f"With no users, this server does not answer to the name {name[:100]!r}. "
        "Use localhost or its IP address, or create a user."
    )


@functools.lru_cache(maxsize=16)
def _is_ip_address(name: str) -> bool:
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return False
    return True
