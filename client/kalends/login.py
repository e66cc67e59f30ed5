"""Opens gRPC channels that carry a client's credentials and check the server's certificate."""

import base64
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, cast

import grpc

from kalends.errors import DataError, SemanticError


@dataclass(frozen=True)
class Login:
    """A client's credentials, and the certificate authority that it trusts."""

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
        """The value of the `authorization` header, or None if there are no credentials.

        A token is sent as a Basic password with no user. Basic is base64, so the header is valid
        even if the token has a stray character, such as a newline.
        """
        if not (self.token or self.user):
            return None
        pair = f":{self.token.strip()}" if self.token else f"{self.user}:{self.password}"
        return f"Basic {base64.b64encode(pair.encode(errors='replace')).decode()}"

    def channel(self, address: str, options: Sequence[tuple[str, Any]]) -> grpc.Channel:
        """Opens a channel to a frontend, which sends these credentials with every call."""
        if self.uses_tls:
            credentials = grpc.ssl_channel_credentials(self.authority())
            channel = grpc.secure_channel(address, credentials, options)
        else:
            channel = grpc.insecure_channel(address, options)
        if (value := self.authorization) is None:
            return channel
        return cast(grpc.Channel, _ChannelWithHeader(channel, ("authorization", value)))

    def authority(self) -> bytes | None:
        """Returns the trusted authority's certificate in PEM, or None to trust the public ones."""
        if self.tls_ca is None:
            return None
        try:
            pem = Path(self.tls_ca).read_bytes()
        except OSError as error:
            raise DataError(f"Cannot read {self.tls_ca} ({error.strerror}). Check it.") from None
        if b"-----BEGIN CERTIFICATE-----" not in pem:
            raise DataError(f"{self.tls_ca} holds no certificate. Give the authority's, in PEM.")
        return pem


_Header = tuple[str, str]


class _ChannelWithHeader:
    """A channel that adds a header to each call.

    gRPC's own interceptors could do that, but they would change how calls fail.
    """

    def __init__(self, channel: grpc.Channel, header: _Header) -> None:
        self.close = channel.close
        for shape in ("unary_unary", "unary_stream", "stream_unary", "stream_stream"):
            setattr(self, shape, partial(_MethodWithHeader, getattr(channel, shape), header))


class _MethodWithHeader:
    def __init__(
        self, make: Callable[..., Any], header: _Header, name: str, *codecs: Any, **options: Any
    ) -> None:
        self._method, self._header = make(name, *codecs, **options), header

    def __call__(
        self, request: Any, timeout: float | None = None, metadata: Any = None, **options: Any
    ) -> Any:
        return self._method(request, timeout, (*(metadata or ()), self._header), **options)

    def future(
        self, request: Any, timeout: float | None = None, metadata: Any = None, **options: Any
    ) -> Any:
        return self._method.future(request, timeout, (*(metadata or ()), self._header), **options)
