"""Network addresses as flags give them: `host:port`, with an IPv6 host in brackets."""

import ipaddress
import re
from typing import NamedTuple, Self

_MAX_PORT = 65_535
_ADDRESS = re.compile(
    r"(?:\[(?P<v6>[0-9a-fA-F:.]+)\]|(?P<host>[\w.-]+)):(?P<port>[0-9]{1,5})", re.A
)


class Address(NamedTuple):
    """A host and a port. The host is a name or an IP address, and is kept without brackets."""

    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> Self:
        """Reads `host:port` or `[::1]:port`, and raises `ValueError` for anything else."""
        found = _ADDRESS.fullmatch(text.strip())
        if not found or int(found["port"]) > _MAX_PORT:
            raise ValueError(f"{text!r} is not an address. Give host:port, as in 127.0.0.1:8087.")
        return cls(found["v6"] or found["host"], int(found["port"]))

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def is_loopback(self) -> bool:
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return self.host.lower() == "localhost"

    @property
    def is_wildcard(self) -> bool:
        """Whether the host means every interface, and so is none that a peer could dial."""
        return self.host in ("0.0.0.0", "::")

    def on_this_machine(self) -> "Address":
        """Returns where a process on the same machine reaches a listener on this address."""
        return Address("127.0.0.1", self.port) if self.is_wildcard else self
