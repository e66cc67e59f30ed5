"""Connects to a frontend by its HTTP or its gRPC address. Requests always go by gRPC."""

import http.client
import json
import ssl
import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import asdict

import kalends
from kalends.login import Login
from kalends_cli.addresses import Address
from kalends_cli.terminal import display

_HEALTH_TIMEOUT_S = 10
_MAX_HEALTH_BYTES = 4_096
# Long enough for an import to wait out back-pressure or a failover.
_RETRY_S = 60
_NO_LOGIN = Login()


@contextmanager
def connect(
    address: Address, database: str, time_zone: str | None, login: Login = _NO_LOGIN
) -> Iterator[kalends.Connection]:
    """Opens a connection, and prints the server's warnings on stderr for as long as it is open."""
    grpc = str(grpc_address(address, login))
    with warnings.catch_warnings(action="always", category=kalends.KalendsWarning):
        warnings.showwarning = lambda message, *_, **__: display.warn(str(message))
        with kalends.connect(
            grpc, database=database, time_zone=time_zone, retry_s=_RETRY_S, **asdict(login)
        ) as connection:
            yield connection


def grpc_address(address: Address, login: Login) -> Address:
    """Returns the gRPC address of the frontend at `address`.

    An HTTP listener tells its gRPC port in `/health`. A listener that does not answer in HTTP is
    taken to be gRPC.
    """
    with closing(_http_connection(address, login)) as listener:
        try:
            listener.connect()
        except ssl.SSLCertVerificationError as error:
            raise kalends.UnavailableError(
                f"The certificate of {address} is refused: {error.verify_message.rstrip('.')}. "
                "Give its authority in --tls-ca, and in --url a host that it names."
            ) from None
        except (ssl.SSLError, ConnectionResetError):
            return address
        except OSError as error:
            raise kalends.UnavailableError(
                f"Nothing answers at {address} ({error.strerror or error}). "
                "Start a node with kalends serve, or give a frontend's address in --url."
            ) from None
        try:
            listener.request("GET", "/health")
            reply = listener.getresponse()
            body = reply.read(_MAX_HEALTH_BYTES)
        except (OSError, http.client.HTTPException):
            return address
    if reply.status == http.HTTPStatus.SERVICE_UNAVAILABLE:
        raise kalends.UnavailableError(f"The node at {address} is starting or stopping. Try again.")
    try:
        advertised = Address.parse(json.loads(body)["grpc"])
    except (ValueError, LookupError, TypeError, AttributeError):
        raise kalends.UnavailableError(
            f"What answers at {address} is not a Kalends frontend. Give one's address in --url."
        ) from None
    # Its own name may mean nothing here, and credentials go only to the host that was asked for.
    return Address(address.host, advertised.port)


def _http_connection(address: Address, login: Login) -> http.client.HTTPConnection:
    if not login.uses_tls:
        return http.client.HTTPConnection(*address, timeout=_HEALTH_TIMEOUT_S)
    authority = login.authority()
    trust = ssl.create_default_context(cadata=authority and authority.decode("ascii", "ignore"))
    return http.client.HTTPSConnection(*address, timeout=_HEALTH_TIMEOUT_S, context=trust)
