"""How a client shows who it is, and whom it trusts."""

import base64
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import grpc

from kalends.errors import DataError, SemanticError
from kalends.stamping import stamping


@dataclass(frozen=True)
class Login:
    user: str | None = None
    password: str | None = field(default=None, repr=False)
    token: str | None = field(default=None, repr=False)
    tls: bool = False
    tls_ca: str | os.PathLike[str] | None = None

    def __post_init__(self) -> None:
        if not self.token and bool(self.user) != bool(self.password):
            raise SemanticError("A user and a password go together. Give both, or a token.")

    @property
    def uses_tls(self) -> bool:
        return self.tls or self.tls_ca is not None

    @property
    def authorization(self) -> str | None:
        """Basic for a token too, since then no character of a mistyped one can spoil the header."""
        if not (self.token or self.user):
            return None
        pair = f":{self.token.strip()}" if self.token else f"{self.user}:{self.password}"
        return f"Basic {base64.b64encode(pair.encode(errors='replace')).decode()}"

    def channel(self, address: str, options: Sequence[tuple[str, Any]]) -> grpc.Channel:
        if self.uses_tls:
            credentials = grpc.ssl_channel_credentials(self.authority())
            channel = grpc.secure_channel(address, credentials, options)
        else:
            channel = grpc.insecure_channel(address, options)
        if (value := self.authorization) is None:
            return channel
        return stamping(channel, ("authorization", value))

    def authority(self) -> bytes | None:
        """None for the public ones."""
        if self.tls_ca is None:
            return None
        try:
            pem = Path(self.tls_ca).read_bytes()
        except OSError as error:
            raise DataError(f"Cannot read {self.tls_ca} ({error.strerror}). Check it.") from None
        if b"-----BEGIN CERTIFICATE-----" not in pem:
            raise DataError(f"{self.tls_ca} holds no certificate. Give the authority's, in PEM.")
        return pem
