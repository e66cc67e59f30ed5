"""Logs a PostgreSQL client in: first TLS, and then SCRAM-SHA-256 (RFC 5802) or a token."""

import base64
import re
import secrets
import ssl

from kalends_common.access.authenticator import Authenticator, Caller, Credentials
from kalends_common.access.principal import ANONYMOUS, Principal
from kalends_frontend.api.postgres.protocol import messages, replies
from kalends_frontend.api.postgres.protocol.channel import PgChannel
from kalends_frontend.api.postgres.protocol.errors import PgError, SqlState
from kalends_frontend.api.postgres.protocol.replies import Authentication

TOKEN_USER = "token"
"""The user name for logging in with a token.

The token is sent as a plain password, since the server keeps only its hash, which SCRAM cannot use.
"""

_MECHANISM = "SCRAM-SHA-256"
_CLIENT_FIRST = re.compile(rb"(?P<header>[ny],,)(?P<bare>n=[^,]*,r=(?P<nonce>[!-+\--~]+)(?:,.*)?)")
_CLIENT_FINAL = re.compile(
    rb"(?P<bare>c=(?P<header>[^,]*),r=(?P<nonce>[^,]*).*),p=(?P<proof>[A-Za-z0-9+/]{43}=)"
)
_OPTION = re.compile(r"\s*(?:-c\s*|--)([^\s=]+)=((?:\\.|[^\s\\])*+)\s*")
_EXTENSION = "_pq_."


def greet(
    channel: PgChannel, tls: ssl.SSLContext | None
) -> messages.Startup | messages.CancelRequest:
    """Negotiates TLS, and returns the startup message or cancel request that follows.

    If `tls` is given, a startup message without TLS is refused. A cancel request is not, since most
    clients send it unencrypted, and the secret key in it shows who sent it.
    """
    asked = set()
    while isinstance(first := messages.opening(channel.read_opening()), messages.EncryptionRequest):
        if first in asked or channel.is_encrypted:
            raise messages.violation("The client asked for encryption twice")
        asked.add(first)
        if first.is_tls and tls:
            channel.encrypt(tls)
        else:
            channel.send(b"N")
            channel.flush()
    if isinstance(first, messages.Startup):
        if tls and not channel.is_encrypted:
            message = "This server takes only TLS. Connect with sslmode=require or verify-full."
            raise PgError(SqlState.NOT_AUTHORISED, message)
        extensions = [name for name in first.parameters if name.startswith(_EXTENSION)]
        if first.minor_version or extensions:
            channel.send(replies.only_version_3_0(extensions))
    return first


def authenticate(channel: PgChannel, authenticator: Authenticator, user: str) -> Principal:
    """Runs the exchange that proves who the client is, and returns that user."""
    caller = Caller(channel.peer_address, "postgresql")
    if not authenticator.is_required:
        principal = ANONYMOUS
    elif user == TOKEN_USER:
        secret = messages.FieldReader(_ask(channel, Authentication.PASSWORD)).text()
        principal = authenticator.authenticate(Credentials(user, secret), caller)
    else:
        principal = _scram(channel, authenticator, user, caller)
    channel.send(replies.authentication(Authentication.OK))
    return principal


def settings_of(startup: messages.Startup) -> dict[str, str]:
    """Returns the variables that a startup message sets, including those in `options`, such as `-c
    time_zone=UTC`.
    """
    given = {n: v for n, v in startup.parameters.items() if not n.startswith(_EXTENSION)}
    options = given.pop("options", "")
    if _OPTION.sub("", options).strip():
        raise PgError(SqlState.BAD_SETTING, "Give options as -c name=value, with spaces between.")
    listed = {n.replace("-", "_"): re.sub(r"\\(.)", r"\1", v) for n, v in _OPTION.findall(options)}
    return listed | {n: v for n, v in given.items() if n not in ("user", "database")}


def _scram(
    channel: PgChannel, authenticator: Authenticator, user: str, caller: Caller
) -> Principal:
    body = messages.FieldReader(_ask(channel, Authentication.SASL, _MECHANISM.encode() + b"\0\0"))
    first = _CLIENT_FIRST.fullmatch(body.value() or b"") if body.text() == _MECHANISM else None
    if first is None:
        raise messages.violation(f"The client did not begin {_MECHANISM} without channel binding")
    verifier, claimed = authenticator.verifier(user)
    nonce = first["nonce"] + base64.b64encode(secrets.token_bytes(18))
    challenge = b"r=%b,s=%b,i=%d" % (nonce, base64.b64encode(verifier.salt), verifier.iterations)
    final = _CLIENT_FINAL.fullmatch(_ask(channel, Authentication.SASL_CONTINUE, challenge))
    if not final or (final["header"], final["nonce"]) != (base64.b64encode(first["header"]), nonce):
        raise messages.violation(
            f"The client's last message of {_MECHANISM} does not fit its first"
        )
    signed = b",".join((first["bare"], challenge, final["bare"]))
    is_proven = verifier.accepts_proof(signed, base64.b64decode(final["proof"]))
    principal = authenticator.admit(user, claimed if is_proven else None, caller)
    signature = base64.b64encode(verifier.server_signature(signed))
    channel.send(replies.authentication(Authentication.SASL_FINAL, b"v=" + signature))
    return principal


def _ask(channel: PgChannel, step: Authentication, data: bytes = b"") -> bytes:
    """Sends an authentication request, and returns the client's response."""
    channel.send(replies.authentication(step, data))
    channel.flush()
    return channel.read_credentials()
