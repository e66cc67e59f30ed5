"""From credentials to a principal, for every listener. A password's slow hash is run only once."""

import base64
import hmac
import secrets
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Self

from common.access import scram
from common.access.principal import ANONYMOUS, Principal
from common.access.scram import Verifier
from common.access.users import Token, User
from common.catalog import Catalog
from kalends.errors import BusyError, UnauthenticatedError, UnavailableError

# Wrong passwords can keep one core busy, and hold up nobody who has already been let in.
MAX_WAITING_HASHES = 32


@dataclass(frozen=True)
class Credentials:
    user: str
    secret: str = field(repr=False)
    """A password or a token. With a token, the user's name does not matter."""

    @classmethod
    def from_header(cls, authorization: str) -> Self | None:
        """Basic, Bearer, or InfluxDB's Token, which also takes `user:password`."""
        scheme, _, value = authorization.strip().partition(" ")
        value = value.strip()
        if scheme.lower() == "basic":
            try:
                value = _decoded(base64.b64decode(value))
            except ValueError:
                return None
        elif scheme.lower() not in ("bearer", "token"):
            return None
        user, colon, password = value.partition(":")
        return cls(user, password) if colon else cls("", value)


class Authenticator:
    def __init__(self, catalog: Callable[[], Catalog], *, needs_users: bool = False) -> None:
        """A node that `needs_users` lets nobody in unnamed, even while there are no users."""
        self.catalog = catalog
        self._needs_users = needs_users
        self._key = secrets.token_bytes(32)
        self._accepted: dict[str, tuple[Verifier, bytes]] = {}
        """For each user, a quick keyed hash of the password that their verifier accepted."""
        self._hashing = threading.Lock()
        self._waiting = threading.BoundedSemaphore(MAX_WAITING_HASHES)

    @property
    def is_required(self) -> bool:
        """False while there are no users. Any credentials are then ignored."""
        catalog = self.catalog()
        if not catalog.version:
            raise UnavailableError("This node has yet to join its cluster. Try again.")
        return self._needs_users or bool(catalog.users)

    def recognise(self, given: Credentials | None) -> Principal | None:
        """Never blocks. None if it takes `authenticate` to tell."""
        if not self.is_required:
            return ANONYMOUS
        if given is None or not given.secret:
            raise UnauthenticatedError(
                "This cluster has users. Give a user's name and password, or a token."
            )
        catalog = self.catalog()
        token_id = Token.id_in(given.secret)
        owner = catalog.token_owners.get(token_id or "")
        if token_id and owner and owner.tokens[token_id].accepts(given.secret):
            return Principal(owner.name, owner.id, token_id)
        if not given.user or len(given.secret) > scram.MAX_PASSWORD_BYTES:
            raise wrong_credentials()
        user = catalog.users.get(given.user)
        verifier, digest = self._accepted.get(given.user, (None, b""))
        is_same = hmac.compare_digest(digest, self._digest(given.secret))
        return _principal(user) if user and is_same and user.verifier == verifier else None

    def authenticate(self, given: Credentials | None) -> Principal:
        """May block for a slow hash, so keep it off an event loop."""
        if principal := self.recognise(given):
            return principal
        assert given is not None
        if not self._waiting.acquire(blocking=False):
            raise BusyError(
                f"Over {MAX_WAITING_HASHES} passwords are waiting to be checked. "
                "Try again, or use a token."
            )
        try:
            with self._hashing:
                return self.recognise(given) or self._hash(given)
        finally:
            self._waiting.release()

    def verifier(self, name: str) -> tuple[Verifier, Principal | None]:
        """What to run SCRAM against, and who the client is if it passes.

        A name with no password gets a steady, made-up verifier, which does not give that away.
        """
        catalog = self.catalog()
        user = catalog.users.get(name)
        if user and user.verifier:
            return user.verifier, _principal(user)
        salt = hmac.digest(catalog.cluster_id.encode(), name.encode(errors="replace"), "sha256")
        return Verifier(salt[: scram.SALT_BYTES], scram.ITERATIONS, self._key, self._key), None

    def _hash(self, given: Credentials) -> Principal:
        verifier, principal = self.verifier(given.user)
        if not verifier.accepts(given.secret) or principal is None:
            raise wrong_credentials()
        self._accepted[given.user] = verifier, self._digest(given.secret)
        return principal

    def _digest(self, password: str) -> bytes:
        return hmac.digest(self._key, password.encode(errors="surrogatepass"), "sha256")


def wrong_credentials() -> UnauthenticatedError:
    """It does not say which was wrong, nor repeat either: people type one in place of the other."""
    return UnauthenticatedError("The user, password or token is wrong. Check it, and try again.")


def _principal(user: User) -> Principal:
    return Principal(user.name, user.id)


def _decoded(raw: bytes) -> str:
    try:
        return raw.decode()
    except UnicodeDecodeError:
        return raw.decode("latin-1")  # As Python's requests sends it.
