"""Addresses as flags give them: `host:port`, with an IPv6 host in brackets."""

import ipaddress
import re
from typing import NamedTuple, Self

_ADDRESS = re.compile(
    r"(?:\[(?P<v6>[0-9a-fA-F:.]+)\]|(?P<host>[\w.-]+)):(?P<port>[0-9]{1,5})", re.A
)


class Address(NamedTuple):
    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> Self:
        found = _ADDRESS.fullmatch(text.strip())
        if not found or int(found["port"]) > 65_535:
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
        """Whether it means every interface, and so is no address that a peer could dial."""
        return self.host in ("0.0.0.0", "::")

    def on_this_machine(self) -> "Address":
        """Where a process on the same machine reaches a listener on this address."""
        return Address("127.0.0.1", self.port) if self.is_wildcard else self
