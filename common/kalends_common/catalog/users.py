"""Users, their rights and their tokens. No password or token can be read from what is stored."""

import enum
import hashlib
import hmac
import secrets
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self

from kalends.errors import UnauthenticatedError
from kalends.v1 import access_pb2
from kalends_common.catalog.scram import Verifier

EVERY_DATABASE = 0
"""The database id under which a grant `ON *` is stored."""

DROPPED_PREFIX = "dropped:"
"""The prefix that marks a stored query's owner as a user who was dropped.

It is added when a new user takes the name, so that the query does not gain that user's rights. No
user's name has a colon, so such an owner matches nobody.
"""

_TOKEN_PREFIX = "kalends"


class Right(enum.Flag):
    """What a user may do in a database.

    ADMIN includes the others. WRITE does not include READ, so an agent that only sends data can be
    kept from reading any.
    """

    READ = 1
    WRITE = 2
    ADMIN = 4

    def __str__(self) -> str:
        return " and ".join(str(each.name) for each in self)


NO_RIGHTS = Right(0)
ALL_RIGHTS = ~NO_RIGHTS


@dataclass(frozen=True)
class Token:
    """A bearer token as the catalog holds it, with only a digest of its secret text."""

    id: str
    digest: bytes = field(repr=False)
    created_ns: int
    expires_ns: int | None = None
    """When the token expires, in nanoseconds since 1970, or None if it never does."""

    @classmethod
    def mint(cls, now_ns: int, expires_ns: int | None = None) -> tuple[Self, str]:
        """Returns a new token and its secret text, which is too random to need a slow hash."""
        id_ = secrets.token_hex(6)
        text = f"{_TOKEN_PREFIX}_{id_}_{secrets.token_hex(24)}"
        return cls(id_, _digest(text), now_ns, expires_ns), text

    @staticmethod
    def id_in(text: str) -> str | None:
        """Returns the id within a token's text, or None if the text is not shaped like a token."""
        parts = text.split("_")
        return parts[1] if len(parts) == 3 and parts[0] == _TOKEN_PREFIX else None

    def accepts(self, text: str) -> bool:
        """Returns whether this is the token's secret text. It does not check the expiry."""
        return hmac.compare_digest(_digest(text), self.digest)

    def has_expired(self) -> bool:
        return self.expires_ns is not None and time.time_ns() >= self.expires_ns

    def expiry(self) -> UnauthenticatedError:
        """Returns the error with which to refuse the token once it has expired."""
        return UnauthenticatedError(f"The token {self.id} has expired. Make one with CREATE TOKEN.")

    def to_proto(self) -> access_pb2.Token:
        return access_pb2.Token(
            id=self.id,
            digest=self.digest,
            created_ns=self.created_ns,
            expires_ns=self.expires_ns or 0,
        )

    @classmethod
    def from_proto(cls, message: access_pb2.Token) -> Self:
        return cls(message.id, message.digest, message.created_ns, message.expires_ns or None)


@dataclass(frozen=True)
class User:
    """Someone who can sign in, with their password, grants and tokens."""

    id: int
    name: str
    verifier: Verifier | None = None
    """What is stored of the user's password, or None if the user has only tokens."""
    grants: Mapping[int, Right] = field(default_factory=dict)
    """The user's rights by database id, so that a new database of an old name inherits none."""
    tokens: Mapping[str, Token] = field(default_factory=dict)
    """The user's tokens by id."""

    @property
    def is_administrator(self) -> bool:
        return Right.ADMIN in self.rights_on(EVERY_DATABASE)

    @property
    def can_always_sign_in(self) -> bool:
        """Whether the user has a password, or a token that never expires."""
        return bool(self.verifier) or any(not token.expires_ns for token in self.tokens.values())

    def rights_on(self, database_id: int) -> Right:
        """Returns all that the user may do in a database, counting grants `ON *`."""
        held = self.grants.get(database_id, NO_RIGHTS) | self.grants.get(EVERY_DATABASE, NO_RIGHTS)
        return ALL_RIGHTS if Right.ADMIN in held else held

    def to_proto(self) -> access_pb2.User:
        return access_pb2.User(
            id=self.id,
            name=self.name,
            verifier=self.verifier.spelled() if self.verifier else "",
            grants=[
                access_pb2.Grant(database_id=database_id, rights=rights.value)
                for database_id, rights in self.grants.items()
            ],
            tokens=[token.to_proto() for token in self.tokens.values()],
        )

    @classmethod
    def from_proto(cls, message: access_pb2.User) -> Self:
        return cls(
            id=message.id,
            name=message.name,
            verifier=Verifier.parse(message.verifier) if message.verifier else None,
            grants={grant.database_id: Right(grant.rights) for grant in message.grants},
            tokens={token.id: Token.from_proto(token) for token in message.tokens},
        )


def _digest(text: str) -> bytes:
    return hashlib.sha256(text.encode(errors="replace")).digest()
