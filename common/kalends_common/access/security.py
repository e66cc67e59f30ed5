"""A node's security settings: its certificate, its secret, and whether it needs credentials."""

import ssl
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import grpc

from kalends.errors import DataError
from kalends_common.access.secret import ClusterSecret


@dataclass(frozen=True)
class Tls:
    """The certificate that a node's listeners show, and the authority that it trusts in peers."""

    certificate: Path
    key: Path
    authority: Path | None = None
    """The authority's PEM file, or None to trust the system's and the certificate itself."""

    def server_context(self) -> ssl.SSLContext:
        """Returns the context for a listener on Python's sockets. It takes TLS 1.2 and later."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        try:
            context.load_cert_chain(self.certificate, self.key, password="")
        except OSError as error:
            raise DataError(
                f"Cannot use {self.certificate} with {self.key} ({error.strerror}). "
                "Give a certificate and its own key, both in PEM, without a passphrase."
            ) from None
        return context

    def server_credentials(self) -> grpc.ServerCredentials:
        return grpc.ssl_server_credentials([(self.key.read_bytes(), self.certificate.read_bytes())])

    def channel_credentials(self) -> grpc.ChannelCredentials:
        return grpc.ssl_channel_credentials(trusted(self.certificate, self.authority).encode())

    def check_names(self, host: str) -> None:
        """Raises unless a peer that dials `host` would accept the certificate.

        It tries a TLS handshake in memory, which gives the cause of a refusal. A peer's gRPC would
        say only that it cannot connect.
        """
        up, down = ssl.MemoryBIO(), ssl.MemoryBIO()
        server = self.server_context().wrap_bio(up, down, server_side=True)
        try:
            trusting = ssl.create_default_context(cadata=trusted(self.certificate, self.authority))
            client = trusting.wrap_bio(down, up, server_hostname=host)
            for side in (client, server, client):
                with suppress(ssl.SSLWantReadError):
                    side.do_handshake()
        except (OSError, ValueError) as error:
            cause = getattr(error, "verify_message", str(error)).rstrip(".")
            raise DataError(
                f"Nodes that dial {host} would refuse {self.certificate}: {cause}. It must name "
                "the host of --advertise, and be signed by the authority in --tls-ca."
            ) from None


def trusted(certificate: Path, authority: Path | None) -> str:
    """Returns, in PEM, the certificates that a node with these settings trusts."""
    paths: list[Path | str | None]
    paths = [authority] if authority else [certificate, ssl.get_default_verify_paths().cafile]
    return "\n".join(Path(path).read_text("ascii", errors="ignore") for path in paths if path)


@dataclass(frozen=True)
class Security:
    """The security settings that an operator has given one node."""

    secret: ClusterSecret | None = None
    tls: Tls | None = None
    is_insecure: bool = False
    """Set by `--insecure`: while there are no users, anyone who can reach the node is let in."""
    needs_users: bool = False
    """Whether credentials are required even while the catalog has no users.

    It is set for a node that listens beyond loopback, or that creates the first user.
    """


UNGUARDED = Security()
