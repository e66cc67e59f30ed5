"""What an operator has given one node to guard itself with."""

from dataclasses import dataclass

from kalends_common.access.secret import ClusterSecret
from kalends_common.access.tls import Tls


@dataclass(frozen=True)
class Security:
    secret: ClusterSecret | None = None
    tls: Tls | None = None
    is_insecure: bool = False
    """`--insecure`: while there are no users, anyone who can reach it is let in."""
    needs_users: bool = False
    """It listens beyond loopback or brings the first user, so it never lets in the unnamed."""


UNGUARDED = Security()
