"""Turns credentials into a principal, for every listener. A password's slow hash is run once."""

import base64
import hmac
import secrets
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple, Self

from cachetools import FIFOCache

from kalends.errors import BusyError, UnauthenticatedError, UnavailableError
from kalends_common.access.principal import ANONYMOUS, Principal
from kalends_common.access.throttle import Throttle, too_many_attempts
from kalends_common.catalog import scram
from kalends_common.catalog.catalog import Catalog
from kalends_common.catalog.scram import Verifier
from kalends_common.catalog.users import Token, User
from kalends_common.logs import log

# Wrong passwords can keep one core busy, and hold up nobody who has already been let in.
MAX_WAITING_HASHES = 32
MAX_PAUSED_THREADS = 32

_MAX_KNOWN_ADDRESSES = 10_000


class Caller(NamedTuple):
    """Where a sign-in comes from, for the throttle and the log."""

    address: str
    """The IP address of the connection's other end."""
    interface: str
    """The protocol that the caller speaks, such as `http` or `grpc`."""


UNKNOWN = Caller("", "")
"""Stands for a caller whose address is not known yet."""


@dataclass(frozen=True)
class Credentials:
    """The name and the secret that a client gave, which have not been checked."""

    user: str
    secret: str = field(repr=False)
    """A password or a token. With a token, the user's name does not matter."""

    @classmethod
    def from_header(cls, authorization: str) -> Self | None:
        """Reads an Authorization header, or returns None if it is malformed or of another scheme.

        The schemes are Basic, Bearer, and InfluxDB's Token, which also takes `user:password`.
        """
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
    """Checks credentials against the catalog's users.

    `authenticate` does it all, and may block. An event loop calls its steps instead: `recognise`,
    and if that cannot tell, `pause_s` and then `verify`.
    """

    def __init__(self, catalog: Callable[[], Catalog], *, needs_users: bool = False) -> None:
        """With `needs_users`, credentials are required even while the catalog has no users."""
        self.catalog = catalog
        self._needs_users = needs_users
        self._key = secrets.token_bytes(32)
        self._accepted: dict[str, tuple[Verifier, bytes]] = {}
        """For each user, a quick keyed hash of the password that their verifier accepted."""
        self._hashing = threading.Lock()
        self._waiting = threading.BoundedSemaphore(MAX_WAITING_HASHES)
        self._throttle = Throttle()
        self._pausing = threading.BoundedSemaphore(MAX_PAUSED_THREADS)
        self._known_addresses: FIFOCache[tuple[Verifier | None, str], None] = FIFOCache(
            _MAX_KNOWN_ADDRESSES
        )
        """The set of (password's verifier, address) pairs that have signed in successfully."""
        self._known_addresses_lock = threading.Lock()

    @property
    def is_required(self) -> bool:
        """Whether callers need credentials: the catalog has users, or `needs_users` is set.

        If not, any credentials are ignored. Raises until the node has fetched a catalog.
        """
        catalog = self.catalog()
        if not catalog.version:
            raise UnavailableError("This node has yet to join its cluster. Try again.")
        return self._needs_users or bool(catalog.users)

    def recognise(self, given: Credentials | None, caller: Caller = UNKNOWN) -> Principal | None:
        """Returns the principal if the credentials can be accepted without blocking.

        That is so for a valid token, and for a password that has passed the slow hash before and
        that the throttle need not delay. None means that the caller must go on to `pause_s` and
        `verify`. Raises if credentials are required and none were given.
        """
        if not self.is_required:
            return ANONYMOUS
        if given is None or not given.secret:
            raise UnauthenticatedError(
                "This cluster has users. Give a user's name and password, or a token."
            )
        if found := self._token(given):
            owner, token = found
            return None if token.has_expired() else Principal(owner.name, owner.id, token.id)
        principal = self._check_cached(given)
        return principal if principal and self._need_not_wait(principal, caller) else None

    def authenticate(self, given: Credentials | None, caller: Caller = UNKNOWN) -> Principal:
        """Returns the principal or raises. It may block, so keep it off an event loop."""
        if principal := self.recognise(given, caller):
            return principal
        assert given is not None
        self._wait_for_turn(given.user, caller)
        return self.verify(given, caller)

    def pause_s(self, name: str, caller: Caller) -> float:
        """Returns how long to wait before `verify`, whether the credentials are right or wrong.

        It is 0 unless recent sign-ins from the caller's address have failed. Each call takes a
        place in the throttle's queue.
        """
        return self._throttle.take_turn(caller.address, name)

    def verify(self, given: Credentials, caller: Caller) -> Principal:
        """Returns the principal for credentials that `recognise` gave None for, or raises.

        It may block for a slow hash.
        """
        if found := self._token(given):
            owner, token = found
            raise self._failure(given.user, caller, token.expiry(), owner)
        if not given.user or len(given.secret) > scram.MAX_PASSWORD_BYTES:
            raise self._failure(given.user, caller, wrong_credentials())
        if not self._waiting.acquire(blocking=False):
            raise BusyError(
                f"Over {MAX_WAITING_HASHES} passwords are waiting to be checked. "
                "Try again, or use a token."
            )
        try:
            with self._hashing:
                principal = self._check_cached(given) or self._check_slowly(given)
        finally:
            self._waiting.release()
        return self._record_outcome(given.user, principal, caller)

    def admit(self, name: str, proven: Principal | None, caller: Caller) -> Principal:
        """Ends a SCRAM sign-in as the user `name`, and returns the principal or raises.

        `proven` is who the client proved to be, or None if its proof was wrong. The call may block
        for the throttle.
        """
        if not (proven and self._need_not_wait(proven, caller)):
            self._wait_for_turn(name, caller)
        return self._record_outcome(name, proven, caller)

    def verifier(self, name: str) -> tuple[Verifier, Principal | None]:
        """Returns the verifier to run SCRAM against, and who the client is if it passes.

        A name that is unknown or has no password gets a made-up verifier, and None. Its salt is the
        same each time, as a real one's is, so a client cannot tell which names exist.
        """
        catalog = self.catalog()
        user = catalog.users.get(name)
        if user and user.verifier:
            return user.verifier, _principal(user)
        salt = hmac.digest(catalog.cluster_id.encode(), name.encode(errors="replace"), "sha256")
        return Verifier(salt[: scram.SALT_BYTES], scram.ITERATIONS, self._key, self._key), None

    def _token(self, given: Credentials) -> tuple[User, Token] | None:
        """Returns the token that the secret is, expired or not, and its owner."""
        token_id = Token.id_in(given.secret) or ""
        owner = self.catalog().token_owners.get(token_id)
        if owner and owner.tokens[token_id].accepts(given.secret):
            return owner, owner.tokens[token_id]
        return None

    def _check_cached(self, given: Credentials) -> Principal | None:
        """Returns the principal if this very password has passed the slow hash before."""
        user = self.catalog().users.get(given.user)
        verifier, digest = self._accepted.get(given.user, (None, b""))
        is_same = hmac.compare_digest(digest, self._digest(given.secret))
        return _principal(user) if user and is_same and user.verifier == verifier else None

    def _check_slowly(self, given: Credentials) -> Principal | None:
        verifier, principal = self.verifier(given.user)
        if not verifier.accepts(given.secret) or principal is None:
            return None
        self._accepted[given.user] = verifier, self._digest(given.secret)
        return principal

    def _need_not_wait(self, principal: Principal, caller: Caller) -> bool:
        """Returns whether a right password may skip the throttle's pause.

        It may if it has signed in from this address before, or if the address is not being slowed.
        Otherwise it waits as a wrong one does: if only wrong passwords waited, a guesser could take
        any delay for a refusal, and never wait at all.
        """
        with self._known_addresses_lock:
            if (principal.verifier, caller.address) in self._known_addresses:
                return True
        if caller is UNKNOWN:
            return self._throttle.is_idle
        if self._throttle.slows(caller.address, principal.name):
            return False
        self._record_outcome(principal.name, principal, caller)
        return True

    def _wait_for_turn(self, name: str, caller: Caller) -> None:
        if pause_s := self.pause_s(name, caller):
            if not self._pausing.acquire(blocking=False):
                raise too_many_attempts()
            try:
                time.sleep(pause_s)
            finally:
                self._pausing.release()

    def _record_outcome(self, name: str, principal: Principal | None, caller: Caller) -> Principal:
        """Remembers the address of a sign-in that passed, or counts and raises a failure."""
        if principal is None:
            raise self._failure(name, caller, wrong_credentials())
        with self._known_addresses_lock:
            self._known_addresses[principal.verifier, caller.address] = None
        return principal

    def _failure(
        self, name: str, caller: Caller, error: UnauthenticatedError, user: User | None = None
    ) -> UnauthenticatedError:
        """Counts and logs a failed sign-in, and returns its error.

        A name that is no user's is left out of the log, since it may be a password.
        """
        self._throttle.note_failure(caller.address, name)
        user = user or self.catalog().users.get(name)
        log.warning("sign-in failed", user=user and user.name, **caller._asdict(), cause=str(error))
        return error

    def _digest(self, password: str) -> bytes:
        return hmac.digest(self._key, password.encode(errors="surrogatepass"), "sha256")


def wrong_credentials() -> UnauthenticatedError:
    """Returns the error for a failed sign-in, which does not say what was wrong.

    It quotes neither the name nor the secret, since people type one in place of the other.
    """
    return UnauthenticatedError("The user, password or token is wrong. Check it, and try again.")


def _principal(user: User) -> Principal:
    return Principal(user.name, user.id, verifier=user.verifier)


def _decoded(raw: bytes) -> str:
    try:
        return raw.decode()
    except UnicodeDecodeError:
        return raw.decode("latin-1")  # As Python's requests sends it.
